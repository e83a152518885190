"""`trimtab apply`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trimtab.cli.connection import Connection, StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import file_errors, group_name, read_fleet_files
from trimtab.cli.output import dry_run_option, json_option, print_json, say, warn
from trimtab.cli.views.edits import change_text
from trimtab.cli.views.pool_order import in_order_tried, order_lines
from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.config.fleet import Fleet
from trimtab.operate.apply import Applied

if TYPE_CHECKING:
    from trimtab.manage.applying import Result

DRIFTED = 3


@click.command("apply")
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@dry_run_option
@click.option("--check", is_flag=True, help=f"As --dry-run, and exit with {DRIFTED} if a fleet differs.")
@stack_options
@json_option
def command(paths: tuple[str, ...], dry_run: bool, check: bool, choice: StackChoice, as_json: bool) -> None:
    """Create or update fleets from their files. If any file is rejected, nothing changes.

    Each FILE is a fleet file, a folder of them, or - for standard input.

    \b
    Example:
      trimtab apply chat.yaml --dry-run
      trimtab apply chat.yaml --region us-west-2
      trimtab apply fleets/ --check
    """
    files, dry_run = read_fleet_files(paths), dry_run or check
    from trimtab.manage.applying import apply_files

    several, documents, drifted = len(paths) > 1 or Path(paths[0]).is_dir(), [], False
    with file_errors(), connect(choice) as connection:
        for result in apply_files(connection, files, warn, dry_run=dry_run):
            access = _access(connection, result.file.fleet, result.security_groups)
            if as_json:
                documents.append(_document(result, access, dry_run))
            else:
                _show(result, access, dry_run)
            for warning in result.warnings:
                warn(f"{result.file.fleet.name}: {warning}" if several else warning)
            drifted = drifted or result.drifted
    if as_json:
        print_json(documents if several else documents[0])
    if check and drifted:
        raise click.exceptions.Exit(DRIFTED)


def _document(result: "Result", access: Mapping[str, Any], dry_run: bool) -> dict[str, Any]:
    details = {"dry_run": dry_run, "warnings": result.warnings, "access": access, "tick": result.tick}
    order = [offer.pool for offer in in_order_tried(result.applied.spec.fleet)]
    return outcome_of(result.applied) | details | {"pool_order": order, "drifted": result.drifted}


def _show(result: "Result", access: Mapping[str, Any], dry_run: bool) -> None:
    show_applied(result.applied, result.tick, dry_run=dry_run)
    if "instance_types" in result.file.fleet.model_fields_set:
        for line in order_lines(result.applied.spec.fleet):
            say(line)
    _show_access(result.applied, access)


def _access(connection: Connection, fleet: Fleet, replica_groups: tuple[str, ...]) -> dict[str, Any]:
    from trimtab.aws.admin.reach import router_ports

    ports = sorted({fleet.endpoint.port, fleet.endpoint.metrics_port or fleet.endpoint.port})
    access = {"from": connection.stack.probe_security_group, "to": replica_groups, "ports": ports}
    router = fleet.traffic.model_router
    return access | ({"router_ports": router_ports(router)} if router else {})


def outcome_of(applied: Applied) -> dict[str, Any]:
    return {
        "fleet": applied.spec.fleet.name,
        "outcome": applied.outcome,
        "revision": applied.spec.revision,
        "changes": [change._asdict() for change in applied.changes],
        "rollout": applied.rolls_out,
    }


def show_applied(applied: Applied, reply: Mapping[str, Any] | None, *, dry_run: bool = False) -> None:
    fleet, outcome = applied.spec.fleet, f"would be {applied.outcome}" if dry_run else applied.outcome
    say(f"{fleet.name}: {outcome}, revision {applied.spec.revision}", "bold")
    if applied.created:
        what = group_name(fleet) or "its own launches"
        say(f"  mode {fleet.mode}, {fleet.replicas.min} to {fleet.replicas.max} replicas, from {what}")
    for change in applied.changes:
        say(f"  {change_text(change)}")
    if applied.rolls_out:
        say(
            f"This starts a {fleet.rollout.strategy} rollout; `trimtab rollout status {fleet.name}` follows it."
        )
    if reply and reply["outcome"] == "decided":
        say(f"Target {reply['target']}: {reply['summary']}")


def _show_access(applied: Applied, access: Mapping[str, Any]) -> None:
    moved = (change.field.startswith(("compute", "endpoint", "traffic")) for change in applied.changes)
    if applied.created or any(moved):
        _show_group(applied.spec.fleet)
        source = access["from"] or "the probe function's security group"
        groups = f" ({', '.join(access['to'])})" if access["to"] else ""
        ports = " and ".join(map(str, access["ports"]))
        say(f"The replicas' security group{groups} must allow TCP {ports} from {source}.")
        if ports := " and ".join(map(str, access.get("router_ports", ()))):
            say(f"It must also allow TCP {applied.spec.fleet.endpoint.port} from the router.")
            say(f"The router's security group must allow TCP {ports} from {source}.")


def _show_group(fleet: Fleet) -> None:
    if fleet.mode == "shadow":
        say(f"Shadow mode changes nothing. When you are ready, run `trimtab takeover {fleet.name}`.")
    elif group := group_name(fleet):
        tag = f"{FLEET_TAG}={fleet.name}"
        say(f"While {group} has the tag {tag}, trimtab sets its count and undoes other changes to it.")
        if fleet.traffic.routed:
            say(f"Members are registered by {'the group' if fleet.traffic.group_routes else 'trimtab'}.")
