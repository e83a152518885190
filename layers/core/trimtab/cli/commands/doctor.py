"""`trimtab doctor`."""

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import Failure, json_option, print_json, say

_STYLES = {"ok": None, "warn": "yellow", "fail": "bold red", "unchecked": "dim"}


@click.command("doctor")
@click.argument("fleet")
@stack_options
@json_option
def command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Check a fleet's setup and whether it is short, with a fix for each fault.

    It changes nothing, and exits 1 if a check fails.

    \b
    Example:
      trimtab doctor chat
    """
    from trimtab.cli.views.doctor import verdicts_on

    name = fleet_name(fleet)
    with connect(choice) as connection:
        verdicts = verdicts_on(connection, name)
    if as_json:
        print_json({"fleet": name, "checks": {check: each._asdict() for check, each in verdicts.items()}})
    else:
        for check, (status, detail, fix) in verdicts.items():
            say(f"{status:<9}  {check:<14}  {detail}", _STYLES[status])
            if fix:
                say(f"{'':<25}  Fix: {fix}" if status != "ok" else f"{'':<25}  Note: {fix}")
    if failed := [check for check, verdict in verdicts.items() if verdict.status == "fail"]:
        raise Failure(f"{len(failed)} of {len(verdicts)} checks failed: {', '.join(failed)}")
