"""What happens to a fleet's reservations, and to its quota."""

import math

from trimtab.model.facts import Notice
from trimtab.model.reservation import BLOCK_RECLAIMED_S, ReservationKind
from trimtab.sim.drill.loop import NOTICE_S, Loop

YEAR_S = 365 * 86400
# When the faults end, a block with less than this to go runs out, and any other is extended.
RUNS_OUT_WITHIN_S = 1800


class ReservationEvents(Loop):
    def book(self, which: int, kind: ReservationKind, places: int, begins_s: float, lasts_s: float) -> None:
        """Say what a reservation is, before the first tick. A block's instances are reclaimed after `lasts_s`."""
        _, booking = self.bookings.pick(which)
        booking.kind, booking.total, booking.starts_at = kind, places, self.world.now + begins_s
        booking.ends_at = booking.starts_at + lasts_s + BLOCK_RECLAIMED_S if kind == "block" else math.inf

    def hide_reservations(self, hidden: bool) -> None:
        self.world.cloud.reservations.readable = not hidden

    def take_places(self, which: int, places: int) -> None:
        """Others who share the reservation now use so many of its places, or as many as they can get."""
        name, booking = self.bookings.pick(which)
        booking.taken = min(places, booking.total - len(self.bookings.inside(name)))
        self.service.start_again()

    def end_reservation(self, which: int) -> None:
        """Its owner cancels an ordinary reservation, or takes back an interruptible one. A block cannot end early."""
        (name, booking), now = self.bookings.pick(which), self.world.now
        if booking.kind == "block" or booking.ends_at < math.inf:
            return
        booking.ends_at = now
        if booking.kind == "interruptible" and (inside := self.bookings.inside(name)):
            for server in inside:
                self._reclaim(server.id, NOTICE_S)
                self.world.store.add_fact(self.fleet.name, Notice(now, server.id, "interruption"))
            self.tick()

    def extend_block(self, which: int, seconds: float) -> None:
        _, booking = self.bookings.pick(which)
        if self.world.now < (booking.reclaimed_at or 0):
            booking.ends_at += seconds

    def open_reservations(self) -> None:
        """From now on, the instances of any on-demand pool may land in a reservation by chance."""
        self.bookings.open = True

    def fill_quota(self, room: int | None) -> None:
        """The vCPU quota allows only so many more instances than run now. None lifts it."""
        cloud = self.world.cloud
        cloud.quota = None if room is None else cloud.quota_used() + room

    def _settle_reservations(self) -> None:
        """Bring every reservation to the state in which it will stay, so that the fleet can come to rest."""
        world = self.world
        self.hide_reservations(False)
        self.fill_quota(None)
        for booking in self.bookings.booked.values():
            booking.starts_at = min(booking.starts_at, world.now)
            if (booking.reclaimed_at or 0) > world.now + RUNS_OUT_WITHIN_S:
                booking.ends_at += YEAR_S
        while self.bookings.next_reclaim_at() <= world.now + RUNS_OUT_WITHIN_S:
            self.run(1)
