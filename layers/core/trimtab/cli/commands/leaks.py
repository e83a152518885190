"""`trimtab leaks`."""

import shlex
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.connection import StackChoice, connect, sign_in, stack_options
from trimtab.cli.output import Failure, json_option, print_json, say, say_columns, warn
from trimtab.ports import Snapshot

if TYPE_CHECKING:
    from trimtab.aws.admin.leaks import Tagged

Fleets = Mapping[str, Snapshot | None]


@click.command("leaks")
@stack_options
@json_option
def command(choice: StackChoice, as_json: bool) -> None:
    """Find what carries a fleet's tag, and print the command that would stop each. It stops nothing.

    It works with the table or the stack gone. Whatever is tagged for another stack is left out, and so is an
    instance in another VPC that names no stack.

    \b
    Example:
      trimtab leaks --region eu-west-1
    """
    from trimtab.aws.admin.leaks import find_tagged
    from trimtab.aws.admin.uninstall import standing

    with sign_in(choice) as clients:
        stack = standing(clients, choice.name)
        name = stack.name if stack else choice.name
        found, problems = find_tagged(clients, name, stack.vpc if stack else "")
    fleets = _fleets(choice) if stack else {}
    where = [
        "--region",
        clients.session.region_name,
        *(["--profile", choice.profile] if choice.profile else []),
    ]
    rows = [_row(each, fleets, where) for each in found]
    if as_json:
        print_json({"stack": name, "stack_exists": stack is not None, "found": rows, "problems": problems})
    elif rows:
        _show(rows)
    elif not problems:
        say(f"Nothing in {clients.session.region_name} is tagged for a fleet of stack {name}.")
    if problems:
        raise Failure(f"the list is incomplete: {'; '.join(problems)}")


def _fleets(choice: StackChoice) -> Fleets | None:
    try:
        with connect(choice) as connection:
            store = connection.ports.store
            return {name: store.load(name) for name in store.fleets()}
    except Failure as error:
        warn(f"the stack's records cannot be read, so what it tracks is unknown: {error.message}")
        return None


def _tracked(found: "Tagged", fleets: Fleets | None) -> bool | None:
    if fleets is None:
        return None
    if (snapshot := fleets.get(found.fleet)) is None:
        return False
    compute = snapshot.spec.fleet.compute
    if found.kind == "asg":
        return bool(compute and compute.asg and compute.asg.name == found.id)
    if found.kind == "service":
        service = compute.ecs_service if compute else None
        names = (service.cluster, service.service) if service else ()
        return found.id == "/".join(each.rpartition("/")[2] for each in names)
    if (state := snapshot.state) is None:
        return None
    recorded = (*(each.id for each in state.replicas), *(each.id for each in state.parked))
    return found.id in (*recorded, *(launch.instance for launch in state.launches))


def _row(found: "Tagged", fleets: Fleets | None, where: list[str]) -> dict[str, Any]:
    return {
        "fleet": found.fleet,
        "kind": found.kind,
        "id": found.id,
        "state": found.state,
        "warm_pool": found.parked,
        "stack": found.stack or None,
        "tracked": _tracked(found, fleets),
        "stop": shlex.join(["aws", *found.stop, *where]),
    }


def _state(row: dict[str, Any]) -> str:
    return f"{row['state']}, for a warm pool" if row["warm_pool"] else str(row["state"])


def _show(rows: list[dict[str, Any]]) -> None:
    words = {True: "yes", False: "no", None: "unknown"}
    cells = [(row["fleet"], row["kind"], row["id"], words[row["tracked"]], _state(row)) for row in rows]
    say_columns([("FLEET", "KIND", "ID", "TRACKED", "STATE"), *cells])
    loose = [row for row in rows if not row["tracked"]]
    if not loose:
        say("\nThe stack tracks them all.")
        return
    say("\nThese would stop the ones not known to be tracked, at once and with no drain:")
    for row in loose:
        say(f"  {row['stop']}")
    if any(row["kind"] in ("asg", "service") and row["stack"] for row in loose):
        say("To keep a group or a service instead, give it back to AWS's scaling: `trimtab handback FLEET`.")
    if any(row["kind"] == "instance" and row["state"] in ("stopping", "stopped") for row in loose):
        say("A stopped instance is billed for its disks until it is terminated.")
    if any(row["stack"] is None for row in loose):
        say("Some name no stack in their tags, so check first that no other stack has that fleet.")
