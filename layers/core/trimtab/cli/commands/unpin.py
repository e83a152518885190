"""`trimtab unpin`."""

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import json_option, print_json
from trimtab.cli.overrides import announce, set_override


@click.command("unpin")
@click.argument("fleet")
@stack_options
@json_option
def command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """End a pin early, so that the fleet follows its load again.

    \b
    Example:
      trimtab unpin chat
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        old = set_override(connection, name, "pin", None)
        result = announce(connection, name, "pin", old, None, quiet=as_json)
    if as_json:
        print_json(result)
