"""Checks that a fleet's pools are consistent with the rest of its file."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trimtab.model.config.offer import size_of
from trimtab.model.config.pools import OVERRIDES
from trimtab.model.config.task_sizes import Size

if TYPE_CHECKING:
    from trimtab.model.config.fleet import Fleet

# The most target groups that one forward action of an ALB accepts.
MOST_WEIGHTED_GROUPS = 5
_LEARNED = "cannot be set, since with this objective the capacity of each pool is learned; remove it"


def pool_problems(fleet: "Fleet") -> Iterator[str]:
    pools, compute = fleet.pools, fleet.compute
    if pools and compute and not compute.owned:
        yield f"pools need ec2 or ecs_tasks, since {compute.kind} chooses its own machines; remove them"
        return
    if (floor := sum(pool.min for pool in pools.values())) > fleet.replicas.max:
        yield f"the pools' mins add up to {floor}, above replicas.max ({fleet.replicas.max}); raise max"
    if fleet.max_hourly_cost and not pools:
        yield "max_hourly_cost needs a price; add `pools: {main: {price: 1.00}}`"
    if fleet.capacities and fleet.learns_capacity:
        yield f"capacities {_LEARNED}"
    for name in pools:
        yield from (f"pool {name}: {problem}" for problem in _own_problems(fleet, name))
    if fleet.demand and (len(fleet.signals) > 1 or not pools):
        yield "demand must be the only signal, and needs pools to choose from; add them, and remove other signals"
    yield from _routing_problems(fleet)


def _own_problems(fleet: "Fleet", name: str) -> Iterator[str]:
    pool, compute = fleet.pools[name], fleet.compute
    if pool.max is not None and pool.min > pool.max:
        yield f"min ({pool.min}) is above max ({pool.max}); lower min or raise max"
    if pool.capacity is not None and fleet.learns_capacity:
        yield f"capacity {_LEARNED}"
    spot = next(offer.spot for offer in fleet.offers if offer.pool == name)
    looked_up = compute.ec2 if compute else spot or pool.instance_type
    if pool.price is None and not looked_up and (len(fleet.pools) > 1 or fleet.max_hourly_cost):
        yield "has no price; add it, in dollars an hour"
    if pool.resize:
        yield from _resize_problems(fleet, name, Size(pool.resize.max_cpu, pool.resize.max_memory))
    if compute and compute.owned:
        for key in OVERRIDES:
            if getattr(pool, key) is not None and key not in type(compute.owned).model_fields:
                yield f"{key} is not a setting of {compute.kind}; remove it"


def _resize_problems(fleet: "Fleet", name: str, most: Size) -> Iterator[str]:
    baseline = next(size_of(offer) for offer in fleet.offers if offer.pool == name)
    if not fleet.demand or (fleet.compute and not fleet.compute.ecs_tasks):
        yield "resize needs ecs_tasks and a demand signal; remove it"
    elif not all(baseline):
        yield "resize needs a baseline; add cpu and memory"
    elif not most.holds(baseline):
        yield f"resize allows {most}, below its baseline of {baseline}; raise max_cpu or max_memory"


def _routing_problems(fleet: "Fleet") -> Iterator[str]:
    groups = [pool.target_group for pool in fleet.pools.values()]
    if not fleet.traffic.listener_rule:
        if any(groups):
            yield "a pool's target_group needs traffic.listener_rule; add it, in place of traffic.target_group"
    elif not groups or not all(groups) or len(set(groups)) < len(groups):
        yield "with traffic.listener_rule, every pool needs a target_group of its own; add them"
    elif len(groups) > MOST_WEIGHTED_GROUPS:
        yield f"a rule forwards to at most {MOST_WEIGHTED_GROUPS} target groups, not {len(groups)}; merge some pools"
