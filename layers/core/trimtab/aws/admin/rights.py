"""What the stack's tick is allowed to do, as far as the caller may ask."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from trimtab.aws.admin.native_scaling import GroupScaling, native_scaling
from trimtab.aws.clients import Clients, port_errors
from trimtab.aws.runtime.stack import Stack
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG, WARM_TAG
from trimtab.model.config.fleet import Fleet

_GROUP_ACTIONS = ("SetDesiredCapacity", "EnterStandby", "ExitStandby", "TerminateInstanceInAutoScalingGroup")


def is_read_only(clients: Clients, stack: str) -> bool:
    with port_errors(f"reading stack {stack}"):
        described = clients.cloudformation.describe_stacks(StackName=stack)["Stacks"][0]
    return any(
        (each["OutputKey"], each["OutputValue"]) == ("ReadOnly", "true") for each in described["Outputs"]
    )


def denied_actions(clients: Clients, stack: Stack, fleet: Fleet) -> list[str]:
    """The changing calls that IAM's simulator denies the tick, given our tags. Raises PortError."""
    tags = {FLEET_TAG: fleet.name, STACK_TAG: stack.name}
    if fleet.warm_pool:
        tags[WARM_TAG] = "true"  # only an instance that has it may be started
    context = [
        {"ContextKeyName": f"aws:{kind}/{key}", "ContextKeyValues": [value], "ContextKeyType": "string"}
        for kind in ("ResourceTag", "RequestTag")
        for key, value in tags.items()
    ]
    if fleet.warm_pool:
        context.append(
            {"ContextKeyName": "aws:TagKeys", "ContextKeyValues": [WARM_TAG], "ContextKeyType": "stringList"}
        )
    denied = []
    with port_errors("simulating the tick's role"):
        role = clients.lambda_.get_function_configuration(FunctionName=stack.tick_function)["Role"]
        if ecs := fleet.compute and (fleet.compute.ecs_tasks or fleet.compute.ecs_service):
            cluster = _arn(clients, role, "ecs", f"cluster/{ecs.cluster.rpartition('/')[2]}")
            context.append(
                {"ContextKeyName": "ecs:cluster", "ContextKeyValues": [cluster], "ContextKeyType": "string"}
            )
        iam: Any = clients.session.client("iam")
        for resource, actions in _needs(clients, fleet, role):
            results = iam.simulate_principal_policy(
                PolicySourceArn=role, ActionNames=actions, ResourceArns=[resource], ContextEntries=context
            )["EvaluationResults"]
            denied += [each["EvalActionName"] for each in results if each["EvalDecision"] != "allowed"]
    return list(dict.fromkeys(denied))


def _arn(clients: Clients, role: str, service: str, resource: str) -> str:
    _, partition, _, _, account, _ = role.split(":", 5)
    return f"arn:{partition}:{service}:{clients.session.region_name}:{account}:{resource}"


def _needs(clients: Clients, fleet: Fleet, role: str) -> Iterator[tuple[str, list[str]]]:
    arn = partial(_arn, clients, role)
    group = native_scaling(clients, fleet)
    if isinstance(group, GroupScaling):
        yield group.arn(), [f"autoscaling:{action}" for action in _GROUP_ACTIONS]
    elif group:
        yield group.arn(), ["ecs:UpdateService"]
        yield arn("ecs", f"task/{group.cluster.name}/*"), ["ecs:UpdateTaskProtection"]
    elif fleet.compute and (tasks := fleet.compute.ecs_tasks):
        yield arn("ecs", f"task-definition/{tasks.task_definition}"), ["ecs:RunTask"]
        yield arn("ecs", f"task/{tasks.cluster}/*"), ["ecs:StopTask"]
    else:
        yield from _ec2_needs(fleet, arn("ec2", "instance/*"), arn("ec2", "capacity-reservation/*"))
    for target_group in () if fleet.traffic.group_routes else fleet.target_groups:
        yield target_group, ["elasticloadbalancing:RegisterTargets", "elasticloadbalancing:DeregisterTargets"]


def _ec2_needs(fleet: Fleet, instances: str, reservations: str) -> Iterator[tuple[str, list[str]]]:
    yield instances, ["ec2:RunInstances", "ec2:TerminateInstances"]
    if fleet.warm_pool:
        yield instances, ["ec2:StopInstances", "ec2:StartInstances", "ec2:CreateTags", "ec2:DeleteTags"]
    if fleet.reserves:
        yield reservations, ["ec2:RunInstances"]
        yield "*", ["ec2:DescribeCapacityReservations"]
    if fleet.reserves and fleet.warm_pool:
        yield instances, ["ec2:ModifyInstanceCapacityReservationAttributes"]
    for group in {pool.reservation_group for pool in fleet.pools.values() if pool.reservation_group}:
        yield group, ["resource-groups:ListGroupResources"]
