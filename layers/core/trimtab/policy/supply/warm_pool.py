"""Stock the warm pool: choose the drains that end in a stop, and launch instances until the pool has its `min`."""

from dataclasses import replace
from itertools import takewhile

from trimtab.model.config.offer import Offer
from trimtab.model.lifecycle import LISTING_LAG_S, LONGEST_TICK_S
from trimtab.model.machine import Machine, Power
from trimtab.model.replica import FILLS_WARM_POOL, OVER_A_LIMIT, UNNEEDED, Drain, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import ANYWHERE, FILL_FAILED, STOP_FAILED, is_paused, with_failure
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.capacity.places import places_for
from trimtab.policy.capacity.warm import most_parked, spare_parked, why_not_kept
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.launching import launch_for_warm_pool
from trimtab.policy.supply.scarcity import is_holding
from trimtab.policy.supply.swaps import room_in_pool


def stock_warm_pool(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    if turn.read_only or not (turn.fleet.warm_pool or any(map(_parks, state.replicas))):
        return state
    return _fill(turn, _choose_stops(turn, state), catalog, sized)


def _parks(replica: Replica) -> bool:
    return replica.drain is not None and replica.drain.parks


def _choose_stops(turn: Turn, state: State) -> State:
    """Mark as many drains as the pool has room for. The mark is taken off again if its instance turns out unfit."""
    drains = [(replica, replica.drain) for replica in state.replicas if replica.drain]
    if not drains:
        return state
    machines, setbacks = (
        {machine.id: machine for machine in turn.observation.listing.machines},
        state.setbacks,
    )
    room, chosen = most_parked(turn) - len(spare_parked(state)), set[str]()
    for replica, drain in sorted(drains, key=lambda each: not each[1].parks):
        if drain.parks and _stop_has_failed(turn, drain):
            message = drain.stop_error or "it did not stop"
            setbacks = with_failure(setbacks, "warm", replica.offer, ANYWHERE, STOP_FAILED, message, turn.now)
        elif len(chosen) < room and _is_fit(turn, state, replica, drain, machines.get(replica.id)):
            chosen.add(replica.id)
        elif _fill_has_failed(turn, replica, drain):
            message = "it failed its health check" if replica.failing_since else "it got a notice"
            setbacks = with_failure(setbacks, "warm", replica.offer, ANYWHERE, FILL_FAILED, message, turn.now)

    def marked(replica: Replica) -> Replica:
        drain, parks = replica.drain, replica.id in chosen
        return (
            replace(replica, drain=replace(drain, parks=parks)) if drain and drain.parks != parks else replica
        )

    return replace(state.with_replicas(marked), setbacks=setbacks)


def _stop_has_failed(turn: Turn, drain: Drain) -> bool:
    patience_s = LONGEST_TICK_S if drain.stop_error else 2 * LISTING_LAG_S
    return drain.stopping_since is not None and turn.now - drain.stopping_since > patience_s


def _fill_has_failed(turn: Turn, replica: Replica, drain: Drain) -> bool:
    """Whether an instance that was launched for the pool has just become unfit for it. The next one may well too."""
    unfit = replica.at_risk or replica.failing_since is not None
    return replica.cause == FILLS_WARM_POOL and unfit and (drain.parks or drain.started_at == turn.now)


def _is_fit(turn: Turn, state: State, replica: Replica, drain: Drain, machine: Machine | None) -> bool:
    """Whether it has passed a health check, left only for lack of load, and could be started again."""
    reserved = any(offer.reserved for offer in state.rollout.offers if offer.key == replica.offer)
    if why_not_kept(turn, state, replica.offer, replica.zone, replica.reservation if reserved else ""):
        return False
    if machine and machine.power is Power.STOPPED and not machine.parked:
        return False  # someone else got there first
    if drain.stopping_since is not None:
        return drain.parks  # the stop itself makes its agent send a notice
    unneeded = replica.cause in (UNNEEDED, OVER_A_LIMIT, FILLS_WARM_POOL) and not replica.at_risk
    # EC2 refuses to stop an instance that is still pending.
    worked = replica.served or bool(replica.restarted_at and machine and machine.power is Power.RUNNING)
    return unneeded and worked and replica.failing_since is None


def _fill(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """Launch what the pool lacks of its `min`, but only while the fleet itself lacks nothing."""
    fleet = turn.fleet
    if not (fleet.warm_pool and fleet.warm_pool.min) or turn.spec.retiring or turn.now < state.launch_after:
        return state
    members, rollout = turn.members(state), state.rollout
    short = sized.need > sized.target if fleet.demand else catalog.capacity(members) < sized.target
    if short or is_holding(turn) or (outdated(rollout, state.replicas) and not rollout.abandoned):
        return state
    filling = sum(replica.superseded == "fill" for replica in state.replicas)
    stock = len(spare_parked(state)) + sum(map(_parks, state.replicas)) + filling
    # Instances that `max` would never let the fleet start are of no use.
    count = min(fleet.warm_pool.min, fleet.replicas.max - len(members)) - stock
    count = min(count, fleet.replicas.max - len(state.replicas))
    if fleet.demand or any(offer.spot for offer in rollout.usable):
        count = min(
            count, fleet.rollout.surge - filling
        )  # such a fleet does not take them over when it grows
    budget = catalog.budget_left(fleet, state.replicas)
    for offer in _offers_to_fill_from(turn, state, catalog) if count > 0 else ():
        most = min(count, _room_to_fill(turn, state, offer))
        if budget is not None and offer.added_price:
            most = min(most, budget // micros(offer.added_price))
        if most > 0:
            return launch_for_warm_pool(turn, state, offer, most)
    return state


def _offers_to_fill_from(turn: Turn, state: State, catalog: Catalog) -> list[Offer]:
    """The on-demand offers, best value first, less any that have had trouble.

    A fill that kept failing would lengthen the pauses that a real need then has to wait for.
    """
    troubled = {s.offer for s in state.setbacks if s.kind != "warm"}
    offers = (o for o in catalog.strong_enough(turn.fleet, state.rollout.usable) if not o.spot and o.settings)
    sound = (o for o in offers if o.key not in troubled and not is_paused(state.setbacks, o, turn.now))
    ranked = sorted(sound, key=lambda offer: offer.added_price / catalog.sizes[offer.key])
    # Wait for the best offer's warm pool to work again. A more expensive instance would stay in the pool for good.
    paused = {s.offer for s in state.setbacks if s.kind == "warm" and s.until > turn.now}
    return list(takewhile(lambda offer: offer.key not in paused, ranked))


def _room_to_fill(turn: Turn, state: State, offer: Offer) -> int:
    """How many more of the offer could be started later, beside those that are already parked."""
    room = room_in_pool(turn, state, state.replicas, offer)
    if offer.reserved:
        room = min(
            room, sum(free for each, _, free in places_for(turn, state, offer) if each.kind == "ordinary")
        )
    return room - sum(each.offer == offer.key for each in spare_parked(state))
