"""Routing through a load balancer's target group, of instances or of addresses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.batches import in_halves
from trimtab.aws.clients import Clients, error_code, error_message, ignoring, port_errors
from trimtab.aws.compute.ec2 import instances_where
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import PortError

_TARGETS_PER_CALL = 200
_ONE_TARGETS_FAULT = ("InvalidTarget", "ValidationError", "TooManyRegistrationsForTargetId")
_ROUTES = {
    "healthy": Route.HEALTHY,
    "unhealthy": Route.UNHEALTHY,
    "unhealthy.draining": Route.UNHEALTHY,  # still registered, and used again if it recovers
    "draining": Route.LEAVING,
    "unavailable": Route.HEALTHY,  # health checks are off or cannot be read, and requests go to it regardless
    "initial": Route.UNCHECKED,
    "unused": Route.UNCHECKED,  # no load balancer uses the group, or the target's zone
}
_NEVER_USABLE = ("Target.InvalidState", "Target.IpUnusable")
# Users have measured about 120 s in which a Network Load Balancer sends new connections to a deregistered target.
NETWORK_LAG_S = 150

_Rejected = list[tuple[Target, ClientError]]


@dataclass(frozen=True)
class TargetGroup:
    clients: Clients
    arn: str

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        with port_errors("reading the target group's health"), ignoring("TargetGroupNotFound"):
            answer = self.clients.elbv2.describe_target_health(TargetGroupArn=self.arn)
            known = {
                (each["Target"]["Id"], each["Target"].get("Port")): _route(each)
                for each in answer["TargetHealthDescriptions"]
                if each["TargetHealth"].get("Reason") != "Target.NotRegistered"
            }
            # The entries show the group's type, which saves a steady tick the call that asks for it.
            names = self._names(targets, by_address=not any(_is_instance(name) for name, _ in known))
            return {t.id: route for t in targets if (route := known.get((names[t], t.port)))}
        return {}  # a deleted group routes nothing

    def register(self, targets: Sequence[Target]) -> None:
        with port_errors("registering targets"):
            names = self._names(targets, self._by_address)
            rejected = self._change(
                self.clients.elbv2.register_targets, [t for t in names if names[t]], names
            )
        _report("registering", rejected)
        if nameless := [target.id for target in targets if not names[target]]:
            raise PortError(f"registering {', '.join(nameless)} failed: no address or host is known")

    def deregister(self, targets: Sequence[Target]) -> None:
        with port_errors("deregistering targets"), ignoring("TargetGroupNotFound"):
            names = self._names(targets, self._by_address)
            rejected = self._change(
                self.clients.elbv2.deregister_targets, [t for t in names if names[t]], names
            )
            # A target that no longer exists is as deregistered as it can be.
            _report("deregistering", [each for each in rejected if error_code(each[1]) != "InvalidTarget"])

    def lag_s(self) -> float:
        """An Application Load Balancer stops at once. Only its target groups have the protocol HTTP or HTTPS."""
        with port_errors("reading the target group's protocol"), ignoring("TargetGroupNotFound"):
            protocol = self.clients.remember(("protocol", self.arn), lambda: self._settings.get("Protocol"))
            return 0 if protocol in ("HTTP", "HTTPS", None) else NETWORK_LAG_S
        return 0

    @cached_property
    def _settings(self) -> Mapping[str, Any]:
        """Use only the protocol, the type of target and the VPC, which cannot change."""
        return self.clients.elbv2.describe_target_groups(TargetGroupArns=[self.arn])["TargetGroups"][0]

    @property
    def _by_address(self) -> bool:
        return self._settings.get("TargetType") == "ip"

    def _names(self, targets: Sequence[Target], by_address: bool) -> Mapping[Target, str]:
        """What the group calls each. Among instances, a task goes by the host whose address it shares."""
        if by_address:
            return {target: target.address for target in targets}
        hosts: dict[str, str] = {}
        if shared := [t.address for t in targets if t.address and not _is_instance(t.id)]:
            in_vpc = {"vpc-id": self._settings["VpcId"]}
            found = instances_where(self.clients, "private-ip-address", shared, in_vpc, managed=True)
            hosts = {each.get("PrivateIpAddress", ""): each["InstanceId"] for each in found}
        return {t: t.id if _is_instance(t.id) else t.address and hosts.get(t.address, "") for t in targets}

    def _change(
        self, call: Callable[..., object], targets: Sequence[Target], names: Mapping[Target, str]
    ) -> _Rejected:

        def change(some: Sequence[Target]) -> None:
            call(TargetGroupArn=self.arn, Targets=[{"Id": names[each], "Port": each.port} for each in some])

        return in_halves(
            change, targets, lambda error: error_code(error) in _ONE_TARGETS_FAULT, _TARGETS_PER_CALL
        )


def _is_instance(name: str) -> bool:
    return name.startswith("i-")


def _route(described: Mapping[str, Any]) -> Route:
    """UNCHECKED means that the target gets no requests, although nothing is known to be wrong with it."""
    health = described["TargetHealth"]
    if health.get("Reason") == "Target.DeregistrationInProgress":
        return Route.LEAVING
    if health.get("Reason") in _NEVER_USABLE:
        return Route.UNHEALTHY
    route = _ROUTES.get(health.get("State", ""), Route.UNCHECKED)
    # A zonal shift takes a zone's targets out of use, and leaves their health as it was.
    shifted = described.get("AdministrativeOverride", {}).get("State", "").startswith("zonal_shift")
    return Route.UNCHECKED if shifted and route is Route.HEALTHY else route


def _report(doing: str, rejected: _Rejected) -> None:
    if rejected:
        names, error = ", ".join(target.id for target, _ in rejected), rejected[0][1]
        raise PortError(f"{doing} {names} failed: {error_code(error)}: {error_message(error)}") from error
