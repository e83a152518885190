"""The life of a fleet that a CloudFormation or Terraform resource owns. Every step is safe to repeat."""

from dataclasses import replace
from enum import StrEnum
from time import sleep
from typing import Any

from trimtab.aws.runtime.telemetry import logger
from trimtab.files.fleet_files import FleetFile
from trimtab.manage.applying import Claim, Result, apply_files
from trimtab.manage.deployment import Deployment
from trimtab.model.config.rejection import RejectedError
from trimtab.model.ownership import Ownership
from trimtab.model.spec import Spec
from trimtab.operate.owners import is_last_owner, owned_by, owner_in, without_owner
from trimtab.operate.specs import edit_spec
from trimtab.operate.stopped import close_warm_pool
from trimtab.ports import PortError

POLL_S = 5
# A wait ends this long before the function would, which leaves time for one more read and for the answer.
SPARE_S = 60


class OnDelete(StrEnum):
    DRAIN = "drain"
    KEEP_RUNNING = "keep-running"  # forget the fleet, and leave its replicas
    KEEP_SCALING = "keep-scaling"  # leave the fleet in the stack, with no owner

    @classmethod
    def read(cls, value: object, setting: str) -> "OnDelete":
        if value not in list(cls):
            raise ValueError(f"{setting} is {value!r}; write one of {', '.join(cls)}")
        return cls(str(value))

    def undoing_creation(self, ownership: Ownership) -> "OnDelete":
        """What a delete may do if it only rolls a create back."""
        if ownership.adopted or self is OnDelete.KEEP_SCALING:
            return OnDelete.KEEP_SCALING
        return OnDelete.KEEP_RUNNING if ownership.inherited else self


def log(text: str) -> None:
    logger().warning("fleet", text=text)


def put(deployment: Deployment, file: FleetFile, claim: Claim, *, dry_run: bool = False) -> Result:
    """Create or update the owner's fleet. Raises ValueError, with nothing changed, if the file is rejected."""
    owned = owned_by(deployment.ports.store, claim.owner.id, file.fleet.name)
    with file.located():
        if owned and (name := owned.fleet.name) != file.fleet.name:
            text = (
                f"cannot change from {name}, whose replicas would be drained before any new one had booted; "
                "add a second resource with the new name, and remove this one once that serves"
            )
            raise RejectedError([(("name",), text)])
    (result,) = apply_files(deployment, [file], log, dry_run=dry_run, claim=claim)
    for warning in result.warnings:
        log(warning)
    return result


def release(deployment: Deployment, spec: Spec, owner_id: str, on_delete: OnDelete) -> bool:
    """Give up the owner's fleet. Returns whether its replicas are now to drain. Raises PortError."""
    ports, name = deployment.ports, spec.fleet.name

    def released(latest: Spec) -> Spec:
        if on_delete is OnDelete.KEEP_SCALING or not is_last_owner(latest, owner_id):
            return without_owner(latest, owner_id)
        if on_delete is OnDelete.KEEP_RUNNING:
            return latest
        if (pause := latest.overrides.at(ports.clock()).pause) and pause.scope == "all":
            raise PortError(
                f"{name} is paused, so it cannot drain; run `trimtab resume {name}`, and try again"
            )
        return replace(latest, retiring=True)

    edit_spec(ports.store, name, ports.clock(), released)
    snapshot = ports.store.load(name)
    if snapshot is None or not is_last_owner(snapshot.spec, owner_id):
        return False
    # No tick would terminate the stopped instances of a fleet that is forgotten, or that is in shadow mode.
    if on_delete is OnDelete.KEEP_RUNNING or snapshot.spec.fleet.mode == "shadow":
        close_warm_pool(ports, snapshot)
    if on_delete is OnDelete.KEEP_RUNNING:
        ports.store.remove(name)
        return False
    deployment.tick_soon(name, log)
    return True


def has_gone_by(deployment: Deployment, name: str, owner_id: str, until: float) -> bool:
    """Wait for ticks to drain a released fleet and forget it. Raises PortError if its deletion is called off."""
    while (snapshot := deployment.ports.store.load(name)) and owner_in(snapshot.spec, owner_id):
        if not snapshot.spec.retiring:
            raise PortError(f"{name} was applied again, which called off its deletion")
        if deployment.ports.clock() >= until:
            return False
        sleep(POLL_S)
    return True


def last_moment(deployment: Deployment, context: Any) -> float:
    """The time at which this call of the function must stop waiting."""
    return deployment.ports.clock() + float(context.get_remaining_time_in_millis()) / 1000 - SPARE_S


def still_draining(name: str) -> PortError:
    return PortError(
        f"{name} is still draining, and goes on doing so; "
        f"delete it again once `trimtab status {name}` no longer finds it"
    )
