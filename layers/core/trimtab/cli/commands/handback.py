"""`trimtab handback`."""

from collections.abc import Iterator
from dataclasses import replace

import click

from trimtab.cli.commands.takeover import report_steps
from trimtab.cli.connection import Connection, StackChoice, connect, sign_in, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_name, group_name
from trimtab.cli.letting_go import after_drains, draining, loose_ends
from trimtab.cli.output import Failure, dry_run_option, json_option, warn
from trimtab.operate.mode import set_mode
from trimtab.ports import Snapshot


@click.command("handback")
@click.argument("fleet")
@click.option("--wait/--no-wait", default=True, show_default=True, help="Let drains under way finish first.")
@dry_run_option
@stack_options
@json_option
def command(fleet: str, wait: bool, dry_run: bool, choice: StackChoice, as_json: bool) -> None:
    """Return a fleet to shadow mode, and its group to AWS's own scaling.

    It resumes exactly what `trimtab takeover` suspended, and is safe to repeat. Once the fleet or the
    stack has been deleted, it works from the group's tags.

    \b
    Example:
      trimtab handback chat
    """
    from trimtab.aws.admin.takeover import hand_back, left_in_standby

    name = fleet_name(fleet)
    if steps := _from_tags_alone(choice, name, dry_run):
        report_steps(name, None, steps, [], dry_run=dry_run, as_json=as_json)
        return
    with connect(choice) as connection:
        snapshot = connection.load(name)
        if wait and not dry_run:
            snapshot = _once_drained(connection, snapshot)
        stored, stack = snapshot.spec.fleet, connection.stack.name
        steps = ["set mode: shadow"] if stored.mode != "shadow" else []
        if not dry_run:
            set_mode(connection.ports.store, name, "shadow", connection.ports.clock())
        steps += hand_back(connection.clients, stored, snapshot.state, dry_run=dry_run, stack=stack)
        standby = [] if dry_run else left_in_standby(connection.clients, stored, stack)
        if steps and not dry_run:
            tick_soon(connection, name)  # which sees who is back from standby
    warnings = list(_loose_ends(snapshot, standby))
    report_steps(name, "shadow", steps, warnings, dry_run=dry_run, as_json=as_json)


def _from_tags_alone(choice: StackChoice, name: str, dry_run: bool) -> list[str]:
    """Does nothing while the stack has the fleet."""
    from trimtab.aws.admin.leaks import find_tagged
    from trimtab.aws.admin.takeover import hand_group_back
    from trimtab.aws.admin.uninstall import standing

    with sign_in(choice) as clients:
        if (stack := standing(clients, choice.name)) and not stack.going:
            with connect(choice) as connection:
                if name in connection.ports.store.fleets():
                    return []
        found, problems = find_tagged(clients, stack.name if stack else choice.name)
        for problem in problems:
            warn(problem)
        # A group that names no stack was not taken over, and may be another stack's.
        groups = [each.group(clients) for each in found if each.fleet == name and each.stack]
        return [step for each in groups if each for step in hand_group_back(each, name, dry_run=dry_run)]


def _once_drained(connection: Connection, snapshot: Snapshot) -> Snapshot:
    if (latest := after_drains(connection, snapshot)) is None:
        return replace(snapshot, state=None)
    late = draining(snapshot) & draining(latest)
    if late and not latest.spec.frozen_at(connection.ports.clock()):
        names = ", ".join(sorted(late))
        raise Failure(f"{names} still draining, so nothing was changed; repeat this, or add --no-wait")
    return latest


def _loose_ends(snapshot: Snapshot, standby: list[str]) -> Iterator[str]:
    fleet = snapshot.spec.fleet
    if standby:
        yield (
            f"still in standby, and billed: {', '.join(standby)}; "
            "repeat this once the deregistration delay is over and the group is below its maximum"
        )
    if fleet.traffic.we_route:
        yield from loose_ends(snapshot)
    if not group_name(fleet):
        yield "trimtab launched these replicas itself, so nothing scales or replaces them in shadow mode"
