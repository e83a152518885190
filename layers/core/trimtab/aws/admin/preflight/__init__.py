"""What `apply` looks up and checks before it stores anything. Every call here only reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from trimtab.aws.admin.preflight import signals
from trimtab.aws.admin.preflight.credentials import check_credentials
from trimtab.aws.admin.preflight.ec2 import note_foreign_instances, resolve_ec2
from trimtab.aws.admin.preflight.ecs import resolve_tasks
from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.admin.preflight.groups import resolve_asg, resolve_service
from trimtab.aws.admin.preflight.pools import resolve_pools
from trimtab.aws.admin.preflight.reservations import check_reservations
from trimtab.aws.admin.preflight.traffic import resolve_traffic
from trimtab.aws.admin.preflight.warm_pool import check_warm_pool
from trimtab.aws.clients import Clients
from trimtab.model.config.compute import Compute
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.model.spec import Spec


@dataclass(frozen=True, slots=True)
class Resolved:
    fleet: Fleet
    zones: Mapping[str, str]
    warnings: tuple[str, ...]
    security_groups: tuple[str, ...] = ()  # the replicas', where they are known
    instance_types: Mapping[str, str] = field(default_factory=dict)  # by pool
    reservation_warnings: tuple[str, ...] = ()  # those of `warnings` that concern reservations
    port_warnings: tuple[str, ...] = ()  # further ones, which concern `endpoint.port`


def resolve(
    fleet: Fleet, clients: Clients, vpc: str | None = None, stack: str = "", earlier: Spec | None = None
) -> Resolved:
    """Pin what could drift, and check the rest against the account. `vpc` and `stack` are the stack's VPC and name.

    `earlier` is the fleet as it is stored, if it is.
    Raises RejectedError with every problem, or PortError if AWS could not be asked.
    """
    found = Findings(clients, vpc or None, stack=stack, earlier=earlier)
    written: dict[str, Any] = {name: getattr(fleet, name) for name in fleet.model_fields_set}
    # A fleet that lists no pools is given one to hold what is looked up: an accelerator, or the warm pool's price.
    pooled = fleet.pools or fleet.capacities or fleet.warm_pool
    if fleet.compute and (base := fleet.compute.owned) and pooled:
        written["compute"], written["pools"] = resolve_pools(found, fleet, base)
        if fleet.warm_pool:
            check_warm_pool(found, fleet)
    else:
        written["compute"] = _resolve_compute(found, fleet)
    written["traffic"] = resolve_traffic(found, fleet)
    # Not model_copy, which would keep what the fleet has cached from its old settings.
    pinned = Fleet.model_construct(**written)
    found.problems += signals.problems(pinned, clients)
    check_credentials(found, pinned)
    reserving = replace(found, warnings=[])
    if pinned.reserves:
        check_reservations(reserving, pinned)
    found.warnings += reserving.warnings
    # Pools that share a setting find the same things.
    if found.problems:
        raise RejectedError(list(dict.fromkeys(found.problems)))
    if pinned.compute and pinned.compute.ec2:
        note_foreign_instances(found, pinned)
    warnings, groups = (tuple(dict.fromkeys(each)) for each in (found.warnings, found.security_groups))
    types = {offer.pool: name for offer in pinned.offers if (name := found.type_of(offer.pool))}
    return Resolved(
        pinned,
        found.zones,
        warnings,
        groups,
        types,
        tuple(reserving.warnings),
        tuple(dict.fromkeys(found.port_doubts)),
    )


def _resolve_compute(found: Findings, fleet: Fleet) -> Compute | None:
    match fleet.compute:
        case Compute(ec2=ec2) if ec2:
            return Compute(ec2=resolve_ec2(found, ec2, ("compute", "ec2")))
        case Compute(ecs_tasks=tasks) if tasks:
            return Compute(ecs_tasks=resolve_tasks(found, fleet, tasks, ("compute", "ecs_tasks")))
        case Compute(ecs_service=service) if service:
            return Compute(ecs_service=resolve_service(found, fleet, service, ("compute", "ecs_service")))
        case Compute(asg=asg) if asg:
            return Compute(asg=resolve_asg(found, fleet, asg, ("compute", "asg")))
    example = "compute: {ec2: {launch_template: NAME, subnets: [subnet-...]}}"
    found.refuse(("compute",), f"is missing, and `apply` needs it; add `{example}`")
    return None
