"""Put off a drain's deadline, so that its timeout runs from when the replica last may have been sent a request."""

from dataclasses import replace

from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.timing import LONGEST_LAG_S
from trimtab.policy.context import LONGEST_GAP_INTERVALS, Turn
from trimtab.policy.lifecycle.hangs import had_arrivals, has_new_requests
from trimtab.policy.lifecycle.routing import fails_open

# The longest that a drain's deadline is put off while its replica stays registered.
LONGEST_POSTPONEMENT_S = 3600


def postpone_deadlines(turn: Turn, state: State) -> State:
    """This must run before `follow_routing`, because it needs what the router said at the previous tick."""
    if not any(replica.drain for replica in state.replicas):
        return state
    return state.with_replicas(lambda replica: _postponed(turn, state, replica))


def _postponed(turn: Turn, state: State, replica: Replica) -> Replica:
    if (drain := replica.drain) is None:
        return replica
    if turn.read_only:
        drain = replace(drain, unwatched_s=drain.unwatched_s + turn.fleet.interval)
    routed = _may_have_been_routed(turn, state, replica)
    if routed or had_arrivals(turn, state, replica):
        longest_s = drain.unwatched_s + (LONGEST_POSTPONEMENT_S if routed else LONGEST_LAG_S)
        waited_s = min(turn.now - drain.started_at, longest_s)
        drain = replace(drain, postponed_s=max(drain.postponed_s, waited_s))
    return replace(replica, drain=drain)


def _may_have_been_routed(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the router may have used the replica since the previous tick. Only evidence rules that out."""
    watched = turn.now - (state.ticked_at or 0) <= LONGEST_GAP_INTERVALS * turn.fleet.interval
    if turn.observation.routing_problem:  # it could not have been deregistered either
        idle = watched and turn.in_flight(replica) == 0 and not had_arrivals(turn, state, replica)
        may_have_joined = (
            replica.unused_since is not None if replica.served else turn.fleet.traffic.group_routes
        )
        listed = replica.receives or may_have_joined or turn.route(replica) is not None
        # New requests show that a router uses it, as after someone has started a stopped instance again.
        return has_new_requests(turn, state, replica) or (listed and not idle)
    if (route := turn.route(replica)) is Route.UNHEALTHY:
        # One that trimtab has not managed to deregister may pass the router's check between two ticks.
        exposed = not turn.fleet.traffic.group_routes or fails_open(turn, state, replica)
        return replica.receives or not watched or (exposed and not turn.refuses(replica))
    # A router that has restarted may have used it until a moment ago.
    forgotten = replica.receives and not watched and turn.fleet.traffic.model_router is not None
    return forgotten or route in (Route.HEALTHY, Route.UNCHECKED)
