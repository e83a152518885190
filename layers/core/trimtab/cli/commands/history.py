"""`trimtab history`."""

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import json_option, print_json, say, say_columns
from trimtab.cli.past_ticks import last_tick, movement
from trimtab.cli.times import Zone, parse_moment, since_option, stamp, zone_option
from trimtab.cli.views.edits import edits_before
from trimtab.cli.views.history import changed_ticks, changes, story
from trimtab.cli.views.status_data import Report


@click.command("history")
@click.argument("fleet")
@since_option("1d")
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=50,
    show_default=True,
    help="Show only this many of the latest changes.",
)
@zone_option
@stack_options
@json_option
def command(fleet: str, since: str, limit: int, zone: Zone, choice: StackChoice, as_json: bool) -> None:
    """List the ticks at which the target, the settings, a replica or a shortfall changed, oldest first.

    \b
    Example:
      trimtab history chat --since 6h
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        store, start = connection.ports.store, parse_moment(since, connection.ports.clock(), zone)
        last_tick(connection, name)
        ticks, left_out = changed_ticks(store, name, start, limit)
        edits = [list(edits_before(store, name, record)) for record, _ in ticks]
    found: list[Report] = [
        each | {"edits": made} for each, made in zip(changes(name, ticks, zone), edits, strict=True)
    ]
    if as_json:
        print_json({"fleet": name, "left_out": left_out, "changes": found})
    elif not found:
        say(f"{name}: nothing has changed since {stamp(start, zone)}")
    else:
        if left_out:
            say(f"Earlier changes left out: {left_out}; raise --limit to see them.", "dim")
        rows = zip(ticks, found, strict=True)
        say_columns([(each["time"], movement(record), story(each)) for (record, _), each in rows])
