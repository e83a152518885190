"""Keep the records of the warm pool in step with AWS's listing, and choose the instances to discard."""

from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.offer import version_of
from trimtab.model.lifecycle import LISTING_LAG_S, LONGEST_TICK_S
from trimtab.model.machine import Machine, Power
from trimtab.model.parked import Parked
from trimtab.model.replica import DELETING
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import STOP_FAILED
from trimtab.policy.capacity.warm import most_parked, spare_parked, why_not_kept
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code

LONGEST_STOP_S = 1800


def follow_parked(turn: Turn, state: State, machines: Mapping[str, Machine]) -> State:
    """An instance is parked if it is stopped and has trimtab's mark. Someone else's stop leaves no mark."""
    marked = [machine for machine in machines.values() if machine.parked and machine.power is Power.STOPPED]
    if not marked and not state.parked:
        return state
    replicas = {replica.id for replica in state.replicas}
    known = replicas | {each.id for each in state.parked}
    new = [parked for m in marked if m.id not in known and (parked := _new_record(turn, state, m))]
    turn.trail.note_replicas("lifecycle", Code.PARKED, "now in the warm pool", [each.id for each in new])
    followed = (_followed(turn, state, each, machines.get(each.id)) for each in (*state.parked, *new))
    kept = tuple(each for each in followed if each and each.id not in replicas)
    # Whatever has left the pool and runs must be adopted, which its record as a gone replica would prevent.
    left = {each.id for each in state.parked} - {each.id for each in kept}
    running = {
        name for name in left & machines.keys() if machines[name].power in (Power.PENDING, Power.RUNNING)
    }
    stoppable = {each.offer for each in new}
    return replace(
        state,
        parked=kept,
        gone=tuple(replica for replica in state.gone if replica.id not in running),
        setbacks=tuple(s for s in state.setbacks if not (s.code == STOP_FAILED and s.offer in stoppable)),
    )


def _new_record(turn: Turn, state: State, machine: Machine) -> Parked | None:
    gone = next((replica for replica in reversed(state.gone) if replica.id == machine.id), None)
    if gone is None:
        return Parked(machine.id, machine.offer, machine.zone, turn.now)
    if not (gone.drain and gone.drain.parks) and turn.now - gone.since <= LISTING_LAG_S:
        return None  # it has been terminated, and the listing is stale
    reserved = any(offer.reserved for offer in state.rollout.offers if offer.key == gone.offer)
    return Parked(
        machine.id, gone.offer, machine.zone, turn.now, reservation=gone.reservation if reserved else ""
    )


def _followed(turn: Turn, state: State, parked: Parked, machine: Machine | None) -> Parked | None:
    age_s = turn.now - parked.since
    if machine and machine.power is Power.TERMINATED:
        return None
    if machine and machine.power is Power.STOPPED:
        # A slow drain or tick may still repeat the stop, which must not meet an instance that was started meanwhile.
        ready = machine.returnable and machine.parked and age_s >= LONGEST_TICK_S
        stuck = age_s > LONGEST_STOP_S and not (ready or parked.ready)
        why = parked.discarded or ("it has not stopped, or has lost its tag" if stuck else "")
        return replace(parked, ready=ready, protected=machine.protected, discarded=why)
    being_started = any(launch.instance == parked.id for launch in state.launches)
    maybe_stale = age_s <= LISTING_LAG_S or turn.now < state.launch_after
    return replace(parked, ready=False) if being_started or (maybe_stale and not parked.discarded) else None


def choose_discards(turn: Turn, state: State) -> State:
    """Mark the parked instances that are of no use, and then the oldest of those above `warm_pool.max`."""
    if not state.parked or turn.read_only or turn.now < state.launch_after:
        return state
    state = replace(state, parked=tuple(_in_renamed_pool(state, each) for each in state.parked))
    spare = spare_parked(state)
    causes = {each.id: why_not_kept(turn, state, each.offer, each.zone, each.reservation) for each in spare}
    useful = sorted((each for each in spare if not causes[each.id]), key=lambda each: -each.since)
    over = DELETING if turn.spec.retiring else "the warm pool is above its max"
    causes |= {each.id: over for each in useful[most_parked(turn) :]}
    causes = {each.id: causes[each.id] for each in spare if causes[each.id] and not each.protected}
    for cause in sorted(set(causes.values())):
        ids = [name for name in causes if causes[name] == cause]
        turn.trail.note_replicas("victims", Code.DISCARD, f"terminating from the warm pool, as {cause}", ids)
    return discarding(state, causes)


def discarding(state: State, causes: Mapping[str, str]) -> State:
    parked = (
        replace(each, discarded=causes[each.id]) if each.id in causes else each for each in state.parked
    )
    return replace(state, parked=tuple(parked))


def _in_renamed_pool(state: State, parked: Parked) -> Parked:
    """The pool's name in an instance's tag is the one under which it was launched."""
    offers = state.rollout.offers
    if any(offer.key == parked.offer for offer in offers):
        return parked
    alike = (o for o in offers if version_of(o.key) == version_of(parked.offer))
    key = next((o.key for o in alike if o.reserved == bool(parked.reservation)), parked.offer)
    return replace(parked, offer=key)
