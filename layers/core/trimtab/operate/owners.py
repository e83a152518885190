"""Adding an owner to a fleet, finding the fleet that an owner has, and taking an owner away."""

from collections.abc import Iterator
from dataclasses import replace

from trimtab.model.config.rejection import RejectedError
from trimtab.model.ownership import Owner, Ownership
from trimtab.model.spec import Spec
from trimtab.ports import Store


def owner_in(spec: Spec | None, owner_id: str) -> Owner | None:
    return spec.ownership.find(owner_id) if spec and spec.ownership else None


def owned_by(store: Store, owner_id: str, likely: str = "") -> Spec | None:
    """The owner's fleet. Its name cannot be taken from a request, whose file may be one that was rejected."""

    def names() -> Iterator[str]:
        yield from [likely] if likely else []
        yield from store.fleets()

    for name in names():
        if (snapshot := store.load(name)) and owner_in(snapshot.spec, owner_id):
            return snapshot.spec
    return None


def with_owner(
    stored: Spec | None, owner: Owner, forbidden: list[str], *, inherits: bool = False
) -> Ownership:
    """Raises RejectedError if the fleet has another's owner, or if a new owner would change the `forbidden` fields.

    A rollback only deletes a new resource. It could not undo what that resource had changed in an existing fleet.
    """
    if stored is None:
        return Ownership((owner,), inherited=inherits)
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


def is_last_owner(spec: Spec, owner_id: str) -> bool:
    return spec.ownership is not None and [each.id for each in spec.ownership.owners] == [owner_id]


def without_owner(spec: Spec, owner_id: str) -> Spec:
    if spec.ownership is None:
        return spec
    others = tuple(owner for owner in spec.ownership.owners if owner.id != owner_id)
    return replace(spec, ownership=replace(spec.ownership, owners=others) if others else None)
