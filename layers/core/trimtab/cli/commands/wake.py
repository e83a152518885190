"""`trimtab wake`."""

import click

from trimtab.cli.connection import StackChoice, connect, fail_on_failures, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import Failure, json_option, print_json, say


@click.command("wake")
@click.argument("fleet")
@stack_options
@json_option
def command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Wake a fleet from zero, or restart its idle period. FLEET is a name or a fleet file.

    It returns at once, and the replica still has to boot.

    \b
    Example:
      trimtab wake chat
    """
    from trimtab.aws.runtime.stack import invoke_tick

    name = fleet_name(fleet)
    with connect(choice) as connection:
        spec = connection.load(name).spec
        if spec.retiring:
            raise Failure(f"{name} is being deleted; `trimtab apply` calls that off")
        reply = invoke_tick(connection.clients, connection.stack, name, wake=True)
        if reply["outcome"] == "unknown_fleet":
            raise connection.unknown(name)
    if as_json:
        print_json(reply)
    elif floor := spec.fleet.replicas.min:
        say(f"{name}: never goes to zero, since replicas.min is {floor}")
    elif reply["outcome"] == "decided":
        say(f"{name}: awake, target {reply['target']}; `trimtab replicas {name}` lists what is serving")
    else:
        say(f"{name}: wakes at its next tick")
    fail_on_failures(reply)
