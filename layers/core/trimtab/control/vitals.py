"""The metrics that trimtab reports about a fleet. CloudWatch, Prometheus and `status` all get them from here."""

from collections import Counter
from collections.abc import Iterator, Mapping
from statistics import median_high
from typing import NamedTuple

from trimtab.control.failing import failing
from trimtab.control.load_figures import load_figures
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import DEFAULT_POOL, pool_of
from trimtab.model.cost import hourly_cost, standing_cost
from trimtab.model.decision import Record
from trimtab.model.facts import TickFailed
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import launches_have_failed
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.objective.explain import spent_share
from trimtab.ports import Snapshot, Store

GAUGES = {
    "target": "Replicas that the fleet should have.",
    "wanted": "Replicas that the signals ask for, before windows, rate limits, the buffer and bounds.",
    "load": "What each signal reads, for the whole fleet.",
    "queue": "Requests that wait in the replicas' queues.",
    "latency_seconds": "The mean latency over about the last hour, for each limit of an objective.",
    "latency_limit_seconds": "The objective's limits on latency.",
    "late_share": "The share of requests that missed each limit, over about the last hour.",
    "serving": "Replicas that are serving.",
    "carrying": "Replicas that get requests from the router, and answer them.",
    "replicas": "Replicas by pool and phase.",
    "resources_used": "Resources in use. CPU is in vCPUs and memory in MiB.",
    "resources_capacity": "Resources of the serving replicas. CPU is in vCPUs and memory in MiB.",
    "demand": "Bundles, groups and floor bundles that are asked for.",
    "demand_unmet": "Demand that is too large for any pool, or blocked by a limit.",
    "hourly_cost_dollars": "What the replicas with a known price cost an hour.",
    "stopped": "Instances in the warm pool, by pool.",
    "stopped_cost_dollars": "What the disks of the warm pool cost an hour.",
    "warm_pool_paused": "1 while starts from the warm pool are paused, or stops for it fail.",
    "boot_time_seconds": "The median of the latest boots, warm or cold, in a fleet with a warm pool.",
    "reserved_places": "Places in the fleet's active reservations that it uses, and that are free.",
    "unused_places_cost_dollars": "What the free places in those reservations cost an hour.",
    "block_seconds_left": "Time until EC2 begins to clear the first Capacity Block that has replicas.",
    "last_tick_timestamp_seconds": "When the last completed tick began.",
    "tick_duration_seconds": "How long that tick took, up to its commit.",
    "short": "What the fleet lacks, once it has been short for two minutes with no boot on time to cover it.",
    "blind": "1 while readings are missing, the router cannot be read, or ticks keep failing.",
    "held_at_max": "1 while a maximum or the cost cap holds the fleet below what it wants.",
    "launches_failing": "1 while launches are paused or retried after failures, or a group cannot launch.",
    "drain_overdue": "Draining replicas that should have been stopped by now.",
    "allowance_used": "The share of an objective's allowance that late or queued requests have lately used.",
    "out_of_reach": "1 while more replicas cannot keep a limit on latency.",
    "failing": "1 while ticks keep failing, and back off.",
    "second_writer": "1 while something else keeps setting the group's count.",
}
# These names are also the keys of State.tally, which stores the running totals.
COUNTERS = {
    "launches": "Replicas requested.",
    "launch_failures": "Replicas whose launch was refused or never answered.",
    "start_failures": "Replicas that were launched and never served.",
    "boots": "Replicas that went from requested to carrying.",
    "boot_seconds": "Time from request to carrying, summed over boots.",
    "stops": "Drains that ended with the replica gone.",
    "drain_seconds": "Time from the start of a drain to its end, summed over stops.",
    "requests_cut": "Requests last seen in flight on a replica when it was stopped or lost.",
    "cuts_unknown": "Replicas that were stopped or lost with no reading of their requests in flight.",
    "replicas_lost": "Replicas that went without being drained.",
    "interruptions": "Spot interruptions.",
    "action_errors": "Actions that failed.",
    "tick_errors": "Ticks that failed.",
}
# The reason codes that set `held_at_max`.
HELD = frozenset({Code.MAX, Code.COST_CAP, Code.NO_ROOM})
SPOT_SETBACKS = ("interrupted", "advised")  # these pause launches although none has failed


def is_overdue(replica: Replica, fleet: Fleet, now: float) -> bool:
    """The first release's name for `Replica.drain_overdue`."""
    return replica.drain_overdue(fleet, now)


class Sample(NamedTuple):
    name: str
    value: float
    labels: tuple[tuple[str, str], ...] = ()


def last_record(store: Store, snapshot: Snapshot) -> Record | None:
    """Return the decision log's record of the tick that wrote the current state, if there is one."""
    if snapshot.state is None or (at := snapshot.state.ticked_at) is None:
        return None
    # Search around the time in the state, because this computer's clock may differ from Lambda's.
    near = store.records(snapshot.spec.fleet.name, at - 1, at + 1)
    return min(near, key=lambda record: abs(record.observation.now - at), default=None)


def vitals(snapshot: Snapshot, record: Record | None) -> list[Sample]:
    """Return the fleet's metrics as of its last completed tick. An unknown value is left out, never given as zero."""
    samples = list(_troubles(snapshot, record))
    if state := snapshot.state:
        samples += [
            *_sizes(snapshot.spec.fleet, state),
            *_warm_pool(snapshot.spec.fleet, state),
            *_reservations(snapshot.spec.fleet, state),
            *_cluster(state),
            *_objectives(snapshot.spec.fleet, state),
        ]
        samples += [Sample(name, value) for name, value in totals(snapshot).items()]
        if state.ticked_at is not None:
            samples.append(Sample("last_tick_timestamp_seconds", state.ticked_at))
    if record:
        samples.append(Sample("tick_duration_seconds", record.duration_s))
        samples += map(Sample._make, load_figures(snapshot.spec.fleet, state, record) if state else ())
    return samples


def totals(snapshot: Snapshot) -> Mapping[str, float]:
    state = snapshot.state or State()
    counts = {name: state.tally.get(name, 0) for name in COUNTERS}
    # Failed ticks are added to State.tally only by the next successful tick. Count them here so that they show
    # sooner.
    counts["tick_errors"] += sum(isinstance(fact, TickFailed) for fact in snapshot.unread_facts())
    return counts


def _sizes(fleet: Fleet, state: State) -> Iterator[Sample]:
    if (target := state.sizing.target if state.count is None else state.count) is not None:
        yield Sample("target", target)
    yield Sample("serving", sum(replica.phase is Phase.SERVING for replica in state.replicas))
    yield Sample("carrying", sum(replica.carries for replica in state.replicas))
    counts = Counter((pool_of(each.offer) or DEFAULT_POOL, each.phase) for each in state.replicas)
    for pool in sorted({*(fleet.pools or [DEFAULT_POOL]), *(pool for pool, _ in counts)}):
        for phase in Phase:
            if phase is not Phase.GONE:
                yield Sample("replicas", counts[pool, phase], (("pool", pool), ("phase", phase.value)))
    if (cost := hourly_cost(state)[0]) is not None:
        yield Sample("hourly_cost_dollars", cost)


def _warm_pool(fleet: Fleet, state: State) -> Iterator[Sample]:
    if not (fleet.warm_pool or state.parked):
        return
    counts = Counter(pool_of(each.offer) or DEFAULT_POOL for each in state.parked)
    for pool in sorted({*(offer.pool for offer in fleet.offers if not offer.spot), *counts}):
        yield Sample("stopped", counts[pool], (("pool", pool),))
    if (cost := standing_cost(fleet, state).stopped) or not state.parked:
        yield Sample("stopped_cost_dollars", cost)
    paused = any(each.kind == "warm" and each.until > (state.ticked_at or 0) for each in state.setbacks)
    yield Sample("warm_pool_paused", int(paused))
    for start, boots_s in (("warm", state.warm_boots_s), ("cold", state.boots_s)):
        if boots_s:
            yield Sample("boot_time_seconds", median_high(boots_s), (("start", start),))


def _reservations(fleet: Fleet, state: State) -> Iterator[Sample]:
    """These are sums, since a series for each reservation would be billed, and would change with every block."""
    if not state.reservations:
        return
    used = [r.reservation for r in state.replicas if r.reservation and r.phase.has_machine]
    free = sum(each.free for each in state.reservations if each.active and each.pools)
    yield Sample("reserved_places", len(used), (("state", "used"),))
    yield Sample("reserved_places", free, (("state", "free"),))
    if (cost := standing_cost(fleet, state).unused_places) or not free:
        yield Sample("unused_places_cost_dollars", cost)
    if ends := [each.reclaimed_at for each in state.reservations if each.reclaimed_at and each.id in used]:
        yield Sample("block_seconds_left", max(0, min(ends) - (state.ticked_at or 0)))


def _cluster(state: State) -> Iterator[Sample]:
    cluster = state.cluster
    for name, amounts in (("resources_used", cluster.used), ("resources_capacity", cluster.total)):
        yield from (Sample(name, amount, (("resource", key),)) for key, amount in amounts.items())
    yield from (Sample("demand", count, (("kind", kind),)) for kind, count in cluster.asked.items())
    if cluster.asked:
        for why, blocked in (("too_large", False), ("blocked", True)):
            count = sum(unmet.count for unmet in cluster.unmet if bool(unmet.limit) == blocked)
            yield Sample("demand_unmet", count, (("why", why),))


def _objectives(fleet: Fleet, state: State) -> Iterator[Sample]:
    """If a fleet has several objectives, the one that is doing worst gives each figure."""
    found = [
        (signal.objective, learned)
        for signal in fleet.signals
        if signal.objective and (learned := state.sizing.learned.get(signal.source.key))
    ]
    if used := [spent_share(each) / objective.allowance for objective, each in found if each.spent[1]]:
        yield Sample("allowance_used", max(used))
    if limits := [limit.out_of_reach for _, each in found for limit in each.lateness.values()]:
        yield Sample("out_of_reach", int(any(limits)))


def _troubles(snapshot: Snapshot, record: Record | None) -> Iterator[Sample]:
    fleet, state, is_failing = snapshot.spec.fleet, snapshot.state or State(), failing(snapshot) is not None
    yield Sample("failing", int(is_failing))
    router_unread = bool(record and record.observation.routing_problem)
    yield Sample("blind", int(is_failing or router_unread or state.sizing.blind_since is not None))
    if record:
        codes = {reason.code for reason in record.reasons}
        yield Sample("held_at_max", int(bool(codes & HELD)))
        yield Sample("second_writer", int(Code.SECOND_WRITER in codes))
    if (now := state.ticked_at) is not None:
        # A setback (a run of failed launches) stays in the state long after its pause ends, so count it only while it
        # is paused or being retried. Counting the retry keeps the gauge from dropping between two pauses.
        trying = {each.offer for each in state.replicas if each.phase is Phase.REQUESTED}
        failures = (s for s in state.setbacks if s.kind not in SPOT_SETBACKS and launches_have_failed([s]))
        paused = (s.until > now or s.offer in trying for s in failures)
        short = state.shortfall if state.shortfall and state.shortfall.stuck else None
        group_fails = short is not None and short.cause is Cause.GROUP
        yield Sample("launches_failing", int(any(paused) or group_fails))
        yield Sample("short", short.missing if short else 0)
        yield Sample("drain_overdue", sum(each.drain_overdue(fleet, now) for each in state.replicas))
