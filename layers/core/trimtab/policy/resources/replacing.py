"""Replace nodes one for one.

The work that runs on a superseded node is not pending, so packing alone would launch nothing in its place.
"""

from collections import Counter
from dataclasses import replace

from trimtab.model.config.offer import Offer, at_size, pool_of, unsized
from trimtab.model.replica import Replica
from trimtab.model.state import Sizing, State
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.capacity.level import build_catalog
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import with_offers
from trimtab.policy.reasons import Code
from trimtab.policy.resources.nodes import Usage, kinds_of, limits_of
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.launching import disregard_advice, launch, launchable
from trimtab.policy.supply.replacing import FAULTS, has_recovered, release
from trimtab.policy.supply.rollouts import roll


def start_replacements(turn: Turn, state: State, catalog: Catalog, most: int) -> State:
    """Advance any rollout, and launch a replacement for each superseded node that has none."""
    if turn.read_only:
        return state
    # The first release did not roll out such fleets. An upgrade must replace nothing, so wait for the next change.
    if state.rollout.moved_at is not None:
        nodes = catalog.capacity(turn.members(state))
        state = roll(turn, state, catalog, Sized(nodes, nodes, Sizing()))
    for replica in filter(has_recovered, state.replicas):
        if _has_place(turn, state, replica, most):
            state = _reinstated(state, replica)
    waiting = {replica.id: replica for replica in state.replicas if replica.superseded}
    state = state.with_replicas(
        lambda r: replace(r, replaces="") if r.replaces and r.replaces not in waiting else r
    )
    served = {*_partners(turn, state), *_resizing(state)}
    for replica in (each for each in waiting.values() if each.id not in served and each.superseded != "fill"):
        state = _launch_partner(turn, state, catalog.offers[replica.offer], replica, most)
    return state


def finish_replacements(
    turn: Turn, state: State, catalog: Catalog, usage: Usage, sized: Sized, placed: bool
) -> State:
    """Drain each superseded node whose replacement carries. `placed` means that the members hold all the demand."""
    if turn.read_only:
        return state
    partners, resizing, members = _partners(turn, state), _resizing(state), turn.members(state)

    def ready(replica: Replica) -> bool:
        if partner := partners.get(replica.id):
            return partner.carries
        used = usage.get(replica.id)
        idle = used is not None and not any(used.values())
        # A node that boots for the warm pool is given no demand, so demand that is left over is no reason to keep it.
        spare = placed or replica.superseded == "fill"
        unneeded = (idle and spare) or not _has_place(turn, state, replica, sized.most)
        return replica.id not in resizing and unneeded and all(member.carries for member in members)

    return release(turn, state, catalog, sized, ready)


def _has_place(turn: Turn, state: State, replica: Replica, most: int) -> bool:
    """Whether a superseded node could be a member again, within the fleet's and its pool's `max`."""
    pools = Counter(pool_of(member.offer) for member in turn.members(state))
    pool = turn.fleet.pools.get(name := pool_of(replica.offer))
    return pools.total() < most and not (pool and pool.max is not None and pools[name] >= pool.max)


def _reinstated(state: State, replica: Replica) -> State:
    return state.with_replicas(lambda r: replace(r, superseded=None) if r.id == replica.id else r)


def _partners(turn: Turn, state: State) -> dict[str, Replica]:
    """Each replacement, by the ID of the node that it replaces."""
    return {r.replaces: r for r in state.replicas if r.replaces and r.in_use(turn.fleet, turn.now)}


def _resizing(state: State) -> set[str]:
    return {resize.replica for resize in state.cluster.resizes if resize.open}


def launch_in_place_of(turn: Turn, state: State, offer: Offer, replica: Replica) -> State:
    """Launch one node as the replacement for `replica`, if the launch limits allow it."""
    launched = launch(turn, state, [(offer, 1)])
    if len(launched.replicas) == len(state.replicas):
        return state
    return replace(launched, replicas=(*state.replicas, replace(launched.replicas[-1], replaces=replica.id)))


def _launch_partner(turn: Turn, state: State, old: Offer, replica: Replica, most: int) -> State:
    """Launch from the node's own pool, or else from the cheapest pool whose nodes have at least its resources."""
    size = unsized(old.key)[1]
    own = [at_size(o, size) if size else o for o in state.rollout.usable if o.pool == old.pool]
    others = [
        offer
        for offer in sorted(state.rollout.usable, key=lambda offer: offer.added_price)
        if offer.pool != old.pool
        and all(offer.resources.get(name, 0) >= n for name, n in old.resources.items())
    ]
    room, budget = limits_of(turn, state, build_catalog(turn, state), most)
    offers = launchable(turn, state, [*own, *others], "a replacement")
    for offer, kind in zip(offers, kinds_of(turn, state, offers), strict=True):
        if room and kind.most and (budget is None or micros(offer.added_price) <= budget):
            return launch_in_place_of(turn, with_offers(state, [offer]), offer, replica)
    if offers:
        capped = budget is not None and all(micros(offer.added_price) > budget for offer in offers)
        text = f"{replica.id} cannot be replaced within {'the cost cap' if capped else 'max'}"
        turn.trail.note("place", Code.COST_CAP if capped else Code.NO_ROOM, text)
    # A node that works stays a member until its replacement can be launched.
    if (own or others) and replica.superseded not in FAULTS and _has_place(turn, state, replica, most):
        state = _reinstated(state, replica)
    return disregard_advice(turn, state)
