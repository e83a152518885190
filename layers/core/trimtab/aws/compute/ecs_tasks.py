"""A fleet of ECS tasks that we run and stop ourselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from trimtab.aws.batches import named
from trimtab.aws.clients import port_errors
from trimtab.aws.compute.ecs import (
    LAUNCH_TAG,
    Cluster,
    Task,
    failures_text,
    short_name,
    task_id,
    told_to_stop,
)
from trimtab.aws.compute.refusals import launch_errors, refusal_for_failure
from trimtab.model.config.compute import FLEET_TAG, OFFER_TAG, STACK_TAG, EcsTasks
from trimtab.model.machine import Launch, Machine, Refusal
from trimtab.model.observation import Listing
from trimtab.ports import LaunchRefusedError, PortError

CPU_UNITS = 1024  # to a vCPU
_LONGEST_STARTED_BY = 128
_MOST_SUBNETS = 16


@dataclass(frozen=True, slots=True)
class EcsTasksCompute:
    cluster: Cluster
    stack: str
    fleet: str
    task_definitions: tuple[str, ...]  # any that the fleet's tasks may be running

    def listing(self) -> Listing:
        families = sorted({short_name(each).partition(":")[0] for each in self.task_definitions})
        with port_errors(f"listing the tasks of {self.fleet}"):
            # In this order, a task that is stopped between the two calls is in at least one answer.
            ids = self.cluster.task_ids(startedBy=self._started_by)
            # ECS allows no other filter beside startedBy.
            for family in families:
                ids += self.cluster.task_ids(family=family, desiredStatus="STOPPED")
            return Listing(self.cluster.machines(self._ours(ids)))

    def find(self, machine_id: str) -> Machine | None:
        return next(iter(self.find_all([machine_id]).values()), None)

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        with port_errors(f"looking up {named(machine_ids)}"):
            return {machine.id: machine for machine in self.cluster.machines(self._ours(machine_ids))}

    def stop(self, machine_id: str) -> None:
        for error in self.stop_all([machine_id]).values():
            raise error

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        """ECS stops one task in a call."""
        with port_errors(f"stopping {named(machine_ids)}"):
            tasks, errors = {task_id(task): task for task in self._ours(machine_ids)}, {}
        for name in machine_ids:
            try:
                self._stop(name, tasks.get(name))
            except PortError as error:
                errors[name] = error
        return errors

    def _stop(self, name: str, task: Task | None) -> None:
        if task is None:
            raise PortError(f"{name} was not stopped: ECS does not list it as part of {self.fleet}")
        # The first stop deletes the tag that permits it, so a second would be denied.
        if not told_to_stop(task):
            with port_errors(f"stopping {name}"):
                reason = f"Drained from fleet {self.fleet} by trimtab"
                self.cluster.clients.ecs.stop_task(cluster=self.cluster.name, task=name, reason=reason)

    def launch(self, launch: Launch) -> Sequence[Machine]:
        if not isinstance(launch.settings, EcsTasks):
            raise LaunchRefusedError(Refusal.INVALID, "ComputeChanged", "the fleet now runs on ECS tasks")
        with launch_errors(f"running tasks in {launch.subnet or self.cluster.name}"):
            answer = self.cluster.clients.ecs.run_task(**self._request(launch, launch.settings))
        if tasks := answer.get("tasks"):
            made = map(self.cluster.machine, tasks)
            return tuple(machine._replace(token=launch.token, offer=launch.offer) for machine in made)
        if failures := answer.get("failures"):
            reason = failures[0].get("reason", "")
            code = reason if reason and " " not in reason else "RunTaskFailure"
            raise LaunchRefusedError(refusal_for_failure(reason), code, failures_text(failures))
        raise PortError("RunTask answered with neither tasks nor failures")

    @property
    def _started_by(self) -> str:
        """Marks our tasks for good, which tags do not: StopTask deletes them."""
        mark = f"trimtab/{self.fleet}/{self.stack}"
        fits = len(mark) <= _LONGEST_STARTED_BY
        return mark if fits else f"trimtab/{self.fleet}/{sha256(self.stack.encode()).hexdigest()}"

    def _ours(self, ids: Sequence[str]) -> list[Task]:
        return [task for task in self.cluster.tasks(ids) if task.get("startedBy") == self._started_by]

    def _request(self, launch: Launch, settings: EcsTasks) -> dict[str, Any]:
        tags = {FLEET_TAG: self.fleet, STACK_TAG: self.stack, LAUNCH_TAG: launch.token}
        tags |= {OFFER_TAG: launch.offer} if launch.offer else {}
        size = {"cpu": settings.cpu and settings.cpu * CPU_UNITS, "memory": settings.memory}
        overrides = {key: str(round(value)) for key, value in size.items() if value}
        network = {
            "subnets": _subnets(launch, settings),
            "assignPublicIp": "ENABLED" if settings.public_ip else "DISABLED",
            **({"securityGroups": list(settings.security_groups)} if settings.security_groups else {}),
        }
        return {
            "cluster": settings.cluster,
            "taskDefinition": settings.task_definition,
            "count": launch.count,
            "clientToken": launch.token,
            "startedBy": self._started_by,
            "capacityProviderStrategy": [{"capacityProvider": settings.capacity_provider, "weight": 1}],
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
            **({"overrides": overrides} if overrides else {}),
            **({"networkConfiguration": {"awsvpcConfiguration": network}} if launch.subnet else {}),
        }


def _subnets(launch: Launch, settings: EcsTasks) -> list[str]:
    """Fargate starts a task where it is told to. Any other provider picks a host, and needs a subnet in its zone."""
    if settings.capacity_provider in ("FARGATE", "FARGATE_SPOT"):
        return [launch.subnet]
    return list(dict.fromkeys((launch.subnet, *settings.subnets)))[:_MOST_SUBNETS]
