"""Convert replicas and offers into the packer's inputs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, usable
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.capacity.places import within_places
from trimtab.policy.context import Turn
from trimtab.policy.resources.packer.shapes import Amounts, Kind, Limits, Node

Usage = Mapping[str, Amounts | None]  # the resources in use on each replica; None if it is silent


def usage_of(turn: Turn, state: State, catalog: Catalog) -> Usage:
    """The resources in use on each replica that has served.

    If a node publishes the metric but has no series for some resource, it is using none of that resource.
    """
    readings, scrapes = turn.observation.survey.readings, turn.fleet.usage_scrapes

    def read(replica: Replica, resource: str) -> float | None:
        value = (
            readings.get(scrapes[resource].key, {}).get(replica.id, UNREAD).value
            if resource in scrapes
            else None
        )
        return value if usable(value) else None

    def used(replica: Replica) -> Amounts | None:
        if (total := read(replica, "")) is None:
            return None
        declared = {name: read(replica, name) or 0.0 for name in catalog.offers[replica.offer].resources}
        # Use of a resource that the pool does not declare still makes the node busy.
        rest = round(total - sum(declared.values()), 6)
        return declared | {"other": rest} if rest > 0 else declared

    return {replica.id: used(replica) for replica in state.replicas if replica.served}


def node_of(replica: Replica, offer: Offer, usage: Usage) -> Node:
    """The replica as a node for the packer, with its free resources.

    A silent node counts as entirely free. If it counted as full, a metrics outage would keep launching new nodes for
    the same work.
    """
    used = usage.get(replica.id) or {}
    free = {name: max(0.0, round(total - used.get(name, 0.0), 9)) for name, total in offer.resources.items()}
    return Node(replica.id, offer.resources, free, offer.labels)


def in_filling_order(replicas: Sequence[Replica], usage: Usage) -> list[Replica]:
    """Sort replicas into the order in which they are given work.

    Busy and protected nodes come first, because they stay anyway. Then come idle, starting and draining nodes.
    """

    def rank(replica: Replica) -> tuple[bool, bool, bool, float, str]:
        idle = not any((usage.get(replica.id) or {}).values()) and not replica.protected
        return replica.drain is not None, replica.phase is not Phase.SERVING, idle, replica.since, replica.id

    return sorted(replicas, key=rank)


def kinds_of(turn: Turn, state: State, offers: Sequence[Offer]) -> list[Kind]:
    """The offers as the packer's kinds, each with how many more may be launched and the name of that limit."""
    running = Counter(pool_of(r.offer) for r in turn.members(state))
    kinds = []
    for offer in offers:
        most, limit = turn.fleet.replicas.max, "replicas.max"
        if offer.max is not None:
            most, limit = max(0, offer.max - running[offer.pool]), f"the max of pool {offer.pool}"
        free = within_places(turn, state, offer, most)
        if is_paused(state.setbacks, offer, turn.now) or turn.now < state.launch_after:
            most, limit = 0, f"a pause in launches of pool {offer.pool}"
        if offer.reserved and (free < most or not within_places(turn, state, offer, 1)):
            most, limit = min(most, free), f"the free places of pool {offer.pool}"
        kinds.append(
            Kind(offer.key, offer.pool, offer.resources, offer.labels, micros(offer.added_price), most, limit)
        )
    return kinds


def limits_of(turn: Turn, state: State, catalog: Catalog, most: int) -> Limits:
    budget = catalog.budget_left(turn.fleet, state.replicas)
    room = most - len(turn.members(state))
    return Limits(max(0, room), None if budget is None else max(0, budget))
