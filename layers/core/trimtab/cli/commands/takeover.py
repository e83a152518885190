"""`trimtab takeover`."""

from collections.abc import Iterator, Sequence

import click

from trimtab.cli.connection import Connection, StackChoice, connect, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, Failure, dry_run_option, json_option, print_json, say, warn
from trimtab.model.overrides import signed
from trimtab.model.spec import Spec
from trimtab.operate.mode import set_mode

# These checks fail for what the takeover itself changes.
MENDED = ("tags", "competing", "shortfall")


@click.command("takeover")
@click.argument("fleet")
@click.option("--force", is_flag=True, help="Go ahead even if a check fails, or the group would be resized.")
@dry_run_option
@stack_options
@json_option
def command(fleet: str, force: bool, dry_run: bool, choice: StackChoice, as_json: bool) -> None:
    """Suspend AWS's own scaling of a fleet's group, tag it, and make the fleet active.

    It first runs the checks of `trimtab doctor`. Sizing starts from the live count. It is
    safe to repeat, and `trimtab handback` undoes it.

    \b
    Example:
      trimtab takeover chat --dry-run
    """
    from trimtab.aws.admin.rights import is_read_only
    from trimtab.aws.admin.takeover import take_over

    name = fleet_name(fleet)
    with connect(choice) as connection:
        spec, ports, stack = connection.load(name).spec, connection.ports, connection.stack.name
        if spec.retiring:
            raise Failure(f"{name} is being deleted; apply its file to keep it")
        if is_read_only(connection.clients, stack):
            fix = "run `trimtab deploy --parameter ReadOnly=false` first"
            raise Failure(f"stack {stack} is read-only, so nothing would scale the group; {fix}")
        group = ports.compute(spec).listing().group
        if group and group.obstacle:
            fix = f"`trimtab doctor {name}` shows how to mend that"
            raise Failure(f"{name} was not taken over: {group.obstacle}; {fix}")
        live = group.desired if group else None
        warnings = list(_warnings(spec, live, ports.clock()))
        begins = spec.fleet.mode != "active" or bool(group and not group.tagged)
        if warnings and begins and not force:
            raise BadInput(f"{name} was not taken over: {'; '.join(warnings)}. Mend that, or add --force")
        steps = take_over(connection.clients, spec.fleet, stack, dry_run=True)  # what --force cannot get past
        failed = _failed_checks(connection, name) if begins else []
        if failed and not force:
            lines = [
                f"{name} was not taken over, because these checks fail. Mend them, or add --force.",
                *failed,
            ]
            raise Failure("\n  ".join(lines))
        lost = _lost_actions(connection, spec)
        steps = steps if dry_run else take_over(connection.clients, spec.fleet, stack, dry_run=False)
        steps += ["set mode: active"] if spec.fleet.mode != "active" else []
        if steps and not dry_run:
            set_mode(ports.store, name, "active", ports.clock())
            tick_soon(connection, name)
    report_steps(name, "active", steps, [*warnings, *failed, *lost], dry_run=dry_run, as_json=as_json)
    if steps and live is not None and not warnings and not as_json:
        say(f"Sizing starts from the live count, {live}.")


def _failed_checks(connection: Connection, name: str) -> list[str]:
    from trimtab.cli.views.doctor import verdicts_on

    verdicts = verdicts_on(connection, name).items()
    failed = ((check, each) for check, each in verdicts if each.status == "fail" and check not in MENDED)
    return [f"{check}: {each.detail}" + (f"; fix: {each.fix}" if each.fix else "") for check, each in failed]


def _lost_actions(connection: Connection, spec: Spec) -> list[str]:
    from trimtab.aws.admin.native_scaling import native_scaling
    from trimtab.aws.clients import port_errors
    from trimtab.manage.adopting import uncovered

    group, now = native_scaling(connection.clients, spec.fleet), connection.ports.clock()
    with port_errors("reading the group's scheduled actions"):
        actions = group.scheduled(now) if group else []
    return [
        f"a takeover suspends this scheduled action: {text}" for text in uncovered(actions, spec.fleet, now)
    ]


def _warnings(spec: Spec, live: int | None, now: float) -> Iterator[str]:
    overrides, bounds = spec.overrides.at(now), spec.fleet.replicas
    if overrides.pause and overrides.pause.scope == "all":
        yield f"it is paused{signed(overrides.pause)}, so nothing will scale it"
    if live is None:
        return
    if overrides.pin and overrides.pin.count != live:
        yield f"it is pinned at {overrides.pin.count}{signed(overrides.pin)}, and {live} run"
    elif not overrides.pin and not bounds.min <= live <= bounds.max:
        yield f"{live} run, which is outside `replicas`, {bounds.min} to {bounds.max}"


def report_steps(
    name: str,
    mode: str | None,
    steps: Sequence[str],
    warnings: Sequence[str],
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    if as_json:
        print_json({"fleet": name, "mode": mode, "dry_run": dry_run, "steps": steps, "warnings": warnings})
    elif not steps:
        say(f"{name}: nothing to do; its mode is {mode}", "bold")
    else:
        say(f"{name}: {'a dry run, which would' if dry_run else 'done'}", "bold")
        for step in steps:
            say(f"  {step}")
        if mode and not dry_run:
            say(f"Write `mode: {mode}` in the fleet's file too, so that the next `apply` agrees.")
    for warning in warnings:
        warn(warning)
