"""`trimtab drain`."""

import click

from trimtab.cli.connection import StackChoice, caller, connect, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, json_option, print_json, say
from trimtab.cli.overrides import live_group, read_only, reason_option, show_tick
from trimtab.cli.times import span
from trimtab.model.facts import Notice
from trimtab.model.lifecycle import Phase
from trimtab.ports import Snapshot


@click.command("drain")
@click.argument("fleet")
@click.argument("replica")
@click.option("--force", is_flag=True, help="Drain it even if no other replica carries requests.")
@reason_option
@stack_options
@json_option
def command(fleet: str, replica: str, force: bool, reason: str, choice: StackChoice, as_json: bool) -> None:
    """Take one replica out of routing, wait for its requests, and stop it. The target stays, so it is replaced.

    \b
    Example:
      trimtab drain chat i-0abc1234 --reason "bad GPU"
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        snapshot, now = connection.load(name), connection.ports.clock()
        group = live_group(connection, snapshot.spec)
        if why := read_only(snapshot.spec, group, now) or _obstacle(snapshot, replica, force):
            raise BadInput(f"{name} cannot drain {replica}: {why}")
        detail = caller(connection) + (f" ({reason})" if reason else "")
        connection.ports.store.add_fact(name, Notice(now, replica, "operator", detail))
        reply = tick_soon(connection, name)
    if as_json:
        print_json({"fleet": name, "replica": replica, "detail": detail, "tick": reply})
        return
    timeout = span(snapshot.spec.fleet.drain.timeout)
    say(f"{name}: {replica} is to drain, and its requests have up to {timeout} to finish", "bold")
    show_tick(reply)


def _obstacle(snapshot: Snapshot, name: str, force: bool) -> str:
    replicas = snapshot.state.replicas if snapshot.state else ()
    replica = next((each for each in replicas if each.id == name), None)
    if replica is None:
        return f"it has no such replica; `trimtab status {snapshot.spec.fleet.name}` lists them"
    if replica.phase is Phase.REQUESTED:
        return "that replica has no machine yet"
    if replica.protected:
        return "that replica is protected; remove its protection first"
    if not force and [each for each in replicas if each.carries] == [replica]:
        return (
            "it is the only replica that carries requests, so nothing else would serve; "
            "wait until another carries, pinning the fleet higher if none is on its way, or add --force"
        )
    return "that replica is already draining" if replica.drain else ""
