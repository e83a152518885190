"""Measure one tick, and learn from it what a replica can carry."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.model.config.objective import Objective
from trimtab.model.config.signals import Signal
from trimtab.model.learned import Counts, Lateness, Learned, Profile, Service, Sustained, Unit
from trimtab.policy.sizing.backlog import with_queue
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective import lateness, reach
from trimtab.policy.sizing.objective.engine import Limit
from trimtab.policy.sizing.objective.measure import (
    COUNTED_S,
    GUESSED_SERVICE_S,
    Gauge,
    Measure,
    is_long,
    measure,
    measure_rate,
)
from trimtab.policy.sizing.objective.merit import with_merits
from trimtab.policy.sizing.objective.profiles import limits_of, per_unit, profiled, reweighed, serving_offers
from trimtab.policy.sizing.objective.progress import Progress, progress_in
from trimtab.policy.sizing.objective.reach import set_aside
from trimtab.policy.sizing.objective.steps import is_too_slow
from trimtab.policy.sizing.objective.sustained import (
    USABLE_OUT_OF_REACH,
    first_sustained,
    with_load,
    with_outcome,
)
from trimtab.policy.sizing.throughput import LONGEST_SPAN_S, Flow

JITTER = 0.98  # from one tick to the next, a throughput can fall to this share by chance


class Lesson(NamedTuple):
    gauge: Gauge
    elapsed_s: float
    seen: Measure
    missed: float  # the share of requests that were late, or queued
    late: float  # the same, leaving out limits that more replicas cannot keep
    unit: Unit
    profiles: Mapping[str, Profile]
    lateness: Mapping[str, Lateness]
    sustained: Sustained

    @property
    def throttled(self) -> bool:
        """Whether requests queue, and yet arrive only as fast as they are served.

        Callers who wait for one answer before they send again do that. Their unmet demand shows only as a queue.
        """
        return self.seen.queued > 0.5 and self.seen.demand <= 1.1 * self.seen.served


def learn(
    signal: Signal, objective: Objective, view: View, gauge: Gauge, old: Learned, elapsed_s: float
) -> Lesson:
    key, learns = signal.source.key, objective.learns
    moved = progress_in(view, key) if learns and 0 < view.elapsed_s <= LONGEST_SPAN_S else {}
    span_s, flow = view.elapsed_s if moved else elapsed_s, view.flows.get(key)
    profiles = profiled(old.profiles, view, key, moved, span_s) if learns else {}
    unit = _unit(old, profiles, flow) if learns else "slots"
    limits = limits_of(profiles, unit, None if "tpot" in set_aside(old.lateness) else objective.tpot)
    sustained = _with_throughput(
        old.sustained if unit == old.unit else first_sustained(unit), objective, unit, limits, view
    )

    replicas = max(1, view.capacity) * float(view.scale.share)
    gave_up = _gave_up(gauge, flow, list(moved.values()))
    if unit == "requests":
        last = old.service.demand if old.unit == unit else None
        throughput = (sustained.throughput or 0) * replicas
        flow = (
            _completed(flow, view, gave_up, last or 0)
            if flow
            else _guessed(gauge, last or 0, throughput, span_s)
        )
        service = replace(
            old.service, demand=flow.arrived / flow.elapsed_s * COUNTED_S if last is None else last
        )
        seen = measure_rate(objective, gauge, flow, service, throughput)
    else:
        service = old.service if old.unit == unit else Service()
        seen = measure(objective, _with_slots(gauge, profiles, view), flow, service)

    records, counts = lateness.counted(objective, old.lateness, list(moved.values()), gave_up, span_s)
    requests = _requests(seen, unit, counts, span_s)
    missed = late = seen.queued
    if records:
        # Replicas that were left out of this tick's counts are taken to be average.
        missed, late = lateness.late_shares(records, counts, requests * max(1, len(moved)) / view.serving)
    if is_long(gauge):
        # Replicas that leave a long queue are not keeping up, even if no limit that is being kept shows it.
        late = max(late, seen.queued)
    sustained = with_load(sustained, seen.demand / replicas, late, gauge, elapsed_s)
    sustained = with_outcome(sustained, unit, objective.allowance * requests, late * requests, span_s)
    if records:
        # The mean lags a rise, and would blame a light load for the requests that a heavy one made late.
        carried = max(sustained.carried, seen.demand / replicas)
        use = None if sustained.overloaded or is_long(gauge) else _use(profiles, unit, view, carried, moved)
        records = _judged(objective, records, counts, profiles, view, use, sustained.usable, span_s)
        sustained = _within_reach(sustained, old.lateness, records)
    if records and unit == "requests" and not sustained.overloaded:
        profiles = with_merits(objective, profiles, limits, records, moved, view, span_s)
    weighed = reweighed(profiles, limits, unit, view)
    if any(each.weight < profiles[key].weight for key, each in weighed.items()):
        # An offer was being given too much, so the late requests until now say little about the usable share.
        sustained = replace(sustained, evidence=0.0)
    return Lesson(gauge, elapsed_s, seen, missed, late, unit, weighed, records, sustained)


def _requests(seen: Measure, unit: Unit, counts: Mapping[str, Counts], span_s: float) -> float:
    """The requests that arrived in this tick."""
    if unit == "requests":
        return seen.demand / COUNTED_S * span_s
    by_demand = seen.demand / (seen.service_s or GUESSED_SERVICE_S) * span_s
    return max([by_demand, *[each.requests for each in counts.values()]])


def _with_throughput(
    old: Sustained, objective: Objective, unit: Unit, limits: Mapping[str, Limit], view: View
) -> Sustained:
    """A throughput in requests outlasts the replicas that showed it. Slots may have turned out to be unknown."""
    if objective.slots:
        return replace(old, throughput=objective.slots, limited_by="slots")
    if limit := per_unit(limits, view):
        throughput = limit.throughput / float(view.scale.share)
        # What replicas once carried is no evidence after they, or the requests, have become slower.
        most = old.most_carried * min(1.0, throughput / (old.throughput or throughput) / JITTER)
        return replace(old, throughput=throughput, limited_by=limit.name, most_carried=most)
    return old if unit == "requests" else replace(old, throughput=None, limited_by="")


def _with_slots(gauge: Gauge, profiles: Mapping[str, Profile], view: View) -> Gauge:
    """Until a replica has been seen full, it has more slots than the most requests that one has run."""
    slots = [each.slots or each.most_running + 1 for each in profiles.values()]
    return gauge._replace(slots=max(slots) * view.serving) if slots else gauge


def _unit(old: Learned, profiles: Mapping[str, Profile], flow: Flow | None) -> Unit:
    """Demand is counted in requests from the first time that the engine's counters give a throughput in requests."""
    return "requests" if old.unit == "requests" or (flow and limits_of(profiles, "requests")) else "slots"


def _gave_up(gauge: Gauge, flow: Flow | None, moved: Sequence[Progress]) -> float:
    """The callers who hung up in the queue in this tick, whom no counter shows.

    A queue holds the arrivals of as long as its requests wait, so its length over that wait is the rate of arrival.
    """
    tails = [each.ttft for each in moved if each.ttft]
    requests = sum([tail.count for tail in tails])
    wait_s = sum([tail.total_s for tail in tails]) / requests if requests else 0.0
    if flow is None or wait_s <= flow.elapsed_s:
        return 0.0
    return max(0.0, gauge.waiting / (wait_s + flow.elapsed_s / 2) * flow.elapsed_s - flow.arrived)


def _guessed(gauge: Gauge, last_demand: float, throughput: float, span_s: float) -> Flow:
    """With no counts, demand is taken to be unchanged, unless a long queue shows that it exceeds the throughput.

    Swamped replicas may answer only in turn, and then none gives the two readings that a count needs.
    """
    demand = last_demand
    if is_long(gauge) and gauge.running:
        demand = max(demand, throughput * with_queue(gauge.running, gauge.waiting) / gauge.running)
    return Flow(span_s, *[demand / COUNTED_S * span_s] * 2)


def _completed(flow: Flow, view: View, gave_up: float, last_demand: float) -> Flow:
    """The flow, with the arrivals that the counters have missed."""
    arrived = flow.arrived + gave_up
    if last_demand and 0 < view.unmeasured < view.capacity:
        # Replicas that have just joined have taken up to their share of the requests, uncounted.
        most = arrived * view.capacity / (view.capacity - view.unmeasured)
        arrived = max(arrived, min(most, last_demand / COUNTED_S * flow.elapsed_s))
    return flow._replace(arrived=arrived)


def _use(
    profiles: Mapping[str, Profile], unit: Unit, view: View, carried: float, moved: Mapping[str, Progress]
) -> float | None:
    """The utilisation, with no regard to tpot.

    It is None while an engine's token counts have yet to give a throughput. An engine without them counts as idle until
    a replica has been full.
    """
    if limit := per_unit(limits_of(profiles, unit), view):
        return carried * float(view.scale.share) / limit.throughput
    return None if any(each.counts_tokens for each in moved.values()) else 0.0


def _judged(
    objective: Objective,
    records: Mapping[str, Lateness],
    counts: Mapping[str, Counts],
    profiles: Mapping[str, Profile],
    view: View,
    use: float | None,
    usable: float,
    span_s: float,
) -> dict[str, Lateness]:
    judged, allowance = {}, objective.allowance
    if objective.ttft:
        judged["ttft"] = reach.judged_on_light_load(
            records["ttft"], counts["ttft"], use, usable, allowance, span_s
        )
    if objective.tpot:
        serving = (profiles[key] for key in serving_offers(view) if key in profiles)
        limit_s = objective.tpot * (reach.BACK_IN_REACH if records["tpot"].out_of_reach else 1)
        too_slow = any(is_too_slow(each, limit_s) for each in serving)
        judged["tpot"] = reach.judged_on_idle_step(records["tpot"], too_slow, allowance)
    return judged


def _within_reach(
    sustained: Sustained, before: Mapping[str, Lateness], after: Mapping[str, Lateness]
) -> Sustained:
    """Undo what a limit did to the usable share before it was found to be out of reach."""
    aside = set_aside(after)
    if aside - set_aside(before):
        return replace(sustained, usable=USABLE_OUT_OF_REACH, evidence=0.0, most_carried=sustained.carried)
    return replace(sustained, usable=min(sustained.usable, USABLE_OUT_OF_REACH)) if aside else sustained
