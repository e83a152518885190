"""A floor on the fleet's size, by weekday and time of day."""

import re
from difflib import get_close_matches
from typing import Annotated, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from pydantic import BeforeValidator, Field, field_validator, model_validator

from trimtab.model.config.section import Section
from trimtab.model.config.units import Count

_DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAYS = tuple(name[:3] for name in _DAY_NAMES)


def _parse_time_of_day(value: object) -> str:
    match = re.fullmatch(r"(\d\d?):([0-5]\d)(?::00)?", str(value).strip())
    if not match or (int(match[1]), int(match[2])) > (24, 0):
        raise ValueError(f"{value!r} is not a time of day; write it like 08:00 or 22:30")
    return f"{int(match[1]):02}:{match[2]}"


def _parse_days(value: object) -> tuple[str, ...]:
    parts = value if isinstance(value, list | tuple) else str(value).split(",")
    chosen = set()
    for part in parts:
        first, _, last = str(part).partition("-")
        start, end = _day_number(first), _day_number(last or first)
        chosen |= {(start + step) % 7 for step in range((end - start) % 7 + 1)}
    return tuple(DAYS[number] for number in sorted(chosen))


def _day_number(text: str) -> int:
    word = text.strip().lower()
    for number, name in enumerate(_DAY_NAMES):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise ValueError(f"{text.strip()!r} is not a weekday; write days like mon-fri or [sat, sun]")


TimeOfDay = Annotated[str, BeforeValidator(_parse_time_of_day)]


class Schedule(Section):
    min: Count = Field(ge=1)
    days: Annotated[tuple[str, ...], BeforeValidator(_parse_days)] = Field(default=DAYS, min_length=1)
    """The days on which the schedule starts."""
    start: TimeOfDay | None = None
    """When launching begins."""
    ready_by: TimeOfDay | None = None
    """When the replicas must be serving. Launching begins one boot earlier."""
    end: TimeOfDay
    """When the schedule ends. A time that is not after the start means the next day."""
    time_zone: str = Field(examples=["Europe/Berlin"])

    @field_validator("time_zone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            near = get_close_matches(name.title(), sorted(available_timezones()), n=1, cutoff=0.5)
            raise ValueError(
                f"{name!r} is not a time zone; write one like {near[0] if near else 'UTC'}"
            ) from None
        return name

    @model_validator(mode="after")
    def _one_beginning(self) -> Self:
        self.one_of("start", "ready_by")
        return self
