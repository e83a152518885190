"""The ticks at which something changed, as data and in words."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from trimtab.cli.past_ticks import happenings, previous_target, summary_without
from trimtab.cli.times import Zone, span, stamp
from trimtab.cli.views.edits import edit_text
from trimtab.cli.views.shortfall import shortfall_report, without_repeat
from trimtab.cli.views.status_data import Report
from trimtab.model.decision import Record
from trimtab.model.digest import Digest
from trimtab.model.state import State
from trimtab.operate.comparison import LONGEST_STEP_S
from trimtab.operate.decision_log import record_at
from trimtab.policy.reasons import Code
from trimtab.ports import Store

# After a tick with one of these reasons, the next tick may count requests as cut while it changes nothing else.
ENDINGS = frozenset({Code.LOST, "gone"})
CUTS = frozenset({Code.CUT, Code.DRAIN_DEADLINE})
# Every tick repeats these for as long as they hold, so they are told only when they change.
STANDING = frozenset({"foreign", "standby"})
# These running averages are in every summary of an objective, and would bury what happened.
AVERAGES = frozenset({Code.ALLOWANCE, Code.TTFT, Code.TPOT})

Tick = tuple[Record, State | None]  # with the state that it left, if that was needed and is known


def changed_ticks(store: Store, fleet: str, start: float, limit: int) -> tuple[list[Tick], int]:
    """The latest ticks at which something changed, and how many earlier ones are left out."""
    digests = pairwise(chain(_with_gaps(store.digests(fleet, start, math.inf)), [None]))
    latest = deque(enumerate((each, then) for each, then in digests if each and each.eventful), maxlen=limit)
    ticks: list[Tick] = []
    for _, (digest, then) in latest:
        if (record := record_at(store, fleet, digest.at)) is None:
            continue
        following = record_at(store, fleet, then.at) if then and _has(record, *ENDINGS, Code.SHORT) else None
        ticks.append((record, _state_after(store, fleet, record, following)))
        if then and not then.eventful and following and _has(following, *CUTS):
            later = next((d for d in store.digests(fleet, then.at, math.inf) if d.at > then.at), None)
            after = _state_after(store, fleet, following, later and record_at(store, fleet, later.at))
            ticks.append((following, after))
    return ticks[-limit:], (latest[0][0] if latest else 0) + max(0, len(ticks) - limit)


def _with_gaps(digests: Iterable[Digest]) -> Iterator[Digest]:
    """Count the first tick after a long time with none as eventful, since its reasons tell of the gap."""
    last_at = math.inf
    for digest in digests:
        yield digest._replace(eventful=True) if digest.at - last_at > LONGEST_STEP_S else digest
        last_at = digest.at


def _has(record: Record, *codes: str) -> bool:
    return any(reason.code in codes for reason in record.reasons)


def _state_after(store: Store, fleet: str, record: Record, following: Record | None) -> State | None:
    """A record holds the state that its tick began with, so the shortfall that it found is in the next one."""
    if not _has(record, Code.SHORT):
        return None
    state = following.before if following else (snapshot.state if (snapshot := store.load(fleet)) else None)
    return state if state and state.ticked_at == record.observation.now else None


def changes(fleet: str, ticks: list[Tick], zone: Zone) -> Iterator[Report]:
    told: set[str] = set()
    for record, after in ticks:
        yield {
            "at": record.observation.now,
            "time": stamp(record.observation.now, zone),
            "revision": record.revision,
            "previous_target": previous_target(record),
            "target": record.target,
            "summary": record.summary,
            "brief_summary": summary_without(record, AVERAGES),
            "events": [*(text for text in happenings(record) if text not in told), *_duration(record, zone)],
            "shortfall": shortfall_report(fleet, after.shortfall if after else None),
        }
        told = {reason.text for reason in record.reasons if reason.code in STANDING}


def story(change: Report) -> str:
    events = (without_repeat(text, change["shortfall"]) for text in change["events"])
    return "; ".join(
        filter(None, (change["brief_summary"], *events, *map(edit_text, change.get("edits", ()))))
    )


def _duration(record: Record, zone: Zone) -> Iterator[str]:
    """How long a shortfall has lasted. The summary already gives its amount and its cause."""
    if record.before and (earlier := record.before.shortfall):
        lasted = span(record.observation.now - earlier.since)
        if _has(record, Code.SHORT):
            yield f"short since {stamp(earlier.since, zone)} ({lasted})"
        else:
            yield f"no longer short, after {lasted}"
