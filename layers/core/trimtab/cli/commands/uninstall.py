"""`trimtab uninstall`."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from time import sleep
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.connection import Connection, StackChoice, connect, sign_in, stack_options, tick_soon
from trimtab.cli.fleet_argument import group_name
from trimtab.cli.letting_go import (
    POLL_S,
    after_drains,
    after_retiring,
    draining,
    end_warm_pool,
    loose_ends,
    machines,
    out_of_routing,
    without,
)
from trimtab.cli.output import BadInput, Failure, console, dry_run_option, json_option, print_json, say, warn
from trimtab.model.overrides import signed
from trimtab.operate.apply import retire
from trimtab.operate.mode import set_mode
from trimtab.operate.stopped import may_have_stopped
from trimtab.ports import PortError, Snapshot

if TYPE_CHECKING:
    from trimtab.aws.admin.uninstall import Standing
    from trimtab.aws.clients import Clients

MOST_DELETION_POLLS = 1800  # an hour; Lambda is slow to give up the probe's network interfaces


@click.command("uninstall")
@click.option("--keep-fleet", is_flag=True, help="Leave the replicas running, unmanaged.")
@click.option("--drain-fleet", is_flag=True, help="Drain and terminate the replicas first.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@dry_run_option
@stack_options
@json_option
def command(
    keep_fleet: bool, drain_fleet: bool, yes: bool, dry_run: bool, choice: StackChoice, as_json: bool
) -> None:
    """Hand every group back and delete the stack, with its table and history.

    With either option, the stopped instances of warm pools are terminated. It is safe to interrupt and to repeat.

    \b
    Example:
      trimtab uninstall --keep-fleet --dry-run
    """
    from trimtab.aws.admin.uninstall import standing

    if keep_fleet == drain_fleet:
        raise BadInput("choose one: --keep-fleet leaves the replicas running, --drain-fleet terminates them")
    result: dict[str, Any] = {"outcome": "absent", "plan": [], "out_of_routing": [], "still_tagged": []}
    result["stopped_terminated"] = []
    with sign_in(choice) as clients:
        if stack := standing(clients, choice.name):
            result |= {"outcome": "planned", "plan": _plan(choice, clients, stack, drain=drain_fleet)}
            for line in () if as_json and (yes or dry_run) else result["plan"]:
                console(stderr=as_json).print(line, soft_wrap=True)
            if not dry_run:
                if not yes:
                    click.confirm("Go ahead?", abort=True, err=True)
                result |= _uninstall(choice, clients, stack, drain=drain_fleet)
    if as_json:
        print_json({"stack": choice.name, **result})
        return
    ending = {
        "absent": f"There is no stack named {choice.name} in {clients.session.region_name}.",
        "planned": "This was a dry run, so nothing was changed.",
        "deleted": f"Stack {choice.name} is deleted.",
    }
    if result["stopped_terminated"]:
        say(f"Terminated these stopped instances: {', '.join(result['stopped_terminated'])}.")
    say(ending[result["outcome"]])
    if result["still_tagged"]:
        say(f"Still there: {', '.join(result['still_tagged'])}. `trimtab leaks` shows how to stop them.")


def _plan(choice: StackChoice, clients: "Clients", stack: "Standing", *, drain: bool) -> list[str]:
    """Whatever would stop the work halfway is refused here, before any change."""
    if not stack.ours:
        raise BadInput(f"stack {stack.name} ({stack.status}) is not a trimtab stack; check --stack")
    if stack.protected:
        raise Failure(f"stack {stack.name} has termination protection; turn it off in CloudFormation first")
    if stack.going:
        finish = f"Finish deleting stack {stack.name} ({stack.status}). It can no longer drain anything."
        return [*_abandoned_steps(clients, stack, ()), finish]
    with connect(choice) as connection:
        lines = [
            f"{each.spec.fleet.name}: {', then '.join(_steps(connection, stack, each, drain=drain))}"
            for each in _snapshots(connection)
        ]
        lines += _abandoned_steps(clients, stack, connection.ports.store.fleets())
    return [*lines, f"Delete stack {stack.name}, with its table and history."]


def _abandoned_steps(clients: "Clients", stack: "Standing", fleets: Collection[str]) -> Iterator[str]:
    from trimtab.aws.admin.leaks import abandoned_warm_instances

    with suppress(
        PortError
    ):  # the search is repeated before the stack is deleted, and a failure is reported then
        if found := abandoned_warm_instances(clients, stack.name, fleets):
            yield f"Terminate the stopped instances of earlier warm pools: {', '.join(each.id for each in found)}."


def _steps(connection: Connection, stack: "Standing", snapshot: Snapshot, *, drain: bool) -> Iterator[str]:
    from trimtab.aws.admin.takeover import hand_back

    fleet, now, count = snapshot.spec.fleet, connection.ports.clock(), len(machines(snapshot))
    if fleet.mode == "shadow":
        yield "it is in shadow mode, so leave its replicas running"
    elif drain:
        if pause := snapshot.spec.overrides.at(now).pause:
            raise Failure(f"{fleet.name} is paused{signed(pause)}; run `trimtab resume {fleet.name}` first")
        if stack.read_only:
            raise Failure(
                f"stack {stack.name} is ReadOnly, so it cannot drain {fleet.name}; use --keep-fleet"
            )
        group = group_name(fleet)
        if snapshot.state and snapshot.state.watching and group:
            raise Failure(f"the last tick could not change {group}; `trimtab status {fleet.name}` shows why")
        spared = f"down to the minimum of {group}" if group else "but for any that are protected"
        yield f"drain and terminate its replicas ({count}), {spared}"
    else:
        if (leavers := draining(snapshot)) and not snapshot.spec.frozen_at(now):
            yield f"let the drains of {', '.join(sorted(leavers))} finish"
            count -= len(leavers)
        yield f"leave its replicas ({count}) running, unmanaged"
    if may_have_stopped(snapshot):
        known = f" ({len(snapshot.state.parked)})" if snapshot.state else ""
        yield f"terminate the stopped instances of its warm pool{known}"
    yield from hand_back(connection.clients, fleet, snapshot.state, dry_run=True, stack=stack.name)


def _uninstall(choice: StackChoice, clients: "Clients", stack: "Standing", *, drain: bool) -> dict[str, Any]:
    from trimtab.aws.admin.leaks import find_tagged
    from trimtab.aws.admin.takeover import hand_group_back
    from trimtab.aws.admin.uninstall import terminate

    unrouted: list[str] = []
    ended: list[str] = []
    if not stack.going:
        with connect(choice) as connection:
            snapshots = _snapshots(connection)
            retiring = [each for each in snapshots if drain and each.spec.fleet.mode != "shadow"]
            _drain(connection, retiring)
            for snapshot in (each for each in snapshots if each not in retiring):
                left_unrouted, terminated = _keep(connection, snapshot)
                unrouted += left_unrouted
                ended += terminated
            if late := connection.ports.store.fleets():
                raise Failure(f"{', '.join(late)} was applied meanwhile, so the stack stays; repeat this")
    found, problems = find_tagged(clients, stack.name, stack.vpc)
    for problem in problems:
        warn(problem)
    left = []
    for each in (each for each in found if each.id not in ended):  # EC2 may still list those as stopped
        # Taken over for a fleet that has been forgotten since, perhaps while this command was interrupted.
        if each.stack == stack.name and (group := each.group(clients)):
            hand_group_back(group, each.fleet)
        elif each.is_disposable_by(stack.name):
            terminate(clients, each.id)
            ended.append(each.id)
        else:
            left.append(each.id)
    _delete(clients, stack)
    return {
        "outcome": "deleted",
        "out_of_routing": unrouted,
        "still_tagged": left,
        "stopped_terminated": ended,
    }


def _drain(connection: Connection, snapshots: Sequence[Snapshot]) -> None:
    """All are retired before the first wait, so that they drain side by side."""
    for name in (each.spec.fleet.name for each in snapshots):
        retire(connection.ports.store, name, connection.ports.clock())
        tick_soon(connection, name)
    for snapshot in snapshots:
        name = snapshot.spec.fleet.name
        if left := after_retiring(connection, snapshot.spec):
            what = "has not finished draining" if left.spec.retiring else "was applied again"
            raise Failure(f"{name} {what}, so the stack stays; see `trimtab status {name}`, then repeat this")
        _hand_back(connection, replace(snapshot, state=None))


def _keep(connection: Connection, snapshot: Snapshot) -> tuple[list[str], list[str]]:
    """Returns the replicas that may be out of routing, and the stopped instances that were terminated."""
    store, name = connection.ports.store, snapshot.spec.fleet.name
    after_drains(connection, snapshot)
    set_mode(store, name, "shadow", connection.ports.clock())  # no tick or drain acts after this
    latest = store.load(name) or replace(snapshot, state=None)
    ended = end_warm_pool(connection, latest)
    latest = without(latest, ended)
    _hand_back(connection, latest)
    store.remove(name)  # last, so that a repeat still finds the group
    return [each.id for each in out_of_routing(latest)], ended


def _hand_back(connection: Connection, snapshot: Snapshot) -> None:
    from trimtab.aws.admin.takeover import hand_back, left_in_standby

    fleet, stack = snapshot.spec.fleet, connection.stack.name
    hand_back(connection.clients, fleet, snapshot.state, stack=stack)
    if standby := left_in_standby(connection.clients, fleet, stack):
        warn(f"{fleet.name}: still in standby, and billed: {', '.join(standby)}")
    for line in loose_ends(snapshot):
        warn(f"{fleet.name}: {line}")


def _delete(clients: "Clients", stack: "Standing") -> None:
    from trimtab.aws.admin.uninstall import delete_stack, standing

    console(stderr=True).print("Deleting the stack. If you stop waiting, CloudFormation carries on.")
    delete_stack(clients, stack.name)
    for polls in range(MOST_DELETION_POLLS):
        if (latest := standing(clients, stack.name)) is None:
            return
        if latest.status == "DELETE_FAILED" and polls:  # the first answer may be of an earlier attempt
            raise Failure(
                f"stack {stack.name} was not deleted ({latest.reason.strip()}); remove your rules that name the "
                "probe's security group, detach the agent's policy from your roles, then repeat this"
            )
        sleep(POLL_S)
    raise Failure(f"stack {stack.name} is still being deleted; repeat this to go on waiting")


def _snapshots(connection: Connection) -> list[Snapshot]:
    store = connection.ports.store
    return [snapshot for name in sorted(store.fleets()) if (snapshot := store.load(name))]
