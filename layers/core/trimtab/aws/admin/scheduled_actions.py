"""A group's scheduled actions, and the schedules that have the same effect."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from itertools import groupby, pairwise
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from trimtab.model.config.fleet import MOST_REPLICAS, MOST_SCHEDULES
from trimtab.model.config.schedule import DAYS, Schedule

DAY, WEEK = 24 * 60, 7 * 24 * 60  # in minutes
_DAY_NAMES = ("sun", *DAYS[:-1])


class Action(NamedTuple):
    name: str
    when: str  # as AWS has it
    time_zone: str
    # The minutes from the start of Monday at which it runs. Empty unless it does so every week, with no end.
    minutes: tuple[int, ...]
    floor: int | None  # the count that it asks for at least
    ceiling: int | None
    least: int | None = None  # the minimum that it sets, which also holds under later actions' desired counts

    def __str__(self) -> str:
        return f"{self.name} ({self.when})"


def of_group(described: Mapping[str, Any], now: float) -> Action | None:
    """From an Auto Scaling group, whose recurrence is Unix cron. None if the action is over."""
    counts = [described[key] for key in ("MinSize", "DesiredCapacity") if key in described]
    when = described.get("Recurrence") or f"once, at {described.get('StartTime')}"
    minutes = _weekly(when.split(), sunday=0) if described.get("Recurrence") else ()
    ends = described.get("EndTime") if described.get("Recurrence") else described.get("StartTime")
    action = _action(described, when, minutes, max(counts, default=None), described.get("MaxSize"), ends, now)
    return action and action._replace(least=described.get("MinSize"))


def of_service(described: Mapping[str, Any], now: float) -> Action | None:
    """From Application Auto Scaling, whose cron has a sixth field for the year and counts Sunday as 1."""
    when, bounds, ends = (
        described["Schedule"],
        described.get("ScalableTargetAction", {}),
        described.get("EndTime"),
    )
    cron = re.fullmatch(r"cron\((.*) \*\)", when)
    if once := re.fullmatch(r"at\((.*)\)", when):
        ends = datetime.fromisoformat(once[1]).replace(tzinfo=ZoneInfo(described.get("Timezone") or "UTC"))
    minutes = _weekly(cron[1].split(), sunday=1) if cron else ()
    return _action(described, when, minutes, bounds.get("MinCapacity"), bounds.get("MaxCapacity"), ends, now)


def _action(
    described: Mapping[str, Any],
    when: str,
    minutes: tuple[int, ...],
    floor: int | None,
    ceiling: int | None,
    ends: datetime | None,
    now: float,
) -> Action | None:
    if ends and ends.timestamp() <= now:
        return None
    zone = described.get("TimeZone") or described.get("Timezone") or "UTC"
    # A group gives a recurring action's next run as its start, and that is at most a week away.
    begun = "StartTime" not in described or described["StartTime"].timestamp() <= now + 60 * (WEEK + 60)
    minutes, zone = minutes if begun and not ends else (), "UTC" if zone == "Etc/UTC" else zone
    return Action(described["ScheduledActionName"], when, zone, minutes, floor, ceiling, floor)


def _weekly(fields: Sequence[str], sunday: int) -> tuple[int, ...]:
    if len(fields) != 5 or not {"*", "?"}.issuperset(fields[2:4]):
        return ()
    weekdays = re.sub(
        "|".join(_DAY_NAMES), lambda day: str(_DAY_NAMES.index(day[0]) + sunday), fields[4].lower()
    )
    try:
        minutes, hours, days = (
            _values(fields[0], 0, 59),
            _values(fields[1], 0, 23),
            _values(weekdays, sunday, 7),
        )
    except ValueError:  # such as the last Friday of the month
        return ()
    return tuple(
        sorted({(d - sunday - 1) % 7 * DAY + 60 * h + m for d in days for h in hours for m in minutes})
    )


def _values(field: str, lowest: int, highest: int) -> list[int]:
    """One field of cron. A range of weekdays may run over the end of the week."""
    values, every = [], list(range(lowest, highest + 1))
    for part in field.split(","):
        span, _, step = part.partition("/")
        first, _, last = f"{lowest}-{highest}".partition("-") if span in "*?" else span.partition("-")
        start, end = every.index(int(first)), every.index(int(last or (highest if step else first)))
        values += (every[start : end + 1] if start <= end else every[start:] + every[: end + 1])[
            :: int(step or 1)
        ]
    return values


def _spans(actions: Sequence[Action]) -> Iterator[tuple[Action, int, int, int]]:
    """Each weekly action, with its floor and the minutes between which that holds. The last may end next week."""
    starts = sorted(
        ((minute, each) for each in actions if each.floor is not None for minute in each.minutes),
        key=lambda start: (start[0], start[1].floor),
    )
    bound = next((each for _, each in reversed(starts) if each.least is not None), None)
    for (start, action), (end, _) in pairwise([*starts, *((at + WEEK, each) for at, each in starts[:1])]):
        bound = bound if action.least is None else action
        if bound and (bound.least or 0) > (action.floor or 0):
            yield bound, bound.least or 0, start, end
        else:
            yield action, action.floor or 0, start, end


def as_schedules(actions: Sequence[Action]) -> tuple[int | None, list[Schedule]]:
    """The lowest floor of the week, and a schedule for each time above it.

    Nothing, if the time zones differ or a fleet could not have so many schedules.
    """
    spans = [span for span in _spans(actions) if span[2] < span[3]]
    if len({action.time_zone for action, *_ in spans}) != 1:
        return None, []
    lowest, floors = min(floor for _, floor, _, _ in spans), [0] * WEEK
    for _, floor, start, end in spans:
        for minute in range(start, end):
            floors[minute % WEEK] = floor
    days = defaultdict(list)
    for number, day in enumerate(DAYS):
        start = 0
        for floor, run in groupby(floors[number * DAY : (number + 1) * DAY]):
            end = start + len(list(run))
            if floor > lowest:
                days[start, end, min(floor, MOST_REPLICAS)].append(day)
            start = end
    if len(days) > MOST_SCHEDULES:
        return None, []
    zone = spans[0][0].time_zone
    return lowest, [
        Schedule(min=floor, days=tuple(on), start=_clock(a), end=_clock(b), time_zone=zone)
        for (a, b, floor), on in sorted(days.items())
    ]


def _clock(minute: int) -> str:
    return f"{minute // 60:02}:{minute % 60:02}"


def samples(actions: Sequence[Action], now: float) -> Iterator[tuple[Action, int, float]]:
    """Times in the coming week at which each weekly action's floor would hold: every 5 minutes, and its last."""
    for action, floor, start, end in _spans(actions):
        today = datetime.fromtimestamp(now, ZoneInfo(action.time_zone)).replace(hour=0, minute=0, second=0)
        monday = today + timedelta(days=7 - today.weekday())
        for minute in (*range(start, end, 5), *range(start, end)[-1:]):
            yield action, floor, (monday + timedelta(minutes=minute)).timestamp()
