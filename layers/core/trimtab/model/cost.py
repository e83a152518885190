"""What a fleet costs an hour."""

from trimtab.model.config.offer import at_size, unsized
from trimtab.model.state import State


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
