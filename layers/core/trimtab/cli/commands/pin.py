"""`trimtab pin`."""

import click

from trimtab.cli.connection import StackChoice, caller, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, json_option, print_json, warn
from trimtab.cli.overrides import (
    announce,
    for_option,
    live_group,
    read_only,
    reason_option,
    set_override,
)
from trimtab.model.overrides import Pin
from trimtab.model.spec import Spec
from trimtab.operate.pins import pin_conflict


@click.command("pin")
@click.argument("fleet")
@click.argument("count", type=click.IntRange(min=0))
@for_option
@reason_option
@stack_options
@json_option
def command(fleet: str, count: int, length_s: float, reason: str, choice: StackChoice, as_json: bool) -> None:
    """Hold a fleet at COUNT replicas for a time, whatever its load. A count outside the fleet's limits is refused.

    \b
    Example:
      trimtab pin chat 12 --for 2h --reason "launch day"
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        spec, now = connection.load(name).spec, connection.ports.clock()
        group = live_group(connection, spec)

        def check(latest: Spec) -> None:
            if latest.retiring:
                raise BadInput(f"{name} is being deleted; `trimtab apply` calls that off")
            if conflict := pin_conflict(latest.fleet, count, group):
                raise BadInput(
                    f"{name} cannot be pinned at {count}: {conflict[1]}; change that first, or the count"
                )

        pin = Pin(count, now + length_s, caller(connection), reason)
        old = set_override(connection, name, "pin", pin, check)
        result = announce(connection, name, "pin", old, pin, quiet=as_json)
    if as_json:
        print_json(result)
    if why := read_only(spec, group, now):
        warn(f"the pin changes nothing in {name} while {why}")
    elif group and group.deploying:
        warn(f"{name} will not shrink until its deployment ends")
