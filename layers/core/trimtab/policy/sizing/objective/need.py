"""How many replicas an objective asks for."""

import math
from collections.abc import Mapping

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Objective, Signal
from trimtab.model.learned import Learned, Service
from trimtab.model.observation import UNREAD, Reading
from trimtab.policy.capacity.unit import Scale
from trimtab.policy.reasons import Trail, figure
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need, note_silent
from trimtab.policy.sizing.objective.forecast import Forecast, first_forecaster, forecast
from trimtab.policy.sizing.objective.margin import first_margin, headroom, steered
from trimtab.policy.sizing.objective.measure import Gauge, Measure, measure, read_gauge
from trimtab.policy.sizing.windows import LONGEST_GAP_INTERVALS

# After a start, lost state or a blind spell, nothing shrinks until traffic has been watched for this long.
WATCH_S = 300
# Taking a replica back costs a boot, so one is let go only this many spreads below the level that would buy it,
BAND = 0.3
# and the capacity worth keeping falls over this many boots. Both grow with the misses that they absorb.
HOLD = 2.0
# Removal acts at once, so what stays must also carry the present load, with this share of the headroom.
PRESENT_SHARE = 0.39
# A miss costs more requests when the fleet is busy, so the allowance is better spent when it is quiet.
BUSY_POWER, BUSY_OFFSET = 0.33, 3
STANDING_S = 60
# Bursts are rare, so the first hours say little about them. Until then the fleet also covers its latest peak.
YOUNG_S, PEAK_FADES_S = 6 * 3600, 3600


def need_from_objective(
    fleet: Fleet,
    signal: Signal,
    objective: Objective,
    view: View,
    held: int,
    old: Learned | None,
    trail: Trail,
) -> tuple[Need, Learned | None]:
    readings = _readings(signal, view)
    per_unit = float(view.scale.per_unit(signal))
    gauge = read_gauge(readings, lambda name: per_unit * view.sizes.get(name, view.scale.spare), view.stalled)
    silent = len(readings) > (len(gauge.queues) if gauge else 0)
    if silent:
        note_silent(signal, readings, trail)
    if gauge is None:
        return Need(held, held, failed=True), old
    seen = measure(objective, gauge, view.flows.get(signal.source.key), old.service if old else Service())
    active = seen.demand > 0 or gauge.running > 0
    if old and abs(view.now - old.at) < fleet.interval / 3:  # so short a span is all noise
        return Need(old.wanted, old.wanted, active=active), old

    level = math.sqrt(seen.demand)
    if old is None:
        old = Learned(
            at=-math.inf,
            watched_since=view.now,
            wanted=held,
            keep=0.0,
            peak=0.0,
            service=seen.service,
            forecaster=first_forecaster(level),
            margin=first_margin(objective),
        )
    unbroken = 0 < view.now - old.at <= LONGEST_GAP_INTERVALS * fleet.interval
    elapsed_s = view.now - old.at if unbroken else fleet.interval
    # Queueing tells us about the margin only while the fleet is the size that we asked for. Held at max, or
    # short of launches, it is not our miss; held up by a floor or a pin, its absence is not our merit.
    short = held < old.wanted or (sum(view.sizes.values()) or view.serving) + view.coming < view.current
    ours = unbroken and not short and (held == old.wanted or seen.queued > 0)
    horizon_s = view.boot_s + fleet.interval
    ahead, forecaster = forecast(old.forecaster, view.now, elapsed_s, level, horizon_s, learn=not short)
    margin = steered(objective, old.margin, elapsed_s, seen.demand, seen.queued) if ours else old.margin

    spreads = (
        headroom(objective, margin)
        * ((ahead.level + BUSY_OFFSET) / (ahead.usual + BUSY_OFFSET)) ** BUSY_POWER
    )
    peak = max(seen.demand, old.peak * math.exp(-elapsed_s / PEAK_FADES_S))
    buy = max((ahead.level + spreads * ahead.spread) ** 2, peak * (1 - (forecaster.seen_s / YOUNG_S) ** 2))
    backlog = _standing(old.backlog, view, gauge, seen)
    if backlog and view.now - backlog[0] >= STANDING_S:
        buy = max(buy, gauge.running + min(gauge.waiting, gauge.running))
    keep = max(_worth_keeping(ahead, spreads), gauge.running)
    keep = max(keep, old.keep + (keep - old.keep) * min(1.0, elapsed_s / (HOLD * horizon_s)))
    watched_since = old.watched_since if unbroken else view.now
    watching = view.now - watched_since <= WATCH_S
    kept = held if watching or seen.queued > 0.5 else min(held, math.ceil(keep / per_unit))
    wanted = max(1, kept, math.ceil(buy / per_unit))

    _explain(
        signal=signal,
        objective=objective,
        scale=view.scale,
        seen=seen,
        ahead=ahead,
        buy=buy,
        wanted=wanted,
        queued=margin.queued,
        horizon_s=horizon_s,
        watching=watching,
        trail=trail,
    )
    learned = Learned(
        at=view.now,
        watched_since=watched_since,
        wanted=wanted,
        keep=keep,
        peak=peak,
        service=seen.service,
        forecaster=forecaster,
        margin=margin,
        backlog=backlog,
    )
    return Need(wanted, wanted, active=active), learned


def _readings(signal: Signal, view: View) -> Mapping[str, Reading]:
    if signal.scrape:
        return view.readings[signal.source.key]
    total, count = view.totals.get(signal.source.key, UNREAD), max(1, view.serving)
    share = total if total.value is None else Reading(total.value / count)
    return {f"share {n + 1}": share for n in range(count)}


def _standing(
    old: tuple[float, float] | None, view: View, gauge: Gauge, seen: Measure
) -> tuple[float, float] | None:
    """Callers that wait for one answer before they ask again arrive only as fast as they are served.

    Their demand shows only as a queue that neither grows nor drains, with nothing on its way to help.
    """
    if seen.queued <= 0.5 or view.coming or seen.demand > 1.1 * gauge.running:
        return None
    return old if old and gauge.waiting >= 0.9 * old[1] else (view.now, gauge.waiting)


def _worth_keeping(ahead: Forecast, spreads: float) -> float:
    later = ahead.level + (spreads + BAND) * ahead.spread
    return max(later, ahead.present + PRESENT_SHARE * spreads * ahead.spread) ** 2


def _explain(
    signal: Signal,
    objective: Objective,
    scale: Scale,
    seen: Measure,
    ahead: Forecast,
    buy: float,
    wanted: int,
    queued: float,
    horizon_s: float,
    watching: bool,
    trail: Trail,
) -> None:
    expected, bought = ahead.level**2, max(1, math.ceil(buy / float(scale.per_unit(signal))))
    if seen.service_s is None:
        now = f"{signal.key} reads {figure(seen.demand)} (from the gauge alone, with no waiting and finished counts)"
    else:
        now = f"{seen.demand / seen.service_s:.1f} requests/s of {seen.service_s:.1f}s need {seen.demand:.0f} slots"
    why = "until traffic has been watched for 5m" if watching else "in case demand returns"
    trail.note(
        "demand",
        "objective" if seen.service_s else "objective_gauge",
        f"{now}; {expected:.0f} expected in {horizon_s / 60:.1f} min, plus {buy - expected:.0f} of headroom,"
        f" {scale.wants(signal, bought)}{f', keeping {scale.say(wanted)} {why}' if wanted > bought else ''};"
        f" {queued:.2%} queued lately, of {objective.max_queued:.2%} allowed",
        load=seen.demand,
        expected=expected,
        headroom=buy - expected,
        queued=queued,
        wanted=wanted,
    )
