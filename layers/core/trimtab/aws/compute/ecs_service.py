"""A fleet that is an ECS service. A lower count cannot name its victim, so the survivors are protected."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from trimtab.aws.batches import named
from trimtab.aws.clients import port_errors
from trimtab.aws.compute.ecs import Cluster, Task, check_described, short_name, tags_of, task_id, told_to_stop
from trimtab.aws.compute.ecs_protection import Protection
from trimtab.aws.compute.group_setup import obstacle, service_routers, unsupported_in_service
from trimtab.aws.compute.ownership import other_stack
from trimtab.aws.compute.reasons import service_failure
from trimtab.model.config.compute import FLEET_TAG, Traffic
from trimtab.model.machine import Machine, Steering
from trimtab.model.observation import Group, Listing
from trimtab.ports import PortError


@dataclass(frozen=True, slots=True)
class EcsServiceCompute:
    cluster: Cluster
    protection: Protection
    fleet: str
    service: str
    stack: str = ""
    traffic: Traffic = field(default_factory=Traffic)

    def listing(self) -> Listing:
        with port_errors(f"listing the tasks of service {self.service}"):
            service = self._describe()
            # In this order, a task that is stopped between the two calls is in at least one answer.
            tasks = self._ours([*self._task_ids("RUNNING"), *self._task_ids("STOPPED")])
            machines, group = self.cluster.machines(tasks), self._group(service)
        if sum(t.get("lastStatus") == "RUNNING" and not told_to_stop(t) for t in tasks) < group.desired:
            group = replace(group, problem=service_failure(service, tasks, self.protection.clock()))
        return Listing(machines, group)

    def find(self, machine_id: str) -> Machine | None:
        return next(iter(self.find_all([machine_id]).values()), None)

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        with port_errors(f"looking up {named(machine_ids)}"):
            service = active_service(self.cluster, self.service)
            if service and other_stack(tags_of(service), self.stack):
                return {}
            return {machine.id: machine for machine in self.cluster.machines(self._ours(machine_ids))}

    def scale_in_protected(self, ids: Collection[str], held: Collection[str]) -> frozenset[str]:
        """Return those of the running tasks `ids` that have protection other than the one that trimtab has `held`.

        The listing leaves this out, because ECS tells it only in a further call for every ten tasks.
        """
        return frozenset(self.protection.set_by_others(ids, held))

    def stop(self, machine_id: str) -> None:
        """The lower count stops it. StopTask beside that could cost a second task."""

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        return {}

    def steer(self, steering: Steering) -> Sequence[str]:
        with port_errors(f"steering service {self.service}"):
            group = self._group(self._describe())
            if group.obstacle:
                raise PortError(group.obstacle)
            if not group.tagged:
                raise PortError(f"service {self.service} lacks the tag {FLEET_TAG}={self.fleet}")
            if steering.count > group.desired:  # first, so that no trouble below can hold up growth
                self._set_count(steering.count)
                if not (steering.leaving or steering.protected):
                    return []
            return self._let_go(steering, max(group.desired, steering.count), group.deploying)

    def _let_go(self, steering: Steering, desired: int, deploying: bool) -> Sequence[str]:
        expected = [*self._task_ids("RUNNING"), *steering.staying]
        tasks = {task_id(t): t for t in self._ours([*expected, *steering.leaving, *steering.protected])}
        members = [name for name, task in tasks.items() if not told_to_stop(task)]
        leavers = [name for name in members if name in steering.leaving]
        survivors = [name for name in members if name not in steering.leaving]
        ours = [name for name in members if name in steering.protected]
        count = max(steering.count, min(desired, len(survivors)))

        if deploying and leavers:  # it began since the tick looked, and protection would stall it
            self.protection.release(ours)
            raise PortError(f"service {self.service} began a deployment, so scale-in waits")
        if count < desired and (unknown := sorted(set(expected) - tasks.keys())):
            raise PortError(f"scale-in waits, because ECS cannot yet describe task {unknown[0]}")
        choosing = bool(leavers) and count < len(members)
        if choosing and (busy := self.protection.set_by_others(leavers, ours)):
            # With more tasks protected than desired, ECS would refuse to renew the survivors' protection.
            if desired < len(members):
                self._set_count(min(len(members), desired + len(leavers)))
            self.protection.release(ours)
            raise PortError(f"scale-in waits for task {min(busy)} to end its own protection")
        held = self.protection.hold(survivors, leavers, ours) if choosing else []
        if count < desired:
            self._set_count(count)
        if choosing:
            return held
        # ECS has yet to act on an earlier count, although a stale listing may already leave out the leaving task.
        if count < len(members) and not deploying:
            return ours
        self.protection.release(ours)
        return []

    def _set_count(self, count: int) -> None:
        self.cluster.clients.ecs.update_service(
            cluster=self.cluster.name, service=self.service, desiredCount=count
        )

    def _describe(self) -> Mapping[str, Any]:
        service = active_service(self.cluster, self.service)
        if service is None:
            raise PortError(f"cluster {self.cluster.name} has no active service {self.service}")
        return service

    def _group(self, service: Mapping[str, Any]) -> Group:
        deployments, stack = service.get("deployments", ()), other_stack(tags_of(service), self.stack)
        unsupported = unsupported_in_service(service, self.traffic)
        why = obstacle(stack, unsupported, self.traffic, service_routers(service))
        return Group(
            desired=service["desiredCount"],
            tagged=tags_of(service).get(FLEET_TAG) == self.fleet,
            keeps_leavers=False,
            deploying=len(deployments) > 1
            or any(d.get("rolloutState") == "IN_PROGRESS" for d in deployments),
            obstacle=why and f"service {self.service} {why}",
        )

    def _task_ids(self, desired_status: str) -> list[str]:
        return self.cluster.task_ids(serviceName=short_name(self.service), desiredStatus=desired_status)

    def _ours(self, ids: Iterable[str]) -> list[Task]:
        group = f"service:{short_name(self.service)}"
        return [task for task in self.cluster.tasks(ids) if task.get("group") == group]


def active_service(cluster: Cluster, name: str) -> Mapping[str, Any] | None:
    answer = cluster.clients.ecs.describe_services(cluster=cluster.name, services=[name], include=["TAGS"])
    check_described(f"describing service {name}", answer)
    return next((service for service in answer["services"] if service.get("status") == "ACTIVE"), None)
