"""`trimtab rollout status` and `trimtab rollout undo`."""

import click

from trimtab.cli.commands.apply import outcome_of, show_applied
from trimtab.cli.connection import StackChoice, connect, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, json_option, print_json, say, warn
from trimtab.cli.views.rollout import rollout_report, show_rollout
from trimtab.model.config.rejection import RejectedError
from trimtab.operate.apply import apply, undone


@click.group("rollout")
def command() -> None:
    """Follow a change of version, or take it back. `trimtab apply` is what starts one.

    \b
    Example:
      trimtab rollout status chat
    """


@command.command("status")
@click.argument("fleet")
@stack_options
@json_option
def status(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Show each version, its replicas by phase, and whether the rollout is halted.

    \b
    Example:
      trimtab rollout status chat
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        report = rollout_report(connection.load(name))
    if as_json:
        print_json({"fleet": name, **report})
    else:
        show_rollout(name, report)


@command.command("undo")
@click.argument("fleet")
@stack_options
@json_option
def undo(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """Launch what was launched before the last rollout, with today's thresholds.

    \b
    Example:
      trimtab rollout undo chat
    """
    from trimtab.aws.admin.preflight import resolve

    name = fleet_name(fleet)
    with connect(choice) as connection:
        spec, stack, ports = connection.load(name).spec, connection.stack, connection.ports
        try:
            resolved = resolve(undone(spec), connection.clients, stack.vpc, stack.name, spec)
            applied = apply(
                ports.store, resolved.fleet, resolved.zones, ports.clock(), resolved.instance_types
            )
        except RejectedError as error:
            raise BadInput(f"{name} cannot go back, and nothing was changed:\n{error}") from error
        reply = tick_soon(connection, name)
    if as_json:
        print_json({**outcome_of(applied), "warnings": resolved.warnings, "tick": reply})
    else:
        show_applied(applied, reply)
        say("Change the fleet's file to match, or the next `trimtab apply` rolls forward again.")
    for warning in resolved.warnings:
        warn(warning)
