"""A backtest: one trace, played against our policy and each of the others."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offline import as_active
from trimtab.model.config.units import format_duration
from trimtab.planning.places import within_places
from trimtab.sim.backtest.assumptions import (
    Options,
    caveats,
    compares_warm,
    effective_target,
    has_spot,
    objective_of,
    plays_warm_pool,
    settle,
)
from trimtab.sim.backtest.bill import Bill
from trimtab.sim.backtest.curves import Curve
from trimtab.sim.backtest.drivers import Rival, Trimtab, as_simulated
from trimtab.sim.backtest.environment import Conditions, Stage
from trimtab.sim.backtest.peers import PEERS, Settings, replicas_for
from trimtab.sim.backtest.play import Entrant, replay, with_known_time
from trimtab.sim.backtest.pools import Layout, hardware_of, opening_mix
from trimtab.sim.backtest.results import OURS, Outcome, Results
from trimtab.sim.backtest.tuning import tune
from trimtab.sim.backtest.warm_saving import compare
from trimtab.sim.queueing.gauges import Quantity, quantity_of
from trimtab.sim.queueing.queues import BacktestError
from trimtab.sim.trace import Actual, Trace

POLICIES = (OURS, *PEERS, "fixed", "limit")
OPENING_S = 300
PEAK_SMOOTHING_S = 60

Report = Callable[[float], None]


@dataclass(frozen=True, slots=True)
class Demand:
    """In slots that would be busy if nothing queued."""

    requests: int
    opening: float
    peak: float  # over about a minute
    burst: float  # in any one step
    scored_work_s: float
    curve: Curve
    scored_s: float = 0.0


def backtest(
    fleet: Fleet,
    trace: Trace,
    options: Options,
    report: Callable[[str, float], None] = lambda policy, share: None,
) -> Results:
    """`report` is told which policy is running, and what share of the whole job is done."""
    if unknown := [name for name in options.policies or () if name not in POLICIES]:
        raise BacktestError(f"there is no policy {unknown[0]!r}; choose from {', '.join(POLICIES)}")
    conditions, objective = settle(fleet, trace, options), objective_of(fleet)
    demand = _measure_demand(conditions)
    if not demand.scored_work_s:
        raise BacktestError(f"{trace.name} leaves no requests to score; check it, --scale and --warm-up")
    chosen = [name for name in POLICIES if name in (options.policies or POLICIES)]
    place = int(OURS in chosen)
    names = [*chosen[:place], *options.variants, *chosen[place:]]
    runs = len(names) + compares_warm(fleet, options)

    def reporter(name: str, number: int) -> Report:
        return lambda share: report(name, (number + share) / runs)

    def play_again(name: str, other: Fleet) -> Outcome:
        return _run_ours(name, other, conditions, options, demand, reporter(name, len(names)))

    outcomes = {
        name: _by_pool(_run(name, conditions, options, demand, reporter(name, number)), conditions)
        for number, name in enumerate(names)
    }
    saving = compare(fleet, outcomes[OURS], conditions.warm_boot_s, play_again) if runs > len(names) else None
    if trace.actual:
        outcomes["actual"] = _actual(trace.actual, conditions)
    curve, told = demand.curve.means(), filter(None, (trace.layout, *trace.notes))
    return Results(
        fleet.name,
        trace.name,
        demand.requests,
        start=trace.start,
        end=trace.start + trace.duration_s,
        scored_from=trace.start + conditions.warm_up_s,
        slots=conditions.single.slots,
        max_queued=objective.max_queued if objective and not objective.is_latency else None,
        full_wait_s=conditions.full_wait_s,
        policies=outcomes,
        times=tuple(trace.start + point * demand.curve.width_s for point in range(len(curve))),
        demand=curve,
        gaps=tuple((trace.start + since, trace.start + until) for since, until in trace.gaps),
        notes=(*told, *caveats(conditions, options), *_warnings(conditions, options, demand)),
        assumptions=_assumptions(conditions, options),
        max_late=objective.max_late if objective else None,
        ttft_s=objective.ttft if objective else None,
        tpot_s=objective.tpot if objective else None,
        warm_pool=saving,
    )


def _run(name: str, conditions: Conditions, options: Options, demand: Demand, report: Report) -> Outcome:
    target = effective_target(conditions)
    warm = _within_bounds(conditions.fleet, demand.opening / target)
    if name == "limit":
        rating = conditions.single.rating
        hours = (
            demand.scored_work_s / (rating.service_s / rating.busy_s if rating else conditions.slots) / 3600
        )
        # Spread evenly over the scored time, the work makes the most of any reservations.
        bill = Bill(conditions)
        bill.add_replicas(3600 * hours / demand.scored_s, demand.scored_s)
        unused = bill.unused / 3600
        return Outcome(
            name,
            "reference",
            hours,
            bill.dollars,
            0.0,
            None,
            setting="busy time",
            unused_place_dollars=unused,
        )
    if name == "fixed":
        count = _within_bounds(conditions.fleet, max(demand.peak / target, demand.burst / conditions.slots))
        return replay(conditions, Entrant(name, "reference", count, None, f"always {count}"), report)
    if name in PEERS:
        return _run_peer(name, conditions, warm, options.tune, report)
    return _run_ours(name, options.variants.get(name, conditions.fleet), conditions, options, demand, report)


def _run_ours(
    name: str, fleet: Fleet, conditions: Conditions, options: Options, demand: Demand, report: Report
) -> Outcome:
    fleet, opening = as_active(fleet), demand.opening / effective_target(conditions)
    replicas, pilot = _within_bounds(conditions.fleet, opening), partial(Trimtab, fleet=fleet)
    entrant = Entrant(name, "ours" if name == OURS else "variant", replicas, pilot, warm_pool=fleet.warm_pool)
    if fleet.pools or fleet.offers[0].spot:
        entrant = replace(entrant, layout=_layout(fleet, conditions, options, opening))
    return replay(conditions, entrant, report)


def _layout(fleet: Fleet, conditions: Conditions, options: Options, opening: float) -> Layout:
    """`opening` is the load at the start, in replicas of the single pool."""
    single = conditions.single
    pools = hardware_of(
        fleet, conditions.fleet, conditions.unit_slots, options.price, conditions.engines, options.places
    )
    simulated, load = as_simulated(fleet), opening * single.size * conditions.fleet.signals[0].per_replica
    if options.pool_engines:
        # The file does not say how fast these pools are, and every policy must start with enough.
        powers = {pool: max(0.01, round(each.power / single.power, 2)) for pool, each in pools.items()}
        simulated, load = as_simulated(fleet, powers), opening
    places = {pool: each.places for pool, each in pools.items() if each.places is not None}
    return Layout(
        pools,
        opening_mix(within_places(simulated, places), load),
        weighted=not simulated.traffic.shares_evenly,
    )


def _by_pool(outcome: Outcome, conditions: Conditions) -> Outcome:
    """Rows that know nothing of pools ran on the single one."""
    if outcome.pool_hours or not conditions.fleet.pools:
        return outcome
    return replace(outcome, pool_hours={conditions.single.pool: outcome.replica_hours})


def _run_peer(name: str, conditions: Conditions, warm: int, tuned: bool, report: Report) -> Outcome:
    peer = PEERS[name]
    on_rate = all(quantity_of(signal) is Quantity.RATE for signal in conditions.fleet.signals)
    stock = Settings(effective_target(conditions), peer.down_s, "rate" if on_rate else peer.reads)

    def entrant(settings: Settings) -> Entrant:
        def pilot(stage: Stage) -> Rival:
            return Rival(stage, conditions, peer.rule(settings.down_s), settings)

        target = f"{settings.target:.4g}"
        if conditions.engines and settings.reads == "rate":
            target = f"{settings.target / conditions.arrivals.service.mean_s:.3g}/s"
        words = f"{settings.reads} {target}, {format_duration(settings.down_s)}"
        return Entrant(name, "peer", warm, pilot, words, warm_pool=conditions.fleet.warm_pool)

    if not tuned:
        return replay(conditions, entrant(stock), report)
    return tune(
        lambda settings: replay(conditions, entrant(settings)),
        stock,
        conditions.slots,
        conditions.allowance,
        report,
        slows=conditions.engines is not None,
    )


def _within_bounds(fleet: Fleet, load: float) -> int:
    return min(fleet.replicas.max, max(fleet.replicas.min, 1, replicas_for(load)))


def _measure_demand(conditions: Conditions) -> Demand:
    arrivals, curve = conditions.arrivals, Curve(conditions.arrivals)
    quick = -math.expm1(-arrivals.step_s / arrivals.service.mean_s)
    slow = min(quick, -math.expm1(-arrivals.step_s / PEAK_SMOOTHING_S))
    requests, charted_slots = 0, conditions.slots / conditions.charted(conditions.single)
    opening_s = opening_work_s = scored_s = scored_work_s = recent = present = peak = burst = 0.0
    for batch, known_s in with_known_time(arrivals):
        requests += batch.size
        work_s = conditions.work_s(batch)
        curve.add(batch.start, work_s / charted_slots, known_s)
        recent += (work_s / arrivals.step_s - recent) * slow
        present += (work_s / arrivals.step_s - present) * quick
        if opening_s < OPENING_S:
            opening_s, opening_work_s = opening_s + known_s, opening_work_s + work_s
        if batch.start >= conditions.warm_up_s:
            scored_work_s, peak, burst = scored_work_s + work_s, max(peak, recent), max(burst, present)
            scored_s += known_s
    opening = opening_work_s / max(opening_s, arrivals.step_s)
    return Demand(requests, opening, peak, burst, scored_work_s, curve, max(scored_s, 1.0))


def _actual(actual: Actual, conditions: Conditions) -> Outcome:
    """Billed over the same time as the others. What its callers went through is not on record."""
    trace, billed, bill = conditions.arrivals.trace, Curve(conditions.arrivals), Bill(conditions)
    for offset, count in zip(actual.offsets, actual.replicas, strict=True):
        if 0 <= offset < trace.duration_s:
            since, until = max(offset, conditions.warm_up_s), min(offset + actual.step_s, trace.duration_s)
            in_gaps = sum(max(0.0, min(until, end) - max(since, start)) for start, end in trace.gaps)
            bill.add_replicas(count, max(0.0, until - since - in_gaps))
            billed.add(offset, count, 1)
    hours, peak = bill.replica_s / 3600, math.ceil(max(actual.replicas, default=0))
    return Outcome(
        "actual",
        "actual",
        hours,
        bill.dollars,
        late=None,
        launches=None,
        peak_replicas=peak,
        setting="what really ran",
        capacity=tuple(count and count * conditions.charted(conditions.single) for count in billed.means()),
        billed=billed.means(),
        unused_place_dollars=bill.unused / 3600,
    )


def _warnings(conditions: Conditions, options: Options, demand: Demand) -> list[str]:
    most, needed = conditions.fleet.replicas.max, demand.peak / conditions.slots
    checks = {
        f"The peak fills {math.ceil(needed)} replicas, and replicas.max is {most}.": needed > most,
        "The peak fits on one replica, so there is little to size; try --scale.": demand.peak
        <= effective_target(conditions),
        "The row for what really ran is not scaled.": conditions.arrivals.trace.actual and options.scale != 1,
    }
    return [text for text, applies in checks.items() if applies]


def _assumptions(conditions: Conditions, options: Options) -> dict[str, float | str]:
    arrivals = conditions.arrivals
    return {
        "boot_s": conditions.boot_s,
        **({"warm_boot_s": conditions.warm_boot_s} if plays_warm_pool(conditions.fleet, options) else {}),
        "service_s": round(arrivals.service.mean_s, 3),
        "service_times": arrivals.service.origin,
        "patience_s": conditions.patience_s,
        "price": conditions.price,
        "scale": arrivals.scale,
        "seed": arrivals.seed,
        "engine": "request by request" if arrivals.itemised else "in batches",
        "routing": conditions.routing.value,
        **_token_assumptions(conditions, options),
        **({"single_pool": conditions.single.pool} if conditions.fleet.pools else {}),
        **({"interruption_rate": options.interruptions} if has_spot(conditions.fleet, options) else {}),
    }


def _token_assumptions(conditions: Conditions, options: Options) -> dict[str, float | str]:
    rating, lengths = conditions.single.rating, conditions.arrivals.lengths
    if not (rating and lengths):
        return {}
    by_pool = "; ".join(f"{pool}: {profile.name}" for pool, profile in options.pool_engines.items())
    return {
        "engine": "token by token",
        "profile": rating.profile.name,
        **({"pool_profiles": by_pool} if by_pool else {}),
        "kv_tokens": rating.profile.kv_tokens,
        "rated_requests_per_second": float(f"{rating.rate:.3g}"),
        "prompt_tokens": round(fmean(lengths.prompts), 1),
        "output_tokens": round(fmean(lengths.outputs), 1),
        "token_counts": lengths.origin,
    }
