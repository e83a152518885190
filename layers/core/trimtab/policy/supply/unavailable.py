"""Let a rollout stop old replicas first, within `rollout.max_unavailable`, when there is no room for new ones."""

from dataclasses import replace

from trimtab.model.config.offer import Offer
from trimtab.model.machine import Refusal
from trimtab.model.replica import OUTDATED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.gate import Gate
from trimtab.policy.capacity.quotas import share_a_quota
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.draining import drain

# The code of a launch that names a full reservation. A launch template can name one without trimtab knowing of it.
_RESERVATION_FULL = "ReservationCapacityExceeded"


def least_during_rollout(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> int:
    """The capacity that a rollout must leave the fleet, even when it has no room."""
    sizes = (catalog.sizes[replica.offer] for replica in outdated(state.rollout, state.replicas))
    return min(sized.need, sized.target) - turn.fleet.rollout.max_unavailable * max(sizes, default=0)


def is_room_kept(turn: Turn, state: State) -> bool:
    """Whether room has been made for a new version that has yet to get a replica, and can now be launched."""
    rollout = state.rollout
    if not rollout.made_room or any(r.offer in rollout.fresh and not r.drain for r in state.replicas):
        return False
    return not all(is_paused(state.setbacks, offer, turn.now) for offer in rollout.current)


def make_room_for_rollout(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    most, old = turn.fleet.rollout.max_unavailable, outdated(state.rollout, state.replicas)
    if not most or state.rollout.abandoned or not old:
        return state
    codes = {reason.code for reason in turn.trail.reasons if reason.stage == "place"}
    if (
        codes.isdisjoint((Code.BACKING_OFF, Code.COST_CAP, Code.NO_ROOM))
        or sized.rising
        or sized.memory.blind_since
    ):
        return state
    room = most - sum(not replica.carries for replica in state.replicas)
    need = least_during_rollout(turn, state, catalog, sized)
    gate, victims = Gate(turn, catalog, state, need, sized.least - most), list[Replica]()
    for replica in sorted((r for r in old if r.carries), key=lambda r: (not r.superseded, r.since)):
        frees = (Code.COST_CAP in codes and not replica.reservation) or any(
            _is_in_the_way(turn, state, catalog.offers[replica.offer], replica, new)
            for new in state.rollout.current
        )
        if len(victims) < room and frees and gate.lets_out(replica):
            victims.append(replica)
    text = f"there is no room for the new version, and max_unavailable is {most}, so these stop first"
    turn.trail.note_replicas("rollout", Code.ROLLING, text, [replica.id for replica in victims])
    state = replace(state, rollout=replace(state.rollout, made_room=True)) if victims else state
    return drain(turn, state, victims, OUTDATED)


def _is_in_the_way(turn: Turn, state: State, old: Offer, replica: Replica, new: Offer) -> bool:
    """Whether the replica holds a place or a share of a quota that `new` is waiting for.

    A zone's lack of capacity does not count: EC2 may give the instance to someone else, and leave the fleet with none.
    """
    setbacks = [s for s in state.setbacks if s.offer == new.key and s.until > turn.now]
    if new.reserved:
        usable = {r.id for r in state.reservations if new.pool in r.pools and r.active and not r.closing}
        return (
            bool(setbacks)
            and replica.reservation in usable
            and all(s.kind == "full" or s.code == _RESERVATION_FULL for s in setbacks)
        )
    if any(s.kind is Refusal.QUOTA for s in setbacks):
        return not replica.reservation and share_a_quota(turn, old, new)
    return old.pool == new.pool and any(s.code == _RESERVATION_FULL for s in setbacks)
