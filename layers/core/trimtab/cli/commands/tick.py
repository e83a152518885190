"""`trimtab tick`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import click

from trimtab.cli.connection import StackChoice, connect, fail_on_failures, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import json_option, print_json, say


@click.command("tick")
@click.argument("fleet")
@stack_options
@json_option
def command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Run one tick now, and show what it decided. FLEET is a name or a fleet file.

    \b
    Example:
      trimtab tick chat
    """
    from trimtab.aws.runtime.stack import invoke_tick

    name = fleet_name(fleet)
    with connect(choice) as connection:
        reply = invoke_tick(connection.clients, connection.stack, name)
        if reply["outcome"] == "unknown_fleet":
            raise connection.unknown(name)
    if as_json:
        print_json(reply)
    elif reply["outcome"] == "decided":
        _show(reply)
    elif reply["outcome"] == "throttled":
        say(f"{name}: AWS throttled the tick's listing, so nothing was decided; the next tick tries again")
    else:
        say(f"{name}: another tick got there first; `trimtab status {name}` shows what it decided")
    fail_on_failures(reply)


def _show(reply: Mapping[str, Any]) -> None:
    say(f"{reply['fleet']}: wanted {reply['wanted']}, target {reply['target']}", "bold")
    say(reply["summary"])
    for reason in reply["reasons"]:
        say(f"  {reason}")
    actions = (kind if n == 1 else f"{kind} x{n}" for kind, n in Counter(reply["actions"]).items())
    say(f"Actions: {', '.join(actions) or 'none'}")
