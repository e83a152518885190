"""Choose the *level*: the capacity that each replica counts for behind a router that shares load evenly."""

import math
from collections import Counter
from collections.abc import Sequence

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import Catalog, capacity_of, catalog_of, micros, most_of
from trimtab.policy.capacity.cheapest_mix import Option, best_mix
from trimtab.policy.capacity.places import within_places
from trimtab.policy.capacity.schedules import highest_in_force
from trimtab.policy.capacity.weights import with_learned_capacities
from trimtab.policy.context import Turn


def build_catalog(turn: Turn, state: State) -> Catalog:
    state = with_learned_capacities(turn.fleet, state)
    rollout = state.rollout
    usable = rollout.usable
    level = (
        _level(turn, state, usable) if turn.fleet.traffic.shares_evenly and len(rollout.offers) > 1 else None
    )
    catalog = catalog_of(turn.fleet, rollout.offers, usable, level)
    if catalog.sizes != catalog.true_sizes:
        text = f"the router shares load evenly, so every replica is sized as the weakest, at {level:g}"
        turn.trail.note("demand", "weakest", text)
    return catalog


def highest_level(fleet: Fleet, offers: Sequence[Offer]) -> float:
    """The highest level at which the fleet can have what its file asks for.

    A level excludes every weaker pool. It may not exclude a pool with a `min`, every Spot pool if the on-demand base
    leaves room for Spot, or every on-demand pool if the fleet has such a base.
    """
    needed = [[offer] for offer in offers if offer.min]
    offers = [offer for offer in offers if offer.max != 0]
    needed.append(
        [offer for offer in offers if offer.spot and fleet.spot.on_demand_base < fleet.replicas.max]
    )
    needed.append([offer for offer in offers if not offer.spot and fleet.spot.on_demand_base])
    return min((max(capacity_of(fleet, o) for o in group) for group in needed if group), default=math.inf)


def _level(turn: Turn, state: State, usable: Sequence[Offer]) -> float:
    """The weakest replica's capacity, unless the fleet cannot meet its need there and does better at another level."""
    fleet, offers = turn.fleet, {offer.key: offer for offer in state.rollout.offers}
    running = [offers[replica.offer] for replica in state.replicas if replica.drain is None]
    ready = [offer for offer in usable if not is_paused(state.setbacks, offer, turn.now) and offer.max != 0]
    best = min(ready or usable, key=lambda offer: offer.added_price / capacity_of(fleet, offer))
    level = min(capacity_of(fleet, offer) for offer in (*(running or [best]), *(o for o in usable if o.min)))
    # A reserved pool with neither a replica nor a place cannot supply the on-demand base, whatever the level.
    full = {setback.offer for setback in state.setbacks if setback.kind == "full"}
    had = [offer for offer in usable if offer.key not in full or offer in running]
    top = min(highest_level(fleet, had), max(capacity_of(fleet, offer) for offer in usable))
    # With cover, a fleet that runs only strong on-demand replicas has what it needs, and is left as it is.
    ceiling = max(capacity_of(fleet, offer) for offer in usable) if running and fleet.spot.cover else top
    level, counts = min(level, ceiling), Counter(offer.pool for offer in running)
    wanted = (state.sizing.wanted or 0) * state.sizing.unit
    cap = None if fleet.max_hourly_cost is None else micros(fleet.max_hourly_cost)
    schedule = highest_in_force(fleet.schedules, turn.now, state.boot_s(fleet.boot_time) + fleet.interval)
    least = max(1, fleet.replicas.min, schedule.min if schedule else 0)

    # A replica that has failed still holds its place in a reservation, but adds nothing.
    failed = Counter(
        offers[r.offer].pool
        for r in state.replicas
        if not (r.drain or r.is_member(fleet, turn.now)) and r.failing_since
    )

    # A pool that cannot be launched gets nothing back for the replicas that a rollout is replacing.
    rolled = Counter(offers[r.offer].pool for r in state.replicas if r.superseded == "rollout" and r.carries)

    def most(offer: Offer) -> int:
        count = counts[offer.pool] - (failed[offer.pool] if offer.reserved else 0)
        count -= 0 if offer in ready else rolled[offer.pool]
        return count + within_places(turn, state, offer, most_of(fleet, offer, usable) - count) * (
            offer in ready
        )

    def merit(candidate: float) -> tuple[int, float, float]:
        options = tuple(
            Option(1, micros(o.added_price), most(o)) for o in usable if capacity_of(fleet, o) >= candidate
        )
        count = sum(best_mix(options, fleet.replicas.max, 0, fleet.replicas.max, cap))
        return min(count, least), min(wanted, count * candidate), -abs(candidate - level)

    if level > top:  # it excludes Spot already, so only a pool with a `min` keeps it from going higher
        top = min((capacity_of(fleet, offer) for offer in usable if offer.min), default=ceiling)
    others = {each for offer in usable if (each := capacity_of(fleet, offer)) <= top} - {level}
    return max(level, *sorted(others), key=merit) if others else level
