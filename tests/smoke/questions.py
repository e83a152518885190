"""Three things that trimtab depends on and AWS's documents do not settle. Each is tried with the user's rights."""

import time

from botocore.exceptions import ClientError

from tests.smoke.cleanup import ASKED, instances
from tests.smoke.run import SmokeError
from tests.smoke.workloads import make_group, make_service
from trimtab.aws.clients import error_message

POLL_S = 1  # a task is PROVISIONING for only a few seconds
LOOKS = 60


def ask_all(run):
    """One question that goes wrong does not cost the others' answers."""
    problems = []
    for ask in (terminate_in_standby, raise_a_services_count):
        try:
            ask(run)
        except (ClientError, SmokeError) as error:
            problems.append(str(error))
    if problems:
        raise SmokeError("; ".join(problems))


def terminate_in_standby(run):
    """Every drain of an `asg` fleet ends in this way."""
    client, group = run.session.client("autoscaling"), run.name + ASKED
    question = "Can a group terminate an instance that is in standby?"

    def members(state):
        (found,) = client.describe_auto_scaling_groups(AutoScalingGroupNames=[group])["AutoScalingGroups"]
        return [each["InstanceId"] for each in found["Instances"] if each["LifecycleState"] == state]

    make_group(run, group)
    (member,) = run.wait("the group's instance to be in service", lambda: members("InService"))
    client.enter_standby(
        AutoScalingGroupName=group, InstanceIds=[member], ShouldDecrementDesiredCapacity=True
    )
    run.wait("the instance to be in standby", lambda: members("Standby"))
    try:
        client.terminate_instance_in_auto_scaling_group(
            InstanceId=member, ShouldDecrementDesiredCapacity=False
        )
    except ClientError as error:
        run.notes.append(f"{question} No.")
        raise SmokeError(f"an asg fleet's drains could not end: {error_message(error)}") from error
    run.wait(
        "the standby instance to end, and none to replace it", lambda: not instances(run.session, run.name)
    )
    run.notes.append(f"{question} Yes, and it launched no other in its place.")


def raise_a_services_count(run):
    """One change of count answers two questions. The task never runs, since its subnet has no way to its image."""
    client, service = run.session.client("ecs"), {"cluster": run.name, "service": "asked"}

    def rollout_states():
        (found,) = client.describe_services(cluster=run.name, services=["asked"])["services"]
        return {each.get("rolloutState") for each in found["deployments"]}

    make_service(run, "asked", 0, {"subnets": [run.made["Subnet"]]})
    run.wait("the service's first deployment to complete", lambda: rollout_states() == {"COMPLETED"})
    changed = client.update_service(**service, desiredCount=1)["service"]
    seen, protection = {each.get("rolloutState") for each in changed["deployments"]}, None
    try:
        for _ in range(LOOKS):
            seen |= rollout_states()
            protection = protection or _protect_while_provisioning(client, run.name)
            time.sleep(POLL_S)
    finally:
        client.update_service(**service, desiredCount=0)
    in_progress = "Yes." if "IN_PROGRESS" in seen else f"No, not in {LOOKS} looks."
    protection = protection or "Unknown, since no task stayed PROVISIONING throughout the call."
    run.notes.append(f"Does a change of count alone set rolloutState to IN_PROGRESS? {in_progress}")
    run.notes.append(f"Can a PROVISIONING task be protected? {protection}")


def _protect_while_provisioning(client, cluster):
    """None unless a task was PROVISIONING both before and after the call."""

    def provisioning(tasks):
        found = client.describe_tasks(cluster=cluster, tasks=tasks)["tasks"] if tasks else ()
        return [each["taskArn"] for each in found if each["lastStatus"] == "PROVISIONING"]

    if not (tasks := provisioning(client.list_tasks(cluster=cluster, serviceName="asked")["taskArns"])[:1]):
        return None
    reply = client.update_task_protection(
        cluster=cluster, tasks=tasks, protectionEnabled=True, expiresInMinutes=1
    )
    refusals = [each.get("reason", "") for each in reply.get("failures", ())]
    if not provisioning(tasks):
        return None
    return f"No: {refusals[0]}." if refusals else "Yes."
