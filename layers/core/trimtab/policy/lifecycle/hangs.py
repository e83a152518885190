"""Detect hung model servers, which have requests in flight but make no progress and still pass health checks."""

from dataclasses import replace

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, Reading
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.context import Turn

# If two ticks are closer than this, even a working server's progress counter may not have moved.
SHORTEST_SPAN_S = 5


def watch_progress(turn: Turn, state: State) -> State:
    """Set `flat_since` on replicas that have requests but whose progress counter has not moved since the last tick."""
    key = turn.fleet.in_flight[0].key if turn.fleet.in_flight else ""
    before, after = state.meters.get(key), turn.observation.survey.readings.get(key)
    if not before or not after or turn.now - (state.ticked_at or 0) < SHORTEST_SPAN_S:
        return state
    state = state.with_replicas(
        lambda r: _watched(turn, r, before.get(r.id, UNREAD), after.get(r.id, UNREAD))
    )
    flat = [replica.id for replica in state.replicas if replica.flat_since and replica.phase is Phase.SERVING]
    turn.trail.note_replicas("lifecycle", "stalled", "holding requests with no progress", flat)
    return state


def _watched(turn: Turn, replica: Replica, old: Reading, new: Reading) -> Replica:
    # A missing reading shows neither a hang nor a recovery. A serving replica stops being suspected, but an unhealthy
    # one is not cleared.
    if new.progress is None or old.progress is None:
        return (
            replace(replica, flat_since=None)
            if replica.flat_since and replica.phase is Phase.SERVING
            else replica
        )
    # Once a hung replica is out of routing, its callers give up. So having no requests does not show that it has
    # recovered.
    suspect = bool(new.value) or (replica.phase is Phase.UNHEALTHY and replica.flat_since is not None)
    flat = suspect and new.progress == old.progress and turn.fleet.health.hung_after > 0
    if flat == (replica.flat_since is not None):
        return replica
    return replace(replica, flat_since=turn.now if flat else None)


def is_hung(turn: Turn, replica: Replica) -> bool:
    return replica.flat_since is not None and turn.now - replica.flat_since >= turn.fleet.health.hung_after
