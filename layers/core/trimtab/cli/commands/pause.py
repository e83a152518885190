"""`trimtab pause`."""

import click

from trimtab.cli.connection import StackChoice, caller, connect, stack_options
from trimtab.cli.output import json_option
from trimtab.cli.overrides import all_option, chosen, for_option, reason_option, set_pauses
from trimtab.model.overrides import Pause


@click.command("pause")
@click.argument("fleet", required=False)
@all_option
@click.option("--scale-in", is_flag=True, help="Pause only shrinking. Growth and repairs go on.")
@for_option
@reason_option
@stack_options
@json_option
def command(
    fleet: str | None,
    every: bool,
    scale_in: bool,
    length_s: float,
    reason: str,
    choice: StackChoice,
    as_json: bool,
) -> None:
    """Stop changing a fleet for a time, drains under way included. Ticks still decide and record.

    \b
    Example:
      trimtab pause chat --scale-in --for 4h --reason "metrics look wrong"
      trimtab pause --all
    """
    name = chosen(fleet, every)
    with connect(choice) as connection:
        until = connection.ports.clock() + length_s
        pause = Pause("scale_in" if scale_in else "all", until, caller(connection), reason)
        set_pauses(connection, name, pause, as_json=as_json)
