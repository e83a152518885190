"""From the forecast and what has been learned to an amount of capacity.

Two amounts of demand decide it. The fleet grows at once to cover `buy`, and shrinks no lower than `keep`.
"""

import math
from typing import NamedTuple

from trimtab.model.config.objective import Objective
from trimtab.model.learned import Learned
from trimtab.policy.sizing.backlog import stands, with_queue
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective.forecast import Forecast
from trimtab.policy.sizing.objective.learning import Lesson
from trimtab.policy.sizing.objective.margin import caution, headroom
from trimtab.policy.sizing.objective.measure import COUNTED_S, Gauge, Measure, is_long

# After the fleet is created, loses its state or has been blind, it does not shrink until traffic has been observed for
# this long.
WATCH_S = 300
# Getting a removed replica back takes a whole boot. So a replica is removed only when the forecast is this many spreads
# below the level at which it would be launched, and the capacity to keep falls gradually, over one boot time.
BAND = 0.4
# A removal takes effect at once, so the remaining replicas must also carry the present load, plus this share of the
# headroom.
PRESENT_SHARE = 0.6
# A miss affects more requests when the fleet is busy. So the headroom is raised at busy times and lowered at quiet
# ones, where the allowance goes further.
BUSY_POWER, BUSY_OFFSET = 0.25, 3
# Rounding up adds half a replica on average. So much comes off the headroom, but never more than half of the headroom.
ROUNDING = 0.5
# Bursts are rare, so the first hours of traffic say little about them. Until YOUNG_S of traffic has been observed, the
# fleet also covers a falling share of its latest peak.
YOUNG_S = 6 * 3600
# Demand seldom takes up all of its headroom, so it may then load a replica this far beyond what it sustains. The factor
# shrinks as this power of the caution, since headroom alone has little effect when the traffic is easy to forecast.
STRETCH, STRETCH_POWER = 1.14, 0.1
# A learned throughput may be wrong at loads that have never been seen. So a fleet shrinks only until its replicas carry
# this many times the most that they have carried.
BOLDEST = 1.3


class Plan(NamedTuple):
    expected: float  # like `buy` and `keep`, an amount of demand
    buy: float
    keep: float
    bought: int  # like `wanted`, in the fleet's units of capacity
    wanted: int
    horizon_s: float
    watching: bool


def plan_for(
    objective: Objective, view: View, held: int, learned: Learned, lesson: Lesson, ahead: Forecast
) -> Plan:
    """`learned` is this tick's, except for its `keep` and `wanted`."""
    gauge, horizon_s = lesson.gauge, ahead.horizon_s
    buy, keep = _demands(objective, learned, ahead, gauge, lesson.seen)
    keep = max(keep, learned.keep + (keep - learned.keep) * min(1.0, lesson.elapsed_s / horizon_s))
    bought, kept = _counts(objective, view, learned, ahead, gauge, buy, keep)
    watching = view.now - learned.watched_since <= WATCH_S
    # Late requests stop a scale-in, unless the replicas are so lightly loaded that their number cannot be the cause.
    strained = lesson.late > 0.5 and learned.sustained.use > learned.sustained.usable / 2
    kept = held if watching or strained or lesson.seen.queued > 0.5 else min(held, kept)
    return Plan(ahead.level**2, buy, keep, bought, max(1, kept, bought), horizon_s, watching)


def _demands(
    objective: Objective, learned: Learned, ahead: Forecast, gauge: Gauge, seen: Measure
) -> tuple[float, float]:
    """The demand to buy capacity for, and the demand to keep capacity for."""
    busy = ((ahead.level + BUSY_OFFSET) / (ahead.usual + BUSY_OFFSET)) ** BUSY_POWER
    room = headroom(objective.allowance, learned.margin) * busy * ahead.spread
    # A surge may be twice as steep as it has looked so far.
    level = ahead.level + room + ahead.surge
    buy = max(level**2, learned.peak * (1 - (learned.forecaster.seen_s / YOUNG_S) ** 2))
    if learned.unit == "requests" and is_long(gauge):
        buy += min(gauge.waiting * COUNTED_S / ahead.horizon_s, seen.demand / 4)  # to work the queue off
    if stands(learned.backlog, learned.at) and gauge.running:
        buy = max(buy, seen.served * with_queue(gauge.running, gauge.waiting) / gauge.running)
    return buy, max(level + BAND * ahead.spread, ahead.present + PRESENT_SHARE * room) ** 2


def _counts(
    objective: Objective,
    view: View,
    learned: Learned,
    ahead: Forecast,
    gauge: Gauge,
    buy: float,
    keep: float,
) -> tuple[int, int]:
    """The capacity to buy and to keep, in the fleet's units."""
    share, sustained = float(view.scale.share), learned.sustained
    full = (sustained.throughput or math.inf) * share
    each = full * min(
        1.0, sustained.usable * STRETCH / caution(objective.allowance, learned.margin) ** STRETCH_POWER
    )
    least = gauge.running / full if learned.unit == "slots" else 0.0
    if objective.learns and sustained.most_carried:
        least = max(least, math.floor(ahead.present**2 / (BOLDEST * sustained.most_carried * share)))
    spare = 0.0 if stands(learned.backlog, learned.at) else max(0.0, buy - ahead.level**2) / each
    rounding = ROUNDING * min(view.scale.smallest, spare)
    return math.ceil(buy / each - rounding), math.ceil(max(least, keep / each - rounding))
