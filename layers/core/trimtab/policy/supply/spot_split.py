"""How a target is split between on-demand and Spot."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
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
