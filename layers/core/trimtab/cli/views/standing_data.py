"""A fleet's warm pool and reservations as data: the capacity that it pays for while nothing runs on it."""

from dataclasses import asdict
from statistics import median_high
from typing import Any

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of, version_of
from trimtab.model.cost import standing_cost
from trimtab.model.observation import Observation
from trimtab.model.parked import Parked
from trimtab.model.reservation import Reservation
from trimtab.model.spec import Spec
from trimtab.model.state import Setback, State
from trimtab.policy.capacity.backoff import (
    FELL_BACK,
    FILL_FAILED,
    STOP_FAILED,
    WARM_UNHEALTHY,
    launches_have_failed,
)
from trimtab.policy.capacity.places import last_drain_at, leaving_at
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Trail

NOTHING_STANDING: dict[str, Any] = {"warm_pool": None, "reservations": [], "pools_with_no_place": []}
_WARM_FAILURES = {
    WARM_UNHEALTHY: "a started instance did not become healthy in time",
    FELL_BACK: "a started instance failed",
    FILL_FAILED: "an instance became unfit before it was stopped",
    STOP_FAILED: "an instance could not be stopped",
}


def launch_setbacks(state: State) -> list[Setback]:
    """The setbacks that tell of failed launches. A full reservation and a paused warm pool are shown apart."""
    return [setback for setback in state.setbacks if launches_have_failed([setback])]


def standing_report(spec: Spec, state: State) -> dict[str, Any]:
    """A cost is None if no price is known for what it counts."""
    now = state.ticked_at or 0.0
    turn = Turn(spec, spec.fleet, now, Observation(now), Trail())
    return {
        "warm_pool": _warm_pool(spec.fleet, state) if spec.fleet.warm_pool or state.parked else None,
        "reservations": [_reservation(turn, state, each) for each in state.reservations],
        "pools_with_no_place": [
            {"pool": pool_of(each.offer), "since": each.first_at, "text": each.message}
            for each in state.setbacks
            if each.kind == "full"
        ],
    }


def _warm_pool(fleet: Fleet, state: State) -> dict[str, Any]:
    return {
        "min": fleet.warm_pool.min if fleet.warm_pool else 0,
        "max": fleet.warm_pool.max if fleet.warm_pool else 0,
        "instances": [_instance(fleet, state, each) for each in state.parked],
        "hourly_cost": standing_cost(fleet, state).stopped or (None if state.parked else 0),
        "warm_boot_s": median_high(state.warm_boots_s) if state.warm_boots_s else None,
        "cold_boot_s": median_high(state.boots_s) if state.boots_s else None,
        "setbacks": [_warm_setback(each) for each in state.setbacks if each.kind == "warm"],
    }


def _instance(fleet: Fleet, state: State, parked: Parked) -> dict[str, Any]:
    states = {
        "starting": any(launch.instance == parked.id for launch in state.launches),
        "terminating": parked.discarded and not parked.protected,
        "stopped": parked.ready,
    }
    return {
        "id": parked.id,
        "state": next((name for name, applies in states.items() if applies), "stopping"),
        "pool": pool_of(parked.offer),
        "version": version_of(parked.offer),
        "zone": parked.zone,
        "since": parked.since,
        "cause": parked.discarded,
        "protected": parked.protected,
        "hourly_cost": standing_cost(fleet, State(parked=(parked,))).stopped or None,
    }


def _warm_setback(setback: Setback) -> dict[str, Any]:
    what = _WARM_FAILURES.get(setback.code, f"EC2 refused a start with {setback.code}")
    return asdict(setback) | {"pool": pool_of(setback.offer), "text": f"{what}: {setback.message}"}


def _reservation(turn: Turn, state: State, reservation: Reservation) -> dict[str, Any]:
    ends, idle = (
        reservation.reclaimed_at is not None,
        reservation.active and reservation.pools and reservation.free,
    )
    cost = standing_cost(turn.fleet, State(reservations=(reservation,))).unused_places
    return asdict(reservation) | {
        "used": sum(r.reservation == reservation.id and r.phase.has_machine for r in state.replicas),
        "unused_hourly_cost": cost or (None if idle else 0),
        "leave_at": leaving_at(turn, state, reservation) if ends else None,
        "drain_by": last_drain_at(turn, reservation) if ends else None,
    }
