"""Reading a cluster's tasks as machines. A replica's ID is its task's ID, the last part of the ARN."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trimtab.aws.batches import batches
from trimtab.aws.clients import Clients
from trimtab.aws.compute.ec2 import instances_where, is_protected
from trimtab.aws.compute.reasons import task_reason
from trimtab.model.config.compute import OFFER_TAG
from trimtab.model.machine import Machine, Power
from trimtab.ports import PortError

LAUNCH_TAG = "trimtab:launch"
_PER_DESCRIBE = 100
_POWER = {
    "RUNNING": Power.RUNNING,
    "DEACTIVATING": Power.RUNNING,  # its load balancer is draining it
    "STOPPING": Power.RUNNING,  # it has had SIGTERM, and may be finishing requests
    "DEPROVISIONING": Power.TERMINATED,
    "STOPPED": Power.TERMINATED,
    "DELETED": Power.TERMINATED,
}

Task = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Cluster:
    clients: Clients
    name: str
    port: int  # the server's, inside its container

    def task_ids(self, **only: Any) -> list[str]:
        pages = self.clients.ecs.get_paginator("list_tasks").paginate(cluster=self.name, **only)
        return [short_name(arn) for page in pages for arn in page["taskArns"]]

    def tasks(self, ids: Iterable[str]) -> list[Task]:
        """Those that ECS has forgotten, or has yet to show, are left out."""
        tasks: list[Task] = []
        for batch in batches(dict.fromkeys(ids), _PER_DESCRIBE):
            answer = self.clients.ecs.describe_tasks(cluster=self.name, tasks=batch, include=["TAGS"])
            check_described("describing tasks", answer)
            tasks += answer["tasks"]
        return tasks

    def machines(self, tasks: Sequence[Task]) -> tuple[Machine, ...]:
        hosted = [task for task in tasks if self._host_port(task) and _power(task) is not Power.TERMINATED]
        hosts = self._host_addresses({arn for task in hosted if (arn := task.get("containerInstanceArn"))})
        return tuple(
            self.machine(task, hosts.get(task.get("containerInstanceArn", ""), "")) for task in tasks
        )

    def machine(self, task: Task, host_address: str = "") -> Machine:
        # Until its port is bound, a host's address would lead to some other task.
        port, power = self._host_port(task), _power(task)
        withdrawn = told_to_stop(task) and power is not Power.TERMINATED
        return Machine(
            id=task_id(task),
            power=power,
            address=host_address if port else _own_address(task),
            zone=task.get("availabilityZone", ""),
            token=tags_of(task).get(LAUNCH_TAG, ""),
            port=None if port == self.port else port,
            withdrawn=withdrawn,
            offer=tags_of(task).get(OFFER_TAG, ""),
            protected=is_protected(tags_of(task)),
            returnable=not withdrawn,  # ECS cannot take back a stop
            reason=task_reason(task) if withdrawn or power is Power.TERMINATED else "",
        )

    def _host_port(self, task: Task) -> int | None:
        if _has_own_interface(task):
            return None
        bindings = [b for each in task.get("containers", ()) for b in each.get("networkBindings", ())]
        if not bindings:
            # A task in bridge mode has its bindings by the time it runs. One in host mode never has any, because it
            # listens on the host's own ports.
            return self.port if _power(task) is Power.RUNNING and task.get("containerInstanceArn") else None
        ours = (b for b in bindings if b.get("containerPort") == self.port and b.get("protocol") != "udp")
        return next((binding.get("hostPort") for binding in ours), None)

    def _host_addresses(self, arns: Iterable[str]) -> Mapping[str, str]:
        hosts: dict[str, str] = {}
        for batch in batches(sorted(arns), _PER_DESCRIBE):
            answer = self.clients.ecs.describe_container_instances(
                cluster=self.name, containerInstances=batch
            )
            check_described("describing the tasks' hosts", answer)
            for each in answer["containerInstances"]:
                hosts[each.get("ec2InstanceId", "")] = each["containerInstanceArn"]
        found = instances_where(self.clients, "instance-id", filter(None, hosts), managed=True)
        return {hosts[each["InstanceId"]]: each.get("PrivateIpAddress", "") for each in found}


def short_name(arn: str) -> str:
    """Of a task, service, cluster or task definition. A name is returned as it is."""
    return arn.rpartition("/")[2]


def task_id(task: Task) -> str:
    return short_name(task["taskArn"])


def told_to_stop(task: Task) -> bool:
    return task.get("desiredStatus") == "STOPPED"


def tags_of(resource: Mapping[str, Any]) -> Mapping[str, str]:
    return {tag["key"]: tag.get("value", "") for tag in resource.get("tags") or ()}


def failures_text(failures: Sequence[Mapping[str, Any]]) -> str:
    parts = ((short_name(f.get("arn", "")), f.get("reason"), f.get("detail")) for f in failures[:3])
    return "; ".join(" ".join(filter(None, each)) for each in parts)


def check_described(doing: str, answer: Mapping[str, Any]) -> None:
    """Only MISSING means that something is absent."""
    if failures := [each for each in answer.get("failures", ()) if each.get("reason") != "MISSING"]:
        raise PortError(f"{doing} failed: {failures_text(failures)}")


def _power(task: Task) -> Power:
    return _POWER.get(task.get("lastStatus", ""), Power.PENDING)


def _has_own_interface(task: Task) -> bool:
    kinds = (each.get("type") for each in task.get("attachments") or ())
    return bool(_own_address(task)) or "ElasticNetworkInterface" in kinds


def _own_address(task: Task) -> str:
    details = (detail for each in task.get("attachments") or () for detail in each.get("details", ()))
    return next((detail["value"] for detail in details if detail["name"] == "privateIPv4Address"), "")
