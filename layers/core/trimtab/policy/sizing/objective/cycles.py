"""Learn the usual level at each time of the day and of the week. Each period is divided into equal *parts*."""

from typing import NamedTuple

from trimtab.model.learned import Cycle

# The weight of the latest day or week against all earlier ones.
LATEST_WEIGHT = 0.5
# The usual change is measured from this long before now to this long after the horizon. A step between two parts is
# thus expected slightly early, and until the moving averages have caught up with it.
SLACK_S = 30


class Period(NamedTuple):
    part_s: int
    parts: int


DAY = Period(600, 144)
WEEK = Period(1800, 336)


def with_level(cycle: Cycle, period: Period, now: float, level: float, elapsed_s: float) -> Cycle:
    """Add this tick's level to the current part. When a part ends, blend its mean into that part's usual level."""
    part = int(now // period.part_s)
    if part == cycle.part and cycle.levels:
        return Cycle(cycle.levels, part, cycle.total + level * elapsed_s, cycle.seen_s + elapsed_s)
    levels = list(cycle.levels or [None] * period.parts)
    if cycle.seen_s >= period.part_s / 2:
        index, mean = cycle.part % period.parts, cycle.total / cycle.seen_s
        usual = levels[index]
        levels[index] = round(mean if usual is None else usual + LATEST_WEIGHT * (mean - usual), 1)
    return Cycle(tuple(levels), part, level * elapsed_s, elapsed_s)


def usual_change(cycle: Cycle, period: Period, now: float, horizon_s: float) -> float:
    """How much the level usually changes over the next `horizon_s`, or 0 if that has not been learned yet."""
    here = cycle.levels[int((now - SLACK_S) // period.part_s) % period.parts]
    there = cycle.levels[int((now + horizon_s + SLACK_S) // period.part_s) % period.parts]
    return 0.0 if here is None or there is None else there - here
