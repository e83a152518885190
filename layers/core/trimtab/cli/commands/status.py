"""`trimtab status`."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.text import Text

from trimtab.cli.connection import Connection, StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import Failure, console, json_option, print_json, printable, warn
from trimtab.cli.times import moment
from trimtab.cli.views.overview import overview
from trimtab.cli.views.status import screen
from trimtab.cli.views.status_data import Report, is_late, report
from trimtab.model.codec import CorruptError, NewerFormatError
from trimtab.operate.contradictions import compare
from trimtab.ports import PortError, Snapshot

__all__ = ["command", "is_late", "report"]

WATCH_EVERY_S = 5


@click.command("status")
@click.argument("fleet", required=False)
@click.option(
    "--watch", is_flag=True, help=f"Refresh every {WATCH_EVERY_S} s; with --json, a line each time."
)
@stack_options
@json_option
def command(fleet: str | None, watch: bool, choice: StackChoice, as_json: bool) -> None:
    """Show a fleet's replicas, warm pool, reservations, cost and troubles; without FLEET, a row for each.

    FLEET is a name or a fleet file.

    \b
    Example:
      trimtab status chat --watch
    """
    name = None if fleet is None else fleet_name(fleet)
    with connect(choice) as connection:
        reports, problems = _read(connection, name)
        if watch:
            with suppress(KeyboardInterrupt):
                _watch(connection, name, _readings(connection, name, (reports, problems)), as_json=as_json)
            return
    if as_json:
        print_json(reports[0] if name else {"fleets": reports})
    elif reports or not problems:
        _print(_screen(connection, name, reports))
    if problems:
        raise Failure("\n".join(problems))


Reading = tuple[list[Report], list[str]]


def _read(connection: Connection, name: str | None) -> Reading:
    if name:
        return [_checked(connection, connection.load(name))], []
    store, reports, unreadable = connection.ports.store, [], []
    for each in sorted(store.fleets()):
        try:
            if snapshot := store.load(each):
                reports.append(_checked(connection, snapshot))
        except (CorruptError, NewerFormatError) as error:
            unreadable.append(f"{each} cannot be read: {error}")
    return reports, unreadable


def _checked(connection: Connection, snapshot: Snapshot) -> Report:
    """The report, with what only a look at the cloud can add."""
    fleet = report(connection.ports.store, snapshot, connection.ports.clock())
    found, unchecked = compare(connection.ports, snapshot)
    warm_setbacks = fleet["warm_pool"]["setbacks"] if fleet["warm_pool"] else ()
    placed = (*fleet["launches"], *fleet["setbacks"], *warm_setbacks)
    zones = _zones(connection, {each["subnet"] for each in placed} - {""})
    for each in placed:
        each["zone"] = zones.get(each["subnet"], "")
    contradictions = [{"id": each.replica, "problem": each.problem} for each in found]
    return fleet | {"contradictions": contradictions, "unchecked": unchecked}


def _zones(connection: Connection, subnets: set[str]) -> dict[str, str]:
    from trimtab.aws.clients import port_errors  # here, so that help does not wait for boto3

    if not subnets:
        return {}
    try:
        with port_errors("finding the subnets' zones"):
            found = connection.clients.ec2.describe_subnets(
                Filters=[{"Name": "subnet-id", "Values": sorted(subnets)}]
            )
    except PortError:
        return {}  # the subnet's own ID will do
    return {subnet["SubnetId"]: subnet["AvailabilityZone"] for subnet in found["Subnets"]}


def _readings(connection: Connection, name: str | None, first: Reading) -> Iterator[Reading]:
    yield first
    while True:
        time.sleep(WATCH_EVERY_S)
        try:
            yield _read(connection, name)
        except PortError as error:
            yield [], [f"cannot read the stack, and will try again: {error}"]


def _watch(connection: Connection, name: str | None, readings: Iterator[Reading], *, as_json: bool) -> None:
    if console().is_terminal and not as_json:
        with Live(console=console(), screen=True, auto_refresh=False) as live:
            for reports, problems in readings:
                now = connection.ports.clock()
                title = Text(f"Every {WATCH_EVERY_S}s, at {moment(now, now)}. Ctrl-C stops.", "dim")
                body = _screen(connection, name, reports) if reports or not problems else []
                live.update(Group(title, *(Text(printable(p), "red") for p in problems), *body), refresh=True)
        return
    for reports, problems in readings:
        for problem in problems:
            warn(problem)
        if (reports or not problems) and as_json:
            click.echo(json.dumps(reports[0] if name else {"fleets": reports}, allow_nan=False))
        elif reports or not problems:
            _print([*_screen(connection, name, reports), Text()])


def _screen(connection: Connection, name: str | None, reports: list[Report]) -> list[RenderableType]:
    if not reports:
        return [Text(f"Stack {connection.stack.name} has no fleets. Create one with `trimtab apply FILE`.")]
    now = connection.ports.clock()
    return list(screen(reports[0], now) if name else overview(reports, now))


def _print(parts: list[RenderableType]) -> None:
    for part in parts:
        console().print(part, soft_wrap=isinstance(part, Text))
