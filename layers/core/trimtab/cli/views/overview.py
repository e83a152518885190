"""A stack's fleets, in one row each."""

from collections.abc import Iterator

from rich.text import Text

from trimtab.cli.output import in_columns, printable
from trimtab.cli.times import span
from trimtab.cli.views.status import troubles_of
from trimtab.cli.views.status_data import Report

HEADINGS = ("FLEET", "MODE", "TARGET", "CARRYING", "LIMITS", "$/HOUR", "LAST TICK", "TROUBLE")


def overview(fleets: list[Report], now: float) -> Iterator[Text]:
    """Fleets in trouble come first. Rows are never wrapped, so that grep and awk can read them."""
    rows = sorted((_row(fleet, now) for fleet in fleets), key=lambda row: not row[-1])
    styles = ["bold", *("yellow" if row[-1] else "" for row in rows)]
    yield from map(Text, map(printable, in_columns([HEADINGS, *rows])), styles)
    if rows[0][-1]:
        yield Text(f"`trimtab status {rows[0][0]}` says more about a fleet's trouble, and what to do.", "dim")


def _row(fleet: Report, now: float) -> tuple[str, ...]:
    states = {"retiring": fleet["retiring"], "pinned": fleet["pin"], "paused": fleet["pause"]}
    return (
        fleet["fleet"],
        ",".join([fleet["mode"], *(name for name, holds in states.items() if holds)]),
        "-" if fleet["target"] is None else str(fleet["target"]),
        str(fleet["carrying"]),
        f"{fleet['min']}-{fleet['max']}",
        "-" if fleet["hourly_cost"] is None else f"{fleet['hourly_cost']:,.2f}",
        "never" if fleet["last_tick_age_s"] is None else f"{span(fleet['last_tick_age_s'])} ago",
        _trouble(fleet, now),
    )


def _trouble(fleet: Report, now: float) -> str:
    """The first trouble in full, and the kinds of the others."""
    troubles = [(label.lower(), text) for label, text in troubles_of(fleet, now) if label not in ("", "Next")]
    if not troubles:
        return ""
    (kind, text), *rest = troubles
    others = ", ".join(dict.fromkeys(label for label, _ in rest if label != kind))
    return f"{kind}: {' '.join(text.split())}" + (f" (also: {others})" if others else "")
