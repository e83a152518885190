"""Compare the replicas that trimtab would have run with those that did run, adding up one tick at a time."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from trimtab.model.digest import Digest, QueueDigest

# This is three times the longest tick interval. A longer time between ticks is reported as a gap, and not counted.
LONGEST_STEP_S = 180
MOST_GAPS_KEPT = 20


@dataclass(slots=True)
class Usage:
    replica_hours: float = 0.0
    peak: int = 0
    dollars: float | None = None
    priced_s: float = 0.0  # the time for which a price was known, and which `dollars` covers

    def add(self, count: int, hourly_cost: float | None, seconds: float) -> None:
        self.replica_hours += count * seconds / 3600
        self.peak = max(self.peak, count)
        if hourly_cost is not None:
            self.dollars = (self.dollars or 0.0) + hourly_cost * seconds / 3600
            self.priced_s += seconds


@dataclass(slots=True)
class Queueing:
    """The queues of the fleet that ran, as the ticks sampled them."""

    seen_s: float = 0.0  # the time for which a queue's length was known
    queued_s: float = 0.0  # the time for which any request waited
    queued_while_under_s: float = 0.0  # the part of that in which fewer replicas ran than the target
    longest: float = 0.0  # in requests
    request_s: float = 0.0  # waiting time, summed over the ticks that also counted answers
    answered: float = 0.0
    mean_wait_s: float | None = None

    def add(self, tick: Digest, seconds: float, *, after_gap: bool) -> None:
        """The first tick after a gap counts the answers of the whole gap, whose waiting nobody saw."""
        if not isinstance(tick, QueueDigest) or not seconds:
            return
        self.seen_s += seconds
        self.longest = max(self.longest, tick.waiting)
        self.queued_s += seconds * (tick.waiting > 0)
        self.queued_while_under_s += seconds * (tick.waiting > 0 and tick.running < tick.target)
        if tick.finished is not None and not after_gap:
            self.request_s += tick.waiting * seconds
            self.answered += tick.finished
            self.mean_wait_s = self.request_s / self.answered if self.answered else None  # by Little's law


@dataclass(slots=True)
class Comparison:
    since: float
    until: float
    ticks: int = 0
    counted_s: float = 0.0
    target: Usage = field(default_factory=Usage)
    ran: Usage = field(default_factory=Usage)
    over_s: float = 0.0  # the time for which more replicas ran than the target
    under_s: float = 0.0
    gap_count: int = 0
    gap_s: float = 0.0
    gaps: list[tuple[float, float]] = field(default_factory=list)  # (start, end) of the longest gaps
    saved_dollars: float | None = None  # over the ticks in which both costs were known
    queueing: Queueing = field(default_factory=Queueing)

    def add(self, tick: Digest, end: float, price: float | None = None, *, after_gap: bool = False) -> None:
        """Count the time from `tick` to `end`. `price` is one replica's for an hour, in place of the tick's costs."""
        seconds = end - tick.at
        if seconds > LONGEST_STEP_S:
            self.gap_count, self.gap_s = self.gap_count + 1, self.gap_s + seconds
            self.gaps = sorted([*self.gaps, (tick.at, end)], key=lambda gap: gap[0] - gap[1])[:MOST_GAPS_KEPT]
            seconds = 0
        self.ticks += 1
        self.counted_s += seconds
        self.queueing.add(tick, seconds, after_gap=after_gap)
        if price:
            tick = tick._replace(target_cost=tick.target * price, running_cost=tick.running * price)
        self.target.add(tick.target, tick.target_cost, seconds)
        self.ran.add(tick.running, tick.running_cost, seconds)
        if tick.running_cost is not None and tick.target_cost is not None:
            saved = (tick.running_cost - tick.target_cost) * seconds / 3600
            self.saved_dollars = (self.saved_dollars or 0.0) + saved
        self.over_s += seconds * (tick.running > tick.target)
        self.under_s += seconds * (tick.running < tick.target)


def compare(digests: Iterable[Digest], since: float, until: float, price: float | None = None) -> Comparison:
    """Add up the ticks of a period. The result starts at the first tick, since the fleet may be newer than `since`."""
    comparison, last, after_gap = Comparison(since, until), None, False
    for digest in digests:
        if last:
            comparison.add(last, digest.at, price, after_gap=after_gap)
            after_gap = digest.at - last.at > LONGEST_STEP_S
        else:
            comparison.since = digest.at
        last = digest
    if last:
        comparison.add(last, until, price, after_gap=after_gap)
    return comparison
