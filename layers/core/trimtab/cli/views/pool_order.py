"""The order in which a fleet that grows tries its pools."""

from collections.abc import Iterator

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.policy.capacity.catalog import capacity_of


def in_order_tried(fleet: Fleet) -> list[Offer]:
    """Reserved pools, then Spot, then on-demand, and within each the lowest price for the capacity."""
    return sorted(
        fleet.offers,
        key=lambda o: (not o.reserved, not o.spot, not o.price, o.price / capacity_of(fleet, o)),
    )


def order_lines(fleet: Fleet) -> Iterator[str]:
    if len(offers := in_order_tried(fleet)) < 2:
        return
    yield f"Pools are tried in this order: {', '.join(map(_described, offers))}."
    if any(offer.price for offer in offers):
        yield "The lowest price for the capacity goes first, whatever the order of instance_types."
    if len({capacity_of(fleet, offer) for offer in offers}) > 1:
        yield "The pools differ in capacity, so a later one is used where it makes a cheaper mix."
    if sum(offer.spot for offer in offers) > 1 and fleet.spot.max_share < 1:
        yield f"No Spot pool gets more than {fleet.spot.max_share:.0%} of the Spot capacity while another has room."


def _described(offer: Offer) -> str:
    price = f"${offer.price:,.2f} an hour" if offer.price else "no price"
    market = "reserved, " if offer.reserved else "Spot, " if offer.spot else ""
    return f"{offer.pool} ({market}{price})"
