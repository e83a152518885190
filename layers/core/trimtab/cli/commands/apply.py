"""`trimtab apply`."""

from collections.abc import Mapping
from typing import Any, cast

import click

from trimtab.cli.connection import Connection, StackChoice, connect, stack_options, tick_soon
from trimtab.cli.fleet_argument import fleet_file, group_name
from trimtab.cli.output import dry_run_option, json_option, print_json, say, warn
from trimtab.cli.views.pool_order import in_order_tried, order_lines
from trimtab.files.advice import advice
from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.model.spec import Spec
from trimtab.operate.apply import Applied, apply
from trimtab.ports import Snapshot, Store


@click.command("apply")
@click.argument("file")
@dry_run_option
@stack_options
@json_option
def command(file: str, dry_run: bool, choice: StackChoice, as_json: bool) -> None:
    """Create or update a fleet from its file. A file that is rejected changes nothing.

    \b
    Example:
      trimtab apply chat.yaml --dry-run
      trimtab apply chat.yaml --region us-west-2
    """
    from trimtab.aws.admin.preflight import resolve

    with fleet_file(file) as fleet, connect(choice) as connection:
        stored, stack = connection.ports.store.load(fleet.name), connection.stack
        resolved = resolve(fleet, connection.clients, stack.vpc, stack.name, stored.spec if stored else None)
        _keep_it_scaled(connection, fleet, stored)
        store = cast(Store, _Rehearsal(connection.ports.store)) if dry_run else connection.ports.store
        applied = apply(
            store, resolved.fleet, resolved.zones, connection.ports.clock(), resolved.instance_types
        )
        reply = None if dry_run or applied.outcome == "unchanged" else tick_soon(connection, fleet.name)
        access = _access(connection, fleet, resolved.security_groups)
        unreached = _unreached_router(connection, resolved.fleet)
    warnings = list(dict.fromkeys([*advice(resolved.fleet), *resolved.warnings, *unreached]))
    if as_json:
        details = {"dry_run": dry_run, "warnings": warnings, "access": access, "tick": reply}
        order = [offer.pool for offer in in_order_tried(applied.spec.fleet)]
        print_json(outcome_of(applied) | details | {"pool_order": order})
    else:
        show_applied(applied, reply, dry_run=dry_run)
        for line in order_lines(applied.spec.fleet) if "instance_types" in fleet.model_fields_set else ():
            say(line)
        _show_access(applied, access)
    for warning in warnings:
        warn(warning)


def _keep_it_scaled(connection: Connection, fleet: Fleet, stored: Snapshot | None) -> None:
    """The file that `init` wrote still says shadow after a takeover."""
    from trimtab.aws.admin.takeover import suspended_for

    if fleet.mode != "shadow" or not stored or stored.spec.fleet.mode != "active":
        return
    if suspended_for(connection.clients, stored.spec.fleet, connection.stack.name):
        text = (
            "AWS's own scaling is suspended, so in shadow mode nothing would scale the group; "
            f"write `mode: active`, or run `trimtab handback {fleet.name}` first"
        )
        raise RejectedError([(("mode",), text)])


class _Rehearsal:
    """The part of a store that `apply` uses, without its one write."""

    def __init__(self, store: Store) -> None:
        self.load, self.fleets = store.load, store.fleets

    def put_spec(self, spec: Spec) -> bool:
        return True


def _unreached_router(connection: Connection, fleet: Fleet) -> list[str]:
    """Only a warning, since the router may be deployed after its fleet."""
    from trimtab.aws.admin.reach import caller_reads_secrets, try_router

    if not (fleet.traffic.model_router and caller_reads_secrets(connection.clients, fleet)):
        return []
    problem = try_router(connection.ports, fleet).problem
    return [f"scale-in is held until every copy of the router answers: {problem}"] if problem else []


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
        say(f"  {change.field}: {_brief(change.before)} -> {_brief(change.after)}")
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


def _brief(value: object) -> str:
    text = "(unset)" if value is None else " ".join(str(value).split())
    return text if len(text) <= 200 else f"{text[:197]}..."
