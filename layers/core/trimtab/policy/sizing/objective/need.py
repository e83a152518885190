"""How much capacity an objective asks for.

Two amounts of demand decide it. The fleet grows at once to cover `buy`, and shrinks no lower than `keep`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Objective
from trimtab.model.config.signals import Signal
from trimtab.model.learned import Learned, Margin, Service
from trimtab.model.observation import UNREAD, Reading
from trimtab.model.state import Backlog
from trimtab.policy.context import LONGEST_GAP_INTERVALS
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.backlog import follow_backlog, stands, with_queue
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need, note_silent
from trimtab.policy.sizing.objective.explain import Plan, explain, note_fresh_start
from trimtab.policy.sizing.objective.forecast import LEAST_SPREAD, Forecast, first_forecaster, forecast
from trimtab.policy.sizing.objective.learning import Lesson, learn
from trimtab.policy.sizing.objective.margin import DAY_S, caution, first_margin, headroom, steered
from trimtab.policy.sizing.objective.measure import COUNTED_S, Gauge, Measure, is_long, read_gauge
from trimtab.policy.sizing.objective.sustained import LEAST_USABLE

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
YOUNG_S, PEAK_FADES_S = 6 * 3600, 3600
# Demand seldom takes up all of its headroom, so it may then load a replica this far beyond what it sustains. The factor
# shrinks as this power of the caution, since headroom alone has little effect when the traffic is easy to forecast.
STRETCH, STRETCH_POWER = 1.14, 0.1
# A learned throughput may be wrong at loads that have never been seen. So a fleet shrinks only until its replicas carry
# this many times the most that they have carried.
BOLDEST = 1.3


def need_from_objective(
    fleet: Fleet,
    signal: Signal,
    objective: Objective,
    view: View,
    held: int,
    old: Learned | None,
    trail: Trail,
) -> tuple[Need, Learned | None]:
    gauge = _gauge(signal, objective, view, trail)
    if gauge is None:
        return Need(held, held, failed=True), old
    flow = view.flows.get(signal.source.key)
    # A measurement over so short a time would be mostly noise, so repeat the last answer.
    if old and abs(view.now - old.at) < fleet.interval / 3:
        active = gauge.running + gauge.waiting > 0 or bool(flow and flow.arrived)
        return Need(old.wanted, old.wanted, active=active), old

    old = old or _unlearned(objective, view.now, held)
    unbroken = 0 < view.now - old.at <= LONGEST_GAP_INTERVALS * fleet.interval
    elapsed_s = view.now - old.at if unbroken else fleet.interval
    lesson = learn(signal, objective, view, gauge, old, elapsed_s)
    seen, least_spread = lesson.seen, _least_spread(lesson)
    level = math.sqrt(seen.demand)
    if lesson.unit != old.unit or not old.forecaster.seen_s:
        note_fresh_start(old, trail)
        fresh = _unlearned(objective, view.now, held)
        old = replace(fresh, at=old.at, forecaster=first_forecaster(level, least_spread))

    # Late requests say whether the margin is right only while the fleet has the size that the objective asked for. If
    # `max` or failed launches keep it smaller, they are not the margin's fault. If a minimum or a pin keeps it larger,
    # a lack of them does not show that the margin is too wide.
    short = held < old.wanted or view.capacity + view.coming < view.current
    sized_as_asked = unbroken and not short and (held == old.wanted or lesson.late > 0)
    horizon_s = view.boot_s + fleet.interval
    ahead, forecaster = forecast(
        old.forecaster, view.now, elapsed_s, level, horizon_s, not short, least_spread
    )
    faded = math.exp(-elapsed_s / DAY_S)
    learned = Learned(
        at=view.now,
        watched_since=old.watched_since if unbroken else view.now,
        wanted=held,
        keep=old.keep,
        peak=max(seen.demand, old.peak * math.exp(-elapsed_s / PEAK_FADES_S)),
        service=seen.service,
        forecaster=forecaster,
        margin=_margin(objective, old, lesson, elapsed_s if sized_as_asked else 0),
        backlog=_standing_queue(old.backlog, view, gauge, seen),
        unit=lesson.unit,
        profiles=lesson.profiles,
        lateness=lesson.lateness,
        sustained=lesson.sustained,
        spent=(
            faded * old.spent[0] + lesson.missed * seen.demand * elapsed_s,
            faded * old.spent[1] + seen.demand * elapsed_s,
        ),
    )
    buy, keep = _demands(objective, learned, ahead, gauge, seen, horizon_s)
    keep = max(keep, old.keep + (keep - old.keep) * min(1.0, elapsed_s / horizon_s))
    bought, kept = _counts(objective, view, learned, ahead, gauge, buy, keep)
    watching = view.now - learned.watched_since <= WATCH_S
    kept = held if watching or max(seen.queued, _badly_late(lesson)) > 0.5 else min(held, kept)
    learned = replace(learned, wanted=max(1, kept, bought), keep=keep)
    explain(
        signal, objective, view, learned, seen, Plan(ahead.level**2, buy, bought, horizon_s, watching), trail
    )
    failed = _lacks_latencies(signal, objective, view, trail)
    return Need(
        learned.wanted, learned.wanted, failed, active=_is_active(lesson, gauge, view, signal)
    ), learned


def _gauge(signal: Signal, objective: Objective, view: View, trail: Trail) -> Gauge | None:
    readings = _readings(signal, view)
    slots = math.inf if objective.learns else float(view.scale.per_unit(signal))
    gauge = read_gauge(readings, lambda name: slots * view.sizes.get(name, view.scale.spare), view.stalled)
    if len(readings) > (len(gauge.queues) if gauge else 0):
        note_silent(signal, readings, trail)
    return gauge


def _lacks_latencies(signal: Signal, objective: Objective, view: View, trail: Trail) -> bool:
    """Whether requests are being answered, and yet no replica publishes what a limit is judged by."""
    flow = view.flows.get(signal.source.key)
    if not (objective.is_latency and flow and flow.finished):
        return False
    found = [reading.work for reading in view.readings[signal.source.key].values() if reading.work]
    lacking = [
        name
        for name, unseen in (
            ("ttft", objective.ttft and not any(work.ttft for work in found)),
            ("tpot", objective.tpot and all(work.tpot is None and work.paced_s is None for work in found)),
        )
        if unseen
    ]
    if lacking:
        text = f"no replica publishes the histogram for {' or '.join(lacking)}; run trimtab probe on one"
        trail.note("demand", "latency_unseen", text)
    return bool(lacking)


def _readings(signal: Signal, view: View) -> Mapping[str, Reading]:
    """A reading for each serving replica. A fleet-wide total is split evenly among them."""
    if signal.scrape:
        return view.readings[signal.source.key]
    total, count = view.totals.get(signal.source.key, UNREAD), max(1, view.serving)
    share = total if total.value is None or signal.kind == "average" else Reading(total.value / count)
    return {f"share {n + 1}": share for n in range(count)}


def _unlearned(objective: Objective, now: float, held: int) -> Learned:
    margin = first_margin(objective.allowance)
    return Learned(-math.inf, now, held, 0.0, 0.0, Service(), first_forecaster(0), margin)


def _least_spread(lesson: Lesson) -> float:
    """A rate that is averaged over long requests is less noisy."""
    service_s = (lesson.seen.service_s or 0) if lesson.unit == "requests" else 0
    return LEAST_SPREAD * math.sqrt(COUNTED_S / max(COUNTED_S, service_s / 2))


def _margin(objective: Objective, old: Learned, lesson: Lesson, steered_s: float) -> Margin:
    """A limit that turns out to be out of reach has widened the margin for nothing, so the margin then starts again."""
    aside, was_aside = (
        {n for n, each in r.items() if each.out_of_reach} for r in (lesson.lateness, old.lateness)
    )
    if aside - was_aside or (aside and len(aside) == len(lesson.lateness)):
        return first_margin(objective.allowance)
    # Requests that are late on replicas with so little load are not late for lack of headroom.
    if not steered_s or (lesson.late and lesson.lateness and lesson.sustained.use < LEAST_USABLE):
        return old.margin
    return steered(objective.allowance, old.margin, steered_s, lesson.seen.demand, lesson.late)


def _standing_queue(old: Backlog | None, view: View, gauge: Gauge, seen: Measure) -> Backlog | None:
    """When the current standing queue began and how long it was then, or None if there is no such queue.

    Callers that wait for one answer before they send again arrive only as fast as they are served. Their unmet demand
    shows only as a queue that neither grows nor drains, while no new replica is on its way.
    """
    if seen.queued <= 0.5 or seen.demand > 1.1 * seen.served:
        return None
    return follow_backlog(old, view, gauge.running, gauge.waiting)


def _demands(
    objective: Objective, learned: Learned, ahead: Forecast, gauge: Gauge, seen: Measure, horizon_s: float
) -> tuple[float, float]:
    """The demand to buy capacity for, and the demand to keep capacity for."""
    busy = ((ahead.level + BUSY_OFFSET) / (ahead.usual + BUSY_OFFSET)) ** BUSY_POWER
    room = headroom(objective.allowance, learned.margin) * busy * ahead.spread
    # A surge may be twice as steep as it has looked so far.
    level = ahead.level + room + ahead.surge
    buy = max(level**2, learned.peak * (1 - (learned.forecaster.seen_s / YOUNG_S) ** 2))
    if learned.unit == "requests" and is_long(gauge):
        buy += min(gauge.waiting * COUNTED_S / horizon_s, seen.demand / 4)  # to work the queue off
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


def _badly_late(lesson: Lesson) -> float:
    """The late share, unless the replicas are so lightly loaded that their number cannot be its cause."""
    return lesson.late if lesson.sustained.use > lesson.sustained.usable / 2 else 0.0


def _is_active(lesson: Lesson, gauge: Gauge, view: View, signal: Signal) -> bool:
    """An averaged demand never quite reaches zero, so it cannot show that the fleet is idle."""
    flow = view.flows.get(signal.source.key)
    if lesson.unit == "requests":
        return gauge.running + gauge.waiting > 0 or bool(flow and flow.arrived)
    return lesson.seen.demand > 0 or gauge.running > 0
