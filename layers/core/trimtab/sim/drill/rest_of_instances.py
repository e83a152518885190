"""Check a resting fleet's stopped instances and reservations."""

import math
from collections import Counter

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of, version_of
from trimtab.model.decision import Decision
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.weights import with_learned_capacities
from trimtab.policy.reasons import Code
from trimtab.sim.drill.bookings import Bookings
from trimtab.sim.drill.guarantees import Guarantee, require
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.cloud import Server


def stopped_by_trimtab(workload: Workload) -> list[Server]:
    """The fleet's stopped instances, less those that someone else stopped and that have no warm pool's mark."""
    stopped = workload.world.cloud.stopped(workload.fleet.name)
    return [
        server for server in stopped if server.parked or server.id not in workload.troubles.stopped_by_hand
    ]


def known_capacities(fleet: Fleet, state: State) -> dict[str, float]:
    """By offer: the capacity that the file states, or that trimtab has learned. It cannot know an untried pool's."""
    return {
        offer.key: capacity_of(fleet, offer) for offer in with_learned_capacities(fleet, state).rollout.offers
    }


def check_warm_pool(workload: Workload, last: Decision) -> None:
    fleet, stopped, rollout = workload.fleet, stopped_by_trimtab(workload), last.state.rollout
    names, known = {server.id for server in stopped}, {each.id for each in last.state.parked}
    least, most = (fleet.warm_pool.min, fleet.warm_pool.max) if fleet.warm_pool else (0, 0)
    require(names <= known, Guarantee.NO_LEAK, f"stopped and untracked: {sorted(names - known)}")
    require(
        known <= names, Guarantee.CONVERGES, f"not in the warm pool, as recorded: {sorted(known - names)}"
    )
    require(len(stopped) <= most, Guarantee.NO_LEAK, f"{len(stopped)} are stopped, and the most is {most}")
    wanted = {
        version_of(o.key)
        for o in (*rollout.usable, *(rollout.previous if rollout.halted else ()))
        if not o.spot
    }
    useless = [server.id for server in stopped if version_of(server.machine.offer) not in wanted]
    require(not useless, Guarantee.NO_LEAK, f"stopped, and of an old version or on Spot: {useless}")
    detail = f"{len(stopped)} are stopped, and the warm pool's min is {least}: {last.summary}"
    held = any(reason.code in (Code.COST_CAP, Code.NO_ROOM) for reason in last.reasons)
    require(
        len(stopped) >= least or held or not _could_fill(workload, last.state), Guarantee.CONVERGES, detail
    )


def _could_fill(workload: Workload, state: State) -> bool:
    """Whether the limits would let one more instance be launched for the warm pool, and be started with the others."""
    fleet, now = workload.fleet, workload.world.now
    kept = Counter(pool_of(replica.offer) for replica in state.replicas)
    kept.update(pool_of(parked.offer) for parked in state.parked)
    if state.rollout.halted or state.shortfall or kept.total() >= fleet.replicas.max:
        return False
    # These pauses may outlast the check.
    if any(setback.kind == "warm" and setback.until > now for setback in state.setbacks):
        return False
    paused = {setback.offer for setback in state.setbacks if setback.kind == "advised"}
    prices = {offer.key: offer.price for offer in state.rollout.offers}
    cost = sum(prices[replica.offer] for replica in state.replicas if not replica.reservation)
    # Behind a router that shares load evenly, a weak replica would lower what each of the others counts for.
    known = known_capacities(fleet, state)
    sizes = [known[offer.key] for offer in fleet.offers]
    return any(
        kept[offer.pool] < offer.most(fleet.replicas.max)
        and cost + offer.price <= (fleet.max_hourly_cost or math.inf)
        and (size == max(sizes) or not fleet.traffic.shares_evenly)
        for offer, size in zip(fleet.offers, sizes, strict=True)
        if not (offer.spot or offer.reserved or offer.key in paused)
    )


def check_places_are_used(workload: Workload, bookings: Bookings, last: Decision) -> None:
    """No place is free while the fleet is short, or pays for a replica whose work one in that place could do."""
    fleet, cloud = workload.fleet, workload.world.cloud
    alive, offers = cloud.alive(fleet.name), {offer.pool: offer for offer in fleet.offers}
    running = Counter(pool_of(server.machine.offer) for server in alive)
    # A node of a demand fleet may be running a job, so it is not moved.
    if last.state.rollout.halted or fleet.demand or not fleet.reserves:
        return
    known = known_capacities(fleet, last.state)
    sizes = {replica.id: known[replica.offer] for replica in last.state.replicas}
    named = {name for _, name, _ in bookings.named(fleet)}
    paid = [
        server
        for server in alive
        if server.machine.reservation not in bookings.pool_of
        if (offer := offers[pool_of(server.machine.offer)]).reserved or running[offer.pool] > offer.min
        if not fleet.pools[offer.pool].protected
    ]

    def may_leave(server: Server, for_pool: str) -> bool:
        own = offers[pool_of(server.machine.offer)]
        return own.pool == for_pool or running[own.pool] > own.min

    capped = Code.COST_CAP in {reason.code for reason in last.reasons} and last.state.shortfall
    if capped and len(alive) < fleet.replicas.max:
        billed = [offers[pool_of(s.machine.offer)].price for s in alive if s.machine.reservation not in named]
        spent = sum(billed) + max(offer.price for offer in fleet.offers) > (fleet.max_hourly_cost or 0)
        require(
            spent, Guarantee.PLACES, f"the cost cap holds a fleet that pays ${sum(billed):g}: {last.summary}"
        )
    for pool, name, _ in bookings.named(fleet):
        if cloud.reservations.free(name, workload.world.now) and running[pool] < offers[pool].most(
            len(alive) + 1
        ):
            size = known[offers[pool].key]
            movable = [server.id for server in paid if sizes[server.id] <= size and may_leave(server, pool)]
            require(not movable, Guarantee.PLACES, f"{name} has a free place, and {movable} are paid for")
            could_grow = len(alive) < fleet.replicas.max and max(sizes.values(), default=0) <= size
            require(not (capped and could_grow), Guarantee.PLACES, f"{name} has a free place: {last.summary}")
