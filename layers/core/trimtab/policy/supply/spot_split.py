"""How a target is split between on-demand and Spot."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.replica import Replica
from trimtab.policy.capacity.catalog import Catalog


class Split(NamedTuple):
    """A target, its buffer and its on-demand base (the part that should not be Spot), in the catalog's unit."""

    target: int
    buffer: int  # the spare part of the target, which only Spot supplies
    base: int

    def spot(self, on_demand: int) -> int:
        """The Spot capacity to run beside this much on-demand. Spot also makes up any of the base that is missing."""
        return self.target - min(self.base, self.target, on_demand)

    def on_demand(self, spot: int) -> int:
        """The on-demand capacity to run beside this much Spot.

        That is the base, or more if Spot falls short of the need. On-demand does not cover a missing buffer.
        """
        return max(min(self.base, self.target), self.target - self.buffer - spot)


def base_of(fleet: Fleet, catalog: Catalog, offers: Sequence[Offer]) -> int:
    """The capacity of the on-demand base, which is counted in replicas of the best-value on-demand offer."""
    sizes, on_demand = catalog.sizes, [offer for offer in offers if not offer.spot]
    best = min(on_demand, key=lambda o: (o.full_price / sizes[o.key], sizes[o.key]), default=None)
    return fleet.spot.on_demand_base * sizes[best.key] if best else 0


def paid_base(fleet: Fleet, catalog: Catalog, members: Sequence[Replica]) -> int:
    """The on-demand capacity that Spot should not displace or duplicate, in a fleet that has reservations.

    That is the members in paid places, and those that their protection or their pool's `min` keeps. The latter count
    even while every place is empty. Otherwise Spot would be launched beside them, and moved into a place that they
    make needless.
    """
    kept = [replica for replica in members if replica.reservation]
    if not (kept or fleet.reserves):
        return 0
    running = Counter(pool_of(replica.offer) for replica in kept)
    for replica in sorted(members, key=lambda each: not each.protected):
        offer = catalog.offers[replica.offer]
        if not (replica.reservation or offer.spot) and (replica.protected or running[offer.pool] < offer.min):
            kept.append(replica)
            running[offer.pool] += 1
    return catalog.capacity(kept)
