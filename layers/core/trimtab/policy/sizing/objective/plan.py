"""From the forecast and what has been learned to an amount of capacity.

Two amounts of demand decide it. The fleet grows at once to cover `buy`, and shrinks no lower than `keep`.
"""

import math
from typing import NamedTuple

from trimtab.model.config.objective import Objective
from trimtab.model.learned import Learned, Removal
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
# below the level at which it would be launched, and the capacity to keep falls gradually, over HOLD boot times.
BAND, HOLD = 0.4, 0.6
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
# A long queue adds the rate that would work it off in this long, up to this share of the demand.
WORK_OFF_S, WORK_OFF_SHARE = 100, 0.25
# A learned throughput may be wrong at loads that have never been seen. So a fleet shrinks only until its replicas carry
# this many times the most that they have carried.
BOLDEST = 1.3
# Requests take longer on fewer replicas, so a scale-in can raise the gauge enough to be undone. In a fleet of unequal
# pools, it can likewise shift what is learned of them. If it is undone within a boot, or within the time that the
# forecast takes to follow the gauge, it is not tried again for hours, unless demand falls to RETRY_BELOW.
# In any other fleet, only a steady load on the edge between two sizes can undo it, so any fall in demand will do.
GAUGE_FOLLOWED_S, RETRY_BELOW, REMOVAL_REMEMBERED_S = 1800, 0.85, 6 * 3600
SAME_DEMAND = 1.01


class Plan(NamedTuple):
    expected: float  # like `buy` and `keep`, an amount of demand
    buy: float
    keep: float
    bought: int  # like `wanted`, in the fleet's units of capacity
    wanted: int
    horizon_s: float
    watching: bool
    removal: Removal | None


def plan_for(
    objective: Objective, view: View, held: int, learned: Learned, lesson: Lesson, ahead: Forecast
) -> Plan:
    """`learned` is this tick's, except for its `keep`, `wanted` and `removal`."""
    gauge, horizon_s = lesson.gauge, ahead.horizon_s
    # A limit takes the buffer first, so a fleet at one may hold more for the need than its target less the buffer.
    if any(most is not None and view.current >= most for most in (view.scale.reach, view.scale.affordable)):
        held = max(held, min(learned.wanted, view.capacity))
    buy, keep = _demands(objective, learned, ahead, gauge, lesson.seen)
    keep = max(keep, learned.keep + (keep - learned.keep) * min(1.0, lesson.elapsed_s / (HOLD * horizon_s)))
    bought, kept = _counts(objective, view, learned, ahead, gauge, buy, keep)
    if stands(learned.backlog, view.now) and gauge.running and gauge.waiting:
        for_queue = view.capacity * with_queue(gauge.running, gauge.waiting) / gauge.running
        # Replicas that overload pushes out of routing in turn are not in that figure, which may then be no growth.
        bought = max(bought, math.ceil(round(for_queue, 6)) + min(view.sidelined, view.scale.largest))
    if view.relieved and not learned.sustained.throughput:
        # A replica that stops answering under overload never shows its queue, so this is the only sign of its limit.
        bought = max(bought, held + view.relieved)
    if objective.learns:
        # The buffer serves too, and so may a replica that a pool's `min` keeps above the target.
        above_target = min(view.scale.largest, max(0, view.capacity - view.current))
        kept = max(kept, _boldest(view, learned, ahead) - max(0, view.current - held) - above_target)
    removal, from_gauge = learned.removal, lesson.seen.service_s is None
    retry_below = RETRY_BELOW if from_gauge or (objective.learns and view.scale.mixed) else 1 / SAME_DEMAND
    if removal and removal.undone and ahead.present**2 > retry_below * removal.demand:
        # It may have been one step of a long descent, so it never holds more than one replica.
        kept = max(kept, min(removal.capacity, kept + view.scale.largest))
    watching = view.now - learned.watched_since <= WATCH_S
    # Late requests stop a scale-in, unless the replicas are so lightly loaded that their number cannot be the cause.
    strained = lesson.late > 0.5 and learned.sustained.use > learned.sustained.usable / 2
    kept = held if watching or strained or lesson.seen.queued > 0.5 else min(held, kept)
    wanted = max(1, kept, bought)
    removal = _removal(removal, view.now, held, wanted, ahead, from_gauge)
    return Plan(ahead.level**2, buy, keep, bought, wanted, horizon_s, watching, removal)


def _boldest(view: View, learned: Learned, ahead: Forecast) -> int:
    """The least capacity, with the buffer, that may be left serving."""
    most = BOLDEST * learned.sustained.most_carried * float(view.scale.share)
    # Round down by up to a whole replica, whatever the unit, or a small fleet could never take its next step.
    step = min((view.offer_sizes.get(key, 1) for key in view.offers.values()), default=1)
    return step * math.floor(ahead.present**2 / most / step) if most else 0


def _removal(
    old: Removal | None, now: float, held: int, wanted: int, ahead: Forecast, from_gauge: bool
) -> Removal | None:
    old = old if old and 0 <= now - old.at <= REMOVAL_REMEMBERED_S else None
    # Before a step up, a gauge has also risen because fewer replicas run.
    same_within = RETRY_BELOW**2 if from_gauge and wanted > held else RETRY_BELOW
    if old and old.undone and wanted >= old.capacity and same_within * ahead.present**2 <= old.demand:
        # At much the same demand, a step down that stays above it keeps the record, and a step up raises it.
        if from_gauge and wanted < held:
            return old._replace(demand=max(old.demand, ahead.present**2))
        return old._replace(capacity=max(old.capacity, held + 1)) if wanted > held else old
    if wanted < held:
        return Removal(now, held, ahead.present**2)
    if old and wanted > held and not old.undone:
        soon = 0 <= now - old.at <= max(ahead.horizon_s, GAUGE_FOLLOWED_S * from_gauge)
        # A rate of requests does not depend on the fleet's size, so if it has risen, that is the cause.
        if soon and (from_gauge or ahead.present**2 <= SAME_DEMAND * old.demand):
            return old._replace(undone=True)
    return old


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
        buy += min(gauge.waiting * COUNTED_S / WORK_OFF_S, WORK_OFF_SHARE * seen.demand)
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
    usable = sustained.usable / caution(objective.allowance, learned.margin) ** STRETCH_POWER
    each = full * min(1.0, usable * STRETCH)
    # However small the headroom is, the expected demand itself must not stretch a replica.
    least = ahead.level**2 / (full * min(1.0, usable))
    bought, kept = max(least, buy / each), max(least, keep / each)
    spare = bought - ahead.level**2 / each
    rounding = ROUNDING * min(view.scale.smallest, spare)
    running = gauge.running / full if learned.unit == "slots" else 0.0
    return math.ceil(bought - rounding), math.ceil(max(running, kept - rounding))
