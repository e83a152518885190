"""`trimtab resume`."""

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.output import json_option
from trimtab.cli.overrides import all_option, chosen, set_pauses


@click.command("resume")
@click.argument("fleet", required=False)
@all_option
@stack_options
@json_option
def command(fleet: str | None, every: bool, choice: StackChoice, as_json: bool) -> None:
    """End a pause early. A pin stays until `trimtab unpin`.

    \b
    Example:
      trimtab resume chat
    """
    name = chosen(fleet, every)
    with connect(choice) as connection:
        set_pauses(connection, name, None, as_json=as_json)
