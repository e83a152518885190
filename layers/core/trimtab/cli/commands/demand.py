"""`trimtab demand`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, json_option, print_json, say, warn
from trimtab.files.demand_file import DEMAND_BOUNDS, load_demand, parse_demand
from trimtab.files.fleet_file import FleetFileError
from trimtab.model.config.demand import Bundle, Demand, Posted
from trimtab.model.config.units import format_duration, parse_duration

if TYPE_CHECKING:
    from trimtab.client import FleetDemand, Receipt


@click.group("demand")
def command() -> None:
    """Set, show or clear the work that is waiting for a fleet. FLEET is a name or a fleet file.

    \b
    Example:
      trimtab demand set train pending.json
    """


@command.command("set")
@click.argument("fleet")
@click.argument("file")
@click.option(
    "--expires-in",
    metavar="DURATION",
    help="How long the demand lasts. It overrides the file's expires_in, which is 5m by default.",
)
@stack_options
@json_option
def set_command(fleet: str, file: str, expires_in: str | None, choice: StackChoice, as_json: bool) -> None:
    """Replace a fleet's demand. FILE is JSON or YAML, or - for standard input.

    \b
    Example:
      echo '{"bundles": [{"resources": {"GPU": 1}, "count": 4}]}' | trimtab demand set train -
    """
    demand = _read(file)
    if expires_in is not None:
        demand = _expiring(demand, expires_in)
    with _demand_of(fleet, choice) as stored:
        _show_receipt(stored.fleet, stored.set(demand), as_json)


@command.command("show")
@click.argument("fleet")
@stack_options
@json_option
def show_command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Show the demand that was last set, and when it expires.

    \b
    Example:
      trimtab demand show train --json
    """
    from trimtab import wiring

    with _demand_of(fleet, choice) as stored:
        posted, now = stored.get(), wiring.now()
    if as_json:
        print_json(_as_json(stored.fleet, posted, now))
        return
    say(f"{stored.fleet}: {_headline(posted, now)}", "bold")
    for line in _lines(posted.demand) if posted else ():
        say(f"  {line}")


@command.command("clear")
@click.argument("fleet")
@stack_options
@json_option
def clear_command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Say that no work is waiting, so that idle nodes may go. This does not expire.

    \b
    Example:
      trimtab demand clear train
    """
    with _demand_of(fleet, choice) as stored:
        _show_receipt(stored.fleet, stored.clear(), as_json)


@contextmanager
def _demand_of(fleet: str, choice: StackChoice) -> Iterator["FleetDemand"]:
    from trimtab.client import FleetDemand, WrongFleetError

    name = fleet_name(fleet)
    with connect(choice) as connection:
        try:
            yield FleetDemand(connection.clients, connection.stack, name)
        except WrongFleetError as error:
            raise BadInput(str(error)) from error


def _read(file: str) -> Demand:
    try:
        if file == "-":
            with click.open_file(file, "rb") as stdin:
                return parse_demand(stdin.read(DEMAND_BOUNDS.most_bytes + 1), "<stdin>")
        return load_demand(file)
    except FleetFileError as error:
        raise BadInput(str(error)) from error


def _expiring(demand: Demand, duration: str) -> Demand:
    try:
        return Demand.model_validate(dict(demand) | {"expires_in": parse_duration(duration)})
    except ValueError as error:
        raise BadInput(f"--expires-in must be a duration above 0, such as 10m, not {duration!r}") from error


def _show_receipt(fleet: str, receipt: "Receipt", as_json: bool) -> None:
    posted, tick = receipt.posted, receipt.tick or {}
    if as_json:
        print_json(_as_json(fleet, posted, posted.at) | {"tick": receipt.tick})
    else:
        say(f"{fleet}: {_headline(posted, posted.at)}", "bold")
        if tick.get("outcome") == "decided":
            say(f"Target {tick['target']}: {tick['summary']}")
    if receipt.tick_problem:
        warn(f"the demand is stored, and waits for the next scheduled tick: {receipt.tick_problem}")
    for failure in tick.get("failures") or ():
        warn(failure)


def _as_json(fleet: str, posted: Posted | None, now: float) -> dict[str, Any]:
    return {
        "fleet": fleet,
        "state": _state(posted, now),
        "set_at": posted and posted.at,
        "expires_at": posted and posted.until,
        "demand": posted and posted.demand.model_dump(mode="json"),
    }


def _state(posted: Posted | None, now: float) -> str:
    if posted is None:
        return "missing"
    return "cleared" if posted.until is None else "set" if now < posted.until else "expired"


def _headline(posted: Posted | None, now: float) -> str:
    if posted is None:
        return "no demand has been set, so the fleet holds; set some, or clear it"
    if posted.until is None:
        return "demand is cleared: no work is waiting"
    span = format_duration(round(abs(posted.until - now), 1))
    if now < posted.until:
        return f"demand is set, and expires in {span}"
    return f"demand expired {span} ago, so the fleet holds; set it again, or clear it"


def _lines(demand: Demand) -> Iterator[str]:
    yield from (f"bundle  {_bundle(bundle)}" for bundle in demand.bundles)
    for group in demand.groups:
        name = f"{group.name} ({group.strategy})" if group.name else group.strategy
        yield f"group   {name}: {'; '.join(map(_bundle, group.bundles))}"
    yield from (f"floor   {_bundle(bundle)}" for bundle in demand.floor)


def _bundle(bundle: Bundle) -> str:
    amounts = (f"{k} {v:.10g}{'Mi' if k == 'memory' else ''}" for k, v in bundle.resources.items())
    labels = (f"{k}={v if isinstance(v, str) else '|'.join(v)}" for k, v in bundle.labels.items())
    return f"{bundle.count} x {', '.join([*amounts, *labels])}"
