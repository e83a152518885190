"""Read from a replica's counters whether it is working.

A hung model server has requests in flight but makes no progress, and may still pass its health checks.
"""

from dataclasses import replace

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import TIMED_OUT, UNREAD, Reading
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.timing import STEADY_S
from trimtab.policy.context import Turn

# If two ticks are closer than this, even a working server's progress counter may not have moved.
SHORTEST_SPAN_S = 5
# A replica with no more than this share of its target load is too far from overload for that to explain its silence.
CALM_SHARE = 0.6


def watch_progress(turn: Turn, state: State) -> State:
    """Set `flat_since` on replicas that have requests but whose progress counter has not moved since the last tick."""
    key = turn.fleet.in_flight[0].key if turn.fleet.in_flight else ""
    before, after = state.meters.get(key, {}), turn.observation.survey.readings.get(key, {})
    if turn.now - (state.ticked_at or 0) < SHORTEST_SPAN_S:
        return state
    state = state.with_replicas(
        lambda r: _watched(turn, state, r, before.get(r.id, UNREAD), after.get(r.id, UNREAD))
    )
    flat = [replica.id for replica in state.replicas if replica.flat_since and replica.phase is Phase.SERVING]
    turn.trail.note_replicas("lifecycle", "stalled", "holding requests with no progress", flat)
    return state


def _watched(turn: Turn, state: State, replica: Replica, old: Reading, new: Reading) -> Replica:
    flat = _is_stuck(turn, replica, old, new)
    elapsed_s, interval_s = turn.now - (state.ticked_at or turn.now), turn.fleet.interval
    if replica.flat_since and flat is None and new.problem.startswith(TIMED_OUT):
        # It may only be overloaded. That time shows neither a hang nor a recovery.
        return replace(replica, flat_since=min(turn.now, replica.flat_since + elapsed_s))
    if replica.flat_since and flat and new.progress == 0 and elapsed_s >= 2 * interval_s:
        # It may have worked and then restarted while ticks were missed.
        return replace(replica, flat_since=min(turn.now, replica.flat_since + elapsed_s - interval_s))
    if flat is None:
        # A serving replica stops being suspected, but an unhealthy one is not cleared.
        flat = replica.flat_since is not None and replica.phase is not Phase.SERVING
    else:
        flat = flat and turn.fleet.health.hung_after > 0
    if flat == (replica.flat_since is not None):
        return replica
    return replace(replica, flat_since=turn.now if flat else None)


def _is_stuck(turn: Turn, replica: Replica, old: Reading, new: Reading) -> bool | None:
    """Whether the engine has stood still since the last tick with work to do, or None if that is unknown."""
    engine, passed = turn.fleet.engine, turn.observation.rechecked.get(replica.id)
    if engine and engine.scrapes_block:
        # Overload blocks the health check too, and a long prefill lets a scrape through between its batches.
        if _is_blocked(turn, new):
            return (passed and replica.served) or None
        if new.value is not None and old.value is None:
            return False
    elif passed is not None:
        return not passed
    if new.progress is None or old.progress is None:
        return None
    # Once a hung replica is out of routing, its callers give up. So having no requests does not show that it has
    # recovered.
    condemned = replica.phase is Phase.UNHEALTHY or replica.superseded == "health" or is_hung(turn, replica)
    suspect = bool(new.value) or (condemned and replica.flat_since is not None)
    finished_any = new.finished != old.finished and not (engine and engine.counts_failures)
    return suspect and new.progress == old.progress and not finished_any


def _is_blocked(turn: Turn, reading: Reading) -> bool:
    """Whether a scrape that the inference loop must answer has timed out."""
    engine = turn.fleet.engine
    return bool(engine and engine.scrapes_block and reading.problem.startswith(TIMED_OUT))


def is_hung(turn: Turn, replica: Replica) -> bool:
    return replica.flat_since is not None and turn.now - replica.flat_since >= turn.fleet.health.hung_after


def _last_two(turn: Turn, state: State, replica: Replica) -> tuple[Reading, Reading]:
    """The replica's readings of requests in flight at the last tick and at this one."""
    key = turn.fleet.in_flight[0].key if turn.fleet.in_flight else ""
    before, after = state.meters.get(key, {}), turn.observation.survey.readings.get(key, {})
    return before.get(replica.id, UNREAD), after.get(replica.id, UNREAD)


def makes_progress(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the replica's own counters show that it is working on requests."""
    old, new = _last_two(turn, state, replica)
    before, after = (old.finished, new.finished) if new.progress is None else (old.progress, new.progress)
    if after is None or is_hung(turn, replica):
        return False
    if before is None or turn.now - (state.ticked_at or 0) < SHORTEST_SPAN_S:
        return bool(new.value) and replica.flat_since is None
    # A restart sets the counter back. If it then reads zero, the replica has done nothing since.
    return after > before if new.progress is None else after not in (before, 0)


def has_progressed(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the replica's progress counter has moved since the last tick."""
    old, new = _last_two(turn, state, replica)
    return old.progress is not None and new.progress is not None and new.progress != old.progress


def was_calm(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the last tick saw the replica lightly loaded, after it had carried for long enough to fill up."""
    (old, _), signal = _last_two(turn, state, replica), turn.fleet.signals[0]
    if signal.target_rate or signal.source not in turn.fleet.in_flight[:1] or not old.value or old.waiting:
        return False
    carried_s = (state.ticked_at or 0) - (replica.joined_at or 0)
    if not replica.carries or carried_s < STEADY_S:
        return False
    if not turn.fleet.learns_capacity:
        return old.value <= CALM_SHARE * signal.per_replica
    # There is no target load, so compare with the learned throughput. The use is 0 while none is known, since no
    # replica has been seen full.
    learned = state.sizing.learned.get(signal.source.key)
    return learned is not None and learned.sustained.use <= CALM_SHARE


def had_arrivals(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the replica has taken a new request since the last tick."""
    old, new = _last_two(turn, state, replica)
    if old.value is None or new.value is None:
        return False
    return new.value - old.value + max(0, (new.finished or 0) - (old.finished or 0)) >= 1


def has_new_requests(turn: Turn, state: State, replica: Replica) -> bool:
    """As `had_arrivals`, but the requests of a replica that the last tick could not read may be new too."""
    old, new = _last_two(turn, state, replica)
    return bool(new.value) if old.value is None else had_arrivals(turn, state, replica)
