"""What the warm pool may hold, and which of its instances can be started."""

from collections import Counter

from trimtab.model.config.offer import Offer, unsized
from trimtab.model.parked import Parked
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import ANYWHERE, NOT_PARKED, closed_subnets
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.places import places_for
from trimtab.policy.capacity.zones import SUSPECT, failures_by_zone, subnets_in
from trimtab.policy.context import LONGEST_GAP_INTERVALS, Turn


def most_parked(turn: Turn) -> int:
    return turn.fleet.warm_pool.max if turn.fleet.warm_pool and not turn.spec.retiring else 0


def spare_parked(state: State) -> list[Parked]:
    """The parked instances that are being neither started nor discarded."""
    starting = {launch.instance for launch in state.launches}
    return [each for each in state.parked if not each.discarded and each.id not in starting]


def why_not_kept(turn: Turn, state: State, key: str, zone: str, reservation: str) -> str:
    """Why a stopped instance of this offer, zone and reservation would be of no use, or "" if it would be."""
    rollout = state.rollout
    # Until a rollout switches, a fleet that still runs the old version also grows with it.
    old = {offer.key for offer in rollout.previous if not rollout.switched}
    grows_old = bool(old) and any(unsized(replica.offer)[0] in old for replica in state.replicas)
    offers = (*rollout.usable, *(rollout.previous if grows_old else ()))
    if (offer := next((each for each in offers if each.key == key and not each.spot), None)) is None:
        return "its version is no longer launched"
    if not subnets_in(turn, offer, zone):
        return "its pool has no subnet in its zone"
    lasting = {
        r.id for r in state.reservations if r.active and r.kind == "ordinary" and offer.pool in r.pools
    }
    if offer.reserved and reservation not in lasting:
        return "no reservation is known for it to return to"
    return "its pool no longer names its reservation" if reservation and not offer.reserved else ""


def paused_for_starts(turn: Turn, state: State, offer: Offer) -> set[str]:
    """The subnets in which a start has lately failed. It has ANYWHERE if the failure was not the zone's."""
    failures = (
        s for s in state.setbacks if s.kind == "warm" and s.code not in NOT_PARKED and s.until > turn.now
    )
    return {setback.subnet for setback in failures if setback.offer == offer.key}


def startable(turn: Turn, state: State, offer: Offer, soon: bool = False) -> list[Parked]:
    """The offer's parked instances that may be started now or, with `soon`, once they have finished stopping."""
    found = [each for each in spare_parked(state) if each.offer == offer.key and (each.ready or soon)]
    paused = paused_for_starts(turn, state, offer)
    if not found or ANYWHERE in paused or _just_failed(turn, state):
        return []
    closed, failures = paused | closed_subnets(state.setbacks, offer, turn.now), failures_by_zone(turn, state)
    found = [
        each
        for each in found
        if failures[each.zone] < SUSPECT and closed.isdisjoint(subnets_in(turn, offer, each.zone))
    ]
    if not offer.reserved:
        return found
    free = Counter({reservation.id: count for reservation, _, count in places_for(turn, state, offer)})
    by_reservation = (
        [each for each in found if each.reservation == name][:count] for name, count in free.items()
    )
    return [each for placed in by_reservation for each in placed]


def _just_failed(turn: Turn, state: State) -> bool:
    """What a failed start leaves missing is launched. Trying one zone after another would lose a tick on each."""
    since = turn.now - LONGEST_GAP_INTERVALS * turn.fleet.interval
    return any(s.kind == "warm" and s.code not in NOT_PARKED and s.last_at > since for s in state.setbacks)


def warm_capacity(turn: Turn, state: State, catalog: Catalog) -> int:
    """By how much the fleet can grow before it needs a cold boot. It grows on Spot and in paid places first."""
    if not state.parked or any(offer.spot for offer in state.rollout.usable):
        return 0
    offers = catalog.strong_enough(turn.fleet, state.rollout.usable)
    counts = {offer.key: len(startable(turn, state, offer, soon=True)) for offer in offers}
    reserved = [offer for offer in offers if offer.reserved]
    cold_first = any(sum(free for _, _, free in places_for(turn, state, o)) > counts[o.key] for o in reserved)
    return sum(counts[offer.key] * catalog.sizes[offer.key] for offer in (reserved if cold_first else offers))
