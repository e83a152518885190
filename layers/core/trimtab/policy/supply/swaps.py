"""Swap running replicas for a cheaper mix, when the saving repays the cost of running both during the swap."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica, Superseded
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import MICRO, Catalog, micros
from trimtab.policy.capacity.cheapest_mix import best_mix
from trimtab.policy.capacity.places import within_places
from trimtab.policy.capacity.superseding import supersede
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import is_hung
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.launching import launch
from trimtab.policy.supply.scarcity import is_holding
from trimtab.policy.supply.spot_split import base_of

# The new mix must cover the highest need seen within this many boot times. Otherwise every dip in load would cause a
# swap.
CALM_BOOTS = 6


def swap(turn: Turn, state: State, catalog: Catalog, sized: Sized, usable: Sequence[Offer]) -> State:
    """Launch a cheaper mix and supersede the replicas that it replaces.

    Only on-demand replicas are swapped, because Spot is spread over several pools on purpose.
    """
    fleet, boot_s = turn.fleet, state.boot_s(turn.fleet.boot_time)
    offers = [o for o in catalog.strong_enough(fleet, usable) if o.price and not (o.spot or o.reserved)]
    offers = dependable(turn, state, offers)
    if len(offers) < 2 or state.sizing.blind_since is not None or sized.memory.history is None:
        return state
    if (
        is_holding(turn)
        or not at_rest(turn, state)
        or catalog.capacity(state.replicas) < min(sized.need, sized.target)
    ):
        return state
    since = turn.now - CALM_BOOTS * boot_s
    recent_peak = max((count for at, count in sized.memory.history.highs if at >= since), default=0)
    keys = {offer.key for offer in offers}
    swappable = [
        replica
        for replica in state.replicas
        if replica.offer in keys and not (replica.protected or replica.reservation)
    ]
    others = [
        replica
        for replica in state.replicas
        if replica.offer not in keys or replica.protected or replica.reservation
    ]
    running = Counter(replica.offer for replica in swappable)
    floors = [min(offer.min, running[offer.key]) for offer in offers]
    need = min(
        catalog.capacity(swappable),
        max(sized.target, recent_peak + sized.memory.buffer) - catalog.capacity(others),
    )
    if any(offer.spot for offer in usable):
        need = catalog.capacity(swappable)
    need -= sum(n * catalog.sizes[offer.key] for n, offer in zip(floors, offers, strict=True))
    options = tuple(
        catalog.option(offer, max(0, room_in_pool(turn, state, others, offer) - floor))
        for offer, floor in zip(offers, floors, strict=True)
    )
    fixed = len(others) + sum(floors)
    counts = best_mix(options, max(0, need), max(0, sized.least - fixed), fleet.replicas.max - fixed, None)
    ideal = {offer.key: floor + n for offer, floor, n in zip(offers, floors, counts, strict=True)}

    new = [
        (offer, ideal[offer.key] - running[offer.key])
        for offer in offers
        if ideal[offer.key] > running[offer.key]
    ]
    surplus = running - Counter(ideal)
    old = [r for key, n in surplus.items() for r in [each for each in swappable if each.offer == key][:n]]
    new_cost = sum(micros(offer.price) * n for offer, n in new)
    saving = catalog.cost(old) - new_cost
    overlap = new_cost * boot_s + catalog.cost(old) * fleet.drain.settle
    budget = catalog.budget_left(fleet, state.replicas)
    fits = len(state.replicas) + sum(n for _, n in new) <= fleet.replicas.max
    affordable = budget is None or new_cost <= budget
    if not new or saving <= 0 or saving * fleet.swap.payback < overlap or not fits or not affordable:
        return state
    text = f"swapping {len(old)} for {sum(n for _, n in new)} that save ${saving / MICRO:.2f} an hour"
    turn.trail.note("place", Code.SWAP, text, saving=saving / MICRO)
    return begin_swap(turn, state, old, "swap", new)


def begin_swap(
    turn: Turn, state: State, old: Sequence[Replica], why: Superseded, new: Sequence[tuple[Offer, int]]
) -> State:
    """Supersede `old` and launch `new`, marked as replacements so that `take_back` can tell if none of them comes."""
    replicas = tuple(replace(replica, replaces="") for replica in state.replicas)
    state = launch(turn, supersede(turn, replace(state, replicas=replicas), old, why, room=len(old)), new)
    return state.with_replicas(lambda r: r if r.phase.has_machine else replace(r, replaces=old[0].id))


def room_in_pool(turn: Turn, state: State, replicas: Sequence[Replica], offer: Offer) -> int:
    """How many more the offer's pool may have beside these. A halted rollout can leave two versions in one pool."""
    room = offer.most(turn.fleet.replicas.max) - sum(pool_of(r.offer) == offer.pool for r in replicas)
    return within_places(turn, state, offer, room)


def dependable(turn: Turn, state: State, offers: Sequence[Offer]) -> list[Offer]:
    """The offers that are worth leaving a working replica for: those that are not paused, and have not been failing."""
    failing = {setback.offer for setback in state.setbacks if setback.kind in ("start", "crash")}
    return [o for o in offers if o.key not in failing and not is_paused(state.setbacks, o, turn.now)]


def at_rest(turn: Turn, state: State, overloaded: bool = False) -> bool:
    """Whether every replica carries, none is being replaced, and the replica records are complete.

    For a while after the state is lost, there may be machines that no listing has shown yet. In a fleet that is
    `overloaded`, a replica that fails its health check counts as carrying, unless it is plainly down.
    """

    def works(replica: Replica) -> bool:
        swamped = overloaded and replica.phase is Phase.SERVING and replica.failing_since is not None
        return replica.carries or (swamped and not turn.refuses(replica) and not is_hung(turn, replica))

    serving = all(works(replica) and not replica.superseded for replica in state.replicas)
    return serving and turn.now >= state.launch_after


def raise_level(turn: Turn, state: State, catalog: Catalog) -> State:
    """Supersede the replicas that are weaker than the level, after the level has been raised to meet the need."""
    if not turn.fleet.traffic.shares_evenly or not catalog.scale.mixed:
        return state
    level = max(catalog.sizes.values())
    return supersede(turn, state, [r for r in state.replicas if catalog.sizes[r.offer] < level], "upsize")


def upsize(turn: Turn, state: State, catalog: Catalog, sized: Sized, usable: Sequence[Offer]) -> State:
    """Replace small replicas with larger ones when the fleet is at `max` and still short of capacity."""
    fleet = turn.fleet
    if not catalog.scale.mixed or len(state.replicas) < fleet.replicas.max or sized.most < fleet.replicas.max:
        return state
    if catalog.capacity(state.replicas) >= sized.target or not at_rest(turn, state, overloaded=True):
        return state
    ready, budget = dependable(turn, state, usable), catalog.budget_left(fleet, state.replicas)
    for large in sorted(ready, key=lambda offer: -catalog.sizes[offer.key]):
        old = _outgrown(turn, state, catalog, sized, large)
        affordable = (
            old
            if budget is None or not large.added_price
            else old[: max(0, budget // micros(large.added_price))]
        )
        if affordable:
            text = f"at max and short, so {large.pool} replaces"
            turn.trail.note_replicas("place", Code.SWAP, text, [replica.id for replica in affordable])
            return begin_swap(turn, state, affordable, "upsize", [(large, len(affordable))])
        if old:
            text = f"at max and short, and the cost cap leaves no room to start a {large.pool} first"
            turn.trail.note("place", Code.COST_CAP, text)
    return state


def _outgrown(turn: Turn, state: State, catalog: Catalog, sized: Sized, large: Offer) -> list[Replica]:
    """The replicas to replace with the offer `large`: the smallest first, and at most `rollout.surge` of them."""
    running, sizes = Counter(pool_of(replica.offer) for replica in state.replicas), catalog.sizes
    room = min(turn.fleet.rollout.surge, room_in_pool(turn, state, state.replicas, large))
    lacking = sized.target - catalog.capacity(state.replicas)
    above_base = _above_base(turn, state, catalog, sized)
    may_hold_buffer = large.spot or large.reserved or above_base < 0 or running[large.pool] < large.min
    if not may_hold_buffer and any(offer.spot for offer in state.rollout.usable):
        lacking -= sized.buffer  # on-demand that was launched for the buffer would be drained as surplus
    old: list[Replica] = []
    for replica in sorted(state.replicas, key=lambda each: sizes[each.offer]):
        gain, offer = sizes[large.key] - sizes[replica.offer], catalog.offers[replica.offer]
        added = sizes[large.key] * (not large.spot) - sizes[offer.key] * (
            not offer.spot
        )  # on-demand capacity
        # A replica changes market only towards what the file asks for: the on-demand base, or a pool's `min`.
        towards_base = above_base + added >= 0 if large.spot else above_base < 0
        allowed = offer.spot == large.spot or towards_base or running[large.pool] + len(old) < large.min
        spare = running[offer.pool] > offer.min and not replica.protected
        if allowed and spare and min(gain, lacking, room - len(old)) > 0:
            old.append(replica)
            running[offer.pool] -= 1
            lacking, above_base = lacking - gain, above_base + added
    return old


def _above_base(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> int:
    """The on-demand capacity beyond the on-demand base. It is negative while some of the base is missing."""
    on_demand = catalog.capacity(r for r in state.replicas if not catalog.offers[r.offer].spot)
    return on_demand - min(sized.target, base_of(turn.fleet, catalog, state.rollout.usable))


def restore_floors(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """At `max`, swap one replica for one that the on-demand base or a pool's `min` lacks, if that is no smaller.

    Other pools fill the fleet while launches of these are refused, and then leave no room to launch them.
    """
    fleet, offers, sizes = turn.fleet, catalog.offers, catalog.sizes
    if len(state.replicas) != min(sized.most, fleet.replicas.max) or not at_rest(
        turn, state, overloaded=True
    ):
        return state
    if len(offers) < 2 or (outdated(state.rollout, state.replicas) and not state.rollout.abandoned):
        return state
    running = Counter(pool_of(replica.offer) for replica in state.replicas)
    below_base = _above_base(turn, state, catalog, sized) < 0
    budget = catalog.budget_left(fleet, state.replicas)

    def gives_way(old: Replica, new: Offer) -> bool:
        was = offers[old.offer]
        owed = running[new.pool] < new.min or (was.spot and not new.spot and below_base)
        spare = running[was.pool] > was.min and not old.protected
        return owed and spare and sizes[new.key] >= sizes[was.key]

    for new in sorted(
        dependable(turn, state, state.rollout.usable), key=lambda o: o.added_price / sizes[o.key]
    ):
        old = next((replica for replica in state.replicas if gives_way(replica, new)), None)
        if old is None or room_in_pool(turn, state, state.replicas, new) <= 0:
            continue
        problem = f"at max, and below the minimum for {new.pool}"
        if budget is None or micros(new.added_price) <= budget:
            turn.trail.note_replicas("place", Code.SWAP, f"{problem}, which replaces", [old.id])
            return begin_swap(turn, state, [old], "swap", [(new, 1)])
        turn.trail.note(
            "place", Code.COST_CAP, f"{problem}, and the cost cap leaves no room to start one first"
        )
    return state
