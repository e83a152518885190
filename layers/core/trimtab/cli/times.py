"""Times, as an operator types and reads them."""

import re
from collections.abc import Callable
from datetime import datetime, time, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import click

from trimtab.cli.output import BadInput
from trimtab.model.config.units import format_duration, parse_duration

Zone = ZoneInfo | None  # None is this machine's


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; write it like Europe/Paris or UTC") from None


zone_option = click.option(
    "--time-zone",
    "zone",
    metavar="ZONE",
    type=_zone,
    help="The zone of times that you type and see.  [default: this machine's]",
)
at_option = click.option(
    "--at", metavar="TIME", help="Such as 02:47, '2026-03-01 02:47' or '10m ago'.  [default: the last tick]"
)


def since_option(default: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    text = "A length of time, or a time such as 02:47 or 2026-03-01."
    return click.option("--since", metavar="TIME", default=default, show_default=True, help=text)


def stamp(at: float, zone: Zone) -> str:
    return datetime.fromtimestamp(at, zone).astimezone(zone).strftime("%Y-%m-%d %H:%M:%S %Z")


def parse_moment(text: str, now: float, zone: Zone) -> float:
    try:
        at = _parse(text.strip(), now, zone)
    except (ValueError, OverflowError, OSError):
        raise BadInput(
            f"{text!r} is not a time; write it like 02:47, '2026-03-01 02:47' or '10m ago'"
        ) from None
    if at > now:
        raise BadInput(f"{stamp(at, zone)} is in the future; check the date and --time-zone")
    return max(at, 0.0)


def _parse(text: str, now: float, zone: Zone) -> float:
    if text == "now":
        return now
    if clock := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d))?", text):
        return _latest(time(int(clock[1]), int(clock[2]), int(clock[3] or 0)), now, zone)
    if re.match(r"\d{4}-", text):
        written = datetime.fromisoformat(re.sub(r"\s*UTC$", "Z", text))
        return (written if written.tzinfo else written.replace(tzinfo=zone)).timestamp()
    if text.isdigit():  # 0247 is more likely a time of day than a number of seconds
        raise ValueError(text)
    return now - parse_duration(text.removesuffix("ago"))


def _latest(clock: time, now: float, zone: Zone) -> float:
    """When the clocks change, a time of day may come twice or not at all."""
    today = datetime.fromtimestamp(now, zone).date()
    candidates = (
        datetime.combine(today - timedelta(days), clock.replace(fold=fold), zone).timestamp()
        for days in range(3)
        for fold in (0, 1)
    )
    return max(at for at in candidates if at <= now and datetime.fromtimestamp(at, zone).time() == clock)


def span(seconds: float) -> str:
    return format_duration(max(0, round(seconds)))


def moment(at: float, now: float) -> str:
    then, today = (datetime.fromtimestamp(each).astimezone() for each in (at, now))
    return then.strftime("%H:%M %Z" if then.date() == today.date() else "%b %d %H:%M %Z")
