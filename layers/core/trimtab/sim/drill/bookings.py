"""The reservations behind a fleet file, which gives only their names, and what EC2 does with them as time passes."""

import math
from collections.abc import Iterator, Mapping

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.reservations import Booking
from trimtab.sim.fakes.world import World

PLACES = 2  # in each reservation, unless a history books another number
UNNAMED = "cr-unnamed"  # an open reservation that no pool names


def lacks_fallback(fleet: Fleet) -> bool:
    """Whether the size of the fleet's reservations may limit it."""
    return fleet.reserves and all(offer.reserved or offer.max is not None for offer in fleet.offers)


class Bookings:
    def __init__(self, world: World, fleet: Fleet, zones: Mapping[str, str]) -> None:
        self.world, self.original = world, fleet
        self.booked = world.cloud.reservations.booked
        self.pool_of: dict[str, str] = {}  # by reservation: the pool that names it in the unedited file
        self.open = False  # ordinary reservations take in any instance that matches them
        for offer in fleet.offers:
            pool, subnets = fleet.pools.get(offer.pool), subnets_of(offer)
            if pool and pool.reserved:
                members = [f"cr-{len(self.booked) + number}member" for number in range(2)]
                for name in pool.reservations or members:
                    zone = zones[subnets[len(self.booked) % len(subnets)]]
                    self.booked[name] = Booking(zone, PLACES, group=pool.reservation_group or "")
                    self.pool_of[name] = offer.pool

    def pick(self, which: int) -> tuple[str, Booking]:
        name = list(self.pool_of)[which % len(self.pool_of)]
        return name, self.booked[name]

    def inside(self, name: str) -> list[Server]:
        return [s for s in self.world.cloud.alive(self.original.name) if s.machine.reservation == name]

    def named(self, fleet: Fleet) -> Iterator[tuple[str, str, Booking]]:
        """Each reservation that this edition of the file names and that takes launches, after its pool and its ID."""
        for name, key in self.pool_of.items():
            pool, booking = fleet.pools.get(key), self.booked[name]
            named = pool and (pool.reservation_group or name in (pool.reservations or ()))
            if named and booking.takes_launches(self.world.now):
                yield key, name, booking

    def places(self, fleet: Fleet) -> dict[str, int]:
        """By reserved pool: the places that the fleet can use."""
        places = {key: 0 for key, pool in fleet.pools.items() if pool.reserved}
        for key, _, booking in self.named(fleet):
            places[key] += booking.total - booking.taken
        return places

    def land_by_chance(self) -> None:
        """EC2 counts a running on-demand instance against any open reservation of its type and zone."""
        spot = {offer.pool for offer in self.original.offers if offer.spot}
        for server in self.world.cloud.alive(self.original.name):
            own = pool_of(server.machine.offer)
            if server.machine.reservation in ("", UNNAMED) and own not in spot:
                name = next((name for name in self.pool_of if self._would_take(name, own, server)), UNNAMED)
                server.machine = server.machine._replace(reservation=name)

    def _would_take(self, name: str, pool: str, server: Server) -> bool:
        booking, pools, now = self.booked[name], self.original.pools, self.world.now
        return (
            booking.kind == "ordinary"
            and booking.zone == server.machine.zone
            and booking.takes_launches(now)
            and pools[self.pool_of[name]].instance_type == pools[pool].instance_type
            and self.world.cloud.reservations.free(name, now) > 0
        )

    def next_reclaim_at(self) -> float:
        """When EC2 next takes back a Capacity Block's instances."""
        times = (booking.reclaimed_at or 0 for booking in self.booked.values())
        return min((at for at in times if at > self.world.now), default=math.inf)
