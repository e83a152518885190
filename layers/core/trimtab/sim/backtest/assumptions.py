"""Settles what neither the fleet file nor the trace says, and puts it into words."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import DEFAULT_ALLOWANCE, Limits, Objective
from trimtab.model.config.offer import accelerator_capacity
from trimtab.model.config.presets import find_preset
from trimtab.model.config.units import format_duration
from trimtab.model.config.warm_pool import STOPPED_SHARE
from trimtab.sim.backtest.environment import Conditions
from trimtab.sim.backtest.interruptions import Hazard
from trimtab.sim.backtest.peers import PEERS
from trimtab.sim.backtest.pools import best_single, hardware_of
from trimtab.sim.backtest.rating import TYPICAL_USE, Engines, LoadTest
from trimtab.sim.backtest.results import OURS
from trimtab.sim.backtest.warm_saving import can_park
from trimtab.sim.queueing.arrivals import Arrivals, Service, service_of
from trimtab.sim.queueing.gauges import Quantity, quantity_of
from trimtab.sim.queueing.lengths import Lengths, lengths_of
from trimtab.sim.queueing.profiles import DEFAULT_PROFILE, Profile, checked
from trimtab.sim.queueing.queues import BacktestError, Tally
from trimtab.sim.queueing.routing import Routing
from trimtab.sim.trace import LONGEST_TRACE_S, Trace

DEFAULT_SLOTS = 32
MOST_SLOTS = 100_000
MOST_ITEMISED_REQUESTS = 3_000_000
MOST_REQUESTS = 1e13
# A token-level engine plays every request, and this many take about an hour for each policy.
MOST_TOKEN_REQUESTS = 3e8
SHORTEST_STEP_S = 5
# With no better figure, a start from the warm pool is assumed to take this share of a cold boot.
WARM_BOOT_SHARE = 0.5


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
    routing: Routing = Routing.ROUND_ROBIN
    # Either of these chooses the token-level engine, as a latency objective does.
    engine: Profile | None = None
    pool_engines: Mapping[str, Profile] = field(default_factory=dict)
    # Mean lengths, for a trace that has none or to rescale its own. `lengths` takes the place of all three.
    prompt_tokens: float | None = None
    output_tokens: float | None = None
    lengths: Lengths | None = None
    warm_boot_s: float | None = None
    places: Mapping[str, int] = field(default_factory=dict)  # by reserved pool
    compare_warm: bool = False  # play trimtab once more, to find what a warm pool saves


def objective_of(fleet: Fleet) -> Objective | None:
    """The one that a backtest scores: the first on latency, or else the first."""
    objectives = [signal.objective for signal in fleet.signals if signal.objective]
    return min(objectives, key=lambda objective: not objective.is_latency, default=None)


def plays_tokens(fleet: Fleet, options: Options) -> bool:
    objective = objective_of(fleet)
    return bool(options.engine or options.pool_engines or (objective and objective.is_latency))


def compares_warm(fleet: Fleet, options: Options) -> bool:
    return options.compare_warm and OURS in (options.policies or (OURS,)) and can_park(fleet)


def plays_warm_pool(fleet: Fleet, options: Options) -> bool:
    return compares_warm(fleet, options) or any(
        each.warm_pool for each in (fleet, *options.variants.values())
    )


def _stated_warm_boot_s(fleet: Fleet, options: Options) -> float | None:
    in_file = fleet.warm_pool.boot_time if fleet.warm_pool else None
    return in_file if options.warm_boot_s is None else options.warm_boot_s


def settle(fleet: Fleet, trace: Trace, options: Options) -> Conditions:
    fleets, requests = (fleet, *options.variants.values()), trace.requests * options.scale
    for signal in (signal for each in fleets for signal in each.signals):
        quantity_of(signal)
    tokens = plays_tokens(fleet, options)
    _refuse_unused(fleet, options, tokens)
    if requests > (MOST_TOKEN_REQUESTS if tokens else MOST_REQUESTS):
        raise BacktestError(
            f"{requests:.3g} requests are too many to play; check --scale and the trace's unit"
        )
    if trace.duration_s > LONGEST_TRACE_S:
        raise BacktestError(
            f"{trace.name} spans {trace.duration_s / 86400:,.0f} days; check its times, or cut it"
        )
    step_s = max(SHORTEST_STEP_S, math.gcd(*(math.ceil(each.interval) for each in fleets)))
    warm_up_s = math.ceil(options.warm_up_s / step_s) * step_s
    if warm_up_s and warm_up_s >= trace.duration_s:
        length = format_duration(trace.duration_s)
        raise BacktestError(f"--warm-up leaves nothing to score: the trace lasts {length}; shorten it")
    objective = objective_of(fleet) or Objective(max_queued=DEFAULT_ALLOWANCE)
    lengths = engines = limits = None
    if tokens:
        lengths = options.lengths or lengths_of(trace, options.prompt_tokens, options.output_tokens)
        limits = Limits(ttft=objective.ttft, tpot=objective.tpot)
        tally = partial(Tally, objective.full_wait, options.patience_s, limits)
        engines = _engines(options, LoadTest(lengths, trace.duration_s, tally, objective.allowance))
    service = Service(0.0, "") if tokens else service_of(trace, options.service_s)
    target = None if objective_of(fleet) else _stated_target(fleet, service.mean_s)
    slots = options.slots or objective.slots or (target / TYPICAL_USE if target else DEFAULT_SLOTS)
    pools = [hardware_of(each, fleet, slots, options.price, engines, options.places) for each in fleets]
    if (most := max(hardware.slots for each in pools for hardware in each.values())) > MOST_SLOTS:
        raise BacktestError(f"{most:,} slots on a replica are too many to simulate; give --slots")
    single = best_single(pools[0])
    if single.rating:
        service = Service(single.rating.service_s, f"at {TYPICAL_USE:.0%} of the rated load")
    itemised = requests <= MOST_ITEMISED_REQUESTS if options.itemised is None else options.itemised
    boot_s = fleet.boot_time if options.boot_s is None else options.boot_s
    warm_boot_s = _stated_warm_boot_s(fleet, options)
    return Conditions(
        fleet,
        Arrivals(trace, service, step_s, options.scale, options.seed, itemised or tokens, lengths),
        single=single,
        unit_slots=slots,
        hazard=Hazard(options.interruptions, options.together),
        boot_s=boot_s,
        patience_s=options.patience_s,
        full_wait_s=objective.full_wait,
        warm_up_s=warm_up_s,
        allowance=objective.allowance,
        routing=Routing(options.routing),
        engines=engines,
        limits=limits,
        warm_boot_s=WARM_BOOT_SHARE * boot_s if warm_boot_s is None else warm_boot_s,
        reserved=tuple(each for each in pools[0].values() if each.places is not None),
    )


def _refuse_unused(fleet: Fleet, options: Options, tokens: bool) -> None:
    if tokens and options.service_s:
        raise BacktestError(
            "a token-level engine works out each request's time, so --service-time has no use; "
            "remove it, and describe your engine with --engine"
        )
    if not tokens and (options.prompt_tokens or options.output_tokens or options.lengths):
        raise BacktestError(
            f"--prompt-tokens and --output-tokens are for a token-level engine; add --engine {DEFAULT_PROFILE.name}"
        )
    if options.warm_boot_s is not None and not plays_warm_pool(fleet, options):
        why = (
            "no run has a warm pool"
            if can_park(fleet)
            else "only on-demand instances of compute.ec2 can be stopped"
        )
        raise BacktestError(f"--warm-boot has no use, since {why}; remove it")
    if unknown := [pool for pool in options.pool_engines if pool not in fleet.pools]:
        known = f"its pools are {', '.join(fleet.pools)}" if fleet.pools else "leave out the pool's name"
        raise BacktestError(
            f"--engine names the pool {unknown[0]!r}, which {fleet.name} does not have; {known}"
        )


def _engines(options: Options, test: LoadTest) -> Engines:
    def with_slots(profile: Profile) -> Profile:
        return checked(replace(profile, slots=options.slots or profile.slots))

    by_pool = {pool: with_slots(profile) for pool, profile in options.pool_engines.items()}
    return Engines(with_slots(options.engine or DEFAULT_PROFILE), by_pool, test)


def effective_target(conditions: Conditions) -> float:
    """The requests in flight that the fleet's file would have each replica of the single pool carry."""
    fleet, single = conditions.fleet, conditions.single
    if stated := _stated_target(fleet, conditions.arrivals.service.mean_s):
        return stated * single.size
    if shares := [s.per_replica for s in fleet.signals if s.scrape and quantity_of(s) is Quantity.SLOT_USE]:
        return min(shares) * (single.rating.cached if single.rating else single.slots)
    return conditions.slots * TYPICAL_USE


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
    if conditions.reserved:
        places = ", ".join(f"{each.places} in {each.pool}" for each in conditions.reserved)
        yield (
            f"Every row pays for the reserved places ({places}; --places) for the whole trace, used or not. "
            "Peers, fixed and limit fill that capacity first."
        )
    if len(fleet.pools) > 1 and (unpriced := [offer.pool for offer in fleet.offers if not offer.price]):
        yield (
            f"The file has no price for {', '.join(unpriced)}: billed at ${options.price:g} an hour (--price), "
            "and tried last."
        )
    if has_spot(fleet, options):
        how = ", a pool's whole zone at once" if hazard.together else ""
        yield f"Assumed {hazard.per_hour:g} interruptions an hour for each spot replica{how} (--interruptions)."
    unequal = len({(offer.capacity, options.pool_engines.get(offer.pool)) for offer in fleet.offers}) > 1
    if fleet.traffic.shares_evenly and unequal and conditions.routing is Routing.ROUND_ROBIN:
        yield "The fleet has one unweighted router, so large and small replicas get the same share of requests."
    for name, pool in fleet.pools.items():
        if fleet.capacities and not (
            pool.capacity or accelerator_capacity(pool.accelerator or "", fleet.capacities)
        ):
            yield f"The pool {name} names no accelerator in `capacities`: assumed the smallest figure."


def _warm_caveats(fleet: Fleet, options: Options) -> Iterator[str]:
    if not plays_warm_pool(fleet, options):
        return
    if _stated_warm_boot_s(fleet, options) is None:
        yield f"Assumed that a warm boot takes {WARM_BOOT_SHARE:.0%} as long as a cold one (--warm-boot)."
    if not (fleet.warm_pool and fleet.warm_pool.price):
        yield f"Assumed that a stopped instance's disks cost {STOPPED_SHARE:.1%} of its price (warm_pool.price)."
    if fleet.warm_pool and PEERS.keys() & set(options.policies or PEERS):
        yield "Each peer is given the same warm pool, and pays for its disks."


def _engine_caveats(conditions: Conditions, options: Options) -> Iterator[str]:
    fleet, objective, rating = conditions.fleet, objective_of(conditions.fleet), conditions.single.rating
    where = f"a replica of {conditions.single.pool}" if fleet.pools else "a replica"
    if not rating:
        if not (options.slots or (objective and objective.slots)):
            yield f"The fleet file gives no slots: assumed {conditions.slots} requests at once on {where} (--slots)."
        return
    if not options.engine and (unnamed := {o.pool for o in fleet.offers} - options.pool_engines.keys()):
        which = f" for {', '.join(sorted(unnamed))}" if fleet.pools else ""
        yield f"Assumed the engine {DEFAULT_PROFILE.name}{which}, which may be far from yours (--engine)."
    hopeless = rating.idle_late >= conditions.allowance / 2
    kept = "the objective" if objective else f"queueing under {DEFAULT_ALLOWANCE:.0%}"
    kept = "close to its best latency" if hopeless else kept
    aim = f" Untuned peers aim for {TYPICAL_USE:.0%} of that." if objective and not options.tune else ""
    yield f"In a load test, {where} kept {kept} up to {rating.rate:.3g} requests a second, its rated load.{aim}"
    if hopeless:
        yield (
            f"About {rating.idle_late:.1%} of requests are late or too long for the KV cache even on an idle replica. "
            "More replicas cannot help those."
        )
    if objective and objective.slots and objective.slots != rating.profile.slots:
        yield f"The objective says {objective.slots:g} slots, and the engine has {rating.profile.slots} (--slots)."


def caveats(conditions: Conditions, options: Options) -> Iterator[str]:
    fleet = conditions.fleet
    yield from _engine_caveats(conditions, options)
    yield from _pool_caveats(conditions, options)
    yield from _warm_caveats(fleet, options)
    if conditions.arrivals.service.origin.startswith("assumed"):
        assumed = format_duration(conditions.arrivals.service.mean_s)
        yield f"The trace has no service times or token counts: assumed a mean of {assumed} (--service-time)."
    if fleet.compute and not fleet.compute.ec2:
        yield f"compute.{fleet.compute.kind} is simulated as replicas that trimtab launches and stops itself."
    for signal in fleet.signals:
        preset = find_preset(signal.scrape or "")
        if not (signal.target_rate or (preset and preset.waiting)):
            quantity = quantity_of(signal)
            real_cache = quantity is Quantity.SLOT_USE and conditions.engines
            yield f"The signal {signal.key} is simulated as {'KV-cache use' if real_cache else quantity}."
    if not fleet.replicas.min and {"alarm", "command"} & set(fleet.zero.wake_on):
        yield "No alarm or command wakes the fleet in a backtest."
    if fleet.schedules and not conditions.arrivals.trace.start:
        yield "The trace has no dates: schedules take it to start on a Monday at 00:00 UTC."
