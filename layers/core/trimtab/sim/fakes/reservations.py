"""Simulated capacity reservations."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trimtab.model.config.fleet import Fleet
from trimtab.model.machine import Refusal
from trimtab.model.reservation import BLOCK_RECLAIMED_S, Reservation, ReservationKind
from trimtab.ports import LaunchRefusedError, PortError

if TYPE_CHECKING:
    from trimtab.sim.fakes.cloud import Server

# A place becomes free some time after its instance has stopped.
FREED_AFTER_S = 30


@dataclass(slots=True)
class Booking:
    """One reservation, as its owner bought it."""

    zone: str
    total: int
    kind: ReservationKind = "ordinary"
    starts_at: float = -math.inf
    ends_at: float = math.inf
    group: str = ""
    taken: int = 0  # the places that other fleets or accounts use

    @property
    def reclaimed_at(self) -> float | None:
        return self.ends_at - BLOCK_RECLAIMED_S if self.kind == "block" else None

    def takes_launches(self, now: float) -> bool:
        return self.starts_at <= now < (self.reclaimed_at or self.ends_at)


class SimReservations:
    def __init__(self, clock: Callable[[], float], servers: Mapping[str, "Server"]) -> None:
        self.booked: dict[str, Booking] = {}
        self.readable = True
        self._clock, self._servers = clock, servers

    def describe(self, fleet: Fleet, also: Collection[str], lag_s: float) -> Sequence[Reservation]:
        if not self.readable:
            raise PortError("describing reservations: RequestLimitExceeded")
        now, found = self._clock(), []
        for name, booking in self.booked.items():
            by_id = [key for key, pool in fleet.pools.items() if name in (pool.reservations or ())]
            by_group = [key for key, pool in fleet.pools.items() if pool.reservation_group == booking.group]
            if by_id or by_group or name in also:
                found.append(
                    Reservation(
                        name,
                        (*by_id, *by_group),
                        booking.zone,
                        booking.total,
                        self.free(name, now - lag_s),
                        booking.starts_at <= now < booking.ends_at,
                        booking.kind,
                        booking.group if by_group else "",
                        booking.reclaimed_at,
                    )
                )
        return found

    def grant(self, name: str, count: int) -> int:
        now, booking = self._clock(), self.booked.get(name)
        if not booking or not booking.takes_launches(now):
            raise LaunchRefusedError(Refusal.INVALID, "InvalidCapacityReservationId", f"{name} is not active")
        if not (free := self.free(name, now)):
            raise LaunchRefusedError(Refusal.CAPACITY, "ReservationCapacityExceeded", f"{name} is full")
        return min(count, free)

    def end_what_is_due(self, terminate: Callable[["Server"], None]) -> None:
        """A block takes its instances with it. Those of an ordinary reservation go on as on-demand."""
        for server in self._servers.values() if self.booked else ():
            booking = self.booked.get(server.machine.reservation)
            if not booking or server.stopped_at != math.inf:
                continue
            if (booking.reclaimed_at or math.inf) <= self._clock():
                terminate(server)
            elif booking.ends_at <= self._clock():
                server.machine = server.machine._replace(reservation="")

    def free(self, name: str, at: float) -> int:
        inside = (server for server in self._servers.values() if server.machine.reservation == name)
        used = sum(server.launched_at <= at < server.stopped_at + FREED_AFTER_S for server in inside)
        return max(0, self.booked[name].total - self.booked[name].taken - used)
