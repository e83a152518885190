"""What each pool's servers are really like in a backtest, and which of them run at its start."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.planning.places import Places, PlacesError, places_of
from trimtab.policy.capacity.catalog import capacity_of, catalog_of, micros
from trimtab.policy.capacity.cheapest_mix import best_mix
from trimtab.sim.backtest.rating import Engines, Rating
from trimtab.sim.queueing.queues import BacktestError


class Hardware(NamedTuple):
    pool: str
    size: float  # its capacity, over the first signal's own figure
    slots: int
    price: float
    spot: bool
    rating: Rating | None = None  # on a token-level engine
    places: int | None = None  # None unless the pool has reservations

    @property
    def power(self) -> float:
        """What it can really carry, for comparison with other pools."""
        return self.rating.rate if self.rating else self.size


@dataclass(frozen=True, slots=True)
class Layout:
    pools: Mapping[str, Hardware]
    warm: Sequence[str]  # the offer of each replica that serves at the start
    weighted: bool  # whether the router knows their sizes


def hardware_of(
    fleet: Fleet,
    real: Fleet,
    slots: float,
    price: float,
    engines: Engines | None = None,
    places: Places | None = None,
) -> dict[str, Hardware]:
    """`slots` are those of size 1. A variant changes what the policy believes, so sizes follow the `real` file."""
    places = _places(fleet, real, places)
    sizes = {
        offer.pool: capacity_of(real, offer) / real.signals[0].per_replica
        for offer in (*fleet.offers, *real.offers)
    }
    for offer in fleet.offers:
        capped = fleet.max_hourly_cost and not offer.reserved
        if fleet.pools and (offer.spot or capped) and not offer.price:
            raise BacktestError(
                f"the {'spot ' if offer.spot else ''}pool {offer.pool} has no price, and a backtest does not ask EC2; "
                f"add pools.{offer.pool}.price, in dollars an hour"
            )
    pools = {}
    for offer in fleet.offers:
        size = sizes[offer.pool]
        rating = engines.rating(offer.pool, size) if engines else None
        own_slots = rating.profile.slots if rating else math.ceil(slots * size - 1e-9) or 1
        pools[offer.pool] = Hardware(
            offer.pool, size, own_slots, offer.price or price, offer.spot, rating, places.get(offer.pool)
        )
    return pools


def _places(fleet: Fleet, real: Fleet, given: Places | None) -> Places:
    """A variant that changes a pool's `max` does not change the size of its reservations."""
    reserved = {offer.pool for offer in fleet.offers if offer.reserved}
    try:
        return places_of(fleet, {pool: n for pool, n in places_of(real, given).items() if pool in reserved})
    except PlacesError as error:
        raise BacktestError(str(error)) from None


def best_single(pools: Mapping[str, Hardware]) -> Hardware:
    """The least price for its capacity. On-demand pools come first, then reserved ones, and then spot."""
    return min(pools.values(), key=lambda p: (p.spot, p.places is not None, p.price / p.power, p.power))


def opening_mix(fleet: Fleet, load: float) -> list[str]:
    """The pools' floors, reserved places, the on-demand base, then spot, then on-demand.

    `load` is in the first signal's unit. A reserved pool has as many places as its `max`.
    """
    offers = sorted(fleet.offers, key=lambda o: o.added_price / capacity_of(fleet, o))
    catalog, bounds, cap = catalog_of(fleet, offers, offers), fleet.replicas, fleet.max_hourly_cost
    sizes = catalog.sizes
    need = max(1, math.ceil(load / capacity_of(fleet, offers[0]) * sizes[offers[0].key] - 1e-9))
    mix = [offer for offer in offers for _ in range(min(offer.min, offer.most(offer.min)))]

    def add(among: Sequence[Offer], goal: int, least: int = 0, share: float = math.inf) -> None:
        def room(offer: Offer) -> int:
            most = min(offer.most(bounds.max), share * goal / sizes[offer.key])
            return math.ceil(most) - mix.count(offer)

        lacking = max(0, goal - sum(sizes[offer.key] for offer in mix))
        budget = (
            None if cap is None else max(0, micros(cap) - sum(micros(offer.added_price) for offer in mix))
        )
        if among and goal:
            options = tuple(catalog.option(offer, room(offer)) for offer in among)
            counts = best_mix(options, lacking, max(0, least - len(mix)), bounds.max - len(mix), budget)
            mix.extend(offer for offer, count in zip(among, counts, strict=True) for _ in range(count))

    # Behind a router that shares evenly, unequal replicas are waste.
    alike = [o for o in offers if not fleet.traffic.shares_evenly or sizes[o.key] == sizes[offers[0].key]]
    on_demand, spot = [o for o in offers if not o.spot], [o for o in alike if o.spot]
    add([o for o in offers if o.reserved], need)
    if spot and on_demand:
        add(on_demand, min(need, fleet.spot.on_demand_base * sizes[on_demand[0].key]))
    add(spot, need, bounds.min, fleet.spot.max_share)
    for among in (spot, alike, offers):
        add(among, need, bounds.min)
    return [offer.key for offer in mix]
