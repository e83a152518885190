"""Everything in a Region that carries a fleet's tag. It needs neither the table nor the stack."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from trimtab.aws.admin.native_scaling import GroupScaling, NativeScaling, ServiceScaling
from trimtab.aws.admin.takeover import SUSPENDED_TAG
from trimtab.aws.batches import batches
from trimtab.aws.clients import Clients, port_errors
from trimtab.aws.compute.ec2 import instances_where, is_protected
from trimtab.aws.compute.ecs import Cluster, short_name, tags_of
from trimtab.aws.compute.ownership import ec2_tags
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG, WARM_TAG
from trimtab.ports import PortError

Kind = Literal["instance", "task", "standby", "retained", "asg", "service"]

_GROUP_TAG = "aws:autoscaling:groupName"
_SERVICES_PER_CALL = 10


@dataclass(frozen=True, slots=True)
class Tagged:
    kind: Kind
    id: str
    fleet: str
    stack: str  # empty if the tag is absent, and then any stack may claim it
    state: str
    stop: tuple[str, ...]  # the arguments to `aws` that would stop it
    parked: bool = False  # it is an instance that trimtab stopped for a warm pool
    protected: bool = False  # it is an instance whose tag forbids trimtab to terminate it

    def is_disposable_by(self, stack: str) -> bool:
        """Whether it is a stopped instance that `stack` should terminate before that stack goes."""
        return self.parked and self.stack == stack and not self.protected

    def group(self, clients: Clients) -> NativeScaling | None:
        if self.kind == "service":
            cluster, service = self.id.split("/")
            return ServiceScaling(Cluster(clients, cluster, port=0), service)
        return GroupScaling(clients, self.id) if self.kind == "asg" else None


def find_tagged(clients: Clients, stack: str, vpc: str = "") -> tuple[list[Tagged], list[str]]:
    """What belongs to no other stack, and the searches that failed. One denial must not hide the rest.

    With the stack's `vpc`, an instance that names no stack and is in another VPC is left out too.
    """
    found: list[Tagged] = []
    problems = []
    searches: dict[str, Callable[[Clients], Iterator[Tagged]]] = {
        "instances": partial(_instances, vpc=vpc),
        "Auto Scaling groups": _groups,
        "ECS": _ecs,
    }
    for what, search in searches.items():
        try:
            with port_errors(f"searching {what}"):
                found.extend(each for each in search(clients) if each.stack in ("", stack))
        except PortError as error:
            problems.append(str(error))
    return sorted(found, key=lambda each: (each.fleet, each.kind, each.id)), problems


def abandoned_warm_instances(clients: Clients, stack: str, fleets: Collection[str] = ()) -> list[Tagged]:
    """The stack's parked instances that belong to none of `fleets`, and may be terminated. Raises PortError."""
    with port_errors("searching instances"):
        found = _instances(clients, vpc="")
        return [each for each in found if each.is_disposable_by(stack) and each.fleet not in fleets]


def _tagged(kind: Kind, name: str, tags: Mapping[str, str], state: str, *stop: str) -> Tagged:
    if SUSPENDED_TAG in tags and kind not in ("standby", "retained"):
        state += f", suspended: {tags[SUSPENDED_TAG]}"
    return Tagged(kind, name, tags[FLEET_TAG], tags.get(STACK_TAG, ""), state, stop)


def _instances(clients: Clients, vpc: str) -> Iterator[Tagged]:
    for instance in instances_where(clients, "tag-key", [FLEET_TAG]):
        name, state, tags = instance["InstanceId"], instance["State"]["Name"], ec2_tags(instance)
        if vpc and STACK_TAG not in tags and instance.get("VpcId", vpc) != vpc:
            continue
        # A group may hand its tags down, and would replace a member that was terminated.
        if state not in ("shutting-down", "terminated") and _GROUP_TAG not in tags:
            found = _tagged(
                "instance", name, tags, state, "ec2", "terminate-instances", "--instance-ids", name
            )
            parked = WARM_TAG in tags and state in ("stopping", "stopped")
            yield replace(found, parked=parked, protected=is_protected(tags))


def _groups(clients: Clients) -> Iterator[Tagged]:
    pages = clients.autoscaling.get_paginator("describe_auto_scaling_groups").paginate()
    for group in (each for page in pages for each in page["AutoScalingGroups"]):
        if FLEET_TAG not in (tags := ec2_tags(group)):
            continue
        name = group["AutoScalingGroupName"]
        update = ("autoscaling", "update-auto-scaling-group", "--auto-scaling-group-name", name)
        state = f"{group['DesiredCapacity']} desired"
        if "WarmPoolConfiguration" in group:  # a count of zero does not empty it
            state += f", and {group.get('WarmPoolSize', 0)} in its own warm pool"
        yield _tagged("asg", name, tags, state, *update, "--min-size", "0", "--desired-capacity", "0")
        for member in group.get("Instances", ()):
            machine, phase = member["InstanceId"], member["LifecycleState"]
            if phase.endswith(("Standby", ":Retained")) and not phase.startswith("Warmed"):
                kind: Kind = "standby" if phase.endswith("Standby") else "retained"
                stop = ("autoscaling", "terminate-instance-in-auto-scaling-group", "--instance-id", machine)
                yield _tagged(
                    kind, machine, tags, f"in {name}", *stop, "--no-should-decrement-desired-capacity"
                )


def _ecs(clients: Clients) -> Iterator[Tagged]:
    for page in clients.ecs.get_paginator("list_clusters").paginate():
        for arn in page["clusterArns"]:
            yield from _tasks(Cluster(clients, short_name(arn), port=0))
            yield from _services(clients, short_name(arn))


def _tasks(cluster: Cluster) -> Iterator[Tagged]:
    for task in cluster.tasks(cluster.task_ids()):
        if FLEET_TAG in (tags := tags_of(task)) and not task.get("group", "").startswith("service:"):
            name = short_name(task["taskArn"])
            stop = ("ecs", "stop-task", "--cluster", cluster.name, "--task", name)
            yield _tagged("task", name, tags, task.get("lastStatus", "").lower(), *stop)


def _services(clients: Clients, cluster: str) -> Iterator[Tagged]:
    pages = clients.ecs.get_paginator("list_services").paginate(cluster=cluster)
    for batch in batches([arn for page in pages for arn in page["serviceArns"]], _SERVICES_PER_CALL):
        answer = clients.ecs.describe_services(cluster=cluster, services=batch, include=["TAGS"])
        for service in answer["services"]:
            if FLEET_TAG in (tags := tags_of(service)) and service["status"] == "ACTIVE":
                name, state = service["serviceName"], f"{service['desiredCount']} desired"
                stop = ("ecs", "update-service", "--cluster", cluster, "--service", name)
                yield _tagged("service", f"{cluster}/{name}", tags, state, *stop, "--desired-count", "0")
