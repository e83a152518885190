"""How much capacity an objective asks for: measure, learn, forecast, plan and explain."""

import math
from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Objective
from trimtab.model.config.signals import Signal
from trimtab.model.learned import Learned, Margin, Service
from trimtab.model.observation import UNREAD, Reading
from trimtab.policy.context import LONGEST_GAP_INTERVALS
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.backlog import follow_backlog, may_hide_queue
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need, note_silent
from trimtab.policy.sizing.objective.explain import explain, note_fresh_start
from trimtab.policy.sizing.objective.forecast import LEAST_SPREAD, Forecast, first_forecaster, forecast
from trimtab.policy.sizing.objective.lateness import limits_in
from trimtab.policy.sizing.objective.learning import Lesson, learn
from trimtab.policy.sizing.objective.margin import DAY_S, first_margin, steered
from trimtab.policy.sizing.objective.measure import COUNTED_S, Gauge, is_long, read_gauge
from trimtab.policy.sizing.objective.plan import plan_for
from trimtab.policy.sizing.objective.reach import set_aside
from trimtab.policy.sizing.objective.sustained import FIRST_USABLE, LEAST_USABLE

PEAK_FADES_S = 3600
# The forecast looks as far ahead as it takes the fleet to grow by this share, which a warm pool may or may not cover.
USUAL_GROWTH = 0.25


def need_from_objective(
    fleet: Fleet,
    signal: Signal,
    objective: Objective,
    view: View,
    held: int,
    old: Learned | None,
    trail: Trail,
) -> tuple[Need, Learned | None]:
    gauge, flow = _gauge(signal, objective, view, trail), view.flows.get(signal.source.key)
    if gauge is None:
        return Need(held, held, failed=True), old
    active = gauge.running + gauge.waiting > 0 or bool(flow and flow.arrived)
    # A measurement over so short a time would be mostly noise, so repeat the last answer.
    if old and abs(view.now - old.at) < fleet.interval / 3:
        return Need(old.wanted, old.wanted, active=active), old

    old = _after_edit(objective, old) if old else _unlearned(objective, view.now, held)
    unbroken = 0 < view.now - old.at <= LONGEST_GAP_INTERVALS * fleet.interval
    lesson = learn(signal, objective, view, gauge, old, view.now - old.at if unbroken else fleet.interval)
    if lesson.unit != old.unit or not old.forecaster.seen_s:
        note_fresh_start(old, trail)
        first = first_forecaster(math.sqrt(lesson.seen.demand), _least_spread(lesson))
        old = replace(_unlearned(objective, view.now, held), forecaster=first)
    horizon_s = view.boot_s_for(max(view.scale.smallest, USUAL_GROWTH * held)) + fleet.interval
    ahead, learned = _updated(objective, view, held, old, lesson, unbroken, horizon_s)
    plan = plan_for(objective, view, held, learned, lesson, ahead)
    learned = replace(learned, wanted=plan.wanted, keep=plan.keep, removal=plan.removal)
    explain(signal, objective, view, learned, lesson.seen, plan, trail)
    # Some engines publish no histogram until they have had a request.
    failed = active and objective.is_latency and _lacks_latencies(signal, objective, view, trail)
    return Need(plan.wanted, plan.wanted, failed, active=active), learned


def _updated(
    objective: Objective,
    view: View,
    held: int,
    old: Learned,
    lesson: Lesson,
    unbroken: bool,
    horizon_s: float,
) -> tuple[Forecast, Learned]:
    """The forecast, and all that has been learned, with this tick added."""
    seen, gauge, elapsed_s = lesson.seen, lesson.gauge, lesson.elapsed_s
    # Late requests say whether the margin is right only while the fleet has the size that the objective asked for. If
    # `max` or failed launches keep it smaller, they are not the margin's fault. If a minimum or a pin keeps it larger,
    # a lack of them does not show that the margin is too wide.
    smaller = held < old.wanted or view.capacity + view.coming < view.current
    # A smaller fleet that still has room does show that the margin is too wide. Otherwise one bad hour could keep a
    # fleet at its `max` for good.
    short = smaller and (seen.queued > 0 or lesson.sustained.use >= lesson.sustained.usable)
    sized_as_asked = unbroken and not short and (held <= old.wanted or lesson.late > 0)
    is_true = not short and not (lesson.throttled and lesson.unit == "requests")
    ahead, forecaster = forecast(
        old.forecaster,
        view.now,
        elapsed_s,
        math.sqrt(seen.demand),
        horizon_s,
        is_true,
        _least_spread(lesson),
    )
    faded, served = math.exp(-elapsed_s / DAY_S), seen.demand * elapsed_s
    # Swamped replicas that leave routing in turn are never full twice running, so they teach no throughput.
    queueing = lesson.throttled or (is_long(gauge) and not lesson.sustained.throughput)
    backlog = follow_backlog(old.backlog, view, gauge.running, gauge.waiting) if queueing else None
    if old.backlog and not lesson.sustained.throughput and may_hide_queue(view):
        backlog = old.backlog
    return ahead, Learned(
        at=view.now,
        watched_since=old.watched_since if unbroken else view.now,
        wanted=old.wanted,
        keep=old.keep,
        peak=max(seen.demand, old.peak * math.exp(-elapsed_s / PEAK_FADES_S)),
        service=seen.service,
        forecaster=forecaster,
        margin=_margin(objective, old, lesson, sized_as_asked),
        backlog=backlog,
        # A scale-in may have been undone for the sake of a limit that is now out of reach.
        removal=None if set_aside(lesson.lateness) - set_aside(old.lateness) else old.removal,
        unit=lesson.unit,
        profiles=lesson.profiles,
        lateness=lesson.lateness,
        sustained=lesson.sustained,
        spent=(faded * old.spent[0] + lesson.missed * served, faded * old.spent[1] + served),
    )


def _gauge(signal: Signal, objective: Objective, view: View, trail: Trail) -> Gauge | None:
    readings = _readings(signal, view)
    slots = math.inf if objective.learns else float(view.scale.per_unit(signal))
    gauge = read_gauge(readings, lambda name: slots * view.sizes.get(name, view.scale.spare), view.stalled)
    if len(readings) > (len(gauge.queues) if gauge else 0):
        note_silent(signal, readings, trail)
    return gauge


def _lacks_latencies(signal: Signal, objective: Objective, view: View, trail: Trail) -> bool:
    """Whether no replica publishes what a limit is judged by."""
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


def _after_edit(objective: Objective, old: Learned) -> Learned:
    """Late requests say nothing about another limit. What is known of the traffic and the engine still holds."""
    if {name: each.limit_s for name, each in old.lateness.items()} == limits_in(objective):
        return old
    sustained = replace(old.sustained, usable=FIRST_USABLE[old.unit], evidence=0.0)
    margin = first_margin(objective.allowance)
    return replace(old, margin=margin, sustained=sustained, spent=(0.0, 0.0), removal=None)


def _least_spread(lesson: Lesson) -> float:
    """A rate that is averaged over long requests is less noisy."""
    service_s = (lesson.seen.service_s or 0) if lesson.unit == "requests" else 0
    return LEAST_SPREAD * math.sqrt(COUNTED_S / max(COUNTED_S, service_s / 2))


def _margin(objective: Objective, old: Learned, lesson: Lesson, sized_as_asked: bool) -> Margin:
    """A limit that turns out to be out of reach has widened the margin for nothing, so the margin then starts again."""
    aside, was_aside = set_aside(lesson.lateness), set_aside(old.lateness)
    if aside - was_aside or (aside and len(aside) == len(lesson.lateness)):
        return first_margin(objective.allowance)
    # Requests that are late on replicas with so little load are not late for lack of headroom.
    if not sized_as_asked or (lesson.late and lesson.lateness and lesson.sustained.use < LEAST_USABLE):
        return old.margin
    return steered(objective.allowance, old.margin, lesson.elapsed_s, lesson.seen.demand, lesson.late)
