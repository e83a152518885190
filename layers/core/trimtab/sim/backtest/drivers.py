"""What sizes the fleet on a stage: the real control loop, or a peer's rule with a plain launcher and drain."""

from collections import deque
from collections.abc import Mapping
from typing import Protocol

from trimtab.control.tick import tick
from trimtab.model.config.compute import Compute, Market, Traffic
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.pools import Pool
from trimtab.model.config.signals import Scrape, Signal
from trimtab.model.observation import Reading
from trimtab.model.spec import Spec
from trimtab.sim.backtest.environment import STAND_IN_EC2, ZONES, Conditions, Stage, reservation_of
from trimtab.sim.backtest.launcher import Launcher
from trimtab.sim.backtest.peers import Rule, Settings, Sight
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.queueing.gauges import GAUGES, Quantity, quantity_of, reader

STAND_IN_TARGET_GROUP = "arn:aws:elasticloadbalancing:us-east-1:000000000000:targetgroup/backtest/0"
STAND_IN_LISTENER = "arn:aws:elasticloadbalancing:us-east-1:000000000000:listener/app/backtest/0/0"
IN_A_GAP = Reading(None, "the trace has a gap")
LONGEST_RATE_S = 3600


class Pilot(Protocol):
    def step(self) -> None:
        """Do whatever is due at the stage's present time."""


def as_simulated(fleet: Fleet, capacities: Mapping[str, float] | None = None) -> Fleet:
    """The same rules, over instances that we launch and register ourselves. `capacities` replace the pools' own."""
    market: Market = "spot" if all(offer.spot for offer in fleet.offers) else "on_demand"
    ec2 = STAND_IN_EC2.model_copy(update={"market": market})
    weighted = len(fleet.offers) > 1 and not fleet.traffic.shares_evenly
    traffic = (
        Traffic(listener_rule=STAND_IN_LISTENER) if weighted else Traffic(target_group=STAND_IN_TARGET_GROUP)
    )
    pools = {
        offer.pool: Pool(
            capacity=capacities[offer.pool] if capacities else offer.capacity,
            price=offer.price or None,
            market="spot" if offer.spot else "on_demand",
            min=offer.min,
            max=offer.max,
            reservations=(reservation_of(offer.pool),) if offer.reserved else None,
            instance_type=offer.pool,
            target_group=f"{STAND_IN_TARGET_GROUP}-{offer.pool}" if weighted else None,
        )
        for offer in fleet.offers
        if fleet.pools
    }
    # Not validated again: this listener also stands in for a user's own router, which may take any number of pools.
    return fleet.model_copy(update={"compute": Compute(ec2=ec2), "traffic": traffic, "pools": pools})


class Trimtab:
    def __init__(self, stage: Stage, fleet: Fleet) -> None:
        self._stage, self._fleet = stage, as_simulated(fleet)
        quantities = {signal.source.key: quantity_of(signal) for signal in fleet.signals}
        self._readers = {
            scrape.key: reader(scrape, quantities.get(scrape.key, Quantity.IN_FLIGHT))
            for scrape in self._fleet.scrapes
        }
        self._totals = [
            (signal, quantities[signal.source.key]) for signal in fleet.signals if not signal.scrape
        ]
        self._arrived: deque[tuple[float, int]] = deque([(stage.world.now, 0)])
        self._refused = 0
        self._due = 0.0
        stage.world.store.put_spec(Spec(self._fleet, zones=ZONES))
        stage.world.metrics.read = self._read

    def step(self) -> None:
        world = self._stage.world
        world.run_due()
        notices, due = self._stage.interrupt(), world.now >= self._due
        for notice in notices:
            world.store.add_fact(self._fleet.name, notice)
        if due:
            self._due = world.now + self._fleet.interval
        if due or notices:
            if self._totals or self._fleet.wake_metric:
                self._publish_totals()
            tick(world.ports, self._fleet.name)
            world.run_due()

    def _read(self, server: Server, scrape: Scrape) -> Reading:
        return IN_A_GAP if self._stage.blind else self._readers[scrape.key](self._stage.station(server))

    def _publish_totals(self) -> None:
        stage, world = self._stage, self._stage.world
        refused, self._refused = stage.refused - self._refused, stage.refused
        if stage.blind:
            world.outside.totals, self._arrived = {}, deque([(world.now, stage.arrived)])
            return
        world.outside.totals = {
            signal.source.key: self._total(signal, quantity, refused)
            / (max(1, len(stage.routed)) if signal.kind == "average" else 1)
            for signal, quantity in self._totals
        }
        if self._fleet.wake_metric:
            world.outside.totals[self._fleet.wake_metric.key] = refused
        self._arrived.appendleft((world.now, stage.arrived))
        if world.now - self._arrived[-1][0] > LONGEST_RATE_S:
            self._arrived.pop()

    def _total(self, signal: Signal, quantity: Quantity, refused: int) -> float:
        stage, now = self._stage, self._stage.world.now
        if quantity is not Quantity.RATE:
            # A total can wake a fleet, so it must show the callers that found no replica.
            return refused + sum(map(GAUGES[quantity], stage.stations.values()))
        window_s = signal.cloudwatch.period if signal.cloudwatch else signal.window
        then, arrived = next((each for each in self._arrived if now - each[0] >= window_s), self._arrived[-1])
        return (stage.arrived - arrived) / (now - then)


class Rival:
    """Runs a peer's rule on the fleet's own interval, bounds, drain settings and warm pool."""

    def __init__(self, stage: Stage, conditions: Conditions, rule: Rule, settings: Settings) -> None:
        self._stage, self._rule, self._settings = stage, rule, settings
        self._fleet, self._service_s = conditions.fleet, conditions.arrivals.service.mean_s
        self._launcher = Launcher(stage, conditions.fleet)
        self._looked_at, self._arrived = stage.world.now, 0

    def step(self) -> None:
        stage, now = self._stage, self._stage.world.now
        self._launcher.admit_booted()
        if now - self._looked_at >= self._fleet.interval:
            if not stage.blind:
                bounds = self._fleet.replicas
                self._launcher.resize(min(bounds.max, max(bounds.min, self._rule(self._look()))))
            self._looked_at, self._arrived = now, stage.arrived
        self._launcher.stop_drained()

    def _look(self) -> Sight:
        stage, now = self._stage, self._stage.world.now
        # With no replica to ask, a peer's own proxy sees the callers.
        if self._settings.reads == "rate" or not stage.routed:
            load = (stage.arrived - self._arrived) / (now - self._looked_at) * self._service_s
        else:
            load = sum([station.running + station.waiting for station in stage.routed])
        ready = len(self._launcher.serving)
        return Sight(now, load / self._settings.target, ready, ready + len(self._launcher.booting))
