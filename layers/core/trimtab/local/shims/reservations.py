"""Capacity reservations, Capacity Blocks and resource groups of them: who gets a place, and when it is lost."""

import math
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.instances import StateReason
from moto.ec2.utils import random_resource_id

from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION
from trimtab.local.shims.spot import INTERRUPTIBLE, Interruptions

BLOCK = "capacity-block"
LINUX = "Linux/UNIX"


class Need(NamedTuple):
    """What an instance is, as far as reservations and quotas go."""

    instance_type: str
    zone: str
    market: str  # empty for on-demand
    tenancy: str
    specification: Mapping[str, Any]  # its CapacityReservationSpecification

    @classmethod
    def of(cls, instance: Any) -> "Need":
        placement, wish = instance.placement, getattr(instance, "capacity_reservation_specification", {})
        return cls(instance.instance_type, placement.zone, instance.lifecycle or "", placement.tenancy, wish)


@dataclass(slots=True)
class Booking:
    """One reservation. Its fields may be changed at any time: raise `ends_at` to extend a block."""

    total: int
    instance_type: str = "g5.xlarge"
    zone: str = f"{REGION}a"  # as this account names it
    market: str = ""  # BLOCK, INTERRUPTIBLE, or empty for an ordinary reservation
    open: bool = False  # it takes any matching instance, and not only those that name it
    state: str = "active"  # between its start and its end
    starts_at: float = -math.inf
    ends_at: float = math.inf
    platform: str = LINUX
    tenancy: str = "default"
    ultraserver: bool = False
    owners_zone: str = ""  # if another account shares it, that account's name for the zone
    taken: int = 0  # the places that other accounts use
    id: str = field(default_factory=lambda: f"cr-{random_resource_id(17)}")
    inside: list[Any] = field(default_factory=list)  # moto's instances
    freed_at: list[float] = field(default_factory=list)  # for each place that an instance has left

    @property
    def reclaimed_at(self) -> float:
        return self.ends_at - (3600 if self.ultraserver else 1800) if self.market == BLOCK else math.inf

    @property
    def kind(self) -> str:
        return "block" if self.market == BLOCK else "reservation"

    def state_at(self, now: float) -> str:
        return "scheduled" if now < self.starts_at else "expired" if now >= self.ends_at else self.state

    def free_at(self, now: float) -> int:
        used = self.taken + len(self.inside) + sum(now < at for at in self.freed_at)
        return max(0, self.total - used) if self.state_at(now) == "active" else 0

    def suits(self, need: Need) -> bool:
        """Every image of the local cloud is Linux."""
        offered = (self.instance_type, self.zone, self.market, self.tenancy, self.platform)
        return offered == (need.instance_type, need.zone, need.market, need.tenancy, LINUX)


class Reservations:
    def __init__(self, clock: Clock, interruptions: Interruptions, lock: "threading.RLock") -> None:
        self.booked: dict[str, Booking] = {}
        self.groups: dict[str, list[str]] = {}  # the IDs of each resource group's members, by its ARN
        self.freeing_s = 30.0  # a place stays taken for this long after its instance has stopped or ended
        self.reclaimed: list[str] = []  # the instances that still ran when EC2 began to clear their block
        self._clock, self._interruptions, self._lock = clock, interruptions, lock

    def now(self) -> float:
        return self._clock.now()

    def add(self, total: int, **settings: Any) -> Booking:
        """The keywords are the fields of `Booking`."""
        booking = Booking(total, **settings)
        with self._lock:
            self.booked[booking.id] = booking
        return booking

    def group(self, name: str, *members: Booking) -> str:
        """Make a resource group, or replace its members, and return its ARN."""
        arn = f"arn:aws:resource-groups:{REGION}:{DEFAULT_ACCOUNT_ID}:group/{name}"
        self.groups[arn] = [member.id for member in members]
        return arn

    def take_back(self, booking: Booking) -> None:
        """Do as the owner of an interruptible reservation may: each instance in it gets two minutes' notice."""
        if booking.market != INTERRUPTIBLE:
            raise ValueError(f"{booking.id} is not interruptible")
        with self._lock:
            booking.total = 0
            for instance in booking.inside:
                self._interruptions.interrupt(instance.id)

    def places(self, need: Need, most: int) -> tuple[list[Booking], bool]:
        """Return a reservation for each instance that would get a place, and whether the rest may run without one."""
        preference = need.specification.get("CapacityReservationPreference", "open")
        target = need.specification.get("CapacityReservationTarget", {})
        if target and need.specification.get("CapacityReservationPreference") in ("open", "none"):
            raise EC2ClientError(
                "InvalidParameterCombination", f"A target cannot be given with {preference}."
            )
        if name := target.get("CapacityReservationId"):
            return self._free([self._named(name, need)], need, most), False
        if arn := target.get("CapacityReservationResourceGroupArn"):
            candidates = [self.booked[name] for name in self.groups.get(arn, ()) if name in self.booked]
        else:
            candidates = [each for each in self.booked.values() if each.open and preference != "none"]
        bound = preference == "capacity-reservations-only" or need.market in (BLOCK, INTERRUPTIBLE)
        return self._free(candidates, need, most), not bound

    def seat(self, instances: Sequence[Any], places: Sequence[Booking]) -> None:
        for instance, booking in zip(instances, places, strict=False):
            booking.inside.append(instance)
            instance.capacity_reservation_id = booking.id

    def step(self) -> None:
        now = self.now()
        for booking in self.booked.values():
            for instance in list(booking.inside):
                if now >= booking.reclaimed_at and instance.state in ("pending", "running"):
                    self.reclaimed.append(instance.id)
                    instance.ec2_backend.terminate_instances([instance.id])
                    instance.state_reason = StateReason("The Capacity Block has ended")
                gone = instance.state in ("stopped", "terminated")
                if gone or booking.state_at(now) != "active":
                    booking.inside.remove(instance)
                    booking.freed_at.append(now + self.freeing_s)
                    instance.capacity_reservation_id = None
                    if not gone:
                        self._move_on(instance)

    def _move_on(self, instance: Any) -> None:
        """An instance outlives an ordinary reservation, in another that it may use or else as on-demand."""
        need = Need.of(instance)
        if "CapacityReservationId" not in need.specification.get("CapacityReservationTarget", {}):
            self.seat([instance], self.places(need, 1)[0])

    def _named(self, name: str, need: Need) -> Booking:
        if name not in self.booked:
            raise unknown(name)
        booking = self.booked[name]
        if (state := booking.state_at(self.now())) != "active":
            raise EC2ClientError("InvalidParameterValue", f"{name} is {state}.")
        if not booking.suits(need):
            raise EC2ClientError("InvalidParameterValue", f"The instance's attributes do not match {name}.")
        return booking

    def _free(self, candidates: Sequence[Booking], need: Need, most: int) -> list[Booking]:
        now = self.now()
        return [each for each in candidates if each.suits(need) for _ in range(each.free_at(now))][:most]


def unknown(name: str) -> EC2ClientError:
    return EC2ClientError("InvalidCapacityReservationId.NotFound", f"The reservation {name} does not exist.")
