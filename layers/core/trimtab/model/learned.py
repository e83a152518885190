"""What an objective has learned.

Demand is in requests at once. Forecasts work on its square root, the *level*, on which counting noise is the same
size for any fleet.
"""

from dataclasses import dataclass

Vector = tuple[float, ...]


@dataclass(frozen=True, slots=True)
class Service:
    """Fading sums whose ratio is the time that a request holds a slot, by Little's law."""

    busy_s: float = 0.0
    finished: float = 0.0
    demand: float = 0.0  # at the last tick


@dataclass(frozen=True, slots=True)
class Cycle:
    """The usual level in each part of a day or a week."""

    levels: tuple[float | None, ...] = ()
    part: int = -1  # the one being measured, counted from the epoch
    total: float = 0.0
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Guess:
    due: float
    base: float
    level: float
    clues: Vector


@dataclass(frozen=True, slots=True)
class Fit:
    """A regression of the coming change in level on the clues, and how far off it has been."""

    weights: Vector
    moments: tuple[Vector, ...]  # a row per clue: its products with each clue, then with the outcome
    recent_miss: float
    usual_miss: float
    checked_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Forecaster:
    averages: Vector
    fit: Fit
    day: Cycle = Cycle()
    week: Cycle = Cycle()
    guesses: tuple[Guess, ...] = ()
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Margin:
    lean: float = 0.0  # the logarithm of the correction to the textbook headroom
    mean_demand: float = 0.0
    queued: float = 0.0  # the recent share, weighted by demand
    burst: float = 0.0  # days of allowance used in about the last hour
    seen_s: float = 0.0


@dataclass(frozen=True, slots=True)
class Learned:
    at: float
    watched_since: float
    wanted: int
    keep: float  # slots that are worth holding on to
    peak: float  # the highest demand lately, fading
    service: Service
    forecaster: Forecaster
    margin: Margin
    backlog: tuple[float, float] | None = None  # since when a queue has stood, and its length then
