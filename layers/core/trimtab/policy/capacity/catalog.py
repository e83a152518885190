"""The *catalog*: every offer that is running or can be launched, with its capacity as a whole number of units.

If all offers have the same capacity, the unit is one replica, so a fleet with one pool is sized in plain counts.
Otherwise the unit is the signal's own unit, or a decimal fraction of it. An offer's *size* is its capacity in units.

A router that shares load evenly gives a strong replica no more than a weak one. Behind such a router, sizes are capped
at a *level*, which is normally the capacity of the weakest replica.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.replica import Replica
from trimtab.policy.capacity.cheapest_mix import Option, best_mix
from trimtab.policy.capacity.exact import exact
from trimtab.policy.capacity.unit import PLAIN, Scale

MICRO = 1_000_000
FINEST_UNIT = Fraction(1, MICRO)


@dataclass(frozen=True, slots=True)
class Catalog:
    offers: Mapping[str, Offer]  # by key, oldest version first
    sizes: Mapping[str, int]  # the units that one replica counts for, capped at the level
    true_sizes: Mapping[str, int]  # the units that it could carry if the router weighted by capacity
    scale: Scale

    def capacity(self, replicas: Iterable[Replica]) -> int:
        return sum([self.sizes[replica.offer] for replica in replicas])

    def cost(self, replicas: Iterable[Replica]) -> int:
        """What the replicas add to the bill, in millionths of a dollar an hour so that sums are exact."""
        return sum([micros(self.offers[r.offer].full_price) for r in replicas if r.billed])

    def budget_left(self, fleet: Fleet, replicas: Iterable[Replica]) -> int | None:
        """What the cost cap leaves after `replicas`. It is negative if they exceed the cap, and None with no cap."""
        return None if fleet.max_hourly_cost is None else micros(fleet.max_hourly_cost) - self.cost(replicas)

    def strong_enough(self, fleet: Fleet, offers: Iterable[Offer]) -> list[Offer]:
        """The offers that can be launched without lowering the level.

        Behind a router that shares load evenly, one weaker replica would lower what every other replica counts for.
        """
        level = max(self.sizes.values()) if fleet.traffic.shares_evenly else 0
        return [offer for offer in offers if self.sizes[offer.key] >= level]

    def option(self, offer: Offer, most: int) -> Option:
        return Option(self.sizes[offer.key], micros(offer.added_price), max(0, most))


def micros(dollars: float) -> int:
    return round(dollars * MICRO)


def capacity_of(fleet: Fleet, offer: Offer) -> float:
    return offer.capacity or fleet.signals[0].per_replica


def catalog_of(
    fleet: Fleet, known: Sequence[Offer], usable: Sequence[Offer], level: float | None = None
) -> Catalog:
    """Build a catalog of the `known` offers, of which the `usable` ones can be launched.

    If `level` is given, no replica counts for more than that capacity.
    """
    offers = {offer.key: offer for offer in known}
    if len(offers) == 1 and known[0].capacity is None and known[0].max is None and not fleet.max_hourly_cost:
        return Catalog(offers, {known[0].key: 1}, {known[0].key: 1}, PLAIN)
    capacities = tuple(capacity_of(fleet, offer) for offer in offers.values())
    unit, mixed = _unit(capacities)
    true_sizes = {key: max(1, math.floor(exact(c) / unit)) for key, c in zip(offers, capacities, strict=True)}
    ceiling = math.inf if level is None else max(1, math.floor(exact(level) / unit))
    sizes = {key: int(min(size, ceiling)) for key, size in true_sizes.items()}

    most = fleet.replicas.max
    options = tuple(Option(sizes[o.key], micros(o.added_price), o.most(most)) for o in usable)
    # The largest possible target counts older versions too. Otherwise a rollout to a smaller type would cut the target
    # while the old replicas are still running.
    # A pool's `max` covers all of its versions together, so only its largest version counts.
    largest = {offer.pool: offer for offer in sorted(known, key=lambda o: (sizes[o.key], -o.price))}
    # An offer below the level adds nothing, since it would lower what every other replica counts for.
    counted = (o for o in largest.values() if level is None or sizes[o.key] == max(sizes.values()))
    everything = tuple(
        Option(sizes[o.key], micros(o.added_price), most_of(fleet, o, usable)) for o in counted
    )
    cap = None if fleet.max_hourly_cost is None else micros(fleet.max_hourly_cost)
    spare = min(
        [o for o in usable if o.spot] or usable, key=lambda o: (o.full_price / sizes[o.key], sizes[o.key])
    )
    scale = Scale(
        share=unit / exact(fleet.signals[0].per_replica),
        unit=float(unit),
        mixed=mixed,
        smallest=min(option.size for option in options),
        largest=max(option.size for option in options),
        spare=sizes[spare.key],
        reach=_reach(everything, most, None),
        affordable=None if cap is None else _reach(everything, most, cap),
    )
    return Catalog(offers, sizes, true_sizes, scale)


def most_of(fleet: Fleet, offer: Offer, usable: Sequence[Offer]) -> int:
    """The most replicas that an offer may have. With no cover, billed on-demand supplies only the base or its `min`."""
    most = offer.most(fleet.replicas.max)
    if offer.spot or offer.reserved or fleet.spot.cover or not any(each.spot for each in usable):
        return most
    return min(most, max(offer.min, fleet.spot.on_demand_base))


@lru_cache(maxsize=64)
def _unit(capacities: tuple[float, ...]) -> tuple[Fraction, bool]:
    """The unit to count capacity in, and whether the capacities differ."""
    if len(set(capacities)) == 1:
        return exact(capacities[0]), False
    unit = Fraction(1)
    while unit > FINEST_UNIT and any(exact(capacity) % unit for capacity in capacities):
        unit /= 10
    return unit, True


@lru_cache(maxsize=64)
def _reach(options: tuple[Option, ...], most: int, budget: int | None) -> int:
    """The most capacity that `most` replicas can provide, within each option's own limit and the budget."""
    reach, room = 0, most
    for option in sorted(options, reverse=True):
        reach, room = reach + min(room, option.most) * option.size, max(0, room - option.most)
    if budget is None:
        return reach
    return sum(
        n * option.size for n, option in zip(best_mix(options, reach, 0, most, budget), options, strict=True)
    )
