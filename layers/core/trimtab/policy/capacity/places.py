"""The free places in a fleet's reservations, and when its replicas must leave a Capacity Block."""

import math
from collections import Counter

from trimtab.model.config.compute import Ec2
from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.reservation import Reservation
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import closed_subnets
from trimtab.policy.capacity.timing import LONGEST_LAG_S, boot_allowance_s
from trimtab.policy.capacity.zones import subnets_in
from trimtab.policy.context import Turn


def free_in(turn: Turn, state: State, reservation: Reservation) -> int:
    """How many more replicas may be launched into the reservation."""
    if not reservation.active or reservation.closing or not lasts(turn, state, reservation, boots=1):
        return 0
    free = reservation.total - sum(replica.reservation == reservation.id for replica in state.replicas)
    if turn.observation.reservations is None:
        # The last count is out of date. A launch will show whether others use the rest.
        return max(0, free)
    asked = sum(
        each.count for each in state.launches if each.reservation and each.reservation.id == reservation.id
    )
    return max(0, min(free, reservation.free - asked))


def reservations_of(state: State, offer: Offer) -> list[Reservation]:
    """The reservations of the offer's pool. They match its current type, which an earlier version may not have."""

    def type_of(each: Offer) -> str | None:
        return each.settings.instance_type if isinstance(each.settings, Ec2) else None

    alike = any(o.pool == offer.pool and type_of(o) == type_of(offer) for o in state.rollout.current)
    return [each for each in state.reservations if alike and offer.pool in each.pools]


def places_for(turn: Turn, state: State, offer: Offer) -> list[tuple[Reservation, str, int]]:
    """Each reservation that the offer can be launched into now, with a subnet in its zone and its free places.

    Those that cannot be taken away come first.
    """
    closed, found = closed_subnets(state.setbacks, offer, turn.now), []
    for reservation in reservations_of(state, offer):
        subnets = [subnet for subnet in subnets_in(turn, offer, reservation.zone) if subnet not in closed]
        if subnets and (free := free_in(turn, state, reservation)):
            found.append((reservation, subnets[0], free))
    return sorted(
        found, key=lambda each: (each[0].kind == "interruptible", -(each[0].reclaimed_at or math.inf))
    )


def within_places(turn: Turn, state: State, offer: Offer, count: int) -> int:
    """`count`, or the number of free places if the offer is reserved and has fewer."""
    return min(count, sum(free for _, _, free in places_for(turn, state, offer))) if offer.reserved else count


def lasts(turn: Turn, state: State, reservation: Reservation, boots: float) -> bool:
    """Whether so many boots would end before replicas begin to leave the reservation."""
    if reservation.reclaimed_at is None:
        return True
    return turn.now + boots * state.boot_s(turn.fleet.boot_time) < leaving_at(turn, state, reservation)


def leaving_at(turn: Turn, state: State, block: Reservation) -> float:
    """When to launch the first replacements. Near a `max` they have to be launched in several rounds."""
    fleet, inside = turn.fleet, sum(replica.reservation == block.id for replica in state.replicas)
    running = Counter(pool_of(replica.offer) for replica in state.replicas if not replica.drain)
    in_pools = sum(
        max(0, offer.most(fleet.replicas.max) - running[offer.pool]) for offer in state.rollout.usable
    )
    room = min(in_pools, max(0, fleet.replicas.max - (state.count or 0)))
    at_once = min(fleet.launch.in_flight, room + fleet.rollout.surge)
    rounds = max(1, math.ceil(inside / at_once))
    return last_drain_at(turn, block) - rounds * (boot_allowance_s(turn, state) + 2 * fleet.interval)


def last_drain_at(turn: Turn, block: Reservation) -> float:
    """The latest time at which a drain can begin, and still end before EC2 terminates the block's instances."""
    drain = turn.fleet.drain
    longest_s = LONGEST_LAG_S + drain.timeout + drain.grace_period + 2 * turn.fleet.interval
    return (block.reclaimed_at or math.inf) - longest_s
