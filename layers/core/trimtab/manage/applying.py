"""The whole of `apply`: check fleet files against the account, store them, and run a tick."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

from trimtab.aws.admin.preflight import Resolved, resolve
from trimtab.aws.admin.reach import caller_reads_secrets, try_router
from trimtab.aws.admin.takeover import suspended_for
from trimtab.files.advice import advice
from trimtab.files.fleet_files import FleetFile, for_each
from trimtab.manage.deployment import Deployment, Warn
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.model.machine import Power
from trimtab.model.ownership import Owner, Ownership
from trimtab.model.releases import unknown_to
from trimtab.model.spec import Spec
from trimtab.operate.apply import Applied, Change, apply, same_owners
from trimtab.operate.owners import with_owner
from trimtab.ports import Snapshot, Store


class Claim(NamedTuple):
    owner: Owner
    is_new: bool  # the resource is being created, so a rollback would delete it
    inherits: bool = False  # the fleet's group, or some of its machines, are there already


@dataclass(frozen=True, slots=True)
class Result:
    file: FleetFile
    applied: Applied
    tick: Mapping[str, Any] | None
    warnings: tuple[str, ...]
    security_groups: tuple[str, ...]  # the replicas', where they are known

    @property
    def drifted(self) -> bool:
        """Whether the stack lacked the fleet, or had it with other settings than the file's."""
        return self.applied.created or bool(_stated(self.file.fleet, self.applied.changes))


def apply_files(
    deployment: Deployment,
    files: Sequence[FleetFile],
    warn: Warn,
    *,
    dry_run: bool = False,
    claim: Claim | None = None,
) -> Iterator[Result]:
    """Check every file, and only then store and yield each in turn. `warn` hears what cannot wait for a result.

    Raises FleetFilesError, with nothing changed, if a check fails. If a fleet changes between its check and its turn,
    that turn may still raise FleetFileError.
    """
    rehearsal, sources = cast(Store, _Rehearsal(deployment.ports.store)), dict[str, FleetFile]()

    def check(file: FleetFile) -> tuple[Resolved, Applied]:
        with file.located():
            if (first := sources.setdefault(file.fleet.name, file)) is not file:
                raise RejectedError([(("name",), f"is also the name in {first.source}; give each its own")])
            resolved = _resolve(deployment, file.fleet)
            return resolved, _store(deployment, rehearsal, file, resolved, claim)

    checked = for_each(files, check)
    for _, planned in checked:
        if claim is None and planned.changes and (ownership := planned.spec.ownership):
            warn(f"{planned.spec.fleet.name} belongs to {ownership}, whose next update will undo this change")
    for file, (resolved, planned) in zip(files, checked, strict=True):
        applied = planned
        if not dry_run:
            if claim and planned.created:
                claim = claim._replace(inherits=_runs_already(deployment, planned.spec))
            with file.located():
                applied = _store(deployment, deployment.ports.store, file, resolved, claim)
        idle = dry_run or applied.outcome == "unchanged"
        tick = None if idle else deployment.tick_soon(file.fleet.name, warn)
        warnings = (
            *advice(resolved.fleet),
            *resolved.warnings,
            *resolved.port_warnings,
            *_unreached_router(deployment, resolved.fleet),
        )
        yield Result(file, applied, tick, tuple(dict.fromkeys(warnings)), resolved.security_groups)


def _resolve(deployment: Deployment, fleet: Fleet) -> Resolved:
    stored, stack = deployment.ports.store.load(fleet.name), deployment.stack
    resolved = resolve(fleet, deployment.clients, stack.vpc, stack.name, stored.spec if stored else None)
    _keep_it_scaled(deployment, fleet, stored)
    if unknown := list(unknown_to(stack.version, resolved.fleet)):
        raise RejectedError(
            (place, f"the stack cannot read {what}: {stack.upgrade}") for place, what in unknown
        )
    return resolved


def _store(
    deployment: Deployment, store: Store, file: FleetFile, resolved: Resolved, claim: Claim | None
) -> Applied:
    def own(stored: Spec | None, changes: Sequence[Change]) -> Ownership | None:
        if claim is None:
            return same_owners(stored, changes)
        forbidden = _stated(file.fleet, changes) if claim.is_new else []
        return with_owner(stored, claim.owner, forbidden, inherits=claim.inherits)

    return apply(
        store, resolved.fleet, resolved.zones, deployment.ports.clock(), resolved.instance_types, own
    )


def _runs_already(deployment: Deployment, spec: Spec) -> bool:
    if spec.fleet.compute and not spec.fleet.compute.owned:
        return True
    return any(
        each.power is not Power.TERMINATED for each in deployment.ports.compute(spec).listing().machines
    )


def _stated(fleet: Fleet, changes: Sequence[Change]) -> list[str]:
    """The changed fields, less the prices that the file leaves to AWS. Those move by themselves."""
    priced = {f"pools.{name}.price" for name, pool in fleet.pools.items() if pool.price}
    fields = (change.field for change in changes)
    return [f for f in fields if f in priced or not (f.startswith("pools.") and f.endswith(".price"))]


def _keep_it_scaled(deployment: Deployment, fleet: Fleet, stored: Snapshot | None) -> None:
    """The file that `init` wrote still says shadow after a takeover."""
    if fleet.mode != "shadow" or not stored or stored.spec.fleet.mode != "active":
        return
    if suspended_for(deployment.clients, stored.spec.fleet, deployment.stack.name):
        text = (
            "AWS's own scaling is suspended, so in shadow mode nothing would scale the group; "
            f"write `mode: active`, or run `trimtab handback {fleet.name}` first"
        )
        raise RejectedError([(("mode",), text)])


class _Rehearsal:
    """The part of a store that `apply` uses, without its one write. New fleets count towards the stack's limit."""

    def __init__(self, store: Store) -> None:
        self._store, self.load, self._added = store, store.load, dict[str, float]()

    def fleets(self) -> Mapping[str, float]:
        return {**self._store.fleets(), **self._added}

    def put_spec(self, spec: Spec) -> bool:
        self._added[spec.fleet.name] = spec.fleet.interval
        return True


def _unreached_router(deployment: Deployment, fleet: Fleet) -> list[str]:
    """Only a warning, since the router may be deployed after its fleet."""
    if not (fleet.traffic.model_router and caller_reads_secrets(deployment.clients, fleet)):
        return []
    problem = try_router(deployment.ports, fleet).problem
    if "AccessDenied" in problem:  # the caller may not invoke the probe, which says nothing of the router
        return []
    return [f"scale-in is held until every copy of the router answers: {problem}"] if problem else []
