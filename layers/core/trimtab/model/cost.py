"""What a fleet costs an hour."""

from typing import NamedTuple

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import at_size, pool_of, unsized
from trimtab.model.config.warm_pool import WarmPool
from trimtab.model.state import State


class Standing(NamedTuple):
    """What a fleet pays in dollars an hour for capacity that is not running. Pools with no price add nothing."""

    stopped: float  # the disks of the warm pool
    unused_places: float  # the free places in the reservations that its pools name


def hourly_cost(state: State) -> tuple[float | None, int]:
    """Return the hourly cost of the machines whose price is known, and the number of machines without a price.

    The cost is None if no machine has a price. A fleet with no machines costs 0 if any of its offers has a price.
    """
    offers = {offer.key: offer for offer in state.rollout.offers}
    prices = []
    for replica in state.replicas:
        if replica.phase.has_machine:
            key, size = unsized(replica.offer)
            offer = offers.get(key)
            prices.append(offer and offer.price and (at_size(offer, size) if size else offer).price)
    known = [price for price in prices if price]
    priced = known or (not prices and any(offer.price for offer in offers.values()))
    return round(sum(known), 6) if priced else None, len(prices) - len(known)


def standing_cost(fleet: Fleet, state: State) -> Standing:
    prices, rules = {offer.pool: offer.price for offer in fleet.offers}, fleet.warm_pool or WarmPool(max=0)
    stopped = sum(rules.price_beside(prices.get(pool_of(each.offer), 0.0)) for each in state.parked)
    unused = sum(r.free * prices.get(r.pools[0], 0.0) for r in state.reservations if r.active and r.pools)
    return Standing(round(stopped, 6), round(unused, 6))
