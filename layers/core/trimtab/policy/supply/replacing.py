"""Replace replicas by starting the new one before stopping the old one.

The old replica is marked *superseded*. It no longer counts towards the target, so a replacement is launched, but it
keeps serving until the other replicas can carry the load.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.replica import Replica, Superseded
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized

# A load balancer sends a new target no requests until its first health check passes, and a router with no health checks
# never reports a result. So an unchecked replica is assumed to get requests after serving for this long.
FIRST_CHECK_S = 60
CAUSES: dict[Superseded, str] = {
    "rollout": "a newer version took its place",
    "swap": "a cheaper mix took its place",
    "upsize": "a larger replica took its place",
    "rebalance": "EC2 advised replacing it",
    "resize": "a task of another size took its place",
}


def carrying(turn: Turn, replicas: Sequence[Replica]) -> list[Replica]:
    """The serving replicas that are not failing their checks, and that the router is really sending requests to."""
    serving = [
        r for r in replicas if r.phase is Phase.SERVING and not r.held_back and r.failing_since is None
    ]
    if not turn.fleet.traffic.routed:
        return serving
    routes = turn.observation.routes or {}
    return [
        replica
        for replica in serving
        if routes.get(replica.id) is Route.HEALTHY
        or (routes.get(replica.id) is Route.UNCHECKED and turn.now - replica.since >= FIRST_CHECK_S)
    ]


def supersede(state: State, ids: Collection[str], why: Superseded) -> State:
    """Mark the replicas in `ids` as superseded for the reason `why`, and clear that mark from all others."""

    def marked(replica: Replica) -> Replica:
        chosen = replica.id in ids
        return (
            replica
            if (replica.superseded == why) == chosen
            else replace(replica, superseded=why if chosen else None)
        )

    return state.with_replicas(marked)


def roll(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """Advance a rollout by superseding old replicas: up to the surge at a time, or all at once in blue-green."""
    old = outdated(state.rollout, state.replicas)
    if not old and not any(
        replica.held_back or replica.superseded == "rollout" for replica in state.replicas
    ):
        return state
    if state.rollout.halted:
        turn.trail.note(
            "rollout", Code.HALTED, f"the new version is halted ({state.rollout.halted}); the old one scales"
        )
        return _withdraw_new_version(turn, state, "its version was halted")
    if old and not _both_affordable(turn, state, catalog, sized):
        turn.trail.note(
            "rollout",
            Code.ROLLING,
            "the blue-green rollout waits: the cost cap has no room for both versions",
        )
        return _withdraw_new_version(turn, state, "the cost cap has no room for both versions")
    state = _switch(turn, state, catalog, sized, old)
    rules, staying = turn.fleet.rollout, [replica for replica in old if replica.drain is None]
    # Draining replicas still hold quota, so they count towards the surge.
    room = len(old) if rules.strategy == "blue_green" else rules.surge - (len(old) - len(staying))
    staying.sort(key=lambda r: (r.superseded != "rollout", r.phase is Phase.SERVING, r.since))
    marked = sum(replica.superseded == "rollout" for replica in staying)
    text = f"rolling out ({rules.strategy.replace('_', '-')}), with {len(old)} of the old version left"
    turn.trail.note("rollout", Code.ROLLING, text, old=len(old))
    return supersede(state, {replica.id for replica in staying[: max(room, marked)]}, "rollout")


def _switch(turn: Turn, state: State, catalog: Catalog, sized: Sized, old: Sequence[Replica]) -> State:
    """Switch traffic and growth to the new version once it is ready.

    Until then, the fleet grows with the old version. The new version is ready when one of its replicas serves. In a
    blue-green rollout it must be able to carry the whole load, and until then it is kept out of routing.
    """
    rollout, blue_green = state.rollout, turn.fleet.rollout.strategy == "blue_green"
    current, fresh = {offer.key for offer in rollout.current}, rollout.fresh
    ready = [
        replica for replica in state.replicas if replica.offer in current and replica.phase is Phase.SERVING
    ]
    enough = catalog.capacity(ready) >= sized.target - sized.memory.buffer
    alone = not any(replica.phase is Phase.SERVING for replica in old)
    if not rollout.switched and rollout.proven and (enough or alone or not blue_green):
        turn.trail.note("rollout", "switched", "the new version takes traffic")
        rollout = replace(rollout, switched=True)
    hold = blue_green and not rollout.switched
    return replace(state, rollout=rollout).with_replicas(
        lambda r: replace(r, held_back=hold and r.offer in fresh)
    )


def _both_affordable(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> bool:
    """Whether the cost cap has room for the old and the new version at full size, as a blue-green rollout needs.

    A partial new fleet gets no traffic, and would only use up the budget that the old version needs to grow.
    """
    rollout, cap = state.rollout, turn.fleet.max_hourly_cost
    if cap is None or rollout.switched or turn.fleet.rollout.strategy != "blue_green":
        return True
    return cap >= sum(
        min((offer.price * -(-sized.target // catalog.sizes[offer.key]) for offer in offers), default=0)
        for offers in (rollout.previous, rollout.current)
    )


def _withdraw_new_version(turn: Turn, state: State, cause: str) -> State:
    """Drain the new version's replicas that take no requests yet, and make the superseded old ones members again."""
    fresh = state.rollout.fresh

    def withdrawn(replica: Replica) -> Replica:
        unused = replica.phase is Phase.STARTING or (replica.held_back and replica.phase is Phase.SERVING)
        return (
            replica.to_draining(turn.fleet, turn.now, cause) if unused and replica.offer in fresh else replica
        )

    return supersede(state.with_replicas(withdrawn), (), "rollout")


def release(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """Drain the superseded replicas that the fleet no longer needs in order to carry its target."""
    waiting = [r for r in state.replicas if r.superseded and r.drain is None and r.phase.has_machine]
    if not waiting:
        return state
    working = {replica.id: replica for replica in carrying(turn, state.replicas)}
    spare, count = catalog.capacity(working.values()) - sized.target, len(working)
    going: dict[str, str] = {}
    for replica in waiting:
        size, works = catalog.sizes[replica.offer], replica.id in working
        outgrown = replica.superseded == "upsize" and count > min(sized.most, turn.fleet.replicas.max)
        if works and not outgrown and (size > spare or count <= sized.least):
            continue
        # A superseded replica that carries no requests yet is capacity on its way. While the fleet is short, keep it:
        # the new version has not yet shown that it can supply that capacity.
        if not works and spare < 0 and (replica.phase is not Phase.UNHEALTHY or not working):
            continue
        going[replica.id] = CAUSES[replica.superseded or "rollout"]
        spare, count = spare - size * works, count - works
    for cause, total in Counter(going.values()).items():
        turn.trail.note_replicas(
            "victims", "drain", f"draining {total}, as {cause}", [n for n in going if going[n] == cause]
        )
    return state.with_replicas(
        lambda r: r.to_draining(turn.fleet, turn.now, going[r.id]) if r.id in going else r
    )
