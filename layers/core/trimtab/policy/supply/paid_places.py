"""Move replicas that are billed by the hour into reserved places that have come free."""

from collections import Counter

from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.places import lasts, places_for
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.swaps import CALM_BOOTS, at_rest, begin_swap, dependable, room_in_pool


def fill_paid_places(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    fleet, rollout = turn.fleet, state.rollout
    if (
        not fleet.reserves
        or not at_rest(turn, state)
        or (outdated(rollout, state.replicas) and not rollout.abandoned)
    ):
        return state
    if (
        catalog.capacity(state.replicas) < min(sized.need, sized.target)
        and len(state.replicas) < fleet.replicas.max
    ):
        return state  # a fleet that is short and has room would take the old replicas back
    reserved = [offer for offer in catalog.strong_enough(fleet, rollout.usable) if offer.reserved]
    for offer in dependable(turn, state, reserved):
        # A block that is about to end is not worth two boots.
        free = sum(n for each, _, n in places_for(turn, state, offer) if lasts(turn, state, each, CALM_BOOTS))
        surge = fleet.replicas.max + fleet.rollout.surge - len(state.replicas)
        # The pool's own replicas go on as on-demand when their reservation ends, and are the first to be replaced.
        staying = [replica for replica in state.replicas if replica.reservation or replica.protected]
        room = min(
            room_in_pool(turn, state, staying, offer),
            room_in_pool(turn, state, state.replicas, offer) + fleet.rollout.surge,
        )
        most = min(free, surge, fleet.launch.in_flight, room)
        moves = (
            (_displaced(turn, state, catalog, sized, offer, count), count) for count in range(1, most + 1)
        )
        old, count = max(moves, key=lambda move: (len(move[0]), -move[1]), default=([], 0))
        if old:
            text = f"{offer.pool} has paid places free, so it replaces"
            turn.trail.note_replicas("place", Code.SWAP, text, [replica.id for replica in old])
            return begin_swap(turn, state, old, "swap", [(offer, count)])
    return state


def _displaced(
    turn: Turn, state: State, catalog: Catalog, sized: Sized, new: Offer, count: int
) -> list[Replica]:
    """The replicas outside reservations that `count` more of `new` would make needless, the most costly first."""
    offers, sizes = catalog.offers, catalog.sizes
    spare = max(0, catalog.capacity(state.replicas) - sized.target)
    paid = [replica for replica in state.replicas if not (replica.reservation or replica.protected)]
    if any(sizes[replica.offer] <= spare for replica in paid) and len(state.replicas) > sized.least:
        spare = 0  # it is not for this swap to remove a surplus
    paid.sort(
        key=lambda r: (
            pool_of(r.offer) != new.pool,
            offers[r.offer].spot,
            -offers[r.offer].full_price / sizes[r.offer],
        )
    )
    running = Counter(pool_of(replica.offer) for replica in state.replicas) + Counter({new.pool: count})
    spare, old = spare + count * sizes[new.key], []
    for replica in paid:
        offer = offers[replica.offer]
        if sizes[offer.key] <= spare and running[offer.pool] > offer.min and running.total() > sized.least:
            old.append(replica)
            spare -= sizes[offer.key]
            running[offer.pool] -= 1
    most = min(sized.most, turn.fleet.replicas.max)
    return old if running.total() <= most and running[new.pool] <= new.most(most) else []
