"""Adding an owner to a fleet, finding the fleet that an owner has, and taking an owner away."""

from dataclasses import replace
from itertools import chain

from trimtab.model.config.rejection import RejectedError
from trimtab.model.ownership import Owner, Ownership
from trimtab.model.spec import Spec
from trimtab.ports import Store


def owner_in(spec: Spec | None, owner_id: str) -> Owner | None:
    return spec.ownership.find(owner_id) if spec and spec.ownership else None


def owned_by(store: Store, owner_id: str, likely: str = "") -> Spec | None:
    """The owner's fleet. Its name cannot be taken from a request, whose file may be one that was rejected."""
    for name in chain([likely] if likely else [], store.fleets()):
        if (snapshot := store.load(name)) and owner_in(snapshot.spec, owner_id):
            return snapshot.spec
    return None


def with_owner(stored: Spec | None, owner: Owner, forbidden: list[str]) -> Ownership:
    """Raises RejectedError if the fleet has another's owner, or if a new owner would change the `forbidden` fields.

    A rollback only deletes a new resource. It could not undo what that resource had changed in an existing fleet.
    """
    if stored is None:
        return Ownership((owner,))
    old, name = stored.ownership or Ownership((), adopted=True), stored.fleet.name
    if any(each.group != owner.group for each in old.owners):
        text = (
            f"{name} belongs to {old}; choose another name, "
            "or first delete that resource with its option keep-scaling"
        )
        raise RejectedError([(("name",), text)])
    if forbidden and not old.find(owner.id):
        fix = (
            "rename the resource and edit its file in two steps" if old.owners else "`trimtab apply` it first"
        )
        text = (
            f"{name} already exists, and this file differs from it in {', '.join(forbidden)}; "
            f"choose another name, or {fix}"
        )
        raise RejectedError([(("name",), text)])
    return replace(old, owners=(*(each for each in old.owners if each.id != owner.id), owner))


def may_remove(spec: Spec, owner_id: str) -> bool:
    """Only the last owner may, and only if an owner created the fleet."""
    ownership = spec.ownership
    return bool(ownership and not ownership.adopted and [each.id for each in ownership.owners] == [owner_id])


def without_owner(spec: Spec, owner_id: str) -> Spec:
    if spec.ownership is None:
        return spec
    others = tuple(owner for owner in spec.ownership.owners if owner.id != owner_id)
    return replace(spec, ownership=replace(spec.ownership, owners=others) if others else None)
