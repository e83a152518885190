"""Why a serving replica does not carry, and why one is superseded."""

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.decision import Record
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.replica import Replica, Superseded
from trimtab.model.state import State

# `--json` prints the keys of these tables, so do not change them. The waits end by themselves, and the faults may not.
WAITS = {
    "joining": "waiting for the router",
    "held_back": "held back until the blue-green switch",
    "returning": "returning from standby",
    "unweighted": "waiting for the listener to give the pool a weight",
}
FAULTS = {
    "router_unhealthy": "found unhealthy by the router",
    "failing": "failing health checks",
    "unrouted": "not used by the router",
}
HUNG = "hung"
SUPERSEDED: dict[Superseded, str] = {
    "rollout": "to be replaced by the new version",
    "swap": "to be replaced by a cheaper mix",
    "upsize": "to be replaced by a larger replica",
    "rebalance": "to be replaced on EC2's advice",
    "resize": "to be replaced by a task of another size",
    "health": "to be replaced for failing health checks, or hanging",
    "unrouted": "to be replaced for getting no requests from the router",
    "late": "to be replaced for taking too long to start",
    "ending": "to be replaced before its Capacity Block ends",
    "fill": "to be stopped for the warm pool once healthy",
}


def why_not_carrying(fleet: Fleet, state: State, replica: Replica, record: Record | None) -> str | None:
    """A key of `WAITS` or `FAULTS`, or `HUNG`. None if the replica carries, or is not serving."""
    if replica.phase is not Phase.SERVING or replica.carries:
        return None
    route = (record.observation.routes or {}).get(replica.id) if record else None
    flat_s = None if replica.flat_since is None else (state.ticked_at or 0) - replica.flat_since
    weights = state.weights if fleet.traffic.listener_rule else None
    explanations = {
        "held_back": replica.held_back,
        "returning": replica.returning,
        HUNG: flat_s is not None and flat_s >= fleet.health.hung_after,
        "router_unhealthy": route is Route.UNHEALTHY,
        "failing": replica.failing_since is not None,
        "joining": replica.joining,
        "unweighted": weights is not None and not weights.get(pool_of(replica.offer)),
    }
    return next((key for key, applies in explanations.items() if applies), "unrouted")
