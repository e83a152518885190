"""`trimtab delete`."""

from typing import Any

import click

from trimtab.cli.connection import Connection, StackChoice, connect, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_name, group_name
from trimtab.cli.letting_go import (
    after_retiring,
    end_warm_pool,
    loose_ends,
    machines,
    out_of_routing,
    warn_of_protected,
    without,
)
from trimtab.cli.output import BadInput, Failure, json_option, print_json, say, warn
from trimtab.cli.views.status_data import report
from trimtab.model.config.compute import FLEET_TAG
from trimtab.operate.apply import retire


@click.command("delete")
@click.argument("fleet")
@click.option("--drain", is_flag=True, help="Drain and terminate every replica. A group itself stays.")
@click.option("--keep-running", is_flag=True, help="Leave the replicas as they are, unmanaged.")
@click.option("--wait", is_flag=True, help="With --drain, return only when the last replica has gone.")
@stack_options
@json_option
def command(
    fleet: str, drain: bool, keep_running: bool, wait: bool, choice: StackChoice, as_json: bool
) -> None:
    """Stop managing a fleet. FLEET is a name or a fleet file.

    With either option, the stopped instances of its warm pool are terminated.

    \b
    Example:
      trimtab delete chat --drain --wait
    """
    from trimtab.aws.admin.takeover import suspended_for

    if drain == keep_running:
        raise BadInput("choose one: --drain terminates the replicas, --keep-running leaves them running")
    if wait and not drain:
        raise BadInput("--keep-running has nothing to wait for; leave out --wait")
    name = fleet_name(fleet)
    with connect(choice) as connection:
        spec = connection.load(name).spec
        if spec.ownership:
            warn(f"{name} belongs to {spec.ownership}, whose next update will create it again")
        switches = suspended_for(connection.clients, spec.fleet, connection.stack.name)
        result, text = _drain(connection, name, wait) if drain else _abandon(connection, name)
    if switches:
        warn(
            f"AWS's own scaling stays suspended; once {name} is deleted, `trimtab handback {name}` resumes it"
        )
    if as_json:
        print_json({"fleet": name, **result})
    else:
        ended = ", ".join(result["stopped_terminated"])
        say(f"{name}: {text}" + (f"; terminated its stopped instances: {ended}" if ended else ""))


def _drain(connection: Connection, name: str, wait: bool) -> tuple[dict[str, Any], str]:
    snapshot, now = connection.load(name), connection.ports.clock()
    # A tick forgets a fleet in shadow mode without touching its instances.
    shadow, pause = snapshot.spec.fleet.mode == "shadow", snapshot.spec.overrides.at(now).pause
    ended = end_warm_pool(connection, snapshot) if shadow else []
    if snapshot.state and not shadow:
        warn_of_protected(name, [each.id for each in snapshot.state.parked if each.protected])
    if pause and pause.scope == "all":
        warn(
            f"{name} is paused, so nothing is terminated until the pause ends or you run `trimtab resume {name}`"
        )
    spec = retire(connection.ports.store, name, now)
    if spec is None:
        raise connection.unknown(name)
    tick_soon(connection, name)
    group = group_name(spec.fleet)
    stays = f"; {group} itself stays, and shrinks no lower than its own minimum" if group else ""
    if group and _is_untagged(connection, name):
        raise Failure(
            f"{name} is retiring, but nothing drains until {group} has the tag {FLEET_TAG}={name}; "
            "add it, or use --keep-running"
        )
    if wait and (left := after_retiring(connection, spec)):
        if not left.spec.retiring:
            raise Failure(f"{name} was applied again, which called off its deletion")
        raise Failure(f"{name} is overdue and still retiring; `trimtab status {name}` shows why")
    if connection.ports.store.load(name) is not None:
        stopped = ", and terminating the warm pool" if snapshot.spec.fleet.warm_pool and not shadow else ""
        text = f"draining every replica{stopped}; follow it with `trimtab status {name}`{stays}"
        return {"outcome": "retiring", "stopped_terminated": ended}, text
    running = ", ".join(each.id for each in machines(snapshot) if shadow and each.id not in ended)
    rest = f"; it was in shadow mode, so these still run: {running}" if running else ", with no replica left"
    return {"outcome": "deleted", "stopped_terminated": ended}, f"deleted{stays or rest}"


def _is_untagged(connection: Connection, name: str) -> bool:
    store = connection.ports.store
    snapshot = store.load(name)
    return (
        snapshot is not None and report(store, snapshot, connection.ports.clock())["group"]["tagged"] is False
    )


def _abandon(connection: Connection, name: str) -> tuple[dict[str, Any], str]:
    snapshot = connection.load(name)
    ended = end_warm_pool(connection, snapshot)
    snapshot = without(snapshot, ended)
    connection.ports.store.remove(name)
    state, group = snapshot.state, group_name(snapshot.spec.fleet)
    running = [replica.id for replica in machines(snapshot)]
    for line in loose_ends(snapshot):
        warn(line)
    if state is None and not group:
        warn(f"its replica records were lost; find its machines by the tag {FLEET_TAG}")
    if state and (requested := len(state.replicas) - len(running)):
        warn(f"{requested} more had been requested, and may yet appear with the tag {FLEET_TAG}={name}")
    if state and (held := ", ".join(state.helm.protected)):
        warn(f"scale-in protection stays on {held} until it expires or you release it")
    unrouted = [replica.id for replica in out_of_routing(snapshot)]
    result = {
        "outcome": "deleted",
        "left_running": running,
        "out_of_routing": unrouted,
        "stopped_terminated": ended,
    }
    if group:
        return result, f"deleted; {group} keeps its count, and trimtab no longer scales it"
    return result, f"deleted; left running: {', '.join(running) or 'none'}"
