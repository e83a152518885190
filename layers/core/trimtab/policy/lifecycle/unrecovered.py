"""Stop the replicas that were evicted and have not recovered, and dead ones whose place a replacement needs."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.diagnosis import (
    RETEST_S,
    cause_of,
    is_crowded,
    is_down,
    lacks_room,
    last_swamped_at,
    router_vouches,
)
from trimtab.policy.lifecycle.hangs import is_hung, makes_progress

# A replica that gives no answer may only be swamped, so it is stopped to make room only after this long.
SILENT_PATIENCE_S = 900


def drain_unrecovered(turn: Turn, state: State) -> State:
    """Drain the unhealthy replicas that have not recovered in time, once some other replica is known to work."""
    if turn.read_only or all(replica.failing_since is None for replica in state.replicas):
        return state
    # Where the group registers its own replicas, a hung one still passes the router's check. Only a drain takes it out
    # of routing, so the drain starts at once.
    urgent = turn.fleet.traffic.group_routes
    unhealthy = [
        r for r in state.replicas if r.phase is Phase.UNHEALTHY and not makes_progress(turn, state, r)
    ]
    overdue = [r for r in unhealthy if r.overdue(turn.fleet, turn.now) or (urgent and is_hung(turn, r))]
    steady = any_steady(turn, state)
    if steady or state.sizing.target == 0:
        # One that is silent but still gets requests may be answering them, so it leaves through the gate.
        gated = {
            r.id
            for r in overdue
            if r.receives and turn.is_silent(r) and state.sizing.target and not r.protected
        }
        state = state.with_replicas(lambda r: replace(r, superseded="health") if r.id in gated else r)
        due = [replica for replica in overdue if replica.id not in gated]
    else:
        passes = any(r.carries and turn.observation.survey.healthy.get(r.id) for r in state.replicas)
        dead = (r for r in overdue if is_down(turn, r) or _fails_without_load(turn, r))
        due = [r for r in dead if passes and not is_hung(turn, r)]
    failing = [r for r in state.replicas if r.failing_since is not None and not r.drain]
    superseded = [replica for replica in failing if replica.superseded]
    # These stay members while there is no room to supersede them.
    serving = (replica for replica in failing if replica.phase is Phase.SERVING)
    kept = [r for r in serving if is_hung(turn, r) or (steady and turn.is_silent(r))]
    ids = [replica.id for replica in due or _to_make_room(turn, state, [*overdue, *superseded, *kept])]
    turn.trail.note_replicas("lifecycle", "replaced", "did not recover", ids)
    return state.with_replicas(
        lambda r: (
            r.to_draining(turn.fleet, turn.now, r.cause or cause_of(turn, r), failed=True)
            if r.id in ids
            else r
        )
    )


def _to_make_room(turn: Turn, state: State, failing: Sequence[Replica]) -> list[Replica]:
    """One replica to stop, if it does nothing for callers and there is no room to launch a replacement beside it."""
    steady, crowded, waiting = any_steady(turn, state), is_crowded(turn, state), _is_changing(state)
    blocked = lacks_room(state) and not waiting and (steady or not _gave_up_lately(turn, state))
    cause = state.shortfall.cause if state.shortfall else None
    if not (blocked or (crowded and not (steady and waiting))):
        # One stop may not be enough for these limits, and nothing is lost with a replica on which nothing listens.
        own_limit = cause in (Cause.COST_CAP, Cause.RESERVATION) and not waiting
        failing = [
            replica for replica in failing if own_limit and turn.refuses(replica) and is_down(turn, replica)
        ]
    useless = [r for r in failing if _is_dead(turn, state, r) and not makes_progress(turn, state, r)]
    if not useless and crowded and not waiting:
        # These may not be dead, but they were to be replaced anyway and have dropped out of routing.
        useless = [r for r in failing if r.superseded in ("upsize", "rollout") and _is_unused(turn, r)]
    # Only a replica in a reservation frees a place, and only one outside frees money.
    useless.sort(key=lambda replica: bool(replica.reservation) != (cause is Cause.RESERVATION))
    chosen = [replica for replica in useless if not replica.protected][:1]
    text = "stopping, to make room for a replacement"
    turn.trail.note_replicas("lifecycle", "make_room", text, [replica.id for replica in chosen])
    return chosen


def _is_dead(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether a failing replica is plainly down, or has failed for long and overload does not explain it."""
    long_enough = _has_failed_for_long(turn, replica)
    if is_hung(turn, replica):  # the detector may be wrong
        return long_enough
    if is_down(turn, replica):
        return True
    steady, crowded = any_steady(turn, state), is_crowded(turn, state)
    if not steady and _is_refused(state) and not any(r.receives for r in state.replicas if r is not replica):
        return False  # it is all that callers have, and AWS may not give its place back
    # Stopping a swamped replica before its replacement runs would only take capacity from an overloaded fleet.
    # One that has long had no requests cannot still be swamped.
    relieved = (
        _is_unused(turn, replica) and turn.now - (replica.unused_since or turn.now) >= SILENT_PATIENCE_S
    )
    if not long_enough or (not (steady or crowded or relieved) and last_swamped_at(turn, state) is not None):
        return False
    # With no router to ask and no room for a replacement, only stopping one can ever show whether they are dead.
    untestable = crowded and not (
        turn.fleet.traffic.routed or _is_changing(state) or _gave_up_lately(turn, state)
    )
    unvouched = steady and not router_vouches(turn, replica)
    return turn.route(replica) is Route.UNHEALTHY or unvouched or _is_unused(turn, replica) or untestable


def _fails_without_load(turn: Turn, replica: Replica) -> bool:
    """Whether it has failed for long and gets no requests. A replica that was only swamped would have recovered."""
    return _is_unused(turn, replica) and _has_failed_for_long(turn, replica)


def _has_failed_for_long(turn: Turn, replica: Replica) -> bool:
    return turn.now - (replica.failing_since or turn.now) >= SILENT_PATIENCE_S


def _is_refused(state: State) -> bool:
    return state.shortfall is not None and state.shortfall.cause is Cause.CAPACITY


def _is_unused(turn: Turn, replica: Replica) -> bool:
    return turn.observation.routes is not None and not (replica.receives or router_vouches(turn, replica))


def _is_changing(state: State) -> bool:
    """Whether a boot or a drain is under way, whose end may make room or show what works."""
    return any(r.phase is Phase.STARTING or r.joining or r.drain for r in state.replicas)


def _gave_up_lately(turn: Turn, state: State) -> bool:
    """Whether a replica that had served was drained for failing, during this shortfall and within the last hour.

    There is no such time limit while AWS still has no capacity, because that stop evidently made no room.
    """
    since = state.shortfall.since if state.shortfall else turn.now
    since = since if _is_refused(state) else max(since, turn.now - RETEST_S)
    ended = (r for r in (*state.replicas, *state.gone) if r.drain)
    return any(r.served and r.failing_since is not None and r.since >= since for r in ended)
