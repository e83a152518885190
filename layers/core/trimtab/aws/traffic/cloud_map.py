"""Routing through a Cloud Map service. Each replica is an instance under its own ID, as ECS registers tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, error_message, ignoring, port_errors
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import PortError


@dataclass(frozen=True, slots=True)
class CloudMap:
    """Changes are asynchronous, and are not awaited: ticks and drains repeat them until `routes` shows them."""

    clients: Clients
    service: str

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        with port_errors(f"listing the instances of {self.service}"), ignoring("ServiceNotFound"):
            pages = self.clients.servicediscovery.get_paginator("list_instances").paginate(
                ServiceId=self.service
            )
            listed = {instance["Id"] for page in pages for instance in page["Instances"]}
            known = [target.id for target in targets if target.id in listed]
            health = self._health() if known else {}
            return {name: health.get(name, Route.UNCHECKED) for name in known}
        return {}  # a deleted service routes nothing

    def register(self, targets: Sequence[Target]) -> None:
        def register(target: Target) -> None:
            attributes = {"AWS_INSTANCE_IPV4": target.address, "AWS_INSTANCE_PORT": str(target.port)}
            self.clients.servicediscovery.register_instance(
                ServiceId=self.service, InstanceId=target.id, Attributes=attributes
            )

        _for_each("registering", register, targets, harmless=("DuplicateRequest",))

    def deregister(self, targets: Sequence[Target]) -> None:
        def deregister(target: Target) -> None:
            self.clients.servicediscovery.deregister_instance(ServiceId=self.service, InstanceId=target.id)

        harmless = ("DuplicateRequest", "InstanceNotFound", "ServiceNotFound")
        _for_each("deregistering", deregister, targets, harmless)

    def lag_s(self) -> float:
        """Callers may keep a DNS answer for its time to live. A service without DNS records has none."""
        with port_errors(f"reading the DNS records of {self.service}"), ignoring("ServiceNotFound"):
            service = self.clients.servicediscovery.get_service(Id=self.service)["Service"]
            return max(
                (each["TTL"] for each in service.get("DnsConfig", {}).get("DnsRecords", ())), default=0
            )
        return 0

    def _health(self) -> Mapping[str, Route]:
        service = self.clients.servicediscovery.get_service(Id=self.service)["Service"]
        meanings = {"UNHEALTHY": Route.UNHEALTHY}
        if service.get("HealthCheckConfig"):
            meanings["HEALTHY"] = Route.HEALTHY  # custom health starts out so, which vouches for nothing
        elif service.get("HealthCheckCustomConfig") is None:
            return {}
        statuses: dict[str, str] = {}
        page: dict[str, Any] = {}
        while True:  # boto3 has no paginator for it
            answer = self.clients.servicediscovery.get_instances_health_status(ServiceId=self.service, **page)
            statuses.update(answer.get("Status", {}))
            if not answer.get("NextToken"):
                return {name: meanings[status] for name, status in statuses.items() if status in meanings}
            page = {"NextToken": answer["NextToken"]}


def _for_each(
    doing: str, change: Callable[[Target], None], targets: Sequence[Target], harmless: tuple[str, ...]
) -> None:
    """One rejected target does not hold up the others."""
    rejected = []
    for target in targets:
        with port_errors(f"{doing} {target.id}"):
            try:
                change(target)
            except ClientError as error:
                if error_code(error) in ("InvalidInput", "ResourceInUse"):
                    rejected.append(
                        f"{doing} {target.id} failed: {error_code(error)}: {error_message(error)}"
                    )
                elif error_code(error) not in harmless:
                    raise
    if rejected:
        raise PortError("; ".join(rejected[:3]))
