"""What ECS does by itself: it places, starts, registers and stops tasks, and keeps services at their count."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.ecs.exceptions import InvalidParameterException
from moto.ecs.models import ecs_backends
from moto.elbv2.models import elbv2_backends
from moto.servicediscovery.models import servicediscovery_backends

from trimtab.local.bus import Bus
from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION
from trimtab.local.shims.ecs.records import Json, Place, Service, Task, describe_task
from trimtab.local.shims.elb import TargetHealth, TargetKey


class NoPlaceError(Exception):
    """Its text is the reason that goes in `failures`."""


class Scheduler:
    """Set the first five attributes to make ECS slow, or to make its calls fall short."""

    def __init__(
        self,
        clock: Clock,
        targets: TargetHealth,
        bus: Bus,
        lock: "threading.RLock",
        free_port: Callable[[], int],
    ) -> None:
        self.start_s = 0.0  # how long a task is PROVISIONING
        self.reaction_s = 0.0  # how long a service takes to notice a change
        self.room: int | None = None  # how many more tasks can be placed; no limit if None
        self.failure = "RESOURCE:GPU"  # the reason given when there is no room
        self.protection_failure: str | None = None  # a reason to fail every UpdateTaskProtection
        self.tasks: dict[str, Task] = {}  # by ID
        self.services: dict[str, Service] = {}  # by ARN
        self.clock, self.lock = clock, lock
        self._targets, self._bus, self._free_port = targets, bus, free_port

    def running(self) -> list[Task]:
        return [task for task in list(self.tasks.values()) if task.up]

    def protected(self) -> list[Task]:
        return [task for task in self.running() if task.protected_until > self.clock.now()]

    def members(self, service: Service) -> list[Task]:
        return [task for task in self.tasks.values() if task.service is service and task.status != "STOPPED"]

    def start(self, cluster: Any, definition: Any, settings: Json, service: Service | None = None) -> Task:
        """`settings` are those of RunTask or of a service."""
        provider = next(
            (each["capacityProvider"] for each in settings.get("capacityProviderStrategy", ())), None
        )
        place = self._place(cluster, definition, settings, provider or settings.get("launchType", "EC2"))
        started_by = service.deployments[0].id if service else settings.get("startedBy")
        tags = {each["key"]: each["value"] for each in settings.get("tags", ())}
        task = Task(cluster, definition, place, self.clock.now(), started_by, provider, tags, service)
        task.overrides = settings.get("overrides", {})
        self.tasks[task.id] = task
        if self.room is not None:
            self.room -= 1
        return task

    def stop(self, task: Task, code: str, reason: str) -> None:
        """Also for stops that AWS starts, such as SpotInterruption or EssentialContainerExited."""
        with self.lock:
            if task.stop_code:
                return
            task.stop_code, task.stopped_reason = code, reason
            if task.up:
                self._unroute(task)
            waits = task.up and code != "EssentialContainerExited"
            self._move(task, "DEACTIVATING" if waits else "STOPPED")

    def crash(self, task: Task, exit_code: int, reason: str | None = None) -> None:
        """End the task as ECS does when its essential container exits."""
        with self.lock:
            task.exit_code, task.container_reason = exit_code, reason
            self.stop(task, "EssentialContainerExited", "Essential container in task exited")

    def hosts(self) -> set[str]:
        """Return the IDs of the EC2 instances that have joined a cluster."""
        clusters = list(ecs_backends[DEFAULT_ACCOUNT_ID][REGION].container_instances.values())
        return {host.ec2_instance_id for hosts in clusters for host in list(hosts.values())}

    def step(self) -> None:
        now = self.clock.now()
        for service in self.services.values():
            if now >= service.changed_at + self.reaction_s:
                self._keep(service)
        for task in self.tasks.values():
            if task.status == "PROVISIONING" and now >= task.created_at + self.start_s:
                self._route(task)
                self._move(task, "RUNNING")
            elif task.status == "DEACTIVATING" and not any(self._target_states(task)):
                self._move(task, "STOPPED")

    def _keep(self, service: Service) -> None:
        """A rolling deployment at 100% to 200%: an old task goes once a new one is healthy."""
        primary, members = service.deployments[0], self.members(service)
        wanted = [task for task in members if not task.stop_code]
        new = [task for task in wanted if task.started_by == primary.id]
        old = [task for task in wanted if task not in new]
        self._shed(new, len(new) - service.desired)
        self._shed(old, len(old) + sum(map(self._healthy, new)) - service.desired)
        in_use = {primary.id, *(task.started_by for task in members)}
        service.deployments = [each for each in service.deployments if each.id in in_use]
        for _ in range(service.desired - len(new)):
            try:
                task = self.start(service.cluster, primary.definition, service.settings, service)
            except NoPlaceError as error:
                service.report(f"was unable to place a task. Reason: {error}.", self.clock.now())
                return
            service.report(f"has started 1 tasks: (task {task.id}).", self.clock.now())
        if [task.status for task in self.members(service)] == ["RUNNING"] * service.desired:
            service.report("has reached a steady state.", self.clock.now())

    def _shed(self, tasks: list[Task], count: int) -> None:
        """From the fullest zone, the oldest first. ECS knows nothing of their load."""
        for _ in range(count):
            left = [task for task in tasks if not task.stop_code]
            zones = Counter(task.place.zone for task in left)
            if free := [task for task in left if task.protected_until <= self.clock.now()]:
                _, victim = max(((zones[task.place.zone], task) for task in free), key=lambda pair: pair[0])
                self.stop(victim, "ServiceSchedulerInitiated", "Scaling activity initiated by the service")

    def _healthy(self, task: Task) -> bool:
        return task.status == "RUNNING" and all(state == "healthy" for state in self._target_states(task))

    def _move(self, task: Task, status: str) -> None:
        task.status, task.version = status, task.version + 1
        if status == "STOPPED":
            task.stopped_at = self.clock.now()
        self._bus.publish("aws.ecs", "ECS Task State Change", describe_task(task), task.arn)

    def _place(self, cluster: Any, definition: Any, settings: Json, capacity: str) -> Place:
        subnets = settings.get("networkConfiguration", {}).get("awsvpcConfiguration", {}).get("subnets")
        fargate, awsvpc = capacity.startswith("FARGATE"), definition.network_mode == "awsvpc"
        if awsvpc != bool(subnets) or (fargate and not awsvpc):
            raise InvalidParameterException("The network configuration does not suit the network mode.")
        if self.room is not None and self.room <= 0:
            raise NoPlaceError(self.failure)
        ec2: Any = ec2_backends[DEFAULT_ACCOUNT_ID][REGION]
        taken = [task.place for task in self.tasks.values() if not task.stop_code]
        host = None if fargate else _emptiest_host(cluster, taken)
        if awsvpc and host:
            # The host is chosen first, and the task's network interface must be in the host's zone.
            zone = ec2.get_instance(host.ec2_instance_id).placement.zone
            subnets = [each for each in subnets if ec2.get_subnet(each).availability_zone == zone]
            if not subnets:
                raise NoPlaceError("LOCATION")
        if awsvpc:
            subnet = ec2.get_subnet(min(subnets, key=[place.subnet for place in taken].count))
            return Place(subnet.get_available_subnet_ip(None), subnet.availability_zone, subnet.id, host)
        instance = ec2.get_instance(host and host.ec2_instance_id)
        ports = {
            each["containerPort"]: each["containerPort"]
            if definition.network_mode == "host"
            else each.get("hostPort") or self._free_port()
            for container in definition.container_definitions
            for each in container["portMappings"]
        }
        if any(place.host is host and {*place.host_ports.values()} & {*ports.values()} for place in taken):
            raise NoPlaceError("RESOURCE:PORTS")
        return Place(instance.private_ip, instance.placement.zone, instance.subnet_id, host, ports)

    def _route(self, task: Task) -> None:
        for group, key in _targets_of(task):
            elbv2_backends[DEFAULT_ACCOUNT_ID][REGION].register_targets(group, [key.as_target()])
        for registry in _registries_of(task):
            attributes = {"AWS_INSTANCE_IPV4": task.place.address}
            _cloud_map().register_instance(registry, task.id, task.id, attributes)

    def _unroute(self, task: Task) -> None:
        for group, key in _targets_of(task):
            elbv2_backends[DEFAULT_ACCOUNT_ID][REGION].deregister_targets(group, [key.as_target()])
        for registry in _registries_of(task):
            _cloud_map().deregister_instance(registry, task.id)

    def _target_states(self, task: Task) -> list[str | None]:
        return [self._targets.states(group).get(key) for group, key in _targets_of(task)]


def _emptiest_host(cluster: Any, taken: list[Place]) -> Any:
    hosts = ecs_backends[DEFAULT_ACCOUNT_ID][REGION].container_instances.get(cluster.name)
    if not hosts:
        raise InvalidParameterException("No Container Instances were found in your cluster.")
    return min(hosts.values(), key=lambda host: sum(place.host is host for place in taken))


def _targets_of(task: Task) -> list[tuple[str, TargetKey]]:
    name = task.place.address if task.awsvpc else task.place.host.ec2_instance_id
    balancers = task.service.settings.get("loadBalancers", ()) if task.service else ()
    return [(each["targetGroupArn"], TargetKey(name, task.port(each["containerPort"]))) for each in balancers]


def _registries_of(task: Task) -> list[str]:
    registries = task.service.settings.get("serviceRegistries", ()) if task.service else ()
    return [each["registryArn"].rpartition("/")[2] for each in registries]


def _cloud_map() -> Any:
    return servicediscovery_backends[DEFAULT_ACCOUNT_ID][REGION]
