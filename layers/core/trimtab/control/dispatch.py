"""When each fleet ticks. A slot is one scheduled tick of one fleet."""

import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

PERIOD_S = 60
# At the default interval, this many fleets use all ten calls a second that Elastic Load Balancing allows an account.
MOST_FLEETS = 150
# A slot that is this late is stale, because a later slot has already run or is about to.
STALE_AFTER_S = 60


class Slot(NamedTuple):
    fleet: str
    due: float


def slots(fleets: Mapping[str, float], scheduled_at: float | None, now: float) -> list[Slot]:
    """Return the slots that one firing of the once-a-minute schedule must queue, soonest first.

    The schedule can fire up to a minute after `scheduled_at`, so the slots cover the following minute, which is the
    first that is sure to lie ahead. Without `scheduled_at`, the start of the current minute is used in its place.
    """
    start = (now - now % PERIOD_S if scheduled_at is None else scheduled_at) + PERIOD_S
    found = (Slot(fleet, due) for fleet, interval in fleets.items() for due in _times(fleet, interval, start))
    return sorted(found, key=lambda slot: slot.due)


def is_stale(due: float, now: float) -> bool:
    return now - due > STALE_AFTER_S


def _times(fleet: str, interval_s: float, start: float) -> Iterator[float]:
    """Yield a fleet's tick times in the minute from `start`. A hash of its name gives each fleet its own offset."""
    # Work in whole milliseconds, so that rounding cannot put a slot in two minutes, or in none.
    interval_ms, start_ms = round(interval_s * 1000), round(start * 1000)
    first_ms = start_ms + (zlib.crc32(fleet.encode()) - start_ms) % interval_ms
    return (due_ms / 1000 for due_ms in range(first_ms, start_ms + PERIOD_S * 1000, interval_ms))
