"""Who changed a fleet's settings, and what they changed."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from trimtab.model.decision import Record
from trimtab.model.overrides import Pause, Pin
from trimtab.model.spec import Spec
from trimtab.operate.apply import Change, changes_between
from trimtab.operate.decision_log import spec_of
from trimtab.ports import Store

LONGEST_VALUE = 200


def edits_before(store: Store, fleet: str, record: Record) -> Iterator[dict[str, Any]]:
    """The revisions that took effect in this tick, as far as they and their predecessors are still stored."""
    if record.before is None or record.before.revision in (0, record.revision):
        return
    numbers = range(record.before.revision, record.revision + 1)
    for old, new in pairwise(spec_of(store, fleet, record, number) for number in numbers):
        if old and new:
            changes = [each._asdict() for each in (*changes_between(old, new), *_other_changes(old, new))]
            yield {
                "revision": new.revision,
                "at": new.applied_at,
                "by": new.author or None,
                "changes": changes,
            }


def _other_changes(old: Spec, new: Spec) -> Iterator[Change]:
    # An override that had expired is dropped by the next edit, which is not that edit's doing.
    before, after = (spec.overrides.at(new.applied_at) for spec in (old, new))
    if before.pin != after.pin:
        yield Change("pin", _override(before.pin), _override(after.pin))
    if before.pause != after.pause:
        yield Change("pause", _override(before.pause), _override(after.pause))
    was, now = (str(spec.ownership) if spec.ownership else None for spec in (old, new))
    if was != now:
        yield Change("owner", was, now)


def _override(override: Pin | Pause | None) -> int | str | None:
    return override.count if isinstance(override, Pin) else override.scope if override else None


def edit_text(edit: dict[str, Any]) -> str:
    changes = ", ".join(change_text(Change(**each)) for each in edit["changes"])
    return f"{edit['by'] or 'someone'} changed {changes}" if changes else ""


def change_text(change: Change) -> str:
    return f"{change.field}: {_brief(change.before)} -> {_brief(change.after)}"


def _brief(value: object) -> str:
    text = "(unset)" if value is None else " ".join(str(value).split())
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE - 3]}..."
