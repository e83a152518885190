"""What the commands that override a fleet share."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

import click

from trimtab.cli.connection import Connection, tick_soon
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, Failure, print_json, printable, say
from trimtab.cli.times import moment, span
from trimtab.model.codec import CorruptError, NewerFormatError
from trimtab.model.config.units import parse_duration
from trimtab.model.observation import Group
from trimtab.model.overrides import Overrides, Pause, Pin, signed
from trimtab.model.spec import Spec
from trimtab.operate.apply import override
from trimtab.ports import PortError

LONGEST_S = 30 * 86400
LONGEST_REASON = 200  # it is repeated in every record


def _length(text: str) -> float:
    if not 60 <= (seconds := parse_duration(text)) <= LONGEST_S:
        raise ValueError(f"{text!r} is not between 1m and 30d; write it like 30m or 2h")
    return seconds


def _reason(text: str) -> str:
    if len(text) > LONGEST_REASON:
        raise ValueError(f"keep it to {LONGEST_REASON} characters")
    return printable(" ".join(text.split()))


for_option = click.option(
    "--for",
    "length_s",
    metavar="TIME",
    type=_length,
    default="1h",
    show_default=True,
    help="How long it lasts before it ends by itself.",
)
reason_option = click.option(
    "--reason", metavar="TEXT", type=_reason, default="", help="A note that is shown beside your name."
)
all_option = click.option("--all", "every", is_flag=True, help="Every fleet that the stack has now.")


def live_group(connection: Connection, spec: Spec) -> Group | None:
    compute = spec.fleet.compute
    return connection.ports.compute(spec).listing().group if compute and not compute.owned else None


def read_only(spec: Spec, group: Group | None, now: float) -> str:
    """Why a tick would change nothing, if it would not."""
    if spec.fleet.mode == "shadow":
        return "it is in shadow mode"
    if spec.frozen_at(now):
        return f"it is paused; `trimtab resume {spec.fleet.name}` ends that"
    if group and group.obstacle:
        return group.obstacle
    return "its group lacks the fleet's tag" if group and not group.tagged else ""


def describe(given: Pin | Pause, now: float) -> str:
    if isinstance(given, Pin):
        what = f"pinned at {given.count}"
    else:
        what = "all changes paused" if given.scope == "all" else "scale-in paused"
    return f"{what}{signed(given)}, until {moment(given.until, now)} ({span(given.until - now)} from now)"


def set_override(
    connection: Connection,
    name: str,
    kind: str,
    new: Pin | Pause | None,
    check: Callable[[Spec], None] | None = None,
) -> Pin | Pause | None:
    """`kind` is pin or pause. Returns the one that was in force."""

    def change(spec: Spec, overrides: Overrides) -> Overrides:
        if check:
            check(spec)
        changes: dict[str, Any] = {kind: new}
        return replace(overrides, **changes)

    before = override(connection.ports.store, name, connection.ports.clock(), change)
    if before is None:
        raise connection.unknown(name)
    return before.pin if kind == "pin" else before.pause


def announce(
    connection: Connection,
    name: str,
    kind: str,
    old: Pin | Pause | None,
    new: Pin | Pause | None,
    *,
    quiet: bool,
) -> dict[str, Any]:
    """Say what changed and tick. Returns the same for `--json`."""
    now = connection.ports.clock()
    if not quiet:
        lifted = f"the {kind} is lifted" if old else f"no {kind} to lift"
        say(f"{name}: {describe(new, now) if new else lifted}", "bold")
        if old:
            say(f"It was: {describe(old, now)}")
    reply = tick_soon(connection, name) if old != new else None
    if not quiet:
        show_tick(reply)
    return {"fleet": name, kind: new and asdict(new), "replaced": old and asdict(old), "tick": reply}


def show_tick(reply: Mapping[str, Any] | None) -> None:
    if reply and reply["outcome"] == "decided":
        say(f"Target {reply['target']}: {reply['summary']}")


def chosen(fleet: str | None, every: bool) -> str | None:
    if (fleet is not None) == every:
        raise BadInput("name one fleet, or pass --all")
    return None if fleet is None else fleet_name(fleet)


def set_pauses(connection: Connection, name: str | None, pause: Pause | None, *, as_json: bool) -> None:
    """All are stored before any is ticked, and one that cannot be stored does not hold up the rest."""
    olds, problems = {}, []
    for each in [name] if name else sorted(connection.ports.store.fleets()):
        try:
            olds[each] = set_override(connection, each, "pause", pause)
        except (PortError, CorruptError, NewerFormatError, BadInput) as error:
            if name:
                raise
            problems.append(f"{each} is unchanged: {error}")
    results = [announce(connection, each, "pause", old, pause, quiet=as_json) for each, old in olds.items()]
    if as_json:
        print_json(results[0] if name else {"fleets": results})
    elif not results and not problems:
        say(f"Stack {connection.stack.name} has no fleets.")
    if problems:
        raise Failure("\n".join(problems))
