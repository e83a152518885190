"""Track which nodes are idle, and drain those that have been idle for long enough."""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from trimtab.model.config.offer import pool_of, size_of
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import UNNEEDED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.context import LONGEST_GAP_INTERVALS, Turn
from trimtab.policy.resources.nodes import Usage
from trimtab.policy.supply.draining import drain
from trimtab.policy.supply.scarcity import without_scarce


def mark_idle(
    turn: Turn, state: State, catalog: Catalog, usage: Usage, wanted: Collection[str], sighted: bool
) -> State:
    """Record since when each node has been idle, and since when an enlarged node has been idle.

    Nodes in `wanted` are needed for pending work or for the floor, so they are not idle. Only observed idleness counts:
    the wait starts again if the node is silent, the fleet is blind, or there is a gap between ticks.
    """
    watched = (
        sighted and turn.now - (state.ticked_at or turn.now) <= LONGEST_GAP_INTERVALS * turn.fleet.interval
    )
    baselines = {offer.pool: size_of(offer) for offer in state.rollout.current}

    def marked(replica: Replica) -> Replica:
        used = usage.get(replica.id)
        spare = watched and used is not None and replica.phase is Phase.SERVING and replica.id not in wanted
        baseline, size = baselines.get(pool_of(replica.offer)), size_of(catalog.offers[replica.offer])
        idle = spare and not any((used or {}).values())
        # Only an idle node is shrunk, because a resize would cut off a long job.
        oversized = idle and baseline is not None and size != baseline
        times = (
            (replica.idle_since or turn.now) if idle else None,
            (replica.roomy_since or turn.now) if oversized else None,
        )
        if times == (replica.idle_since, replica.roomy_since):
            return replica
        return replace(replica, idle_since=times[0], roomy_since=times[1])

    return state.with_replicas(marked)


def drain_idle(turn: Turn, state: State, catalog: Catalog, least: int) -> State:
    """Drain nodes that are past `idle_timeout`, most expensive first, down to the fleet's and each pool's minimum."""
    members = turn.members(state)
    running = Counter(pool_of(replica.offer) for replica in members)
    due = [
        replica
        for replica in members
        if replica.idle_since is not None and turn.now - replica.idle_since >= turn.fleet.idle_timeout
        if not replica.protected and replica.drain is None
    ]
    victims: list[Replica] = []
    for replica in sorted(due, key=lambda each: (-catalog.cost([each]), each.idle_since)):
        pool = turn.fleet.pools.get(pool_of(replica.offer))
        if len(members) - len(victims) > least and running[pool_of(replica.offer)] > (
            pool.min if pool else 0
        ):
            running[pool_of(replica.offer)] -= 1
            victims.append(replica)
    return drain(turn, state, without_scarce(turn, state, victims), UNNEEDED)
