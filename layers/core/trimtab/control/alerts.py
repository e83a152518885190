"""Decide when to announce a fleet's trouble, and when to announce its end."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from trimtab.control.failing import failing
from trimtab.control.vitals import Sample
from trimtab.model.alerts import Trouble, Troubles
from trimtab.model.state import State
from trimtab.ports import Snapshot

# A trouble that comes back within this time has not ended, so one that flaps is announced once.
CLEAR_AFTER_S = 300


class Kind(NamedTuple):
    wait_s: float  # how long it must last to be announced
    title: str
    command: str  # the one to run next


KINDS = {
    "failing": Kind(0, "its ticks keep failing, so it is not being scaled", "tick"),
    "short": Kind(0, "it carries less than it needs, and no boot covers the gap", "status"),
    "blind": Kind(300, "its readings or its router cannot be read, so it will not shrink", "doctor"),
    "held_at_max": Kind(900, "a limit holds it below the size that it wants", "why"),
    "launches_failing": Kind(600, "its launches are refused, or do not start", "status"),
    "drain_overdue": Kind(0, "a draining replica should have been stopped by now", "status"),
    "second_writer": Kind(0, "something else keeps setting its group's count", "doctor"),
    "out_of_reach": Kind(900, "more replicas cannot keep its limit on latency", "why"),
    "rollout_halted": Kind(0, "its rollout is halted", "rollout status"),
}


class Alert(NamedTuple):
    trouble: str
    since: float
    cleared: bool


def present_in(snapshot: Snapshot, samples: Iterable[Sample]) -> dict[str, bool]:
    """Whether the fleet has each trouble. While its ticks fail, nothing is known of the others."""
    if failing(snapshot):
        return {"failing": True}
    found = dict.fromkeys(KINDS, False) | {
        each.name: each.value > 0 for each in samples if each.name in KINDS
    }
    return found | {"rollout_halted": bool(snapshot.state and snapshot.state.rollout.halted)}


def follow(old: Troubles, present: Mapping[str, bool], now: float) -> tuple[dict[str, Trouble], list[Alert]]:
    """The troubles to remember once the returned alerts have been sent."""
    new, alerts = dict(old), []
    for name, holds in present.items():
        known = old.get(name)
        if holds:
            new[name] = known = replace(known or Trouble(now), gone_since=None)
            if not known.announced and now - known.since >= KINDS[name].wait_s:
                new[name] = replace(known, announced=True)
                alerts.append(Alert(name, known.since, cleared=False))
        elif known and known.gone_since is None:
            new[name] = replace(known, gone_since=now)
        elif known and now - (known.gone_since or now) >= CLEAR_AFTER_S:
            del new[name]
            alerts += [Alert(name, known.since, cleared=True)] * known.announced
    return new, alerts


def closing(old: Troubles) -> list[Alert]:
    """A fleet that is being deleted will have no later tick in which its troubles could end."""
    return [Alert(name, each.since, cleared=True) for name, each in old.items() if each.announced]


def detail_of(trouble: str, snapshot: Snapshot) -> str:
    """What AWS or the last tick said of the trouble, if anything."""
    state, ticks = snapshot.state or State(), failing(snapshot)
    if trouble == "failing":
        return ticks.message if ticks else ""
    if trouble == "rollout_halted":
        return state.rollout.halted
    if trouble == "launches_failing" and state.setbacks:
        last = max(state.setbacks, key=lambda setback: (setback.kind != "full", setback.last_at))
        return f"{last.code}: {last.message}"
    return str(state.shortfall) if state.shortfall and trouble in ("short", "held_at_max") else ""
