"""Removes what one run made, found by its name alone, so that it works after a failure at any point."""

import time

from botocore.exceptions import BotoCoreError, ClientError

from trimtab.aws.clients import error_code, error_message
from trimtab.model.config.compute import STACK_TAG

_NOT_TERMINATED = ["pending", "running", "shutting-down", "stopping", "stopped"]
ADOPTED, ASKED = "-adopted", "-asked"  # how the names of the two Auto Scaling groups end
POLL_S = 5
_TEN_MINUTES, _AN_HOUR = 120, 720  # in polls


def instances(session, name, states=_NOT_TERMINATED):
    """Return those that trimtab launched, and the members of the run's groups."""
    pages, found = session.client("ec2").get_paginator("describe_instances"), set()
    for tag, values in ((STACK_TAG, [name]), ("aws:autoscaling:groupName", [name + ADOPTED, name + ASKED])):
        filters = [
            {"Name": f"tag:{tag}", "Values": values},
            {"Name": "instance-state-name", "Values": states},
        ]
        found.update(pages.paginate(Filters=filters).search("Reservations[].Instances[].InstanceId"))
    return found


def outputs(session, stack):
    """None if there is no such stack."""
    try:
        (found,) = session.client("cloudformation").describe_stacks(StackName=stack)["Stacks"]
    except ClientError as error:
        if "does not exist" in error_message(error):
            return None
        raise
    return {each["OutputKey"]: each["OutputValue"] for each in found.get("Outputs", ())}


def clear_fleets(session, name, store):
    """End the instances that earlier parts have left, so that the next part stays within a new account's quota."""
    for fleet in store.fleets():
        store.remove(fleet)
    _delete_groups(session, name)
    _terminate(session, name)


def clean_up(session, name):
    """Every step is tried, whatever became of the last. Returns what failed, and what is left."""
    fleet, balancer, network = (f"{name}-{kind}" for kind in ("fleet", "balancer", "network"))
    steps = (
        (f"deleting {fleet}", _delete_stack, fleet),  # its resource needs trimtab's function
        (f"starting to delete {name}", _begin_deleting, name),  # or it would replace its instances
        ("deleting the Auto Scaling groups", _delete_groups, name),  # and so would these
        ("deleting the ECS cluster", _delete_cluster, name),
        (f"starting to delete {balancer}", _begin_deleting, balancer),  # both functions leave the VPC at once
        ("terminating instances", _terminate, name),
        (f"deleting {name}", _delete_stack, name),
        ("terminating late launches", _terminate, name),
        (f"deleting {balancer}", _delete_stack, balancer),
        ("emptying the bucket", _empty_bucket, network),
        (f"deleting {network}", _delete_stack, network),
    )
    problems = []
    for doing, step, argument in steps:
        print(doing.capitalize(), flush=True)
        try:
            step(session, argument)
        except (ClientError, BotoCoreError) as error:
            problems.append(f"{doing} failed: {error}")
    try:
        problems += [f"instance {each} is left" for each in sorted(instances(session, name))]
        stacks = (fleet, name, balancer, network)
        problems += [f"stack {each} is left" for each in stacks if outputs(session, each) is not None]
    except (ClientError, BotoCoreError) as error:
        problems.append(f"looking for what is left failed: {error}")
    return problems


def _terminate(session, name):
    """Not boto3's waiter, which gives up if a stale listing still says `pending`."""
    for _ in range(_TEN_MINUTES):
        if not (found := instances(session, name)):
            return
        session.client("ec2").terminate_instances(InstanceIds=sorted(found))
        time.sleep(POLL_S)


def _delete_groups(session, name):
    client = session.client("autoscaling")
    found = client.describe_auto_scaling_groups(AutoScalingGroupNames=[name + ADOPTED, name + ASKED])
    for group in found["AutoScalingGroups"]:
        if not group.get("Status"):  # only a group that is being deleted has one
            client.delete_auto_scaling_group(
                AutoScalingGroupName=group["AutoScalingGroupName"], ForceDelete=True
            )


def _delete_cluster(session, name):
    client = session.client("ecs")
    for definition in client.list_task_definitions(familyPrefix=name, status="ACTIVE")["taskDefinitionArns"]:
        client.deregister_task_definition(taskDefinition=definition)
    if not any(each["status"] == "ACTIVE" for each in client.describe_clusters(clusters=[name])["clusters"]):
        return
    for service in client.list_services(cluster=name)["serviceArns"]:
        client.delete_service(cluster=name, service=service, force=True)
    for polls_left in reversed(range(_TEN_MINUTES)):
        try:
            client.delete_cluster(cluster=name)
        except ClientError as error:
            # The service and its task take a while to go.
            if not (polls_left and error_code(error).startswith("ClusterContains")):
                raise
            time.sleep(POLL_S)
        else:
            return


def _begin_deleting(session, stack):
    if exists := outputs(session, stack) is not None:
        session.client("cloudformation").delete_stack(StackName=stack)
    return exists


def _delete_stack(session, stack):
    if _begin_deleting(session, stack):
        time.sleep(POLL_S)  # the first answer may still be an earlier attempt's DELETE_FAILED
        waiter = session.client("cloudformation").get_waiter("stack_delete_complete")
        waiter.wait(StackName=stack, WaiterConfig={"Delay": POLL_S, "MaxAttempts": _AN_HOUR})


def _empty_bucket(session, network):
    if bucket := (outputs(session, network) or {}).get("Bucket"):
        try:
            session.resource("s3").Bucket(bucket).objects.delete()
        except ClientError as error:
            if error_code(error) != "NoSuchBucket":  # a half-deleted stack keeps its outputs
                raise
