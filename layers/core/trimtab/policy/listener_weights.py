"""Weights for a load balancer's listener rule, in proportion to the capacity that each pool can carry."""

from collections import Counter
from collections.abc import Mapping

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.context import Turn

HEAVIEST = 999  # the largest weight that a listener rule accepts


def weights_for(turn: Turn, state: State, catalog: Catalog) -> Mapping[str, int] | None:
    """The weight for each pool, or None to leave the listener's weights as they are.

    They are left alone when no replica is serving, because no choice is then better than another.
    """
    routes = turn.observation.routes
    if not turn.fleet.traffic.listener_rule or routes is None:
        return None
    capacity: Counter[str] = Counter()
    serving = [
        replica for replica in state.replicas if replica.phase is Phase.SERVING and not replica.held_back
    ]
    # A load balancer returns 503 for the share of a target group that has no target to use. So a replica counts only
    # if it carries, or will as soon as its pool has a weight.
    ready = [
        r for r in serving if r.carries or (routes.get(r.id) is Route.HEALTHY and r.failing_since is None)
    ]
    routed = [replica for replica in serving if routes.get(replica.id, Route.LEAVING) is not Route.LEAVING]
    if not any_steady(turn, state):  # under overload, moving a swamped pool's share would only swamp the next
        ready = [replica for replica in serving if replica.receives or replica in ready]
    for replica in ready or routed or serving:
        capacity[pool_of(replica.offer)] += catalog.true_sizes[replica.offer]
    most = max(capacity.values(), default=0)
    if not most:
        return None
    factor = min(1.0, HEAVIEST / most)
    return {
        pool: max(1, round(capacity[pool] * factor)) if capacity[pool] else 0 for pool in turn.fleet.pools
    }


def awaiting_zero(turn: Turn, state: State, weights: Mapping[str, int] | None) -> set[str]:
    """The pools whose weight should be zero, but has not been zero in the listener for long enough.

    The listener may still send these pools requests, so their last replicas must stay registered.
    """
    seen = turn.observation.weights
    unwanted = (pool for pool, weight in (weights or {}).items() if not weight)
    return {pool for pool in unwanted if seen is None or seen.get(pool) or pool in state.reweighed_at}
