"""Tell a replica that is down from one that is swamped, or that only trimtab cannot reach."""

from collections import Counter

from trimtab.model.config.offer import pool_of
from trimtab.model.config.units import format_duration
from trimtab.model.observation import Route
from trimtab.model.replica import NO_ANSWER, Replica
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import is_hung

# Stopping a machine can make room for its replacement when the fleet is short for one of these causes.
NO_ROOM = (Cause.COST_CAP, Cause.QUOTA, Cause.CAPACITY, Cause.RESERVATION, Cause.GROUP, Cause.MAX)
# While nothing works, giving up on a replica is a test that may not help. It is repeated only this often.
RETEST_S = 3600


def router_vouches(turn: Turn, replica: Replica) -> bool:
    """Whether the router finds the replica healthy, or did when it could last be read."""
    unreadable = bool(turn.observation.routing_problem)
    return turn.route(replica) is Route.HEALTHY or (unreadable and replica.carries)


def is_down(turn: Turn, replica: Replica, calm: bool = False) -> bool:
    """Whether a failing replica is plainly doing nothing for callers.

    `calm` means that nothing else explains its silence: the others answer, and are not overloaded.
    """
    if is_hung(turn, replica):  # a router's health check cannot detect a hang
        return True
    if router_vouches(turn, replica):
        return False
    if turn.is_silent(replica):
        # If the router fails open, every replica fails its check, so this one may only be swamped.
        return calm and turn.route(replica) is not Route.UNHEALTHY
    return not turn.in_flight(replica)


def last_swamped_at(turn: Turn, state: State) -> float | None:
    """The latest time at which a replica went silent soon after it got its first requests, as overload makes it do."""
    young = (r for r in state.replicas if r.served and not r.drain and (r.joined_at or r.requested_at))
    return max(
        (r.failing_since for r in young if r.failing_since is not None and turn.is_silent(r)), default=None
    )


def is_crowded(turn: Turn, state: State) -> bool:
    """Whether failing replicas and their replacements have used up `max` and the surge, for the fleet or for a pool."""
    fleet = turn.fleet
    pools = Counter(pool_of(r.offer) for r in state.replicas if r.drain is None and r.phase.has_machine)
    over = [pools[name] - pool.max for name, pool in fleet.pools.items() if pool.max]
    return max([pools.total() - fleet.replicas.max, *over]) >= fleet.rollout.surge


def lacks_room(state: State) -> bool:
    return state.shortfall is not None and state.shortfall.cause in NO_ROOM


def cause_of(turn: Turn, replica: Replica) -> str:
    health = turn.fleet.health
    if is_hung(turn, replica):
        return f"hung: requests in flight and no progress for {format_duration(health.hung_after)}"
    failed = f"failed health checks for {format_duration(health.unhealthy_after)}"
    return f"{NO_ANSWER}, and {failed}" if turn.fleet.scrapes and turn.is_silent(replica) else failed
