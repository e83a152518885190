"""Drain the replicas that exceed a limit after it is lowered."""

from collections import Counter
from collections.abc import Sequence

from trimtab.model.config.offer import pool_of
from trimtab.model.replica import OVER_A_LIMIT, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.context import Turn
from trimtab.policy.supply.draining import drain, pick_victims


def obey_limits(turn: Turn, state: State, catalog: Catalog, most: int) -> State:
    """Drain members until the fleet is within `most`, each pool's `max` and the cost cap.

    An edit that lowers one of these limits takes effect even if the fleet then has less capacity than it needs. It
    waits only for a model-aware router that cannot be read, which would go on using the replicas.
    """
    fleet = turn.fleet
    members = turn.members(state)
    running = Counter(pool_of(replica.offer) for replica in members)
    over = Counter(
        {name: running[name] - pool.max for name, pool in fleet.pools.items() if pool.max is not None}
    )
    extra = len(members) - most
    cost = -(catalog.budget_left(fleet, members) or 0)
    if (extra <= 0 and cost <= 0 and not +over) or (turn.router_unread and not turn.overrides.pin):
        return state

    def must_go(replica: Replica, _: Sequence[Replica]) -> bool:
        nonlocal extra, cost
        if over[pool_of(replica.offer)] <= 0 and (+over or (extra <= 0 and cost <= 0)):
            return False
        if replica.reservation and extra <= 0 and not +over:
            return False  # it saves nothing
        extra, cost = extra - 1, cost - catalog.cost([replica])
        over[pool_of(replica.offer)] -= 1
        return True

    victims = pick_victims(turn, catalog, members, max(0, extra), must_go)
    return drain(turn, state, victims, OVER_A_LIMIT)
