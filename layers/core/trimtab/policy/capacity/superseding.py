"""The first half of the one way to replace a replica. `supply/replacing.py` has the second.

The old replica is marked *superseded*. It no longer counts towards the target, so a replacement is launched, but it
keeps serving until the gate lets it go.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from trimtab.model.replica import Replica, Superseded
from trimtab.model.state import State
from trimtab.policy.capacity.timing import is_coming
from trimtab.policy.context import Turn


def room_to_replace(turn: Turn, state: State) -> int:
    """How many more replicas may be superseded. With their replacements, the fleet may exceed `max` by the surge."""
    superseded = sum(r.superseded is not None and r.in_use(turn.fleet, turn.now) for r in state.replicas)
    size = min(turn.fleet.replicas.max, max(state.count or 0, len(turn.members(state))))
    return max(0, turn.fleet.replicas.max + turn.fleet.rollout.surge - size - superseded)


def supersede(
    turn: Turn, state: State, candidates: Sequence[Replica], why: Superseded, room: int | None = None
) -> State:
    """Supersede as many of the candidates as there is room for, in their order. `room` overrides the usual limit."""
    members = (replica for replica in candidates if replica.is_member(turn.fleet, turn.now))
    chosen = [r for r in members if r.phase.has_machine and not (r.protected or r.drain)]
    if not chosen or turn.read_only:
        return state
    ids = {replica.id for replica in chosen[: room_to_replace(turn, state) if room is None else max(0, room)]}
    # One that the router does not use needs no room, since it can leave at once. Launches keep to the limit anyway.
    if not turn.group:
        ids |= {
            r.id
            for r in chosen
            if r.unused_since is not None and not r.receives and not is_coming(turn, state, r)
        }
    return state.with_replicas(lambda r: replace(r, superseded=why) if r.id in ids else r)


def reinstate(state: State, chosen: Callable[[Replica], object]) -> State:
    """Make the chosen superseded replicas members again."""
    ids = {replica.id for replica in state.replicas if replica.superseded and chosen(replica)}
    return state.with_replicas(lambda r: replace(r, superseded=None, at_risk=False) if r.id in ids else r)
