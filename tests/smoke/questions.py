"""Three things that trimtab depends on and AWS's documents do not settle. Each is tried with the user's rights."""

import time

from botocore.exceptions import ClientError

from tests.smoke.cleanup import instances
from tests.smoke.run import PATIENCE_S, SmokeError
from trimtab.aws.clients import error_message
from trimtab.model.config.compute import STACK_TAG

POLL_S = 1  # a task is PROVISIONING for only a few seconds
LOOKS = 60


def ask_all(session, name, network):
    """Prints each answer, and returns the problems. One question that goes wrong does not cost the others' answers."""
    problems = []
    for ask in (terminate_in_standby, raise_a_services_count):
        try:
            ask(session, name, network)
        except (ClientError, SmokeError) as error:
            problems.append(str(error))
    return problems


def terminate_in_standby(session, name, network):
    """Every drain of an `asg` fleet ends in this way."""
    client, group = session.client("autoscaling"), {"AutoScalingGroupName": name}

    def members(state):
        (found,) = client.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"]
        return [each["InstanceId"] for each in found["Instances"] if each["LifecycleState"] == state]

    print("Can a group terminate an instance that is in standby?", flush=True)
    client.create_auto_scaling_group(
        **group,
        LaunchTemplate={"LaunchTemplateId": network["LaunchTemplate"], "Version": "1"},
        VPCZoneIdentifier=network["Subnet"],
        MinSize=0,
        MaxSize=1,
        DesiredCapacity=1,
        Tags=[{"Key": STACK_TAG, "Value": name, "PropagateAtLaunch": True}],  # so that the clean-up finds it
    )
    (member,) = _until("the group's instance to be in service", lambda: members("InService"))
    client.enter_standby(**group, InstanceIds=[member], ShouldDecrementDesiredCapacity=True)
    _until("the instance to be in standby", lambda: members("Standby"))
    try:
        client.terminate_instance_in_auto_scaling_group(
            InstanceId=member, ShouldDecrementDesiredCapacity=False
        )
    except ClientError as error:
        print(f"Answer: No: {error_message(error)}")
        raise SmokeError(f"an asg fleet's drains could not end: {error_message(error)}") from error
    _until("the standby instance to end, and none to replace it", lambda: not instances(session, name))
    print("Answer: Yes, and the group launched no other in its place.")


def raise_a_services_count(session, name, network):
    """One change of count answers two questions. The task never runs, since the network has no way to its image."""
    client, service = session.client("ecs"), {"cluster": name, "service": name}

    def rollout_states():
        (found,) = client.describe_services(cluster=name, services=[name])["services"]
        return {each.get("rolloutState") for each in found["deployments"]}

    print("Raising an ECS service's count from 0 to 1", flush=True)
    make_service(client, name, network["Subnet"])
    _until("the service's first deployment to complete", lambda: rollout_states() == {"COMPLETED"})
    changed = client.update_service(**service, desiredCount=1)["service"]
    seen, protection = {each.get("rolloutState") for each in changed["deployments"]}, None
    try:
        for _ in range(LOOKS):
            seen |= rollout_states()
            protection = protection or _protect_while_provisioning(client, name)
            time.sleep(POLL_S)
    finally:
        client.update_service(**service, desiredCount=0)
    print("Does a change of count alone set rolloutState to IN_PROGRESS?")
    print("Answer: Yes." if "IN_PROGRESS" in seen else f"Answer: No, not in {LOOKS} looks.")
    print("Can a PROVISIONING task be protected?")
    print(
        f"Answer: {protection or 'Unknown, since no task was seen to stay PROVISIONING throughout the call.'}"
    )


def make_service(client, name, subnet):
    client.create_cluster(clusterName=name)
    definition = client.register_task_definition(
        family=name,
        networkMode="awsvpc",
        requiresCompatibilities=["FARGATE"],
        containerDefinitions=[{"name": "unreachable", "image": "busybox", "memory": 512}],
        cpu="256",
        memory="512",
    )["taskDefinition"]["taskDefinitionArn"]
    client.create_service(
        cluster=name,
        serviceName=name,
        taskDefinition=definition,
        desiredCount=0,
        launchType="FARGATE",
        networkConfiguration={"awsvpcConfiguration": {"subnets": [subnet]}},
    )


def _protect_while_provisioning(client, cluster):
    """None unless a task was PROVISIONING both before and after the call."""

    def provisioning(tasks):
        found = client.describe_tasks(cluster=cluster, tasks=tasks)["tasks"] if tasks else ()
        return [each["taskArn"] for each in found if each["lastStatus"] == "PROVISIONING"]

    if not (tasks := provisioning(client.list_tasks(cluster=cluster)["taskArns"])[:1]):
        return None
    reply = client.update_task_protection(
        cluster=cluster, tasks=tasks, protectionEnabled=True, expiresInMinutes=1
    )
    refusals = [each.get("reason", "") for each in reply.get("failures", ())]
    if not provisioning(tasks):
        return None
    return f"No: {refusals[0]}." if refusals else "Yes."


def _until(what, condition):
    give_up_at = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        if time.monotonic() > give_up_at:
            raise SmokeError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(POLL_S)
    return found
