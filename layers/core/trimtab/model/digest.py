"""A summary of one tick, stored beside its record so that long histories are cheap to read."""

from typing import NamedTuple

from trimtab.model.decision import Record
from trimtab.model.state import State


class Digest(NamedTuple):
    """The little that a reader of many ticks needs from each."""

    at: float
    target: int
    running: int  # machines, from boot to stop
    target_cost: float | None  # dollars an hour, if known
    running_cost: float | None
    eventful: bool  # the target, the spec, our right to act or some replica's phase changed


def digest_of(record: Record, after: State) -> Digest:
    before = record.before or State()
    prices = {offer.key: offer.price for offer in after.rollout.offers}
    paid = [prices.get(r.offer, 0.0) for r in after.replicas if r.phase.has_machine]
    listed = {offer.price for offer in after.rollout.usable}
    # A count says nothing of the mix, so the target has a price only where the pools share one.
    price = max(listed) if len(listed) == 1 else 0.0
    old, new = (
        (each.count, each.revision, each.watching, {r.id: r.phase for r in each.replicas})
        for each in (before, after)
    )
    return Digest(
        record.observation.now,
        record.target,
        len(paid),
        record.target * price if price else None,
        sum(paid) if any(listed) and all(paid) else None,
        old != new,
    )
