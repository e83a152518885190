"""What the queueing engines share: a replica's gauges, and the count of what requests went through."""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from trimtab.model.config.objective import Limits

# Waits are counted in buckets 2% wide, so that memory does not grow with the trace.
BUCKETS_PER_E = 50


class BacktestError(ValueError):
    """The fleet, the trace or a setting cannot be backtested. The text says what to change."""


class Batch(NamedTuple):
    start: float
    end: float
    size: int
    work_s: float  # the sum of the service times
    times: Sequence[float] = ()  # in order; only when played request by request
    services: Sequence[float] = ()
    # For a token-level engine, these take the place of the service times.
    prompts: Sequence[int] = ()
    outputs: Sequence[int] = ()


@dataclass(slots=True)
class Station:
    """One replica's slots and queue, as they stand at the end of a step."""

    slots: int
    running: int = 0
    waiting: int = 0
    finished: int = 0  # leaves out those that gave up, as a server's counter of successes does
    progress: int = 0
    pool: str = ""
    weight: float = 1.0  # its share of the requests, behind a router that has weights
    turn: float = 0.0  # under weights, the least goes next

    @property
    def kv_use(self) -> float:
        return self.running / self.slots

    def cut_off(self, tally: "Tally") -> None:
        """The replica stops, with whatever requests it has."""
        tally.fail(self.running + self.waiting)

    def play_out(self, tally: "Tally") -> None:
        """Score the requests that are left when the trace ends. A queue for slots scored them as they came."""


class Latencies:
    """Requests by one of their latencies, and how many of them missed its limit."""

    def __init__(self, limit_s: float | None) -> None:
        self.limit_s, self.late = limit_s, 0.0
        self._buckets: Counter[int] = Counter()
        self._fresh: list[float] = []

    def add(self, values: Sequence[float]) -> None:
        """`values` are in order. A zero, as from an answer of one token, is no measurement."""
        if self.limit_s:
            self.late += len(values) - bisect_right(values, self.limit_s)
        measured, log = values[bisect_right(values, 0.0) :], math.log
        self._buckets.update([round(log(value) * BUCKETS_PER_E) for value in measured])
        self._fresh += measured

    def take(self) -> list[float]:
        """Those added since the last call."""
        fresh, self._fresh = self._fresh, []
        return fresh

    def percentile(self, share: float) -> float | None:
        return _percentile(self._buckets, self._buckets.total(), share) if self._buckets else None


class Tally:
    """Requests, by how long they waited. Counts are fractional where an engine gives expectations."""

    def __init__(self, full_wait_s: float, patience_s: float, limits: Limits | None = None) -> None:
        """Only a token-level engine has `limits`, which may both be unset."""
        self.full_wait_s, self.patience_s = full_wait_s, patience_s
        self.requests = self.queued = self.waited = self.failed = 0.0
        self.ttft = Latencies(limits.ttft if limits else None)
        self.tpot = Latencies(limits.tpot if limits else None)
        self._has_tokens = limits is not None
        self._limited = [each for each in (self.ttft, self.tpot) if each.limit_s]
        self._buckets: defaultdict[int, float] = defaultdict(float)

    @property
    def misses(self) -> list[float]:
        """The requests that missed each limit on latency. With no such limit, those that queued."""
        return [each.late for each in self._limited] or [self.queued]

    @property
    def late(self) -> float:
        return max(self.misses)

    def wait(self, wait_s: float, count: float = 1) -> None:
        self.waited += count
        self.queued += count if wait_s >= self.full_wait_s else count * wait_s / self.full_wait_s
        self._buckets[round(math.log(wait_s) * BUCKETS_PER_E)] += count

    def fail(self, count: float = 1) -> None:
        """Never served. Among the percentiles it stands as a wait of the caller's whole patience."""
        self._lose(count)
        if self._has_tokens:
            late = self.ttft.late
            self.ttft.add([self.patience_s] * round(count))
            # It misses the first limit that there is, even one above the caller's patience.
            self.ttft.late = late
            for each in self._limited[:1]:
                each.late += count

    def cut(self, count: float) -> None:
        """Cut off after the first token, which misses the last limit that there is."""
        self._lose(count)
        for each in self._limited[-1:]:
            each.late += count

    def _lose(self, count: float) -> None:
        self.waited += count
        self.queued += count
        self.failed += count
        self._buckets[round(math.log(self.patience_s) * BUCKETS_PER_E)] += count

    def share(self, count: float) -> float:
        return min(1.0, count / self.requests) if self.requests else 0.0

    def percentile(self, share: float) -> float:
        return min(self.patience_s, _percentile(self._buckets, self.requests, share))


def _percentile(buckets: Mapping[int, float], total: float, share: float) -> float:
    """Whatever of `total` is in no bucket is zero."""
    above = total * (1 - share)
    for bucket in sorted(buckets, reverse=True):
        above -= buckets[bucket]
        if above < 0:
            return math.exp(bucket / BUCKETS_PER_E)
    return 0.0


S = TypeVar("S", bound=Station)


class Engine(Protocol[S]):
    def open(self, slots: int, pool: str = "") -> S: ...

    def play(self, batch: Batch, routed: Sequence[S], unrouted: Sequence[S], tally: Tally) -> None:
        """Route the batch to `routed`, and bring every station to the batch's end."""
