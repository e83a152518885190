"""How a target is split between on-demand and spot."""

from typing import NamedTuple


class Split(NamedTuple):
    """All in the catalog's unit."""

    target: int
    buffer: int  # the part of the target that is spare, which only spot supplies
    base: int

    def spot(self, on_demand: int) -> int:
        """Spot also stands in for any of the base that is missing."""
        return self.target - min(self.base, self.target, on_demand)

    def on_demand(self, spot: int) -> int:
        """The base, or cover for the need that this much spot leaves open. Spares are not covered."""
        return max(min(self.base, self.target), self.target - self.buffer - spot)
