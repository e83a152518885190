"""What a backtest found. Times are in seconds, on the trace's own clock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from trimtab.model.config.units import format_latency

OURS = "trimtab"

# `variant` is our policy with other settings; `reference` is the fixed fleet or the limit; `actual` really ran.
Kind = Literal["ours", "variant", "peer", "reference", "actual"]


@dataclass(frozen=True, slots=True)
class Latency:
    """Time to first token, or each request's mean time per output token. A percentile is None with no requests."""

    late: float | None  # the share that missed the limit; None if there is no limit
    p50_s: float | None
    p95_s: float | None
    p99_s: float | None
    # For each of `Results.times`, the latency that all but the allowed share of requests were within.
    curve: tuple[float | None, ...] = ()


@dataclass(frozen=True, slots=True)
class Outcome:
    """One policy's totals over the scored time. None means that it is not known for this row."""

    name: str
    kind: Kind
    replica_hours: float  # boots and drains included
    dollars: float  # stopped disks and unused places included
    # Under a latency objective, the larger of the shares that missed its limits. Otherwise the mean of
    # min(1, wait / full_wait), in which a request that was never served counts 1.
    late: float | None
    launches: int | None
    waited: float | None = None  # the share of requests that waited at all
    failed: float | None = None  # the share that timed out, was refused or was cut off
    wait_p50_s: float | None = None
    wait_p95_s: float | None = None
    wait_p99_s: float | None = None
    peak_replicas: int | None = None
    drains: int | None = None
    interruptions: int | None = None  # notices from Spot
    pool_hours: Mapping[str, float] = field(
        default_factory=dict
    )  # `replica_hours`, if the fleet has pools or spot
    setting: str = ""  # in words, such as "target 22.4, down window 5m"
    # One mean for each of `Results.times`, or None within a gap. A row may have no series at all.
    capacity: tuple[float | None, ...] = ()  # slots that take requests; replicas, on a token-level engine
    billed: tuple[float | None, ...] = ()  # replicas
    lateness: tuple[float | None, ...] = ()  # `late`, over time
    # Only on a token-level engine.
    ttft: Latency | None = None
    tpot: Latency | None = None
    starts: int | None = None  # from the warm pool; they are not among `launches`
    stopped_hours: float = 0.0  # of instances in the warm pool
    # These two are parts of `dollars`.
    stopped_dollars: float = 0.0
    unused_place_dollars: float = 0.0


@dataclass(frozen=True, slots=True)
class WarmSaving:
    """trimtab with a warm pool and without one. One of the two is the fleet as its file has it."""

    in_file: bool  # the warm pool is the file's own
    min: int
    max: int
    saving: float | None  # a share of the cost without it, and negative for a loss; None if that cost is 0
    to_target: bool  # the fleet has no objective, so its headroom does not follow the boot time
    without: Outcome
    with_pool: Outcome


@dataclass(frozen=True, slots=True)
class Results:
    fleet: str
    trace: str
    requests: int  # all that were played, the warm-up's included
    start: float
    end: float
    scored_from: float  # the end of the warm-up
    slots: float  # on one replica; with pools, one of those that the peers run on
    max_queued: float | None  # the objective, if the fleet has one on queueing
    full_wait_s: float
    policies: Mapping[str, Outcome]
    times: tuple[float, ...] = ()  # the start of each point of every series, evenly spaced
    demand: tuple[float | None, ...] = ()  # in the unit of `Outcome.capacity`; None within a gap
    gaps: tuple[tuple[float, float], ...] = ()  # from, to
    notes: tuple[str, ...] = ()
    assumptions: Mapping[str, float | str] = field(default_factory=dict)  # such as boot_s and price
    # The objective, if the fleet has one on latency.
    max_late: float | None = None
    ttft_s: float | None = None
    tpot_s: float | None = None
    warm_pool: WarmSaving | None = None  # None if the comparison was not made

    @property
    def allowance(self) -> float | None:
        return self.max_late or self.max_queued

    @property
    def missed(self) -> str:
        """The word for the requests that `Outcome.late` counts."""
        return "late" if self.max_late else "queued"

    @property
    def has_tokens(self) -> bool:
        return "profile" in self.assumptions


def late_in_words(results: Results) -> str:
    """What `Outcome.late` counts under a latency objective."""
    limits = [
        f"{words} over {format_latency(limit_s)}"
        for words, limit_s in (("a first token", results.ttft_s), ("a time per token", results.tpot_s))
        if limit_s
    ]
    which = "the larger of the shares" if len(limits) > 1 else "the share"
    return f"Late is {which} of requests with {' and with '.join(limits)}. A request that fails is late."


def pools_in_words(outcome: Outcome) -> str:
    """Empty if there is nothing to add to the row's totals."""
    parts = []
    if len(outcome.pool_hours) > 1:
        hours = ", ".join(f"{pool} {hours:,.1f}" for pool, hours in outcome.pool_hours.items())
        parts.append(f"replica-hours by pool: {hours}")
    if outcome.interruptions:
        parts.append(f"interruptions: {outcome.interruptions:,}")
    if outcome.stopped_hours:
        parts.append(f"warm starts: {outcome.starts:,}; stopped disks: ${outcome.stopped_dollars:,.2f}")
    if outcome.unused_place_dollars:
        parts.append(f"unused places: ${outcome.unused_place_dollars:,.2f}")
    return "; ".join(parts)
