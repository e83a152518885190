"""The calls that the Terraform module makes: a check during each plan, and a create, an update or a delete.

Terraform saves the input of an update that failed, and would then plan no change. So the input holds a token that the
check gives out. The token is the stored one while the stack has the fleet as the file says, and otherwise a new one.
"""

from collections.abc import Mapping
from secrets import token_hex
from typing import Any

from trimtab.files.fleet_files import FleetFile
from trimtab.manage.applying import Claim
from trimtab.manage.deployment import Deployment
from trimtab.manage.owned import OnDelete, has_gone_by, last_moment, put, release, still_draining
from trimtab.model.ownership import Owner
from trimtab.operate.owners import owned_by, owner_in

Event = Mapping[str, Any]


def handle(deployment: Deployment, event: Event, context: Any) -> dict[str, Any]:
    """An error fails Terraform's run, which shows its message."""
    owner = Owner(event["owner"], event["title"], event["owner"], event.get("token", ""))
    deployment = deployment.signed_by(lambda: owner.title)
    if "tf" not in event:
        return _check(deployment, event, owner)
    on_delete = OnDelete.read(event["on_delete"], "on_delete")
    if event["tf"]["action"] != "delete":
        claim = Claim(owner, is_new=event["tf"]["action"] == "create")
        result = put(deployment, FleetFile.of(event["file"], "file"), claim)
        return {"name": result.file.fleet.name, "warnings": list(result.warnings)}
    spec = owned_by(deployment.ports.store, owner.id)
    if spec and release(deployment, spec, owner.id, on_delete):
        name = spec.fleet.name
        if not has_gone_by(deployment, name, owner.id, last_moment(deployment, context)):
            raise still_draining(name)
    return {}


def _check(deployment: Deployment, event: Event, owner: Owner) -> dict[str, str]:
    """A rejected file is an answer and no error, because Terraform also makes this call before a destroy."""
    try:
        result = put(
            deployment, FleetFile.of(event["file"], "file"), Claim(owner, is_new=False), dry_run=True
        )
    except ValueError as error:
        return {"problem": str(error), "token": ""}
    stored = deployment.ports.store.load(result.file.fleet.name)
    known = owner_in(stored.spec if stored else None, owner.id)
    return {"problem": "", "token": known.mark if known and not result.drifted else token_hex(8)}
