"""Weights for a load balancer's listener rule, in proportion to each pool's serving capacity."""

from collections import Counter
from collections.abc import Mapping

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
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
    # A load balancer returns 503 for the share of an empty target group, so a replica counts only once it is
    # registered.
    routed = [replica for replica in serving if routes.get(replica.id, Route.LEAVING) is not Route.LEAVING]
    for replica in routed or serving:
        capacity[pool_of(replica.offer)] += catalog.true_sizes[replica.offer]
    most = max(capacity.values(), default=0)
    if not most:
        return None
    factor = min(1.0, HEAVIEST / most)
    return {
        pool: max(1, round(capacity[pool] * factor)) if capacity[pool] else 0 for pool in turn.fleet.pools
    }


def awaiting_zero(turn: Turn, weights: Mapping[str, int] | None) -> set[str]:
    """The pools whose weight should be zero, but is not yet seen to be zero in the listener.

    The listener may still send these pools requests, so their last replicas must stay registered.
    """
    seen = turn.observation.weights
    return {
        pool for pool, weight in (weights or {}).items() if not weight and (seen is None or seen.get(pool))
    }
