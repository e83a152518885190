"""A fleet's status as data: what `--json` prints, and what the views read."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from trimtab.cli.fleet_argument import group_name
from trimtab.cli.past_ticks import summary_without
from trimtab.cli.views.carrying import why_not_carrying
from trimtab.cli.views.cuts import left_running, requests_cut
from trimtab.cli.views.objective_data import OBJECTIVE_CODES, objective_reports
from trimtab.cli.views.rollout import rollout_report
from trimtab.cli.views.shortfall import shortfall_report
from trimtab.cli.views.standing_data import launch_setbacks, standing_report
from trimtab.control.failing import failing
from trimtab.control.vitals import last_record
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of, version_of
from trimtab.model.cost import hourly_cost
from trimtab.model.decision import Record
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch
from trimtab.model.replica import Replica
from trimtab.model.state import Sizing, State
from trimtab.policy.reasons import Code
from trimtab.ports import Snapshot, Store

Report = dict[str, Any]

# A new fleet waits up to a minute for the schedule, and then for its slot.
LATE_AFTER_S = 180
# The parts of a decision's summary that have a line of their own in `status`.
TOLD_APART = frozenset(
    {
        Code.SHORT,
        Code.RESERVATIONS_UNREAD,
        Code.BACKING_OFF,
        Code.HALTED,
        Code.ROUTING_FAILED,
        "obstacle",
        *OBJECTIVE_CODES,
    }
)


def report(store: Store, snapshot: Snapshot, now: float) -> Report:
    spec, state = snapshot.spec, snapshot.state or State()
    at = state.ticked_at
    record = last_record(store, snapshot)
    cost, unpriced = hourly_cost(state)
    phases = Counter(replica.phase for replica in state.replicas)
    reasons = record.reasons if record else ()
    return {
        "fleet": spec.fleet.name,
        "revision": spec.revision,
        "retiring": spec.retiring,
        "mode": spec.fleet.mode,
        **asdict(spec.overrides.at(now)),
        "target": state.sizing.target if state.count is None else state.count,
        "wanted": None if state.sizing.mixed else state.sizing.wanted,
        "capacity": _capacity(state.sizing),
        "capacity_is_learned": spec.fleet.learns_capacity,
        "objectives": objective_reports(spec.fleet, state),
        "pools": list(spec.fleet.pools),
        "rollout": rollout_report(snapshot),
        "min": spec.fleet.replicas.min,
        "max": spec.fleet.replicas.max,
        "reason": record.summary if record else None,
        "brief_reason": summary_without(record, TOLD_APART) if record else None,
        "carrying": sum(replica.carries for replica in state.replicas),
        "shortfall": shortfall_report(spec.fleet.name, state.shortfall),
        "foreign": list(record.observation.listing.foreign) if record else [],
        "routing_problem": record.observation.routing_problem if record else "",
        "probe_problem": record.observation.survey.problem if record else "",
        "last_tick_age_s": None if at is None else max(0.0, round(now - at, 1)),
        "late": is_late(snapshot, now),
        "state_lost": snapshot.state is None,
        "blind": state.sizing.blind_since is not None,
        "blind_since": state.sizing.blind_since,
        "zero": _zero(spec.fleet, state),
        "group": _group(spec.fleet, state, record),
        "phases": {phase.value: phases[phase] for phase in Phase if phase is not Phase.GONE},
        "replicas": [
            _replica(each)
            | {
                "activity": _activity(spec.fleet, each, record),
                "not_carrying": why_not_carrying(spec.fleet, state, each, record),
                "overdue": each.drain_overdue(spec.fleet, now),
            }
            for each in state.replicas
        ],
        "recent_failures": [_replica(replica) for replica in state.gone if replica.failed],
        "launches": [_launch(launch) for launch in state.launches],
        "hourly_cost": cost,
        "unpriced_replicas": unpriced,
        "last_tick_duration_s": round(record.duration_s, 3) if record else None,
        "failing": _failing(snapshot, now),
        **_cluster(spec.fleet, state, record),
        "recent_drains": [_replica(replica) for replica in state.gone if replica.drain],
        "recent_cuts": _recent_cuts(state, record),
        "setbacks": [
            asdict(setback) | {"pool": pool_of(setback.offer)} for setback in launch_setbacks(state)
        ],
        **standing_report(spec, state),
        "reservation_problem": record.observation.reservation_problem if record else "",
        "failed_actions": [reason.text for reason in reasons if reason.code == Code.ACTION_FAILED],
    }


def is_late(snapshot: Snapshot, now: float) -> bool:
    at = snapshot.state.ticked_at if snapshot.state else None
    return now - (snapshot.spec.applied_at if at is None else at) > LATE_AFTER_S


def _recent_cuts(state: State, record: Record | None) -> list[Report]:
    """The replicas that lately ended with requests in flight, or with no reading of them."""
    running = left_running(record)
    ended = (each for each in state.gone if each.drain or each.id not in running)
    return [_replica(r) for r in ended if (cut := requests_cut(r)) or (cut is None and r.served)]


def _capacity(sizing: Sizing) -> Report | None:
    """In the first signal's unit, where replicas differ in size."""
    if not sizing.mixed or sizing.target is None:
        return None
    wanted = None if sizing.wanted is None else round(sizing.wanted * sizing.unit, 6)
    return {"target": round(sizing.target * sizing.unit, 6), "wanted": wanted}


def _zero(fleet: Fleet, state: State) -> Report | None:
    if fleet.replicas.min:
        return None
    signals = ["its signals"] if any(signal.can_wake for signal in fleet.signals) else []
    return {
        "asleep": state.sizing.target == 0,
        "active_at": state.sizing.active_at,
        "idle_s": fleet.zero.idle,
        "wakes_on": [*signals, *(["its schedules"] if fleet.schedules else []), *fleet.zero.wake_on],
    }


def _group(fleet: Fleet, state: State, record: Record | None) -> Report | None:
    name, seen = group_name(fleet), record.observation.listing.group if record else None
    if name is None:
        return None
    return {
        "name": name,
        "desired": seen.desired if seen else None,
        "tagged": seen.tagged if seen else None,
        "deploying": seen.deploying if seen else None,
        "obstacle": seen.obstacle if seen else "",
        "overwritten": [{"at": at, "count": count} for at, count in state.helm.overwritten],
    }


def _replica(replica: Replica) -> Report:
    return {
        "id": replica.id,
        "phase": replica.phase.value,
        "pool": pool_of(replica.offer),
        "version": version_of(replica.offer),
        "held_back": replica.held_back,
        "carries": replica.carries,
        "unused_since": replica.unused_since if replica.phase is Phase.SERVING else None,
        "superseded": replica.superseded,
        "since": replica.since,
        "zone": replica.zone,
        "address": replica.address,
        "cause": replica.cause,
        "served": replica.served,
        "no_progress_since": replica.flat_since,
        "at_risk": replica.at_risk,
        "calling_off": bool(replica.drain and replica.drain.recalled),
        "stop_error": replica.drain.stop_error if replica.drain else "",
        "drained": bool(replica.drain and replica.drain.stopping_since is not None),
        "requests_cut": requests_cut(replica),
        "warm_start": replica.restarted_at is not None,
        "will_be_kept_warm": bool(replica.drain and replica.drain.parks),
        "reservation": replica.reservation or None,
    }


def _activity(fleet: Fleet, replica: Replica, record: Record | None) -> str:
    """A replica that could not be read is not idle."""
    if replica.phase is not Phase.SERVING:
        return "pending" if replica.phase.is_booting else replica.phase.value
    if fleet.demand:
        return "active" if replica.idle_since is None else "idle"
    idle = record is not None and record.observation.survey.in_flight(replica.id, fleet.in_flight) == 0
    return "idle" if idle else "active"


def _launch(launch: Launch) -> Report:
    return {
        "count": launch.count,
        "pool": pool_of(launch.offer),
        "subnet": launch.subnet,
        "requested_at": launch.requested_at,
        "attempt": launch.attempt,
        "instance": launch.instance or None,
        "reservation": launch.reservation.id if launch.reservation else None,
    }


def _failing(snapshot: Snapshot, now: float) -> Report | None:
    trouble = failing(snapshot)
    return None if trouble is None else trouble._asdict() | {"backing_off": now < trouble.retry_at}


def _cluster(fleet: Fleet, state: State, record: Record | None) -> Report:
    cluster = state.cluster
    return {
        "resources": {
            name: {"used": cluster.used.get(name), "total": cluster.total.get(name, 0)}
            for name in sorted({*cluster.total, *cluster.used})
        },
        "demand": dict(cluster.asked) if fleet.demand else None,
        "demand_problem": record.observation.demand_problem if record else "",
        "unmet": [asdict(unmet) | {"text": str(unmet)} for unmet in cluster.unmet],
        "resizes": [asdict(resize) | {"size": resize.size._asdict()} for resize in cluster.resizes],
    }
