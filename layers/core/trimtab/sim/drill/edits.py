"""Edits to the fleet file, made while other changes are in progress."""

from typing import Any, Literal

from pydantic import ValidationError

from trimtab.model.config.compute import Ec2
from trimtab.model.config.signals import Signal
from trimtab.sim.drill.fleets import OBJECTIVES
from trimtab.sim.drill.loop import Loop


class Edits(Loop):
    def edit(self, max_share: float, version: int) -> None:
        """Lower `max`, and change what is launched."""
        old = self.original
        least = max(
            old.replicas.min, sum(pool.min for pool in old.pools.values()), *(s.min for s in old.schedules), 1
        )
        changes: dict[str, Any] = {
            "replicas": old.replicas.model_copy(
                update={"max": max(least, round(old.replicas.max * max_share))}
            )
        }
        changes["compute"] = old.compute
        if old.compute and (owned := old.compute.owned) and version:
            key = "version" if isinstance(owned, Ec2) else "task_definition"
            changes["compute"] = old.compute.model_copy(
                update={old.compute.kind: owned.model_copy(update={key: str(1000 + version)})}
            )
        self._apply(changes)
        self.workload.add_version(version)

    def set_objective(self, name: str | None) -> None:
        """Give the first signal one of the objectives that learn, if its server allows that. None undoes the edit."""
        old = self.original
        signals, capacities = old.signals, old.capacities
        if name:
            try:
                first = Signal.model_validate({"scrape": signals[0].scrape, "objective": OBJECTIVES[name]})
            except ValidationError:
                return
            signals, capacities = (first, *signals[1:]), {}
        pools = {
            key: pool.model_copy(update={"capacity": None if name else old.pools[key].capacity})
            for key, pool in self.fleet.pools.items()
        }
        if signals != self.fleet.signals:
            self._apply({"signals": signals, "pools": pools, "capacities": capacities})

    def edit_warm_pool(self, most: int | None) -> None:
        """Set the warm pool's `max`, or remove the pool with None."""
        old = self.original.warm_pool
        if old:
            new = None if most is None else old.model_copy(update={"min": min(old.min, most), "max": most})
            self._apply({"warm_pool": new})

    def edit_reservations(self, kept: Literal["all", "first", "pool", "nothing"]) -> None:
        """Of each reserved pool, keep all its reservations, the first, only the pool itself, or nothing."""
        old, pools = self.original, {}
        has_fallback = not all(offer.reserved or offer.spot for offer in old.offers)
        for key, pool in old.pools.items():
            changes: dict[str, Any] = {} if self.fleet.signals == old.signals else {"capacity": None}
            if pool.reserved and kept == "nothing" and has_fallback and not old.traffic.listener_rule:
                continue
            if pool.reservations and kept == "first":
                changes["reservations"] = pool.reservations[:1]
            elif kept in ("pool", "nothing"):
                changes |= {"reservations": None, "reservation_group": None}
            pools[key] = pool.model_copy(update=changes)
        self._apply({"pools": pools})
