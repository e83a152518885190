"""Settles what neither the fleet file nor the trace says, and puts it into words."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import accelerator_capacity
from trimtab.model.config.presets import find_preset
from trimtab.model.config.signals import Objective
from trimtab.model.config.units import format_duration
from trimtab.sim.backtest.environment import Conditions
from trimtab.sim.backtest.interruptions import Hazard
from trimtab.sim.backtest.pools import best_single, hardware_of
from trimtab.sim.queueing.arrivals import Arrivals, service_of
from trimtab.sim.queueing.gauges import BacktestError, Quantity, quantity_of
from trimtab.sim.trace import LONGEST_TRACE_S, Trace

TYPICAL_USE = 0.7
DEFAULT_SLOTS = 32
MOST_SLOTS = 100_000
MOST_ITEMISED_REQUESTS = 3_000_000
MOST_REQUESTS = 1e13
SHORTEST_STEP_S = 5


@dataclass(frozen=True)
class Options:
    """None takes the value from the fleet or the trace."""

    scale: float = 1.0
    seed: int = 0
    price: float = 1.0
    patience_s: float = 60.0
    warm_up_s: float = 0.0
    boot_s: float | None = None
    service_s: float | None = None
    slots: int | None = None
    policies: tuple[str, ...] | None = None
    variants: Mapping[str, Fleet] = field(default_factory=dict)
    tune: bool = False
    interruptions: float = Hazard().per_hour
    together: bool = False
    itemised: bool | None = None  # play request by request


def objective_of(fleet: Fleet) -> Objective | None:
    return next((signal.objective for signal in fleet.signals if signal.objective), None)


def settle(fleet: Fleet, trace: Trace, options: Options) -> Conditions:
    fleets, requests = (fleet, *options.variants.values()), trace.requests * options.scale
    for signal in (signal for each in fleets for signal in each.signals):
        quantity_of(signal)
    if requests > MOST_REQUESTS:
        raise BacktestError(
            f"{requests:.3g} requests are too many to play; check --scale and the trace's unit"
        )
    if trace.duration_s > LONGEST_TRACE_S:
        raise BacktestError(
            f"{trace.name} spans {trace.duration_s / 86400:,.0f} days; check its times, or cut it"
        )
    service, objective = service_of(trace, options.service_s), objective_of(fleet)
    step_s = max(SHORTEST_STEP_S, math.gcd(*(math.ceil(each.interval) for each in fleets)))
    itemised = requests <= MOST_ITEMISED_REQUESTS if options.itemised is None else options.itemised
    arrivals = Arrivals(trace, service, step_s, options.scale, options.seed, itemised)
    warm_up_s = math.ceil(options.warm_up_s / step_s) * step_s
    if warm_up_s and warm_up_s >= trace.duration_s:
        length = format_duration(trace.duration_s)
        raise BacktestError(f"--warm-up leaves nothing to score: the trace lasts {length}; shorten it")
    target = _stated_target(fleet, service.mean_s)
    slots = options.slots or (
        objective.slots
        if objective and objective.slots
        else target / TYPICAL_USE
        if target
        else DEFAULT_SLOTS
    )
    pools = [hardware_of(each, fleet, slots, options.price) for each in fleets]
    if (most := max(hardware.slots for each in pools for hardware in each.values())) > MOST_SLOTS:
        raise BacktestError(f"{most:,} slots on a replica are too many to simulate; give --slots")
    return Conditions(
        fleet,
        arrivals,
        single=best_single(pools[0]),
        unit_slots=slots,
        hazard=Hazard(options.interruptions, options.together),
        boot_s=fleet.boot_time if options.boot_s is None else options.boot_s,
        patience_s=options.patience_s,
        full_wait_s=(objective or Objective(slots=1)).full_wait,
        warm_up_s=warm_up_s,
    )


def effective_target(conditions: Conditions) -> float:
    """The requests in flight that the fleet's file would have each replica of the single pool carry."""
    fleet, slots = conditions.fleet, conditions.slots
    shares = [s.per_replica for s in fleet.signals if s.scrape and quantity_of(s) is Quantity.SLOT_USE]
    stated = _stated_target(fleet, conditions.arrivals.service.mean_s)
    return stated * conditions.single.size if stated else slots * min(shares, default=TYPICAL_USE)


def _stated_target(fleet: Fleet, service_s: float) -> float | None:
    factors = {Quantity.IN_FLIGHT: 1.0, Quantity.RUNNING: 1.0, Quantity.RATE: service_s}
    stated = (signal for signal in fleet.signals if not signal.objective)
    return min((s.per_replica * factors[q] for s in stated if (q := quantity_of(s)) in factors), default=None)


def has_spot(fleet: Fleet, options: Options) -> bool:
    return any(offer.spot for each in (fleet, *options.variants.values()) for offer in each.offers)


def _pool_caveats(conditions: Conditions, options: Options) -> Iterator[str]:
    fleet, single, hazard = conditions.fleet, conditions.single, conditions.hazard
    if single.spot:
        yield f"With no on-demand pool, peers, fixed and limit run at ${single.price:g} an hour, uninterrupted."
    elif len(fleet.pools) > 1:
        yield f"Peers, fixed and limit run on {single.pool} alone, the on-demand pool of best value, without its max."
    if has_spot(fleet, options):
        how = ", a pool's whole zone at once" if hazard.together else ""
        yield f"Assumed {hazard.per_hour:g} interruptions an hour for each spot replica{how} (--interruptions)."
    if fleet.traffic.shares_evenly and len({offer.capacity for offer in fleet.offers}) > 1:
        yield "The fleet has one unweighted router, so large and small replicas get the same share of requests."
    for name, pool in fleet.pools.items():
        if fleet.capacities and not (
            pool.capacity or accelerator_capacity(pool.accelerator or "", fleet.capacities)
        ):
            yield f"The pool {name} names no accelerator in `capacities`: assumed the smallest figure."


def caveats(conditions: Conditions, options: Options) -> Iterator[str]:
    fleet = conditions.fleet
    if not (options.slots or objective_of(fleet)):
        where = f"a replica of {conditions.single.pool}" if fleet.pools else "a replica"
        yield f"The fleet file gives no slots: assumed {conditions.slots} requests at once on {where} (--slots)."
    yield from _pool_caveats(conditions, options)
    if conditions.arrivals.service.origin.startswith("assumed"):
        assumed = format_duration(conditions.arrivals.service.mean_s)
        yield f"The trace has no service times or token counts: assumed a mean of {assumed} (--service-time)."
    if fleet.compute and not fleet.compute.ec2:
        yield f"compute.{fleet.compute.kind} is simulated as replicas that trimtab launches and stops itself."
    for signal in fleet.signals:
        preset = find_preset(signal.scrape or "")
        if not (signal.target_rate or (preset and preset.waiting)):
            yield f"The signal {signal.key} is simulated as {quantity_of(signal)}."
    if not fleet.replicas.min and {"alarm", "command"} & set(fleet.zero.wake_on):
        yield "No alarm or command wakes the fleet in a backtest."
    if fleet.schedules and not conditions.arrivals.trace.start:
        yield "The trace has no dates: schedules take it to start on a Monday at 00:00 UTC."
