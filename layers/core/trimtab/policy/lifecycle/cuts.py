"""Count the requests that were cut when a replica ended without a finished drain, as when Spot takes it back."""

import math
from dataclasses import replace

from trimtab.model.observation import UNREAD
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code


def count_cuts(turn: Turn, state: State) -> State:
    """Count the replicas that the last tick found gone.

    The count waits one tick, because a drain may have stopped its replica after that tick had read the facts.
    """
    ended = [replica for replica in state.gone if replica.cut_uncounted]
    if not ended:
        return state
    for replica in filter(_ended_undrained, ended):
        if replica.last_in_flight is None:
            turn.trail.note(
                "lifecycle", Code.CUT, f"{replica.id} ended with no reading, so requests may have been cut"
            )
        elif cut := replica.last_in_flight:
            text = f"{replica.id} ended undrained, cutting the {cut} requests last seen on it"
            turn.trail.note("lifecycle", Code.CUT, text, cut=cut)
    return replace(state, gone=tuple(replace(replica, cut_uncounted=False) for replica in state.gone))


def with_last_reading(turn: Turn, state: State, replica: Replica) -> Replica:
    """A replica that has just gone, marked so that the next tick counts what it held."""
    if not replica.served or not _ended_undrained(replica):
        return replica
    values = [
        state.meters.get(scrape.key, {}).get(replica.id, UNREAD).value for scrape in turn.fleet.in_flight
    ]
    known = [value for value in values if value is not None]
    last = math.ceil(max(known)) if known and len(known) == len(values) else None
    return replace(replica, cut_uncounted=True, last_in_flight=last)


def _ended_undrained(replica: Replica) -> bool:
    return replica.drain is None or replica.drain.stopping_since is None
