"""Target health: keyed with the port, initial until checked, and draining for the deregistration delay."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from unittest.mock import patch

from moto.elbv2.exceptions import InvalidTargetError, TargetGroupNotFoundError, TargetNotRunning
from moto.elbv2.models import ELBv2Backend, FakeHealthStatus

from trimtab.local.clock import Clock

REASONS = {
    "initial": "Elb.RegistrationInProgress",
    "unhealthy": "Target.FailedHealthChecks",
    "draining": "Target.DeregistrationInProgress",
    "unused": "Target.InvalidState",
}


class TargetKey(NamedTuple):
    id: str  # of an instance, or an address
    port: int

    def as_target(self) -> dict[str, Any]:
        return {"Id": self.id, "Port": self.port}


@dataclass(slots=True)
class _Registration:
    instance: Any  # None for an address
    health: str = "initial"
    leaves_at: float | None = None
    checked_from: float = 0  # no verdict counts before this time
    used_until: float = 0  # after it is deregistered, it gets new requests until this time

    @property
    def state(self) -> str:
        if self.leaves_at is not None:
            return "draining"
        return "unused" if self.instance and self.instance.state != "running" else self.health


class TargetHealth:
    """Set the first two attributes to make the balancer as slow as a Network Load Balancer."""

    def __init__(self, clock: Clock) -> None:
        self.start_s = 0.0  # how long a new target stays `initial`, whatever its health
        self.stop_s = 0.0  # how long a healthy target goes on getting new requests after it is deregistered
        self._clock = clock
        self._lock = threading.RLock()
        self._groups: dict[str, dict[TargetKey, _Registration]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with patch.multiple(
            ELBv2Backend,
            register_targets=lambda *args: self._register(*args),
            deregister_targets=lambda *args: self._deregister(*args),
            describe_target_health=lambda *args: self._describe(*args),
        ):
            yield

    def states(self, group_arn: str) -> dict[TargetKey, str]:
        with self._lock:
            return {key: each.state for key, each in self._members(group_arn).items()}

    def lingering(self, group_arn: str) -> list[TargetKey]:
        """Return the targets that are described as draining, but still get new requests."""
        with self._lock:
            now = self._clock.now()
            return [key for key, each in self._members(group_arn).items() if now < each.used_until]

    def report(self, group_arn: str, target: tuple[str, int], *, healthy: bool) -> None:
        """Take a verdict from the balancer's health checks, or from a test that has no balancer."""
        with self._lock:
            registration = self._members(group_arn).get(TargetKey(*target))
            if registration and self._clock.now() >= registration.checked_from:
                registration.health = "healthy" if healthy else "unhealthy"

    def _members(self, group_arn: str) -> dict[TargetKey, _Registration]:
        members, now = self._groups.setdefault(group_arn, {}), self._clock.now()
        for key, each in list(members.items()):
            if each.leaves_at is not None and each.leaves_at <= now:
                del members[key]
        return members

    def _register(self, backend: Any, group_arn: str, targets: Sequence[Any]) -> None:
        group = _group(backend, group_arn)
        checked_from = self._clock.now() + self.start_s
        fresh = {
            key: _Registration(_running_instance(group, key), checked_from=checked_from)
            for key in _keys(group, targets)
        }
        with self._lock:
            members = self._members(group_arn)
            members.update({k: v for k, v in fresh.items() if k not in members or members[k].leaves_at})

    def _deregister(self, backend: Any, group_arn: str, targets: Sequence[Any]) -> None:
        group = _group(backend, group_arn)
        leaves_at = self._clock.now() + float(group.attributes["deregistration_delay.timeout_seconds"])
        with self._lock:
            members = self._members(group_arn)
            for key in _keys(group, targets):
                if key in members and members[key].leaves_at is None:
                    if members[key].state == "healthy":
                        members[key].used_until = self._clock.now() + self.stop_s
                    members[key].leaves_at = leaves_at

    def _describe(self, backend: Any, group_arn: str, targets: Sequence[Any]) -> list[FakeHealthStatus]:
        group, states = _group(backend, group_arn), self.states(group_arn)
        return [_status(key, states.get(key)) for key in _keys(group, targets) or states]


def _group(backend: Any, arn: str) -> Any:
    if arn not in backend.target_groups:
        raise TargetGroupNotFoundError
    return backend.target_groups[arn]


def _keys(group: Any, targets: Sequence[Any]) -> list[TargetKey]:
    return [TargetKey(target["Id"], int(target.get("Port") or group.port)) for target in targets]


def _running_instance(group: Any, key: TargetKey) -> Any:
    instance = group.ec2_backend.get_instance_by_id(key.id)
    if (instance is None) != (group.target_type == "ip"):
        raise InvalidTargetError
    if instance and instance.state != "running":
        raise TargetNotRunning(instance_id=key.id)
    return instance


def _status(key: TargetKey, state: str | None) -> FakeHealthStatus:
    reason = REASONS.get(state) if state else "Target.NotRegistered"
    return FakeHealthStatus(key.id, str(key.port), str(key.port), state or "unused", reason)
