"""Changing a stored spec while others may be changing it too."""

from collections.abc import Callable
from dataclasses import replace

from trimtab.model.spec import Spec
from trimtab.ports import PortError, Store

MOST_TRIES = 5


def edit_spec(
    store: Store, name: str, now: float, change: Callable[[Spec], Spec]
) -> tuple[Spec, Spec] | None:
    """Store `change(spec)` as the next revision, unless it changes nothing.

    Returns the spec before and after, or None if there is no such fleet. If another writer gets there first,
    `change` is called again on what that writer stored.
    """
    for _ in range(MOST_TRIES):
        if (snapshot := store.load(name)) is None:
            return None
        before = snapshot.spec
        if (after := change(before)) == before:
            return before, before
        after = replace(after, revision=before.revision + 1, applied_at=now)
        if store.put_spec(after):
            return before, after
    raise contended(name)


def contended(name: str) -> PortError:
    return PortError(f"someone else keeps changing fleet {name}; try again")
