"""Choose which replicas to drain (the *victims*), and which drains to call off."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import IntEnum

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import OUTDATED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import is_hung


class Status(IntEnum):
    """A replica's condition. Replicas with a lower value are drained first."""

    REQUESTED = 0
    STARTING = 1
    UNHEALTHY = 2
    FAILING = 3
    UNUSED = 4  # it passes its health check, but does not carry
    SILENT = 5
    WELL = 6


def drain(turn: Turn, state: State, victims: Sequence[Replica], cause: str) -> State:
    # A launch cannot be cancelled. A victim that has no machine yet is skipped, and a later tick can choose it again.
    names = [replica.id for replica in victims if replica.phase.has_machine]
    turn.trail.note_replicas("victims", "drain", "draining", names)
    chosen = set(names)
    return state.with_replicas(lambda r: r.to_draining(turn.fleet, turn.now, cause) if r.id in chosen else r)


def recallable(turn: Turn, state: State, most: int) -> list[Replica]:
    """The draining replicas that could return to service, latest first, within `most`, pools' limits and the cap."""
    if turn.group and not turn.group.keeps_leavers and turn.fleet.traffic.group_routes:
        return []  # an ECS service that does its own routing stops a task once it is scaled in
    healthy, offers = turn.observation.survey.healthy, {offer.key: offer for offer in state.rollout.offers}
    wanted = {offer.key for offer in state.rollout.usable}
    fit = [
        replica
        for replica in state.replicas
        if replica.drain
        and replica.may_be_called_back
        and healthy.get(replica.id)
        and not is_hung(turn, replica)
        if replica.cause != OUTDATED or replica.offer in wanted
    ]
    if not fit:
        return []

    def price_of(replica: Replica) -> int:
        return 0 if replica.reservation else micros(offers[replica.offer].full_price)

    stranded = {machine.id for machine in turn.observation.listing.machines if not machine.returnable}
    members = turn.members(state)
    cap = turn.fleet.max_hourly_cost
    budget = math.inf if cap is None else micros(cap) - sum(map(price_of, members))
    room = Counter({name: pool.max for name, pool in turn.fleet.pools.items() if pool.max is not None})
    bounded, chosen = set(room), []
    room.subtract(pool_of(replica.offer) for replica in members)
    for replica in sorted(fit, key=lambda replica: -replica.since):
        pool, price = pool_of(replica.offer), price_of(replica)
        if (pool not in bounded or room[pool] > 0) and price <= budget and replica.id not in stranded:
            room[pool], budget = room[pool] - 1, budget - price
            chosen.append(replica)
    return chosen[: max(0, most - len(members))]


def call_back(turn: Turn, state: State, names: Sequence[str]) -> State:
    """Mark the drains of the named replicas to be called off."""
    turn.trail.note_replicas("victims", "call_off", "load is back, so calling off the drain of", names)
    return state.with_replicas(
        lambda r: replace(r, drain=replace(r.drain, recalled=True)) if r.drain and r.id in names else r
    )


def pick_victims(
    turn: Turn,
    catalog: Catalog,
    members: Sequence[Replica],
    about: int,
    take: Callable[[Replica, Sequence[Replica]], bool],
) -> list[Replica]:
    """Choose replicas to drain, by asking `take` about each candidate in order of preference.

    `take` receives the candidate and the victims so far. `about` is roughly how many victims are expected.

    Replicas that their group protects from scale-in come last, unless they are failing. Otherwise the order is by
    status, then those outside reservations, highest price per unit of capacity, smallest size, oldest version, fullest
    zone, least load, and newest replica.
    """
    members = [replica for replica in members if replica.drain is None and not replica.protected]
    ranks = {replica.id: (_load(turn, replica), -replica.since, replica.id) for replica in members}
    # Silent replicas are normally drained last, because their drains cannot tell when they are idle. But if they became
    # the majority the fleet would be blind, so the excess is drained ahead of healthy replicas.
    silent = [r.id for r in members if _status(r) is Status.WELL and ranks[r.id][0] == math.inf]
    too_many = set(silent[max(0, len(members) - about) // 2 :])
    worth = {
        key: (-offer.full_price / catalog.true_sizes[key], catalog.true_sizes[key], age)
        for age, (key, offer) in enumerate(catalog.offers.items())
    }
    spared = {machine.id for machine in turn.observation.listing.machines if machine.scale_in_protected}
    tiers: dict[tuple[bool, Status, bool, bool, tuple[float, int, int]], dict[str, list[Replica]]] = {}
    for replica in sorted(members, key=lambda replica: ranks[replica.id], reverse=True):
        status = Status.SILENT if replica.id in too_many else _status(replica)
        # A job can outlast any drain timeout, so an idle node is drained before a more expensive one that is working.
        working = bool(turn.fleet.demand and ranks[replica.id][0])
        last = replica.id in spared and status not in (Status.UNHEALTHY, Status.FAILING)
        tiers.setdefault(
            (last, status, working, bool(replica.reservation), worth[replica.offer]), {}
        ).setdefault(replica.zone, []).append(replica)

    population = Counter(replica.zone for replica in members)
    victims: list[Replica] = []
    for _, queues in sorted(tiers.items()):
        while heads := [queue[-1] for queue in queues.values() if queue]:
            victim = min(heads, key=lambda replica: (-population[replica.zone], ranks[replica.id]))
            if not take(victim, victims):
                break  # the rest of this tier have the same status and offer, so they are skipped too
            victims.append(queues[victim.zone].pop())
            population[victim.zone] -= 1
    return victims


def _status(replica: Replica) -> Status:
    if replica.phase is Phase.SERVING:
        if replica.failing_since is not None:
            return Status.FAILING
        return Status.WELL if replica.carries else Status.UNUSED
    return Status[replica.phase.name]


def _load(turn: Turn, replica: Replica) -> float:
    """The replica's requests in flight, or infinity if the reading is missing."""
    if not turn.fleet.in_flight:
        return 0.0
    in_flight = turn.in_flight(replica)
    return math.inf if in_flight is None else in_flight
