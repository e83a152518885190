"""Make the fleet match the target, by calling off drains, launching, draining and swapping replicas."""

from collections.abc import Sequence

from trimtab.model.replica import DELETING, OVER_A_LIMIT, UNNEEDED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.draining import call_back, drain, pick_victims, recallable
from trimtab.policy.supply.group_count import removable
from trimtab.policy.supply.launching import disregard_advice
from trimtab.policy.supply.markets import Markets
from trimtab.policy.supply.paid_places import fill_paid_places
from trimtab.policy.supply.replacing import gate_for, release, take_back
from trimtab.policy.supply.rollouts import roll, why_rollout_waits
from trimtab.policy.supply.swaps import raise_level, restore_floors, swap, upsize
from trimtab.policy.supply.unavailable import make_room_for_rollout


def meet(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    if turn.read_only:
        return state
    if turn.spec.retiring:
        return _meet_by_count(turn, state, catalog, sized)
    state = take_back(turn, state, catalog, sized)
    state = roll(turn, state, catalog, sized)
    state = (_meet_by_count if turn.group else _meet_by_launching)(turn, state, catalog, sized)
    return make_room_for_rollout(turn, release(turn, state, catalog, sized), catalog, sized)


def _meet_by_launching(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    state = raise_level(turn, state, catalog)
    members = turn.members(state)
    if len(catalog.offers) == 1 and len(members) == sized.target and not turn.fleet.pools:
        return state
    markets = Markets(turn, catalog, sized)
    state = markets.recall(markets.shrink(state), sized.target - catalog.capacity(members))
    rollout, waits = state.rollout, bool(why_rollout_waits(turn, state, catalog, sized))
    if not rollout.abandoned and not rollout.switched and outdated(rollout, state.replicas):
        state = markets.grow_old_version(state, waits)
    usable = rollout.previous if waits else rollout.usable
    state = markets.grow(state, usable, markets.is_member)
    if state.setbacks and catalog.capacity(turn.members(state)) < min(sized.need, sized.target):
        state = disregard_advice(turn, state)
    state = restore_floors(turn, upsize(turn, state, catalog, sized, usable), catalog, sized)
    return swap(turn, fill_paid_places(turn, state, catalog, sized), catalog, sized, usable)


def _meet_by_count(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """Meet the target only by draining replicas or calling off drains.

    This is for a group, which launches its own replicas, and for a fleet that is being deleted.
    """
    retiring, most = turn.spec.retiring, turn.fleet.replicas.max
    members = [r for r in state.replicas if r.drain is None] if retiring else turn.members(state)
    excess = len(members) - sized.target
    if excess < 0:
        return call_back(turn, state, [replica.id for replica in recallable(turn, state, most)[:-excess]])
    excess = min(excess, removable(turn, state, sized.target)) if turn.group else excess
    if not excess:
        return state
    gate, ordered = gate_for(turn, state, catalog, sized), excess if retiring else len(members) - most

    if turn.router_unread and not retiring:
        ordered = 0

    def may_go(replica: Replica, taken: Sequence[Replica]) -> bool:
        return len(taken) < excess and (gate.lets_out(replica) or len(taken) < ordered)

    victims = pick_victims(turn, catalog, members, excess, may_go)
    return drain(turn, state, victims, DELETING if retiring else OVER_A_LIMIT if ordered > 0 else UNNEEDED)
