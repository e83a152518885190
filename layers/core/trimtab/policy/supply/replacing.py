"""The second half of the one way to replace a replica: drain a superseded one once the gate lets it go."""

from collections import Counter
from collections.abc import Callable

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.replica import BLOCK_ENDS, FILLS_WARM_POOL, OUTDATED, Replica, Superseded
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.gate import Gate
from trimtab.policy.capacity.superseding import reinstate
from trimtab.policy.capacity.timing import any_steady, boot_allowance_s, is_late
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.boots import record_failures, record_late
from trimtab.policy.lifecycle.diagnosis import cause_of
from trimtab.policy.sizing.stage import Sized

CAUSES: dict[Superseded, str] = {
    "rollout": OUTDATED,
    "swap": "a better mix of pools took its place",
    "upsize": "a larger replica took its place",
    "rebalance": "EC2 advised replacing it",
    "resize": "a task of another size took its place",
    "health": "it failed its health checks, or hung",
    "unrouted": "the router did not use it",
    "late": "it took too long to start",
    "ending": BLOCK_ENDS,
    "fill": FILLS_WARM_POOL,
}
FAULTS = ("health", "unrouted", "late")
# A replica that has had no requests for this long goes even while the fleet is short, to make room for another.
USELESS_AFTER_S = 900


def gate_for(turn: Turn, state: State, catalog: Catalog, sized: Sized, also: int = 0) -> Gate:
    """The gate for this tick. It protects the need, or the capacity `also` if that is more, within the target."""
    return Gate(turn, catalog, state, min(sized.target, max(sized.need, also)), sized.least)


def take_back(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """While the fleet lacks members, reinstate the superseded replicas that work and need not be replaced."""
    if not any(replica.superseded for replica in state.replicas):
        return state
    members, most = turn.members(state), turn.fleet.replicas.max
    full, capacity = _is_full(turn, state, most), catalog.capacity(members)
    if capacity >= sized.target:
        return state
    # A swap can begin while the buffer is missing, or at `max`, so neither is a reason to undo it. No more of it is
    # undone than the need calls for, or its new replicas would be drained as surplus and then bought again.
    needed: list[Replica] = []
    undoable = len(members) < most and not _swap_can_finish(turn, state, catalog, sized)
    for replica in (each for each in state.replicas if each.superseded == "swap" and undoable):
        if capacity + catalog.capacity(needed) < sized.need and len(members) + len(needed) < most:
            needed.append(replica)
    # What is booting for the warm pool is nearer to serving than a new launch. Spot would soon displace it, though,
    # unless it is in a paid place.
    for replica in (each for each in state.replicas if each.superseded == "fill"):
        wanted = capacity + catalog.capacity(needed) < sized.target and len(members) + len(needed) < most
        if wanted and (replica.reservation or not any(offer.spot for offer in state.rollout.usable)):
            needed.append(replica)
    # If a swap's launches have all failed, filling their places would only buy more of what it was to replace.
    swapped = _swapped_out(turn, state, catalog)
    failed = [] if any(replica.replaces for replica in members) else swapped

    def will_do(replica: Replica) -> bool:
        # At `max`, a sound replica could never leave if those that took its place turned out smaller.
        sound = (
            replica.superseded == "swap"
            or replica in swapped
            or (replica.superseded == "fill" and replica.carries)
        )
        outweighs = sound and not _is_made_up_for(turn, state, catalog, replica)
        stuck = full and (replica.superseded == "rebalance" or outweighs)
        unswapped = replica in needed or replica in failed[: max(0, most - len(members))]
        return has_recovered(replica) or stuck or unswapped

    return reinstate(state, will_do)


def _swap_can_finish(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> bool:
    """Whether the need has not outgrown the old replicas, and the rest of the new ones can still be launched.

    `launch.in_flight` can spread a swap's launches over several ticks.
    """
    new = [catalog.offers[replica.offer] for replica in turn.members(state) if replica.replaces]
    old = (replica for replica in state.replicas if replica.carries and not replica.replaces)
    can_launch = bool(new) and not any(is_paused(state.setbacks, offer, turn.now) for offer in new)
    return can_launch and sized.need <= catalog.capacity(old)


def has_recovered(replica: Replica) -> bool:
    return replica.superseded in FAULTS and replica.carries and replica.failing_since is None


def _swapped_out(turn: Turn, state: State, catalog: Catalog) -> list[Replica]:
    """The replicas that carry, and were superseded only because another pool is better."""
    swapped = [r for r in state.replicas if r.superseded in ("swap", "upsize") and r.carries]
    level = {offer.key for offer in catalog.strong_enough(turn.fleet, catalog.offers.values())}
    return [replica for replica in swapped if replica.offer in level]


def release(
    turn: Turn,
    state: State,
    catalog: Catalog,
    sized: Sized,
    ready: Callable[[Replica], bool] = lambda _: True,
) -> State:
    """Drain the superseded replicas that are `ready`, and that the fleet no longer needs."""
    waiting = [
        r for r in state.replicas if r.superseded and r.drain is None and r.phase.has_machine and ready(r)
    ]
    # Just after the state was lost, it is not known for how long each replica has been carrying.
    if not waiting or turn.now < state.launch_after or (turn.group and turn.group.deploying):
        return state
    members = turn.members(state)
    # Protect the buffer too, unless it cannot be launched. Before a rollout switches, the old version would refill it.
    all_of_it = turn.group or not state.rollout.switched
    gate = gate_for(turn, state, catalog, sized, sized.target if all_of_it else catalog.capacity(members))
    most, carrying = (
        min(sized.most, turn.fleet.replicas.max),
        sum(replica.carries for replica in state.replicas),
    )
    full = _is_full(turn, state, most)

    def may_go(replica: Replica) -> bool:
        nonlocal carrying
        if going := is_spare(replica):
            carrying -= replica.carries
        return going

    def is_spare(replica: Replica) -> bool:
        if gate.cannot_tell(replica) or _must_wait(turn, state, sized, replica):
            return False
        if full and carrying - replica.carries >= most and _is_made_up_for(turn, state, catalog, replica):
            gate.count_out(replica)
            return True
        if replica.carries or replica.receives:
            return gate.lets_out(replica)
        # One that gets no requests may yet come to, so keep it for a while if the fleet is short.
        return gate.covered or _is_useless(turn, state, replica)

    # A pool that is above its own `max` can launch no more replacements until one of its replicas has gone.
    running = Counter(pool_of(r.offer) for r in state.replicas if r.drain is None)
    over = {name for name, pool in turn.fleet.pools.items() if pool.max and running[name] > pool.max}
    waiting.sort(key=lambda r: (r.carries, pool_of(r.offer) not in over))
    going = {r.id: r.superseded for r in waiting if r.superseded and may_go(r)}
    for why, total in Counter(going.values()).items():
        ids = [name for name in going if going[name] == why]
        turn.trail.note_replicas("victims", "drain", f"draining {total}, as {CAUSES[why]}", ids)
    drained = state.with_replicas(lambda r: _drained(turn, r, going[r.id]) if r.id in going else r)
    # A rollout gives up a late boot before its start-up timeout can record the failure.
    late = [r for r in waiting if going.get(r.id) == "rollout" and not r.served and is_late(turn, state, r)]
    return record_failures(turn, state, record_late(turn, drained, late))


def _must_wait(turn: Turn, state: State, sized: Sized, replica: Replica) -> bool:
    """Whether a superseded replica stays for now, however much else carries."""
    if replica.receives and replica.failing_since is not None and not any_steady(turn, state):
        return True  # it may be swamped, and its replacement may soon be too
    if replica.superseded == "fill" and replica.phase is Phase.STARTING:
        return True  # it has yet to pass its health check
    if replica.carries and replica.superseded == "swap":
        # A swap is in no hurry, so it does not rely on a pool until one of that pool's replicas has lasted.
        members = turn.members(state)
        lasted = {member.offer for member in members if member.carries and not member.joined_at}
        if any(member.replaces and member.offer not in lasted for member in members):
            return True
    return replica.carries and sized.rising


def _drained(turn: Turn, replica: Replica, why: Superseded) -> Replica:
    failed = why in FAULTS and not replica.carries
    cause = cause_of(turn, replica) if failed and why == "health" else CAUSES[why]
    return replica.to_draining(turn.fleet, turn.now, replica.cause or cause, failed=failed)


def _is_full(turn: Turn, state: State, most: int) -> bool:
    """Whether every member carries, and the limit of `most` replicas leaves no room to launch another."""
    members, carrying = turn.members(state), sum(replica.carries for replica in state.replicas)
    no_room = len(members) >= most or carrying >= most + turn.fleet.rollout.surge
    return no_room and all(replica.carries for replica in members)


def _is_made_up_for(turn: Turn, state: State, catalog: Catalog, replica: Replica) -> bool:
    """Whether a fleet at `max`, which cannot cover its need, should give up a superseded replica all the same.

    It does so for a new one that is no smaller, or when no such replica can be launched until this one has gone.
    """
    members, usable, sizes = turn.members(state), state.rollout.usable, catalog.sizes
    keys, size = {offer.key for offer in usable}, sizes[replica.offer]
    newer = [r for r in members if r.since > replica.since and r.offer in keys]
    in_the_way = state.rollout.stalled and any(
        sizes[offer.key] >= size and not is_paused(state.setbacks, offer, turn.now) for offer in usable
    )
    if newer and replica.carries and not in_the_way:
        members = [r for r in newer if sizes[r.offer] >= size]
    return any(not r.flat_since for r in members)


def _is_useless(turn: Turn, state: State, replica: Replica) -> bool:
    if replica.phase is Phase.STARTING and replica.restarted_at and not replica.served and state.boots_s:
        return turn.now - replica.since > boot_allowance_s(turn, state)  # even a cold boot would have ended
    if replica.phase is Phase.STARTING:  # the start-up timeout ends the others
        return replica.superseded == "rollout" and not replica.served and is_late(turn, state, replica)
    waited_s = turn.now - (replica.unused_since or turn.now)
    return (
        waited_s >= USELESS_AFTER_S and turn.route(replica) is not Route.HEALTHY and any_steady(turn, state)
    )
