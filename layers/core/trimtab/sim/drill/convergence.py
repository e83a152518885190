"""Judge whether a fleet has the replicas that its load needs, and no more."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import compress

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Objective
from trimtab.model.config.offer import DEFAULT_POOL, Offer, pool_of
from trimtab.model.config.pools import Pool
from trimtab.model.decision import Decision
from trimtab.model.lifecycle import Phase
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.planning.for_load import plan_for_load
from trimtab.planning.places import Places, within_places
from trimtab.policy.capacity.catalog import most_of
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.objective.engine import limit_of
from trimtab.sim.drill.bookings import lacks_fallback
from trimtab.sim.drill.engine import late_shares
from trimtab.sim.drill.guarantees import Guarantee, require
from trimtab.sim.drill.rest_of_instances import (
    known_capacities,
)
from trimtab.sim.drill.workload import QUEUES_AT, REQUESTS, Workload

# A learned capacity may be too high by this factor. A limit counts only if a replica keeps it at this share of its
# throughput.
LEARNED_WITHIN, WITHIN_REACH = 1.1, 0.35
# An objective may keep this many times the capacity that its load needs.
MOST_HEADROOM = 2


def check_converged(workload: Workload, last: Decision, planned: float, places: Places) -> None:
    """`planned` is the capacity that `trimtab plan` gives for the load."""

    def holds(condition: object, problem: str) -> None:
        require(condition, Guarantee.CONVERGES, f"{problem}: {last.summary}")

    fleet, replicas, rollout = workload.fleet, last.state.replicas, last.state.rollout
    alive, codes = workload.world.cloud.alive(fleet.name), {reason.code for reason in last.reasons}
    holds(
        all(r.phase is Phase.SERVING for r in replicas) and len(replicas) == len(alive),
        "not every replica is serving",
    )
    held_back = {replica.id for replica in replicas if replica.held_back and rollout.halted}
    alive = [server for server in alive if server.id not in held_back]
    holds(len(workload.working) == len(alive), "a serving replica gets no requests, or is broken")
    holds(not any(workload.world.copies.lacking.values()), "a copy of the router lacks a replica")
    holds(rollout.halted or not outdated(rollout, replicas), "a rollout has neither ended nor halted")
    holds(
        not (rollout.stalled and _could_make_room(fleet, last.state)),
        "a rollout does not use max_unavailable",
    )
    sizes = [workload.size(server) for server in alive]
    limited = codes & {Code.COST_CAP, Code.NO_ROOM, Code.MAX}
    possible = sum(offer.most(fleet.replicas.max) for offer in within_places(fleet, places).offers)
    holds(len(alive) >= min(possible, fleet.replicas.min) or limited, f"only {len(alive)} run")
    worth = min(sizes, default=0) * len(sizes) if fleet.traffic.shares_evenly else sum(sizes)
    most = worth * (1 + fleet.scale_up.tolerance) + 1e-9
    if not workload.objective:
        enough = most >= min(workload.worth, planned)
    elif not (enough := _meets(workload, workload.objective)) and (limited or lacks_fallback(fleet)):
        enough = most * LEARNED_WITHIN >= (planned := _planned_as_known(workload, last.state, places))
    no_place = _stronger_pools_are_full(workload, last.state, min(sizes, default=0))
    # Under a cost cap there may be no room to start a better replica before a worse one stops.
    # Nor may there be in full pools or reservations, where a weak replica holds back others if load is shared evenly.
    full = (
        fleet.traffic.shares_evenly
        and (lacks_fallback(fleet) or Code.NO_ROOM in codes or no_place)
        and any(r.superseded in ("upsize", "rollout") for r in replicas)
    )
    # Nor is there at `max` while a stalled rollout uses the surge.
    cramped = Code.COST_CAP in codes or full or (rollout.stalled and len(alive) > fleet.replicas.max)
    pools = {offer.pool for offer in fleet.offers} | {pool_of(replica.offer) for replica in replicas}
    enough = enough or (cramped and len(pools) > 1)
    holds(
        enough or codes & {Code.IDLE, Code.PENDING},
        f"{worth:g} replicas' worth run, and the plan is {planned:g}",
    )
    too_large = _oversized(workload, sizes)
    if too_large and fleet.learns_capacity and any(signal.kind == "total" for signal in fleet.signals[1:]):
        # The other signal's target is for a replica of learned weight 1, which may be a fast one.
        known = known_capacities(fleet, last.state)
        too_large = _oversized(workload, [known[replica.offer] for replica in replicas])
    if (objective := workload.objective) and Code.MAX in codes:
        # It cannot try a lighter load, so it may take many hours to find that a limit is out of reach.
        too_large = too_large and max(late_shares(objective, WITHIN_REACH), default=0) <= objective.allowance
    holds(Code.DOWN_WINDOW not in codes and not too_large, "it is still too large")


def _stronger_pools_are_full(workload: Workload, state: State, weakest: float) -> bool:
    """Whether no stronger replica can be launched, and the fleet does not claim to be waiting for one."""
    full = {setback.offer for setback in state.setbacks if setback.kind == "full"}
    running, usable = Counter(pool_of(replica.offer) for replica in state.replicas), state.rollout.usable
    stronger = [offer for offer in usable if workload.size_of(offer.key) > weakest]
    has_room = (o.key not in full and running[o.pool] < most_of(workload.fleet, o, usable) for o in stronger)
    return (
        bool(stronger)
        and not any(has_room)
        and not (state.shortfall and state.shortfall.cause is Cause.STARTING)
    )


def _could_make_room(fleet: Fleet, state: State) -> bool:
    """Whether the fleet lacks nothing, and an old replica has a reserved place that its pool could use again."""
    usable = {(pool, each.id) for each in state.reservations if each.active for pool in each.pools}
    old = outdated(state.rollout, state.replicas)
    running = Counter(pool_of(replica.offer) for replica in state.replicas)
    # A pool that is over its `max` could not launch again what it stopped.
    over = {offer.pool for offer in fleet.offers if offer.max is not None and running[offer.pool] > offer.max}
    in_the_way = any(
        (pool_of(r.offer), r.reservation) in usable and pool_of(r.offer) not in over for r in old
    )
    return bool(fleet.rollout.max_unavailable and in_the_way and not state.shortfall)


def _worst_late(objective: Objective, loads: Sequence[tuple[float, float]]) -> float:
    """The late share of the limit that is missed most, given each replica's part of the requests and its load."""
    shares = [[part * late for late in late_shares(objective, load / QUEUES_AT)] for part, load in loads]
    in_reach = [late <= objective.allowance for late in late_shares(objective, WITHIN_REACH)]
    return max(compress(map(sum, zip(*shares, strict=True)), in_reach), default=0.0)


def _meets(workload: Workload, objective: Objective) -> bool:
    """Whether the replicas' true capacity keeps the objective."""
    if not workload.worth or not workload.working:
        return not workload.worth
    loads = [(workload.size(server), workload.load_on(server)) for server in workload.working]
    eased = [(size * load / workload.worth, load / LEARNED_WITHIN) for size, load in loads]
    queues = any(load > QUEUES_AT + 1e-9 for _, load in loads)
    return not queues and _worst_late(objective, eased) <= objective.allowance


def _planned_as_known(workload: Workload, state: State, places: Places) -> float:
    """The plan, with each pool at the true speed of what trimtab has seen of it.

    trimtab takes a version that it has not run to be like the last. A pool that it has never run counts as the slowest.
    """
    fleet, rollout = workload.fleet, state.rollout
    if not fleet.learns_capacity:
        return planned_worth(fleet, workload.worth, places)
    shown = _speeds_shown(workload, state)
    # A halted rollout leaves the replicas of both versions running, however much faster one of them is.
    running = [
        offer
        for offer in rollout.offers
        if rollout.halted and any(r.offer == offer.key for r in state.replicas)
    ]
    launched = (*rollout.usable, *running, *(() if rollout.switched else rollout.previous))
    slowest = min(*shown.values(), *(workload.size_of(offer.key) for offer in launched), math.inf)

    def speed(offer: Offer) -> float:
        seen = [offer.key] if offer.key in shown else [key for key in shown if pool_of(key) == offer.pool]
        return min(workload.size_of(offer.key), *([shown[key] for key in seen] or [slowest]))

    pools = {
        name: pool.model_copy(
            update={"capacity": min((speed(o) for o in launched if o.pool == name), default=slowest)}
        )
        for name, pool in (fleet.pools or {DEFAULT_POOL: Pool()}).items()
    }
    return planned_worth(fleet.model_copy(update={"pools": pools}), workload.worth, places)


def _speeds_shown(workload: Workload, state: State) -> dict[str, float]:
    """By offer key. An offer must have had requests. With no rate of them to go by, it must have been full."""
    shown = {}
    for learned in state.sizing.learned.values():
        for key, profile in learned.profiles.items():
            if learned.unit == "slots" and profile.slots > profile.most_running:
                # The slots were inherited, and have never been reached.
                shown[key] = min(workload.size_of(key), profile.slots / (QUEUES_AT * REQUESTS))
            elif profile.most_running and (
                limit_of(profile) if learned.unit == "requests" else profile.slots
            ):
                shown[key] = workload.size_of(key)
    return shown


def planned_worth(fleet: Fleet, worth: float, places: Places) -> float:
    each = fleet.signals[0].per_replica
    if fleet.demand:
        return worth
    plan = plan_for_load(fleet, worth * each, places)
    # A replica outlives its reservation, and may then be kept for its pool's `min` or the on-demand base.
    base = fleet.spot.on_demand_base
    kept = {pool: max(count, fleet.pools[pool].min, base) for pool, count in places.items()}
    least = planned_worth(fleet, worth, kept) if kept != places else math.inf
    # Where the limits force a choice, a plan gives up `min` for the load, and a running fleet does the opposite.
    floors = {min(fleet.replicas.max, schedule.min) for schedule in fleet.schedules}
    raised = (fleet.replicas.model_copy(update={"min": n}) for n in floors if n > sum(plan.pools.values()))
    others = (plan_for_load(fleet.model_copy(update={"replicas": r}), worth * each, places) for r in raised)
    return 0 if any("replicas.min" in p.unmet for p in (plan, *others)) else min(least, plan.capacity / each)


def _with_headroom(workload: Workload) -> float:
    """The most capacity that a fleet with an objective may keep for its load."""
    each, objective = 1.0, workload.objective
    while objective and _worst_late(objective, [(1, each)]) > objective.allowance:
        each -= 0.01
    return MOST_HEADROOM * workload.worth / each


def _oversized(workload: Workload, sizes: Sequence[float]) -> bool:
    """Whether the load would fit without the buffer, what the pools must keep, and one replica more."""
    fleet, load = workload.fleet, workload.worth
    kept = fleet.replicas.buffer + fleet.spot.on_demand_base + sum(pool.min for pool in fleet.pools.values())
    if any(signal.objective for signal in fleet.signals):
        load = _with_headroom(workload)
    if len(sizes) <= kept + max(fleet.replicas.min, 1, *(each.min for each in fleet.schedules)):
        return False
    if fleet.demand:  # a node for each bundle
        return len(sizes) - kept > round(load)
    rest = sorted(sizes)[: -kept - 1]
    each = [(workload.size_of(offer.key), offer.min) for offer in fleet.offers]
    if fleet.traffic.shares_evenly:
        # With no cover, the fleet grows beyond its reservations only on Spot, so no replica counts for more than that.
        spot = [
            workload.size_of(o.key)
            for o in fleet.offers
            if o.spot and fleet.reserves and not fleet.spot.cover
        ]
        worth = min([rest[0], max(spot, default=math.inf), *(size for size, least in each if least)]) * len(
            rest
        )
    else:  # the buffer is a capacity, which may be made up of smaller replicas
        worth = sum(sorted(sizes)[: fleet.replicas.buffer - kept - 1]) - fleet.replicas.buffer * max(each)[0]
    return worth * (1 - fleet.scale_down.tolerance) > load
