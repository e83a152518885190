"""A summary of one tick, stored beside its record so that long histories are cheap to read."""

from typing import NamedTuple

from trimtab.model.decision import Record
from trimtab.model.observation import UNREAD
from trimtab.model.state import State


class Digest(NamedTuple):
    """The few figures that a reader of many ticks needs from each one.

    It is stored by position, so it must stay a NamedTuple with its fields in this order.
    """

    at: float
    target: int
    running: int  # the number of machines, including those that are booting or draining
    target_cost: float | None  # dollars an hour, if known
    running_cost: float | None
    # True if the tick changed the target, the spec's revision, the fleet's read-only status, the cause of a
    # shortfall or any replica's phase.
    eventful: bool


class QueueDigest(Digest):
    """The digest of a tick that saw the engines' queues. As a tuple it has the same fields, which programs unpack."""

    waiting: float  # requests in the replicas' queues
    finished: float | None  # requests that were answered since the last tick, if an engine counts them


def with_queue(digest: Digest, waiting: float | None = None, finished: float | None = None) -> Digest:
    if waiting is None:
        return digest
    fuller = QueueDigest(*digest)
    fuller.waiting, fuller.finished = waiting, finished
    return fuller


def digest_of(record: Record, after: State) -> Digest:
    before = record.before or State()
    prices = {offer.key: offer.price for offer in after.rollout.offers}
    paid = [prices.get(r.offer, 0.0) for r in after.replicas if r.phase.has_machine]
    listed = {offer.price for offer in after.rollout.usable}
    # The target does not say which pools its replicas come from, so it has a cost only if all pools have one price.
    price = max(listed) if len(listed) == 1 else 0.0
    old, new = (
        (
            each.count,
            each.revision,
            each.watching,
            each.shortfall and (each.shortfall.cause, each.shortfall.stuck),
            {r.id: r.phase for r in each.replicas},
        )
        for each in (before, after)
    )
    digest = Digest(
        record.observation.now,
        record.target,
        len(paid),
        record.target * price if price else None,
        sum(paid) if any(listed) and all(paid) else None,
        old != new,
    )
    return with_queue(digest, record.observation.survey.waiting, _finished(before, record))


def _finished(before: State, record: Record) -> float | None:
    """By the scrape that counts the most. A replica whose counter was reset is left out."""
    counts = []
    for key, found in record.observation.survey.readings.items():
        earlier = before.meters.get(key, {})
        pairs = ((earlier.get(name, UNREAD).finished, each.finished) for name, each in found.items())
        if moved := [new - old for old, new in pairs if old is not None and new is not None and new >= old]:
            counts.append(sum(moved))
    return max(counts, default=None)
