"""Tasks and services, and how the API describes them."""

import uuid
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from moto.core.models import DEFAULT_ACCOUNT_ID

from trimtab.local.isolation import REGION
from trimtab.model.config.task_sizes import Size

Json = dict[str, Any]

EVENTS_KEPT = 100
# A service is created with these settings, but only its deployments describe them.
_OF_DEPLOYMENTS = ("serviceConnectConfiguration", "vpcLatticeConfigurations")


def arn_of(kind: str, cluster: Any, name: str) -> str:
    return f"arn:aws:ecs:{REGION}:{DEFAULT_ACCOUNT_ID}:{kind}/{cluster.name}/{name}"


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


@dataclass(frozen=True, slots=True)
class Deployment:
    definition: Any  # moto's task definition
    created_at: float
    id: str = field(default_factory=lambda: f"ecs-svc/{uuid.uuid4().int % 10**19}")


@dataclass(slots=True, eq=False)
class Service:
    cluster: Any
    settings: Json  # as CreateService and UpdateService gave them
    deployments: list[Deployment]  # the newest first
    tags: dict[str, str]
    changed_at: float
    events: list[Json] = field(default_factory=list)  # the newest first

    def report(self, text: str, now: float) -> None:
        """Add an event. As on AWS, one that repeats the last is left out."""
        message = f"(service {self.name}) {text}"
        if not self.events or self.events[0]["message"] != message:
            self.events.insert(0, {"id": str(uuid.uuid4()), "createdAt": moment(now), "message": message})
            del self.events[EVENTS_KEPT:]

    @property
    def name(self) -> str:
        return str(self.settings["serviceName"])

    @property
    def arn(self) -> str:
        return arn_of("service", self.cluster, self.name)

    @property
    def desired(self) -> int:
        return int(self.settings.get("desiredCount", 0))


@dataclass(frozen=True, slots=True)
class Place:
    address: str
    zone: str
    subnet: str
    host: Any = None  # moto's container instance, unless on Fargate
    host_ports: dict[int, int] = field(default_factory=dict)  # by container port, unless in awsvpc mode


@dataclass(slots=True, eq=False)
class Task:
    cluster: Any
    definition: Any
    place: Place
    created_at: float
    started_by: str | None
    capacity_provider: str | None
    tags: dict[str, str]
    service: Service | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)
    status: str = "PROVISIONING"
    version: int = 1
    protected_until: float = 0
    stop_code: str | None = None
    stopped_reason: str | None = None
    overrides: Json = field(default_factory=dict)
    stopped_at: float | None = None
    exit_code: int | None = None
    container_reason: str | None = None

    @property
    def size(self) -> Size:
        units = self.overrides.get("cpu") or self.definition.cpu or 0
        return Size(float(units) / 1024, float(self.overrides.get("memory") or self.definition.memory or 0))

    @property
    def arn(self) -> str:
        return arn_of("task", self.cluster, self.id)

    @property
    def desired_status(self) -> str:
        return "STOPPED" if self.stop_code else "RUNNING"

    @property
    def up(self) -> bool:
        return self.status in ("RUNNING", "DEACTIVATING")

    @property
    def awsvpc(self) -> bool:
        return bool(self.definition.network_mode == "awsvpc")

    def port(self, container_port: int) -> int:
        return self.place.host_ports.get(container_port, container_port)


def tag_list(tags: dict[str, str]) -> list[Json]:
    return [{"key": key, "value": value} for key, value in tags.items()]


def describe_task(task: Task) -> Json:
    host = task.place.host
    described = {
        "taskArn": task.arn,
        "clusterArn": task.cluster.arn,
        "taskDefinitionArn": task.definition.arn,
        "containerInstanceArn": host and host.container_instance_arn,
        "availabilityZone": task.place.zone,
        "capacityProviderName": task.capacity_provider,
        "launchType": "EC2" if host else "FARGATE",
        "group": f"service:{task.service.name}" if task.service else f"family:{task.definition.family}",
        "startedBy": task.started_by,
        "lastStatus": task.status,
        "desiredStatus": task.desired_status,
        "healthStatus": "UNKNOWN",
        "stopCode": task.stop_code,
        "stoppedReason": task.stopped_reason,
        "version": task.version,
        "attachments": [_attachment(task)] if task.awsvpc else [],
        "containers": [_container(task, each) for each in task.definition.container_definitions],
    }
    return {key: value for key, value in described.items() if value is not None}


def _attachment(task: Task) -> Json:
    details = {"subnetId": task.place.subnet}
    if task.status != "PROVISIONING":
        details["privateIPv4Address"] = task.place.address
    return {
        "type": "ElasticNetworkInterface",
        "status": {"PROVISIONING": "PRECREATED", "STOPPED": "DELETED"}.get(task.status, "ATTACHED"),
        "details": [{"name": name, "value": value} for name, value in details.items()],
    }


def _container(task: Task, definition: Json) -> Json:
    # ECS reports bindings only in bridge mode, and none for a task in host or awsvpc mode.
    bridged = task.up and task.definition.network_mode in (None, "bridge")
    ports = [each["containerPort"] for each in definition["portMappings"] if bridged]
    ending = {"exitCode": task.exit_code, "reason": task.container_reason}
    return {
        **{key: value for key, value in ending.items() if value is not None},
        "name": definition["name"],
        "taskArn": task.arn,
        "lastStatus": "RUNNING" if task.up else "STOPPED" if task.stop_code else "PENDING",
        "networkInterfaces": [{"privateIpv4Address": task.place.address}] if task.up and task.awsvpc else [],
        "networkBindings": [
            {"containerPort": port, "hostPort": task.port(port), "protocol": "tcp"} for port in ports
        ],
    }


def describe_service(service: Service, tasks: list[Task]) -> Json:
    defaults = {"loadBalancers": [], "serviceRegistries": [], "deploymentController": {"type": "ECS"}}
    return {
        **defaults,
        **service.settings,
        **_counts(tasks),
        "serviceArn": service.arn,
        "clusterArn": service.cluster.arn,
        "status": "ACTIVE",
        "events": service.events,
        "schedulingStrategy": service.settings.get("schedulingStrategy", "REPLICA"),
        "taskDefinition": service.deployments[0].definition.arn,
        "deployments": [_deployment(service, each, tasks) for each in service.deployments],
    }


def _deployment(service: Service, deployment: Deployment, tasks: list[Task]) -> Json:
    primary = deployment is service.deployments[0]
    own = [task for task in tasks if task.started_by == deployment.id]
    return {
        **_counts(own),
        **{key: service.settings[key] for key in _OF_DEPLOYMENTS if key in service.settings},
        "id": deployment.id,
        "status": "PRIMARY" if primary else "ACTIVE",
        "rolloutState": "IN_PROGRESS" if primary and len(service.deployments) > 1 else "COMPLETED",
        "taskDefinition": deployment.definition.arn,
        "desiredCount": service.desired if primary else sum(not task.stop_code for task in own),
        "createdAt": moment(deployment.created_at),
    }


def _counts(tasks: list[Task]) -> Json:
    statuses = [task.status for task in tasks]
    return {"runningCount": statuses.count("RUNNING"), "pendingCount": statuses.count("PROVISIONING")}
