"""Take out the replicas that fail their health checks, without mistaking overload or a blind probe for failure.

A replica that is plainly *down* is evicted: it is marked unhealthy, leaves routing, and is replaced unless it recovers.
One that may still be answering callers is superseded instead, so that it stays until its replacement carries.
"""

from collections import Counter
from collections.abc import Sequence

from trimtab.model.config.offer import pool_of
from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, Route, usable
from trimtab.model.replica import NO_ANSWER, Replica
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.superseding import supersede
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import is_hung, makes_progress
from trimtab.policy.reasons import Code

# Stopping a machine can make room for its replacement when the fleet is short for one of these causes.
NO_ROOM = (Cause.COST_CAP, Cause.QUOTA, Cause.CAPACITY, Cause.GROUP, Cause.MAX)
# A replica that gives no answer may only be swamped, so it is stopped to make room only after this long.
SILENT_PATIENCE_S = 900
# While nothing works, giving up on a replica is a test that may not help. It is repeated only this often.
RETEST_S = 3600


def evict(turn: Turn, state: State) -> State:
    troubled = any(r.failing_since is not None or r.phase is Phase.UNHEALTHY for r in state.replicas)
    if turn.read_only or not troubled:
        return state
    steady = any_steady(turn, state)
    return _drain_unrecovered(turn, _take_out_failing(turn, state, steady), steady)


def _take_out_failing(turn: Turn, state: State, steady: bool) -> State:
    established = [r for r in state.replicas if r.phase in (Phase.SERVING, Phase.UNHEALTHY)]
    failing = [replica for replica in established if replica.failing_since is not None]
    due = [
        replica
        for replica in failing
        if replica.phase is Phase.SERVING
        and (turn.observation.survey.healthy.get(replica.id) is False or is_hung(turn, replica))
        and turn.now - (replica.failing_since or 0) >= turn.fleet.health.unhealthy_after
    ]
    working = {replica.id for replica in due if makes_progress(turn, state, replica)}
    text = "kept, as they fail their health checks but are still answering requests"
    turn.trail.note_replicas("lifecycle", Code.OVERLOADED, text, sorted(working))
    due = [replica for replica in due if replica.id not in working]
    calm = steady and not _peers_are_overloaded(turn, established)
    out = [r for r in due if _is_down(turn, r, calm) or (steady and not r.receives and not r.joining)]
    if 2 * len(failing) <= len(established):
        replaced = due if steady else []
    elif _outside_signal_shows_overload(turn, state, established):
        out, replaced = [], []
    else:
        text = f"{len(failing)} of {len(established)} fail our health check at once, so we doubt our own view"
        confirmed = sum(turn.route(replica) is Route.UNHEALTHY for replica in due)
        turn.trail.note("lifecycle", Code.DOUBT, text, failing=len(failing), confirmed=confirmed)
        # If most replicas look hung, the detector may be wrong, so their replacements come first.
        replaced = [r for r in due if is_hung(turn, r) or (steady and not _router_vouches(turn, r))]
        due, out = ([r for r in each if not is_hung(turn, r)] for each in (due, out))
        if not steady:
            tests = _first_tests(turn, state, established, due, out)
            # The user's own router drops an unhealthy replica at once, which a very small fleet cannot afford.
            gently = not out and not turn.fleet.traffic.routed and len(established) < 3
            out, replaced = ([], [*replaced, *tests]) if gently else (list(tests), replaced)
    ids = {replica.id for replica in out}
    turn.trail.note_replicas("lifecycle", "unhealthy", "now unhealthy", [replica.id for replica in out])
    state = state.with_replicas(
        lambda r: r.to(Phase.UNHEALTHY, turn.now, cause=_cause(turn, r)) if r.id in ids else r
    )
    return supersede(turn, state, [replica for replica in replaced if replica.id not in ids], "health")


def _router_vouches(turn: Turn, replica: Replica) -> bool:
    """Whether the router finds the replica healthy, or did when it could last be read."""
    return turn.route(replica) is Route.HEALTHY or (
        replica.carries and bool(turn.observation.routing_problem)
    )


def _is_down(turn: Turn, replica: Replica, calm: bool) -> bool:
    """Whether a failing replica is plainly doing nothing for callers. `calm` means that the others have room."""
    if is_hung(turn, replica):  # a router's health check cannot detect a hang
        return True
    if _router_vouches(turn, replica):
        return False
    if turn.is_silent(
        replica
    ):  # if the router sends it requests only for lack of any better, it may be swamped
        return calm and turn.route(replica) is not Route.UNHEALTHY
    return calm or not turn.in_flight(replica)


def _peers_are_overloaded(turn: Turn, replicas: Sequence[Replica]) -> bool:
    signal = turn.fleet.signals[0]
    readings = turn.observation.survey.readings.get(signal.source.key, {})
    limit = signal.per_replica * (1 + turn.fleet.scale_up.tolerance)
    found = (readings.get(replica.id, UNREAD) for replica in replicas if replica.carries)
    return any(each.waiting or (signal.target and (each.value or 0) > 2 * limit) for each in found)


def _lacks_room(state: State) -> bool:
    return state.shortfall is not None and state.shortfall.cause in NO_ROOM


def _outside_signal_shows_overload(turn: Turn, state: State, established: Sequence[Replica]) -> bool:
    """Whether an external signal shows overload, and the fleet can still grow."""
    at_limit = _lacks_room(state) or (state.sizing.wanted or 0) > (state.sizing.target or 0)
    if at_limit and not any(replica.phase is Phase.STARTING for replica in state.replicas):
        return False
    capacities = {offer.key: capacity_of(turn.fleet, offer) for offer in state.rollout.offers}
    each = turn.fleet.signals[0].per_replica
    worth = sum(capacities.get(replica.offer, each) for replica in established) / each
    for signal in turn.fleet.signals:
        total = turn.observation.totals.get(signal.source.key, UNREAD).value
        limit = worth * signal.per_replica * (1 + turn.fleet.scale_up.tolerance)
        if (
            total is not None
            and usable(total)
            and total > limit
            and len(established) < turn.fleet.replicas.max
        ):
            text = f"most replicas fail their checks while {signal.key} shows overload, so all are kept"
            turn.trail.note("lifecycle", Code.OVERLOADED, text)
            return True
    return False


def _first_tests(
    turn: Turn, state: State, established: Sequence[Replica], due: Sequence[Replica], down: Sequence[Replica]
) -> Sequence[Replica]:
    """Choose which replicas to evict when most of the fleet fails and none is known to work.

    The cause may be overload, or trimtab's own path to the replicas, such as a security group. If the replicas are down
    and the router agrees, up to half go. Otherwise only one goes, and none that the router finds healthy. If its
    replacement then carries, the rest follow.
    """
    members = turn.members(state)
    # After the target falls, unhealthy replicas that are no longer members may get no replacement. They would then
    # test nothing, so they must not use up the allowance.
    complete = len(members) >= (state.count or 0) and not (state.sizing.mixed and _lacks_room(state))
    if complete and all(replica.phase is Phase.SERVING for replica in members):
        established = members
    out = sum(r.phase is Phase.UNHEALTHY or r.superseded == "health" for r in established)
    if confirmed := [replica for replica in down if turn.route(replica) is Route.UNHEALTHY]:
        confirmed.sort(key=lambda replica: bool(replica.superseded))
        return confirmed[: max(0, max(1, len(established) // 2) - out)]
    if out or (not down and _is_crowded(turn, state)):
        return []
    return [r for r in down or due if not r.superseded and not _router_vouches(turn, r)][:1]


def _is_crowded(turn: Turn, state: State) -> bool:
    """Whether failing replicas and their replacements have used up `max` and the surge, for the fleet or for a pool."""
    fleet, pools = (
        turn.fleet,
        Counter(pool_of(r.offer) for r in state.replicas if r.drain is None and r.phase.has_machine),
    )
    limits = [
        (pools.total(), fleet.replicas.max),
        *((pools[name], p.max) for name, p in fleet.pools.items() if p.max),
    ]
    return any(count >= most + fleet.rollout.surge for count, most in limits)


def _gave_up_lately(turn: Turn, state: State) -> bool:
    """Whether a replica that had served was drained for failing, during this shortfall and within the last hour."""
    since = max(turn.now - RETEST_S, state.shortfall.since if state.shortfall else turn.now)
    ended = (r for r in (*state.replicas, *state.gone) if r.drain)
    return any(r.served and r.failing_since is not None and r.since >= since for r in ended)


def _cause(turn: Turn, replica: Replica) -> str:
    health = turn.fleet.health
    if is_hung(turn, replica):
        return f"hung: requests in flight and no progress for {format_duration(health.hung_after)}"
    failed = f"failed health checks for {format_duration(health.unhealthy_after)}"
    return f"{NO_ANSWER}, and {failed}" if turn.fleet.scrapes and turn.is_silent(replica) else failed


def _drain_unrecovered(turn: Turn, state: State, steady: bool) -> State:
    """Drain the unhealthy replicas that have not recovered in time, once some other replica is known to work."""
    # Where the group registers its own replicas, a hung one still passes the router's check. Only a drain takes it out
    # of routing, so the drain starts at once.
    urgent = turn.fleet.traffic.group_routes
    unhealthy = [replica for replica in state.replicas if replica.phase is Phase.UNHEALTHY]
    due = [r for r in unhealthy if r.overdue(turn.fleet, turn.now) or (urgent and is_hung(turn, r))]
    doubtful: list[Replica] = []
    if not steady and state.sizing.target != 0:
        passes = any(r.carries and turn.observation.survey.healthy.get(r.id) for r in state.replicas)
        dead = [r for r in due if passes and _is_down(turn, r, calm=False) and not is_hung(turn, r)]
        due, doubtful = dead, due
    elif any(turn.is_silent(replica) and replica.receives for replica in due):
        # Some of these get requests and may be answering them, so wait until the others cover the target.
        covered = sum(replica.carries for replica in state.replicas) >= (state.count or 0)
        due = [r for r in due if covered or not (turn.is_silent(r) and r.receives)]
    doubtful += [r for r in state.replicas if r.superseded and r.failing_since is not None]
    due = [
        r for r in due or _to_make_room(turn, state, doubtful, steady) if not makes_progress(turn, state, r)
    ]
    ids = [replica.id for replica in due]
    turn.trail.note_replicas("lifecycle", "replaced", "did not recover", ids)
    return state.with_replicas(
        lambda r: (
            r.to_draining(turn.fleet, turn.now, r.cause or _cause(turn, r), failed=True) if r.id in ids else r
        )
    )


def _to_make_room(turn: Turn, state: State, failing: Sequence[Replica], steady: bool) -> list[Replica]:
    """One dead replica to stop, if there is no room to launch a replacement beside it."""
    waiting = any(r.phase is Phase.STARTING or r.joining or r.drain for r in state.replicas)
    blocked = _lacks_room(state) and not waiting and (steady or not _gave_up_lately(turn, state))
    if not (blocked or (not steady and _is_crowded(turn, state))):
        return []

    def is_dead(replica: Replica) -> bool:
        long_enough = turn.now - (replica.failing_since or turn.now) >= SILENT_PATIENCE_S
        if is_hung(turn, replica):  # the detector may be wrong
            return long_enough
        confirmed = turn.route(replica) is Route.UNHEALTHY or (steady and not _router_vouches(turn, replica))
        return _is_down(turn, replica, calm=False) or (long_enough and confirmed)

    chosen = [replica for replica in failing if is_dead(replica) and not replica.protected][:1]
    text = "stopping, to make room for a replacement"
    turn.trail.note_replicas("lifecycle", "make_room", text, [replica.id for replica in chosen])
    return chosen
