"""`trimtab why`."""

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import json_option, print_json, say
from trimtab.cli.past_ticks import find_tick, heading
from trimtab.cli.times import Zone, at_option, stamp, zone_option
from trimtab.cli.views.why import lines
from trimtab.cli.views.why_data import explain


@click.command("why")
@click.argument("fleet")
@at_option
@zone_option
@stack_options
@json_option
def command(fleet: str, at: str | None, zone: Zone, choice: StackChoice, as_json: bool) -> None:
    """Explain one tick: what it read, what each stage did, and what became of the replicas that left.

    A time of day means its latest occurrence, and the nearest tick is shown.

    \b
    Example:
      trimtab why chat --at 02:47 --time-zone Europe/Paris
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        record, asked = find_tick(connection, name, at, zone)
        report, now = explain(connection.ports.store, name, record), connection.ports.clock()
    if as_json:
        print_json({"fleet": name, "time": stamp(record.observation.now, zone), "asked_at": asked, **report})
        return
    say(heading(name, record, asked, now, zone), "bold")
    for label, text in lines(record, report, zone):
        say(f"  {label:<10} {text}")
