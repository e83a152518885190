"""What the two queueing engines share: a replica's gauges, and the count of what requests went through."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from trimtab.sim.queueing.arrivals import Batch

# Waits are counted in buckets 2% wide, so that memory does not grow with the trace.
BUCKETS_PER_E = 50


@dataclass(slots=True)
class Station:
    """One replica's slots and queue, as they stand at the end of a step."""

    slots: int
    running: int = 0
    waiting: int = 0
    finished: int = 0  # leaves out those that gave up, as a server's counter of successes does
    progress: int = 0


class Tally:
    """Requests, by how long they waited. Counts are fractional where an engine gives expectations."""

    def __init__(self, full_wait_s: float, patience_s: float) -> None:
        self.full_wait_s, self.patience_s = full_wait_s, patience_s
        self.requests = self.late = self.waited = self.failed = 0.0
        self._buckets: defaultdict[int, float] = defaultdict(float)

    def wait(self, wait_s: float, count: float = 1) -> None:
        self.waited += count
        self.late += count if wait_s >= self.full_wait_s else count * wait_s / self.full_wait_s
        self._buckets[round(math.log(wait_s) * BUCKETS_PER_E)] += count

    def fail(self, count: float = 1) -> None:
        """Never served. Among the percentiles it stands as a wait of the caller's whole patience."""
        self.waited += count
        self.late += count
        self.failed += count
        self._buckets[round(math.log(self.patience_s) * BUCKETS_PER_E)] += count

    def share(self, count: float) -> float:
        return min(1.0, count / self.requests) if self.requests else 0.0

    def percentile(self, share: float) -> float:
        above = self.requests * (1 - share)
        for bucket in sorted(self._buckets, reverse=True):
            above -= self._buckets[bucket]
            if above < 0:
                return min(self.patience_s, math.exp(bucket / BUCKETS_PER_E))
        return 0.0


S = TypeVar("S", bound=Station)


class Engine(Protocol[S]):
    def open(self, slots: int) -> S: ...

    def play(self, batch: Batch, routed: Sequence[S], unrouted: Sequence[S], tally: Tally) -> None:
        """Deal the batch to `routed`, evenly or by their slots, and bring every station to the batch's end."""
