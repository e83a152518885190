"""The replicas that an empty fleet would launch to carry a given load, computed by the stages that a tick uses.

Behind a router that shares load evenly, every replica counts for only as much as the weakest one. That capacity is
called the *level*.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction

from trimtab.model.config.compute import Ec2, Traffic
from trimtab.model.config.fleet import MOST_REPLICAS, Fleet, LaunchLimits
from trimtab.model.config.offer import Offer
from trimtab.model.config.offline import as_active
from trimtab.model.observation import Observation
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.model.state import Rollout, Sizing, State
from trimtab.planning.costs import Standing, running_cost, standing_of, unpriced
from trimtab.planning.places import Places, empty_reservations, places_of, within_places
from trimtab.policy.capacity.catalog import capacity_of, catalog_of, micros
from trimtab.policy.capacity.cheapest_mix import Option, best_mix
from trimtab.policy.capacity.exact import exact
from trimtab.policy.capacity.level import highest_level
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.bounds import bound
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.stage import meet


@dataclass(frozen=True, slots=True)
class Shortfall:
    shortfall: float
    limit: str  # the setting that keeps the fleet from growing further


@dataclass(frozen=True, slots=True)
class SinglePool:
    pool: str
    replicas: int
    hourly_cost: float | None


@dataclass(frozen=True, slots=True)
class ZoneLoss:
    """What remains after losing the zone whose loss costs the most capacity. Each subnet is treated as one zone."""

    subnet: str
    replicas: int
    capacity: float
    covers_load: bool


@dataclass(frozen=True, slots=True)
class EvenRouting:
    """How the plan would differ if the router weighted pools by capacity instead of sharing load evenly."""

    weakest: float  # the capacity that every replica counts for under even routing
    weighted_hourly_cost: float | None
    weighted_capacity: float
    weighted_total_hourly_cost: float | None = None  # only for a fleet with reservations


@dataclass(frozen=True, slots=True)
class Plan:
    load: float
    pools: Mapping[str, int]
    capacity: float
    hourly_cost: float | None  # of the replicas; None if the file gives no price for them
    infeasible: tuple[Shortfall, ...]
    unmet: tuple[str, ...]  # the `min` and `buffer` settings that a limit kept from being met
    best_single_pool: SinglePool | None  # None if no pool can carry the load alone
    zone_loss: ZoneLoss | None  # None with no replicas, or no subnets
    even_routing: EvenRouting | None  # None unless unequal pools share load evenly
    standing: Standing = field(default_factory=Standing)
    total_hourly_cost: float | None = None  # of the replicas and `standing`; None if a part has no price
    unpriced: tuple[str, ...] = ()  # the pools that have no price


@dataclass(frozen=True, slots=True)
class _Launched:
    replicas: Sequence[Replica]
    pools: Mapping[str, int]
    capacity: Fraction
    cost: int  # what the replicas add to the bill, so nothing for those in reservations
    unmet: tuple[str, ...]

    def rank(self, load: Fraction) -> tuple[Fraction, int, int]:
        return max(load - self.capacity, Fraction(0)), len(self.unmet), self.cost


def missing_figures(fleet: Fleet) -> Iterator[tuple[str, str]]:
    """Yield each pool that lacks a price or an accelerator that the plan needs, with a message that says what to add.

    `apply` looks these up in EC2, but `plan` does not call AWS. An on-demand pool can do without a price, unless it
    must be held to a cost cap.
    """
    spot = {offer.pool for offer in fleet.offers if offer.spot}
    for name, pool in fleet.pools.items():
        compared, capped = name in spot and len(fleet.pools) > 1, fleet.max_hourly_cost and not pool.reserved
        if pool.price is None and (compared or capped):
            yield name, "has no price, and plan does not ask EC2 for one; add it, in dollars an hour"
        if fleet.capacities and pool.capacity is None and pool.accelerator is None:
            yield name, "has no accelerator, and plan does not ask EC2 for one; add it, or a capacity"


def plan_for_load(fleet: Fleet, load: float, places: Places | None = None) -> Plan:
    """Plan the cheapest fleet that carries `load`, which is in the first signal's unit.

    `places` says how many places each reserved pool has. One that it leaves out has as many as its `max`.
    """
    places, need = places_of(fleet, places), exact(load)
    fleet, as_written = within_places(as_active(fleet), places), fleet
    best = _best(fleet, need)
    short, cost = float(need - best.capacity), _dollars(fleet, best)
    standing = standing_of(fleet, places, best.pools)
    return Plan(
        load=load,
        pools=best.pools,
        capacity=float(best.capacity),
        hourly_cost=cost,
        infeasible=(Shortfall(short, _limit(fleet, need, best, as_written)),) if short > 0 else (),
        unmet=best.unmet,
        best_single_pool=_best_single_pool(fleet, need),
        zone_loss=_zone_loss(fleet, need, best.replicas),
        even_routing=_even_routing(fleet, need, best, places),
        standing=standing,
        total_hourly_cost=standing.plus(cost),
        unpriced=unpriced(fleet),
    )


def _dollars(fleet: Fleet, launched: _Launched) -> float | None:
    return running_cost([(offer, launched.pools[offer.pool]) for offer in fleet.offers])


def _best(fleet: Fleet, load: Fraction) -> _Launched:
    """The best set of launches for the load.

    Behind a router that shares load evenly, each pool's capacity is tried as the level, the most promising first.
    """
    if not fleet.traffic.shares_evenly:
        return _launch(fleet, load, None)
    (_, first), *others = sorted((_at_best(fleet, load, level), level) for level in _levels(fleet))
    best = _launch(fleet, load, first)
    for lower_bound, level in others:
        if lower_bound < best.rank(load):
            best = min(best, _launch(fleet, load, level), key=lambda each: each.rank(load))
    return best


def _at_best(fleet: Fleet, load: Fraction, level: float) -> tuple[Fraction, int, int]:
    """A lower bound on the rank of any plan at this level. It lets `_best` skip most levels without planning them."""
    most, cap = fleet.replicas.max, fleet.max_hourly_cost
    options = tuple(Option(1, micros(o.added_price), o.most(most)) for o in _as_strong(fleet, level))
    counts = best_mix(options, math.ceil(load / exact(level)), 0, most, micros(cap) if cap else None)
    cost = sum(n * option.price for n, option in zip(counts, options, strict=True))
    return max(load - sum(counts) * exact(level), Fraction(0)), 0, cost


def _levels(fleet: Fleet) -> list[float]:
    """The levels that are worth trying."""
    top = highest_level(fleet, fleet.offers)
    return sorted({level for offer in fleet.offers if (level := capacity_of(fleet, offer)) <= top})


def _as_strong(fleet: Fleet, level: float) -> list[Offer]:
    return [offer for offer in fleet.offers if capacity_of(fleet, offer) >= level]


def _launch(fleet: Fleet, load: Fraction, level: float | None) -> _Launched:
    """Run one tick's bounds and launches on an empty fleet, with no schedules and no limit on concurrent starts.

    Each reserved pool has as many places as its `max`. Instances that would only fill the warm pool are left out.
    """
    at_once = LaunchLimits(batch=Ec2.most_per_call, in_flight=MOST_REPLICAS)
    fleet = fleet.model_copy(update={"schedules": (), "launch": at_once, "warm_pool": None})
    offers = tuple(_launchable(fleet, offer) for offer in _as_strong(fleet, level or 0))
    catalog, trail = catalog_of(fleet, offers, offers, level), Trail()
    scale = catalog.scale
    need = max(math.ceil(load / scale.per_unit(fleet.signals[0])), min(1, fleet.replicas.min))
    target, least = bound(
        fleet, View(now=0, current=0, serving=0, coming=0, boot_s=0, readings={}, scale=scale), need, trail
    )
    buffer = fleet.replicas.buffer * scale.spare if need else 0
    sized = Sized(need, target, Sizing(target, need, buffer=buffer), max(need, least * scale.smallest), least)
    turn = Turn(Spec(fleet), fleet, 0, Observation(0), trail)
    empty = State(rollout=Rollout(offers), reservations=empty_reservations(offers, places_of(fleet)))
    replicas = meet(turn, empty, catalog, sized).replicas

    running = Counter(replica.offer for replica in replicas)
    settings_met = {
        "replicas.min": len(replicas) >= fleet.replicas.min,
        "replicas.buffer": not buffer or catalog.capacity(replicas) >= need + buffer,
    } | {f"pools.{offer.pool}.min": not need or running[offer.key] >= offer.min for offer in fleet.offers}
    return _Launched(
        replicas,
        {offer.pool: running[offer.key] for offer in fleet.offers},
        _carried(fleet, running),
        sum(running[offer.key] * micros(offer.added_price) for offer in offers),
        tuple(setting for setting, met in settings_met.items() if not met),
    )


def _launchable(fleet: Fleet, offer: Offer) -> Offer:
    """The offer, with placeholder launch settings if the file gives none. Planning needs only their subnets."""
    if offer.settings:
        return offer
    pool = fleet.pools.get(offer.pool)
    return replace(
        offer, settings=Ec2.model_construct(launch_template="", subnets=(pool and pool.subnets) or ("",))
    )


def _carried(fleet: Fleet, running: Mapping[str, int]) -> Fraction:
    members = [(exact(capacity_of(fleet, o)), n) for o in fleet.offers if (n := running.get(o.key))]
    if members and fleet.traffic.shares_evenly:
        return min(members)[0] * sum(n for _, n in members)
    return sum((capacity * n for capacity, n in members), Fraction(0))


def _limit(fleet: Fleet, load: Fraction, best: _Launched, as_written: Fleet) -> str:
    """The name of the setting that keeps the plan from carrying the whole load."""

    def setting(offer: Offer) -> str:
        pool = as_written.pools[offer.pool]
        return (
            "max" if pool.max == offer.max else "reservations" if pool.reservations else "reservation_group"
        )

    if fleet.max_hourly_cost:
        uncapped = fleet.model_copy(update={"max_hourly_cost": None})
        if _has_room(fleet, best) or _best(uncapped, load).capacity > best.capacity:
            return "max_hourly_cost"
    if len(best.replicas) >= fleet.replicas.max:
        return "replicas.max"
    full = [offer for offer in fleet.offers if best.pools[offer.pool] == offer.max]
    return ", ".join(f"pools.{offer.pool}.{setting(offer)}" for offer in full) or "replicas.max"


def _has_room(fleet: Fleet, best: _Launched) -> bool:
    """Whether the limits on counts leave room for one more replica of a pool that is in use.

    If they do, the cost cap must be the limit. Planning again without the cap would show the same, but far more slowly.
    """
    used = [o for o in fleet.offers if best.pools[o.pool] and (o.spot or fleet.spot.cover)]
    return len(best.replicas) < fleet.replicas.max and any(best.pools[o.pool] != o.max for o in used)


def _best_single_pool(fleet: Fleet, load: Fraction) -> SinglePool | None:
    """The cheapest way to carry the load with one pool, as if the fleet file had no other pools."""
    fits, replicas = [], fleet.replicas
    for offer in fleet.offers:
        count = max(math.ceil(load / exact(capacity_of(fleet, offer))), min(1, replicas.min))
        count = count and max(count + replicas.buffer, replicas.min, offer.min)
        cost = count * micros(offer.added_price)
        affordable = not fleet.max_hourly_cost or cost <= micros(fleet.max_hourly_cost)
        if affordable and count <= min(replicas.max, offer.most(replicas.max)):
            fits.append(SinglePool(offer.pool, count, running_cost([(offer, count)])))
    priced = [fit for fit in fits if fit.hourly_cost is not None]
    return min(priced, key=lambda fit: (fit.hourly_cost, fit.replicas), default=fits[0] if fits else None)


def _zone_loss(fleet: Fleet, load: Fraction, replicas: Sequence[Replica]) -> ZoneLoss | None:
    zones = sorted({replica.zone for replica in replicas})
    if not zones or "" in zones:
        return None
    left = {zone: Counter(r.offer for r in replicas if r.zone != zone) for zone in zones}
    worst = min(zones, key=lambda zone: _carried(fleet, left[zone]))
    capacity = _carried(fleet, left[worst])
    return ZoneLoss(worst, left[worst].total(), float(capacity), capacity >= load)


def _even_routing(fleet: Fleet, load: Fraction, best: _Launched, places: Places) -> EvenRouting | None:
    unequal = len({capacity_of(fleet, offer) for offer in fleet.offers}) > 1
    if not (fleet.traffic.shares_evenly and unequal and best.replicas):
        return None
    weighted = _best(fleet.model_copy(update={"traffic": Traffic()}), load)
    weakest = float(best.capacity / len(best.replicas))
    cost = _dollars(fleet, weighted)
    total = standing_of(fleet, places, weighted.pools).plus(cost) if places else None
    return EvenRouting(weakest, cost, float(weighted.capacity), total)
