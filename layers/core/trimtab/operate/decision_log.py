"""Finding things in the decision log."""

import math
from collections.abc import Iterable, Iterator

from trimtab.model.decision import Record
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import Store


def record_at(store: Store, fleet: str, at: float) -> Record | None:
    """Return the last record at or before `at`."""
    return next(iter(store.records(fleet, 0, at, limit=1)), None)


def nearest(store: Store, fleet: str, at: float) -> Record | None:
    earlier = record_at(store, fleet, at)
    reach = at - earlier.observation.now if earlier else math.inf
    later = next(store.digests(fleet, at, at + reach), None)
    return record_at(store, fleet, later.at) if later else earlier


def spec_of(store: Store, fleet: str, record: Record, revision: int | None = None) -> Spec | None:
    """Return the spec that the record's tick used, or an earlier `revision`. None if it is no longer stored.

    A fleet that was created again reuses revision numbers. The spec nearest in time is chosen, rather than an exact
    match, because `applied_at` comes from the operator's clock and not from the tick's.
    """
    at, kept = record.observation.now, store.revisions(fleet, revision or record.revision)
    return min(kept, key=lambda each: max(each.spec.applied_at - at, at - each.until)).spec if kept else None


def states_from(store: Store, fleet: str, record: Record) -> Iterator[State]:
    """Yield the state that this record's tick left, then the state after each later tick that was `eventful`.

    The last is the current state, unless the log shows that the state was lost or the fleet was created again.
    """
    at, wanted = record.observation.now, True
    for digest in store.digests(fleet, at, math.inf):
        if digest.at <= at:
            continue
        if wanted and (later := record_at(store, fleet, digest.at)) and later.before:
            if later.before.ticked_at != at:  # the fleet was made again, or its state was lost
                return
            yield later.before
        at, wanted = digest.at, digest.eventful
    if (snapshot := store.load(fleet)) and snapshot.state and (snapshot.state.ticked_at or 0) >= at:
        yield snapshot.state


def fates(leaving: Iterable[Replica], later: Iterator[State]) -> list[Replica]:
    """Follow each leaving replica through the `later` states, and return what became of it.

    Each replica is returned as it was when its drain ended or was called off, or else as it was last seen.
    """
    seen = {replica.id: replica for replica in leaving}
    waiting = {name for name, replica in seen.items() if _is_open(replica)}
    while waiting and (state := next(later, None)):
        found = {each.id: each for each in (*state.gone, *state.replicas) if each.id in waiting}
        seen |= found
        waiting = {name for name, replica in found.items() if _is_open(replica)}
    return list(seen.values())


def _is_open(replica: Replica) -> bool:
    """A drain's own count of the requests that it cut can arrive one tick after its replica was found gone."""
    return replica.phase is Phase.DRAINING or (replica.cut_uncounted and replica.drain is not None)
