"""Detect that a fleet's ticks keep failing, and work out how long to back off."""

from typing import NamedTuple

from trimtab.model.facts import TickFailed
from trimtab.ports import Snapshot

LONGEST_PAUSE_S = 300


class Failing(NamedTuple):
    ticks: int
    since: float
    message: str
    retry_at: float


def failing(snapshot: Snapshot) -> Failing | None:
    """Describe the fleet's consecutive failed ticks, or return None if they are fewer than `max_tick_failures`."""
    fleet = snapshot.spec.fleet
    failures = [fact for fact in snapshot.unread_facts() if isinstance(fact, TickFailed)]
    if (beyond := len(failures) - fleet.health.max_tick_failures) < 0:
        return None
    first, last = min(failures, key=lambda fact: fact.at), max(failures, key=lambda fact: fact.at)
    # A spec that was edited after the last failure may contain the fix, so retry at once.
    pause_s = (
        0
        if snapshot.spec.applied_at > last.at
        else min(LONGEST_PAUSE_S, fleet.interval * 2 ** min(beyond + 1, 9))
    )
    return Failing(len(failures), first.at, last.message, last.at + pause_s)
