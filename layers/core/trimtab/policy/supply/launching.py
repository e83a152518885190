"""Request new replicas, spread over zones."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.model.config.offer import Offer
from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch
from trimtab.model.parked import Parked
from trimtab.model.replica import Replica, Superseded
from trimtab.model.reservation import Reservation
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import (
    ANYWHERE,
    closed_subnets,
    is_paused,
    is_untried,
    keeps_crashing,
    resumed,
    starts_keep_failing,
    subnets_of,
)
from trimtab.policy.capacity.places import places_for, within_places
from trimtab.policy.capacity.warm import paused_for_starts, startable
from trimtab.policy.capacity.zones import SUSPECT, failures_by_zone, has_untried_zone, subnets_in, zone_of
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code


def launchable(
    turn: Turn,
    state: State,
    offers: Sequence[Offer],
    lacking: str,
    fits: Callable[[Offer], bool] = lambda _: True,
) -> list[Offer]:
    """The offers that can be launched now. If launches are paused for all of them, record why.

    `lacking` describes the missing capacity, for the text of that reason. An offer that has been failing, as a whole or
    in every zone, is left out if there is a better one that `fits` within the fleet's limits.
    """
    if turn.now < state.launch_after:
        wait = format_duration(state.launch_after - turn.now)
        turn.trail.note(
            "place", Code.SETTLING, f"short by {lacking}, but launches wait {wait} for listings to settle"
        )
        return []
    ready = [offer for offer in offers if offer.settings and not is_paused(state.setbacks, offer, turn.now)]
    paused = [
        s
        for s in state.setbacks
        if s.until > turn.now and s.kind != "warm" and any(s.offer == offer.key for offer in offers)
    ]
    if paused and not ready:
        last = max(paused, key=lambda setback: (setback.kind != "full", not setback.subnet, setback.last_at))
        pause = (
            f"pause for {format_duration(last.until - turn.now)} after {last.count} setbacks ({last.kind})"
        )
        why = last.message if last.kind == "full" else f"launches {pause}: {last.code}"
        turn.trail.note("place", Code.BACKING_OFF, f"short by {lacking}, but {why}")
    sound = soundest(state, [offer for offer in ready if fits(offer)])
    return [offer for offer in sound if has_untried_zone(turn, state, offer)] or sound or ready


def soundest(state: State, offers: Sequence[Offer]) -> list[Offer]:
    """The offers less those whose replicas keep failing to start or crashing, unless that would leave none."""
    starting = [offer for offer in offers if not starts_keep_failing(state.setbacks, offer)]
    return (
        [offer for offer in starting if not keeps_crashing(state.setbacks, offer.key)]
        or starting
        or list(offers)
    )


def disregard_advice(turn: Turn, state: State) -> State:
    """Let the next tick launch where EC2 has advised against it, because nothing else could cover the need."""
    return replace(state, setbacks=resumed(state.setbacks, ["advised"], turn.now))


def launch(turn: Turn, state: State, mix: Sequence[tuple[Offer, int]]) -> State:
    """Add launches and their requested replicas to the state, within the launch limits. An action calls AWS later.

    An offer's parked instances are started before any new one is launched.
    """
    for offer, count in mix:
        allowed = _allowed(turn, state, offer, within_places(turn, state, offer, count))
        starts = _starts(turn, state, offer, allowed) if state.parked else []
        state = _request(turn, state, offer, starts)
        state = _request(turn, state, offer, _new_instances(turn, state, offer, allowed - len(starts)))
    return state


def launch_for_warm_pool(turn: Turn, state: State, offer: Offer, count: int) -> State:
    """Launch replicas that are outside the target, and so are drained as soon as they pass their health check."""
    orders = _new_instances(turn, state, offer, _allowed(turn, state, offer, count))
    orders = [order for order in orders if not order.reservation or order.reservation.kind == "ordinary"]
    return _request(turn, state, offer, orders, "fill")


class _Order(NamedTuple):
    subnet: str
    size: int
    reservation: Reservation | None = None
    parked: Parked | None = None


def _starts(turn: Turn, state: State, offer: Offer, count: int) -> list[_Order]:
    """Up to `count` parked instances, each from the zone that has the fewest members."""
    stock, population = (
        startable(turn, state, offer),
        Counter(replica.zone for replica in turn.members(state)),
    )
    reservations, orders = {each.id: each for each in state.reservations}, []
    for _ in range(min(count, len(stock))):
        stock.remove(parked := min(stock, key=lambda each: population[each.zone]))
        population[parked.zone] += 1
        orders.append(
            _Order(subnets_in(turn, offer, parked.zone)[0], 1, reservations.get(parked.reservation), parked)
        )
    return orders


def _new_instances(turn: Turn, state: State, offer: Offer, count: int) -> list[_Order]:
    if not count:
        return []
    members = turn.members(state)
    if not offer.reserved:
        return [
            _Order(*share)
            for share in _spread(turn, _best_subnets(turn, state, offer), members, count).items()
        ]
    places, failures = places_for(turn, state, offer), failures_by_zone(turn, state)
    population, taken = Counter(replica.zone for replica in members), Counter[str]()
    for _ in range(min(count, sum(free for _, _, free in places))):
        with_room = (each for each, _, free in places if taken[each.id] < free)
        chosen = min(
            with_room, key=lambda r: (failures[r.zone] >= SUSPECT, r.kind != "ordinary", population[r.zone])
        )
        taken[chosen.id] += 1
        population[chosen.zone] += 1
    return [_Order(subnet, taken[each.id], each) for each, subnet, _ in places if taken[each.id]]


def _request(
    turn: Turn, state: State, offer: Offer, orders: Sequence[_Order], superseded: Superseded | None = None
) -> State:
    if offer.settings is None or not orders:
        return state
    launches, batch = list[Launch](), min(turn.fleet.launch.batch, offer.settings.most_per_call)
    requested: list[Replica] = []
    for order in orders:
        turn.trail.note("place", Code.LAUNCH, _wording(turn, offer, order, superseded), count=order.size)
        instance, reservation = order.parked.id if order.parked else "", order.reservation
        for done in range(0, order.size, batch):
            token = _token(
                turn, state, order.subnet + (instance or (reservation.id if reservation else "")), done
            )
            count = min(batch, order.size - done)
            launches.append(
                Launch(
                    token,
                    count,
                    order.subnet,
                    offer.settings,
                    turn.now,
                    offer=offer.key,
                    instance=instance,
                    reservation=reservation,
                )
            )
            requested += [
                Replica(
                    f"{token[:8]}-{n}",
                    Phase.REQUESTED,
                    turn.now,
                    zone=zone_of(turn, order.subnet),
                    token=token,
                    requested_at=turn.now,
                    offer=offer.key,
                    superseded=superseded,
                    reservation=reservation.id if reservation else "",
                )
                for n in range(count)
            ]
    return replace(state, replicas=(*state.replicas, *requested), launches=(*state.launches, *launches))


def _wording(turn: Turn, offer: Offer, order: _Order, superseded: Superseded | None) -> str:
    if order.parked:
        return f"starting {order.parked.id} from the warm pool"
    what = f"{order.size} {offer.pool}" if turn.fleet.pools else order.size
    where = order.reservation.id if order.reservation else zone_of(turn, order.subnet) or "the cluster"
    return f"launching {what} in {where}{' for the warm pool' if superseded else ''}"


def _best_subnets(turn: Turn, state: State, offer: Offer) -> list[str]:
    closed = closed_subnets(state.setbacks, offer, turn.now)
    usable = [subnet for subnet in subnets_of(offer) if subnet not in closed]
    # A lack of capacity affects a whole zone, so other subnets in a paused subnet's zone are used only as a last
    # resort.
    refused_zones = {
        zone_of(turn, subnet) for subnet in closed | paused_for_starts(turn, state, offer) - {ANYWHERE}
    }
    usable = [subnet for subnet in usable if zone_of(turn, subnet) not in refused_zones] or usable
    failures = failures_by_zone(turn, state)
    fewest = min((failures[zone_of(turn, subnet)] for subnet in usable), default=0)
    return [subnet for subnet in usable if failures[zone_of(turn, subnet)] < fewest + SUSPECT]


def _allowed(turn: Turn, state: State, offer: Offer, lacking: int) -> int:
    """How many of the `lacking` replicas may be launched now, given how many are already booting."""
    failing = starts_keep_failing(state.setbacks, offer)
    # Overload can crash a replica too, so a crashing offer is held back only while on-demand stands in for it.
    if (
        offer.spot
        and turn.fleet.spot.cover
        and not turn.fleet.demand
        and keeps_crashing(state.setbacks, offer.key)
    ):
        on_demand = {each.key for each in state.rollout.offers if not each.spot}
        failing = failing or any(
            r.offer in on_demand and r.failing_since is None for r in turn.members(state)
        )
    counted = [replica for replica in state.replicas if replica.offer == offer.key or not failing]
    in_flight = sum(is_untried(state.setbacks, r) if failing else r.phase.is_booting for r in counted)
    limit = 1 if failing else turn.fleet.launch.in_flight
    count = min(lacking, max(0, limit - in_flight))
    if count < lacking:
        why = (
            "replicas keep failing to start, so one is tried at a time"
            if failing
            else f"{limit} may start at once"
        )
        turn.trail.note(
            "place", Code.LAUNCH_LIMIT, f"{lacking - count} must wait: {why}", waiting=lacking - count
        )
    return count


def _spread(turn: Turn, subnets: Sequence[str], members: Sequence[Replica], count: int) -> Counter[str]:
    """Divide `count` new replicas among the subnets, putting each in the zone that has the fewest members."""
    by_zone: dict[str, list[str]] = {}
    for subnet in subnets:
        by_zone.setdefault(zone_of(turn, subnet), []).append(subnet)
    population = Counter(replica.zone for replica in members)
    shares: Counter[str] = Counter()
    for _ in range(count):
        zone = min(by_zone, key=population.__getitem__)
        shares[by_zone[zone][population[zone] % len(by_zone[zone])]] += 1
        population[zone] += 1
    return shares


def _token(turn: Turn, state: State, subnet: str, offset: int) -> str:
    """An idempotency token for a launch.

    It is unique without randomness, because only one decision is ever committed on top of a given state.
    """
    seed = (
        turn.fleet.name,
        turn.spec.applied_at,
        state.ticked_at,
        turn.now,
        len(state.launches),
        subnet,
        offset,
        *(
            (turn.spec.revision, *state.folded) if state.ticked_at == turn.now else ()
        ),  # for ticks at one instant
    )
    return hashlib.sha256(repr(seed).encode()).hexdigest()[:32]
