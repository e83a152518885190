"""What usually happens at this time of the day, or of the week."""

from typing import NamedTuple

from trimtab.model.learned import Cycle

# The weight of the latest day or week against all earlier ones.
LATEST_WEIGHT = 0.5
# A step is taken to last from a little before its part begins until the averages have caught up with it.
SLACK_S = 30


class Period(NamedTuple):
    part_s: int
    parts: int


DAY = Period(600, 144)
WEEK = Period(1800, 336)


def with_level(cycle: Cycle, period: Period, now: float, level: float, elapsed_s: float) -> Cycle:
    part = int(now // period.part_s)
    if part == cycle.part:
        return Cycle(cycle.levels, part, cycle.total + level * elapsed_s, cycle.seen_s + elapsed_s)
    levels = list(cycle.levels or [None] * period.parts)
    if cycle.seen_s >= period.part_s / 2:
        index, mean = cycle.part % period.parts, cycle.total / cycle.seen_s
        usual = levels[index]
        levels[index] = round(mean if usual is None else usual + LATEST_WEIGHT * (mean - usual), 1)
    return Cycle(tuple(levels), part, level * elapsed_s, elapsed_s)


def usual_change(cycle: Cycle, period: Period, now: float, horizon_s: float) -> float:
    here = cycle.levels[int((now - SLACK_S) // period.part_s) % period.parts]
    there = cycle.levels[int((now + horizon_s + SLACK_S) // period.part_s) % period.parts]
    return 0.0 if here is None or there is None else there - here
