"""Measures boots, stopped instances and reserved places from the emulated cloud, and not from trimtab's records."""

from collections.abc import Collection, Iterator

from trimtab.local.aws import LocalAws
from trimtab.local.shims.reservations import BLOCK
from trimtab.model.config.units import format_duration


class CapacityWatch:
    def __init__(self, aws: LocalAws) -> None:
        # From the launch or the start until the balancer sent the instance requests.
        self.cold_boots_s: list[int] = []
        self.warm_boots_s: list[int] = []
        self.most_places_used = 0
        # How long before EC2 would have begun to terminate them the last instance left a Capacity Block.
        self.block_left_early_s: int | None = None
        self._aws = aws
        self._began_at: dict[tuple[str, int], float] = {}  # by instance, and how often it has been started
        self._booted: set[tuple[str, int]] = set()
        self._occupied: set[str] = set()

    def stopped(self) -> list[str]:
        return [each.id for each in self._aws.instances(("stopping", "stopped"))]

    def places(self) -> str:
        booked = list(self._aws.reservations.booked.values())
        return ", ".join(f"{each.kind}: {len(each.inside)} of {each.total} used" for each in booked)

    def boots(self, routed: Collection[str]) -> Iterator[str]:
        """Time the boots that have ended since the last call, and describe each."""
        now = self._aws.clock.now()
        for instance in self._aws.instances(("pending", "running")):
            run = (instance.id, starts := self._aws.power.starts[instance.id])
            took_s = round(now - self._began_at.setdefault(run, now))
            if instance.id in routed and run not in self._booted:
                self._booted.add(run)
                (self.warm_boots_s if starts else self.cold_boots_s).append(took_s)
                yield f"{instance.id} serves {took_s} s after its {'warm start' if starts else 'cold launch'}"

    def blocks(self) -> Iterator[str]:
        """Count the places in use, and describe each block that has been left since the last call."""
        booked = list(self._aws.reservations.booked.values())
        self.most_places_used = max(self.most_places_used, sum(len(each.inside) for each in booked))
        before, self._occupied = self._occupied, {each.id for each in booked if each.inside}
        for block in booked:
            early_s = block.reclaimed_at - self._aws.clock.now()
            if block.market == BLOCK and block.id in before - self._occupied and early_s > 0:
                self.block_left_early_s = round(early_s)
                early = format_duration(self.block_left_early_s)
                yield f"the block is empty, {early} before EC2 begins to terminate what is in it"
