"""What a planned fleet costs: its replicas, the places that it leaves unused, and its warm pool's disks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.planning.places import Places
from trimtab.policy.capacity.catalog import MICRO, micros

Counts = Sequence[tuple[Offer, int]]


@dataclass(frozen=True, slots=True)
class Unused:
    """The places of one reserved pool that a plan does not fill."""

    pool: str
    places: int
    unused: int
    hourly_cost: float | None  # of the unused ones; None if they have no price


@dataclass(frozen=True, slots=True)
class Stopped:
    """The warm pool. A steady fleet holds `min` instances in it, and one that has shrunk holds up to `max`."""

    pool: str  # the pool whose instances it is taken to hold
    min: int
    max: int
    hourly_cost: float | None  # of the disks of `min` instances; None if they have no price
    hourly_cost_when_full: float | None


@dataclass(frozen=True, slots=True)
class Standing:
    """What a planned fleet pays for capacity that is not running."""

    reservations: tuple[Unused, ...] = ()
    warm_pool: Stopped | None = None

    def plus(self, running: float | None) -> float | None:
        """The whole hourly bill, given that of the replicas. None if any part of it has no price."""
        parts = [each.hourly_cost for each in (*self.reservations, self.warm_pool) if each]
        known = [micros(part) for part in (running, *parts) if part is not None]
        return sum(known) / MICRO if len(known) > len(parts) else None


def cost_of(count: int, price: float) -> float | None:
    """In dollars an hour. None if there is something to pay for, and its price is not known."""
    return count * micros(price) / MICRO if price or not count else None


def running_cost(counts: Counts) -> float | None:
    """The replicas at their pools' prices, reserved or not. None if one has no price, or no pool has."""
    if any(n and not offer.price for offer, n in counts) or not any(offer.price for offer, _ in counts):
        return None
    return sum(n * micros(offer.price) for offer, n in counts) / MICRO


def unpriced(fleet: Fleet) -> tuple[str, ...]:
    return tuple(offer.pool for offer in fleet.offers if not offer.price)


def standing_of(fleet: Fleet, places: Places, pools: Mapping[str, int]) -> Standing:
    """`pools` has the planned replicas of each pool."""
    prices = {offer.pool: offer.price for offer in fleet.offers}
    unused = (
        Unused(pool, count, count - pools[pool], cost_of(count - pools[pool], prices[pool]))
        for pool, count in places.items()
    )
    return Standing(tuple(unused), _stopped(fleet, pools))


def _stopped(fleet: Fleet, pools: Mapping[str, int]) -> Stopped | None:
    """Its instances come from the on-demand pool that the plan uses most. Reserved pools are emptied last."""
    if not (rules := fleet.warm_pool):
        return None
    on_demand = (offer for offer in fleet.offers if not offer.spot)
    offer = min(on_demand, key=lambda o: (o.reserved, -pools[o.pool], not o.price, o.price))
    each = rules.price_beside(offer.price)
    return Stopped(offer.pool, rules.min, rules.max, cost_of(rules.min, each), cost_of(rules.max, each))
