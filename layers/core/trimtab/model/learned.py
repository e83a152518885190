"""What a signal with an objective has learned about its traffic. `policy/sizing/objective/` does the learning.

Forecasts work on the square root of demand, called the *level*, because random variation in the level is about the same
size for a fleet of any size.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Vector = tuple[float, ...]
# Demand is counted in requests that run at once, or in requests that arrive in ten seconds.
Unit = Literal["slots", "requests"]


@dataclass(frozen=True, slots=True)
class Service:
    """Two decaying sums. By Little's law, `busy_s / finished` is the time for which a request occupies a slot."""

    busy_s: float = 0.0  # running requests multiplied by seconds
    finished: float = 0.0  # requests that have ended
    demand: float = 0.0  # at the last tick


@dataclass(frozen=True, slots=True)
class Cycle:
    """The usual level in each part of a day or a week. The parts are of equal length."""

    levels: tuple[float | None, ...] = ()  # one per part; None until that part has been measured
    part: int = -1  # the part that is being measured, counted from the epoch
    total: float = 0.0  # the level multiplied by seconds, summed over that part so far
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Guess:
    """A forecast that is kept until it can be compared with what happened."""

    due: float  # the time that the forecast is for
    base: float  # the level when the forecast was made
    level: float  # the level that was forecast
    clues: Vector  # the regression's inputs when the forecast was made
    surge: float = 0.0  # the rise in level if the surge that was under way went on


@dataclass(frozen=True, slots=True)
class Fit:
    """A linear regression that predicts the change in level, and the size of its past errors.

    Its inputs, called *clues*, are the gaps between successive moving averages of the level, and the usual change at
    this time of the day and of the week.
    """

    weights: Vector
    # The normal equations. Each clue has a row: decaying sums of its products with every clue, then with the outcome.
    moments: tuple[Vector, ...]
    recent_miss: float  # the weighted mean error over about the last hour
    usual_miss: float  # the same over the last few days
    checked_s: float = 0.0  # the time covered by the forecasts that have been checked
    # Decaying sums of each surge's extrapolated rise times itself, and times the rise that followed.
    surges: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True, slots=True)
class Forecaster:
    averages: Vector  # moving averages of the level, from the shortest period to the longest
    fit: Fit
    day: Cycle = Cycle()
    week: Cycle = Cycle()
    guesses: tuple[Guess, ...] = ()
    seen_s: float = 0.0
    usual_gaps: Vector = ()  # the typical size of each gap between successive averages
    latest: Vector = ()  # the level at the last few ticks, oldest first


@dataclass(frozen=True, slots=True)
class Margin:
    """The state of the feedback loop that adjusts headroom to the share of requests that are late, or that queue."""

    # The logarithm of the factor applied to the headroom that a normal distribution of errors would call for.
    lean: float = 0.0
    mean_demand: float = 0.0
    queued: float = 0.0  # the recent share of requests that were late or queued, with each shock capped
    # What was spent beyond the objective in about the last half hour, in days of its allowance.
    burst: float = 0.0
    seen_s: float = 0.0


class Effort(NamedTuple):
    """Decaying sums of what a set of requests asked of the engine."""

    requests: float = 0.0
    prompt_tokens: float = 0.0
    output_tokens: float = 0.0
    cache_steps: float = 0.0  # the share of the KV cache in use, summed over the engine's steps
    slot_steps: float = 0.0  # the running requests, summed over the engine's steps
    slot_s: float = 0.0  # the running requests, multiplied by seconds


@dataclass(frozen=True, slots=True)
class Profile:
    """What is known about the replicas of one offer, which is a pool at one version."""

    # The seconds that an engine step takes: alone, for each prompt token, for each output token, and for a full KV
    # cache. It is empty until the engine has been seen to generate tokens.
    step: Vector = ()
    moments: tuple[Vector, ...] = ()  # the normal equations of the regression that gives `step`
    misfit: tuple[float, float] = (
        0.0,
        0.0,
    )  # its relative error over the last minute, and the usual size of that
    recent: Effort = field(default_factory=Effort)
    usual: Effort = field(default_factory=Effort)
    # The typical difference between the recent and the usual cost of a request, as a share.
    jitter: float = 0.0
    slots: float = 0.0  # the requests that a replica runs while others wait; 0 until one has been seen full
    most_running: float = 0.0  # the most that one replica has lately run at once
    # While offers serve side by side: a factor on its throughput, which is below 1 if it has more late requests than
    # the others at the same utilisation, and that utilisation over the last few minutes.
    merit: float = 1.0
    use: float = 0.0
    weight: float = 1.0  # its capacity, relative to the fleet's other offers


class Counts(NamedTuple):
    """Decaying sums of requests, by how they stand to the histogram's bucket edges on either side of a limit."""

    requests: float = 0.0
    over_lower: float = 0.0
    over_upper: float = 0.0
    late: float = 0.0
    total_s: float = 0.0  # of their latencies
    gave_up: float = 0.0  # callers who hung up in the queue, and so are in no histogram; `late` includes them


class Band(NamedTuple):
    """Decaying sums of the requests that were served within one range of utilisation."""

    requests: float = 0.0
    late: float = 0.0
    use: float = 0.0  # the utilisation, summed over the requests


@dataclass(frozen=True, slots=True)
class Lateness:
    """How requests have fared against one limit on latency."""

    limit_s: float
    recent: Counts = field(default_factory=Counts)  # over about the last hour
    charged: float = 0.0  # late requests over several hours, to tell which limit is missed more often
    bands: tuple[Band, ...] = ()  # from the lightest load to the heaviest
    # If more replicas cannot keep the limit: the share of requests that miss it even on a lightly loaded replica.
    unavoidable: float = 0.0

    @property
    def out_of_reach(self) -> bool:
        return self.unavoidable > 0


@dataclass(frozen=True, slots=True)
class Sustained:
    """What one replica can carry."""

    # The most demand that a replica of weight 1 can serve; None if that is unknown.
    throughput: float | None = None
    limited_by: str = ""
    usable: float = 1.0  # the share of its throughput at which a replica just meets the objective
    evidence: float = 0.0  # a decaying sum of late requests, seen and expected, that `usable` rests on
    use: float = 0.0  # demand over throughput, in about the last minute
    overloaded: bool = False  # demand has exceeded the throughput, and the backlog has not cleared
    carried: float = 0.0  # demand for each replica of weight 1, over the last few minutes
    most_carried: float = 0.0


class Removal(NamedTuple):
    """The latest scale-in of a fleet that is sized on its gauge alone."""

    at: float
    capacity: int  # before it
    demand: float  # before it
    undone: bool = False


@dataclass(frozen=True, slots=True)
class Learned:
    at: float
    watched_since: float  # the start of the current unbroken run of readings
    wanted: int
    keep: float  # the capacity, in units of demand, below which the fleet should not shrink
    peak: float  # the highest recent demand, which decays over time
    service: Service
    forecaster: Forecaster
    margin: Margin
    # When a queue that is not draining was first seen, and its length at that time.
    backlog: tuple[float, float] | None = None
    removal: Removal | None = None
    unit: Unit = "slots"
    profiles: Mapping[str, Profile] = field(default_factory=dict)  # by offer key
    lateness: Mapping[str, Lateness] = field(default_factory=dict)  # by "ttft" or "tpot"
    sustained: Sustained = Sustained()
    # Sums over about the last day of demand multiplied by seconds: that which was late or queued, and all of it.
    spent: tuple[float, float] = (0.0, 0.0)
