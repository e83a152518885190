"""Storing a new revision of a fleet, undoing a rollout, overriding a fleet, and retiring it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import ValidationError

from trimtab.control.dispatch import MOST_FLEETS
from trimtab.files.as_written import as_written
from trimtab.model.config.compute import Compute
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer, pool_of, version_of
from trimtab.model.config.pools import Pool
from trimtab.model.config.rejection import Place, RejectedError, field_name
from trimtab.model.config.routers import ModelRouter
from trimtab.model.overrides import Overrides, signed
from trimtab.model.ownership import Ownership
from trimtab.model.spec import Spec
from trimtab.operate.pins import pin_conflict
from trimtab.operate.specs import MOST_TRIES, contended, edit_spec
from trimtab.ports import Snapshot, Store


class Change(NamedTuple):
    field: str
    before: Any
    after: Any


@dataclass(frozen=True, slots=True)
class Applied:
    spec: Spec
    created: bool = False
    changes: tuple[Change, ...] = ()
    rolls_out: bool = False  # the launch settings differ from those of the previous revision

    @property
    def outcome(self) -> str:
        return "created" if self.created else "updated" if self.changes else "unchanged"


def same_owners(stored: Spec | None, _: Sequence[Change]) -> Ownership | None:
    return stored.ownership if stored else None


def apply(
    store: Store,
    fleet: Fleet,
    zones: Mapping[str, str],
    now: float,
    instance_types: Mapping[str, str] | None = None,
    own: Callable[[Spec | None, Sequence[Change]], Ownership | None] = same_owners,
) -> Applied:
    """Store `fleet` as the next revision, unless it equals the current one.

    `own` gives the fleet's ownership, from the stored spec and the changes to it.
    Raises RejectedError, and stores nothing, if the change is not allowed.
    """
    for _ in range(MOST_TRIES):
        snapshot = store.load(fleet.name)
        revision = snapshot.spec.revision + 1 if snapshot else 1
        spec = Spec(fleet, revision, now, dict(zones), instance_types=dict(instance_types or {}))
        changes = changes_between(snapshot.spec, spec) if snapshot else ()
        spec, rolls_out = replace(spec, ownership=own(snapshot.spec if snapshot else None, changes)), False
        if snapshot and not changes and spec.ownership != snapshot.spec.ownership:
            spec = replace(snapshot.spec, revision=revision, applied_at=now, ownership=spec.ownership)
        elif snapshot:
            if not changes:
                return Applied(snapshot.spec)
            if problems := [*_stranding(snapshot, fleet), *_pin_problems(snapshot.spec, fleet, now)]:
                raise RejectedError(problems)
            rolls_out = versions(snapshot.spec.fleet) != versions(fleet)
            before = snapshot.spec.fleet if rolls_out and _has_worked(snapshot) else None
            before = before or snapshot.spec.before_rollout
            spec = replace(spec, before_rollout=before, overrides=snapshot.spec.overrides.at(now))
        elif len(store.fleets()) >= MOST_FLEETS:
            text = f"a stack holds at most {MOST_FLEETS} fleets; delete one, or use another account or Region"
            raise RejectedError([(("name",), text)])
        if store.put_spec(spec):
            return Applied(spec, snapshot is None, changes, rolls_out)
    raise contended(fleet.name)


def can_undo(spec: Spec) -> bool:
    before = spec.before_rollout
    return before is not None and not spec.retiring and versions(before) != versions(spec.fleet)


def undone(spec: Spec) -> Fleet:
    """Return the current fleet with the launch settings that it had before its last rollout. Raises RejectedError."""
    today, before = spec.fleet, spec.before_rollout
    if spec.retiring:
        raise RejectedError([(("rollout",), "the fleet is being deleted; apply its file to keep it")])
    if before is None or not can_undo(spec):
        raise RejectedError(
            [(("rollout",), "there is no earlier version; apply a file with the one you want")]
        )
    compute = as_written(before.compute) if before.compute else {}
    if today.compute and (owned := today.compute.owned) and today.compute.kind in compute:
        compute[today.compute.kind]["subnets"] = owned.subnets or compute[today.compute.kind]["subnets"]
    pools = {o.pool: as_written(_pool_undone(o, before, today)) for o in before.offers if before.pools}
    try:
        return Fleet.model_validate(as_written(today) | {"compute": compute or None, "pools": pools})
    except ValidationError as error:
        problems = [(each["loc"], each["msg"].removeprefix("Value error, ")) for each in error.errors()]
        raise RejectedError((place or ("pools",), text) for place, text in problems) from error


def _pool_undone(offer: Offer, before: Fleet, today: Fleet) -> Pool:
    """Return the pool as it was before the rollout, but with its current bounds, subnets and target group.

    Capacity, price and reservations describe the hardware, so they are reverted only if the hardware is.
    """
    old, now = before.pools[offer.pool], next((o for o in today.offers if o.pool == offer.pool), None)
    if now is None or not today.pools:
        return old
    kept = ["min", "max", "subnets", "target_group"]
    if _hardware(offer) == _hardware(now):
        kept += ["capacity", "price", "reservations", "reservation_group"]
    return old.model_copy(update={key: getattr(today.pools[offer.pool], key) for key in kept})


def _hardware(offer: Offer) -> tuple[object, ...]:
    return (offer.spot, *(getattr(offer.settings, key, None) for key in ("instance_type", "cpu", "memory")))


def retire(store: Store, name: str, now: float) -> Spec | None:
    """Mark the fleet so that ticks drain every replica and then remove it. Returns None if there is no such fleet."""
    edit = edit_spec(store, name, now, lambda spec: replace(spec, retiring=True))
    return edit[1] if edit else None


def override(
    store: Store, name: str, now: float, change: Callable[[Spec, Overrides], Overrides]
) -> Overrides | None:
    """Call `change` on the overrides in force, and store its result.

    Returns the overrides that were in force before the change, or None if there is no such fleet.
    """

    def changed(spec: Spec) -> Spec:
        old = spec.overrides.at(now)
        new = change(spec, old)
        return spec if new == old else replace(spec, overrides=new)

    edit = edit_spec(store, name, now, changed)
    return edit[0].overrides.at(now) if edit else None


def _pin_problems(spec: Spec, fleet: Fleet, now: float) -> Iterator[tuple[Place, str]]:
    """Yield a problem if the new fleet's limits would not allow the pin that is in force."""
    if (pin := spec.overrides.at(now).pin) and (conflict := pin_conflict(fleet, pin.count)):
        place, text = conflict
        yield (
            place,
            f"the fleet is pinned at {pin.count}{signed(pin)}, and {text}; run `trimtab unpin {fleet.name}` first",
        )


def versions(fleet: Fleet) -> set[str]:
    return {version_of(offer.key) for offer in fleet.offers}


def _has_worked(snapshot: Snapshot) -> bool:
    """Whether the stored version has worked, and so is one that a later undo may return to.

    A version that no tick has yet started to roll out does not count.
    """
    if snapshot.state is None:
        return True
    rollout = snapshot.state.rollout
    seen = {version_of(offer.key) for offer in rollout.current}
    return rollout.proven and not rollout.abandoned and (not seen or seen == versions(snapshot.spec.fleet))


def _stranding(snapshot: Snapshot, fleet: Fleet) -> Iterator[tuple[Place, str]]:
    """Yield a problem for each changed setting that would strand existing replicas.

    Ticks and drains use the current settings, so they would lose track of replicas created under the old ones.
    """
    if snapshot.state is not None and not snapshot.state.replicas:  # a lost state may hide replicas
        return
    old = snapshot.spec.fleet
    text = (
        "cannot change while the fleet has replicas, which would stay under the old setting; "
        f"apply the file under a new name, then run `trimtab delete {fleet.name} --drain`"
    )
    if _router(old) != _router(fleet) and not _follows_group(old, fleet):
        yield ("traffic",), text
    if old.endpoint.port != fleet.endpoint.port:
        yield ("endpoint", "port"), text
    if old.compute and fleet.compute and (moved := _moved(old.compute, fleet.compute)):
        yield ("compute", *moved), text
    if old.traffic == fleet.traffic:
        yield from _stranded_pools(snapshot, fleet)


def _router(fleet: Fleet) -> dict[str, Any]:
    """Which router the fleet has. Its copies may come and go, and ticks add the replicas to a new one."""
    unnamed = dict.fromkeys(("vllm_router", "sglang_gateway"), ModelRouter.reached_by)
    return fleet.traffic.model_dump(exclude=unnamed)


def _follows_group(old: Fleet, new: Fleet) -> bool:
    """Whether the change of router is one that the fleet's group has made by itself, which strands nothing."""
    return old.traffic.group_routes or (new.traffic.group_routes and not old.traffic.we_route)


def _stranded_pools(snapshot: Snapshot, fleet: Fleet) -> Iterator[tuple[Place, str]]:
    old, state = snapshot.spec.fleet, snapshot.state
    keys = [*(r.offer for r in state.replicas), *(each.offer for each in state.launches)] if state else []
    for offer in old.offers:
        group = old.pools[offer.pool].target_group if old.pools else None
        if not group or (state and offer.pool not in map(pool_of, keys)):
            continue
        # A pool that is only renamed keeps its replicas.
        renamed = (new.pool for new in fleet.offers if version_of(new.key) == version_of(offer.key))
        successor = offer.pool if offer.pool in fleet.pools else next(renamed, "")
        if successor not in fleet.pools or fleet.pools[successor].target_group != group:
            text = (
                f"pool {offer.pool} has replicas in {group}, so that target group cannot be moved or removed; "
                "apply the pool with `max: 0` first, and wait for them to drain"
            )
            yield (("pools", successor, "target_group") if successor else ("pools",)), text


def _moved(old: Compute, new: Compute) -> Place:
    """The first setting whose change would take the replicas out of the fleet's listing."""
    if old.kind != new.kind:
        return (new.kind,)
    before, after = getattr(old, old.kind), getattr(new, new.kind)
    changed = (key for key in before.found_by if getattr(before, key) != getattr(after, key))
    return next(((new.kind, key) for key in changed), ())


def changes_between(before: Spec, after: Spec) -> tuple[Change, ...]:
    return tuple(_differences(_comparable(before), _comparable(after)))


def _comparable(spec: Spec) -> dict[str, Any]:
    """The instance types are left out, since they follow from the pinned launch settings."""
    # Pools with no price are tried in the file's order, so a new order of those is a change.
    unpriced = [offer.pool for offer in spec.fleet.offers if not offer.price]
    order = {"order of the pools with no price": ", ".join(unpriced)} if len(unpriced) > 1 else {}
    return {**as_written(spec.fleet), **order, "zones": dict(spec.zones), "retiring": spec.retiring}


def _differences(before: Any, after: Any, place: Place = ()) -> Iterator[Change]:
    if isinstance(before, dict) and isinstance(after, dict):
        for key in before | after:
            yield from _differences(before.get(key), after.get(key), (*place, key))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _differences(old, new, (*place, index))
    elif before != after:
        yield Change(field_name(place), before, after)
