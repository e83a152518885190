"""`trimtab history`."""

import math
from collections import deque

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import json_option, print_json, say, say_columns
from trimtab.cli.past_ticks import happenings, last_tick, movement, previous_target
from trimtab.cli.times import Zone, parse_moment, since_option, stamp, zone_option
from trimtab.cli.views.status_data import Report
from trimtab.model.decision import Record
from trimtab.operate.decision_log import record_at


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
    """List the ticks at which the target, the settings or a replica changed, oldest first.

    \b
    Example:
      trimtab history chat --since 6h
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        store, start = connection.ports.store, parse_moment(since, connection.ports.clock(), zone)
        last_tick(connection, name)
        times = (each.at for each in store.digests(name, start, math.inf) if each.eventful)
        latest = deque(enumerate(times), maxlen=limit)
        records = [record for _, at in latest if (record := record_at(store, name, at))]
    left_out = latest[0][0] if latest else 0
    if as_json:
        print_json(
            {"fleet": name, "left_out": left_out, "changes": [_change(each, zone) for each in records]}
        )
    elif not records:
        say(f"{name}: nothing has changed since {stamp(start, zone)}")
    else:
        if left_out:
            say(f"Earlier changes left out: {left_out}; raise --limit to see them.", "dim")
        say_columns([(stamp(each.observation.now, zone), movement(each), _story(each)) for each in records])


def _story(record: Record) -> str:
    return "; ".join(filter(None, (record.summary, *happenings(record))))


def _change(record: Record, zone: Zone) -> Report:
    return {
        "at": record.observation.now,
        "time": stamp(record.observation.now, zone),
        "revision": record.revision,
        "previous_target": previous_target(record),
        "target": record.target,
        "summary": record.summary,
        "events": list(happenings(record)),
    }
