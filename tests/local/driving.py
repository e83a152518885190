"""Shared by the local cloud's tests."""

import time


def eventually(condition):
    """The first true value. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < give_up, "the condition never held"
        time.sleep(0.02)
    return value


def launch(aws, count=1, **changes):
    request = {
        "LaunchTemplate": {"LaunchTemplateId": aws.launch_template},
        "SubnetId": aws.subnets[0],
        "MinCount": 1,
        "MaxCount": count,
    }
    request = {key: value for key, value in (request | changes).items() if value is not None}
    return aws.client("ec2").run_instances(**request)["Instances"]


def ids(instances):
    return [each["InstanceId"] for each in instances]


def described(aws, instance_id):
    return aws.client("ec2").describe_instances(InstanceIds=[instance_id])["Reservations"][0]["Instances"][0]
