"""What a signal with an objective has learned about its traffic. `policy/sizing/objective/` does the learning.

Demand is measured in concurrent requests. Forecasts work on its square root, called the *level*, because random
variation in the level is about the same size for a fleet of any size.
"""

from dataclasses import dataclass

Vector = tuple[float, ...]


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


@dataclass(frozen=True, slots=True)
class Forecaster:
    averages: Vector  # moving averages of the level, from the shortest period to the longest
    fit: Fit
    day: Cycle = Cycle()
    week: Cycle = Cycle()
    guesses: tuple[Guess, ...] = ()
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Margin:
    """The state of the feedback loop that adjusts headroom to the queueing that is observed."""

    # The logarithm of the factor applied to the headroom that a normal distribution of errors would call for.
    lean: float = 0.0
    mean_demand: float = 0.0
    queued: float = 0.0  # the recent share of requests that queued, weighted by demand
    burst: float = 0.0  # queueing beyond the objective in about the last hour, in days of its allowance
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Learned:
    at: float
    watched_since: float  # the start of the current unbroken run of readings
    wanted: int
    keep: float  # the number of slots below which the fleet should not shrink
    peak: float  # the highest recent demand, which decays over time
    service: Service
    forecaster: Forecaster
    margin: Margin
    # When a queue that is not draining was first seen, and its length at that time.
    backlog: tuple[float, float] | None = None
