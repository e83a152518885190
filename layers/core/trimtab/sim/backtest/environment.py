"""The conditions that every policy of a backtest meets, and the world in which one of them runs."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.model.config.compute import Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Limits
from trimtab.model.config.offer import pool_of
from trimtab.model.facts import Notice
from trimtab.sim.backtest.interruptions import Hazard, Interruptions
from trimtab.sim.backtest.pools import Hardware, Layout
from trimtab.sim.backtest.rating import Engines
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.reservations import Booking
from trimtab.sim.fakes.world import World
from trimtab.sim.queueing.arrivals import Arrivals
from trimtab.sim.queueing.batch_engine import BatchEngine
from trimtab.sim.queueing.event_engine import EventEngine
from trimtab.sim.queueing.queues import Batch, Engine, Station, Tally
from trimtab.sim.queueing.routing import Routing
from trimtab.sim.queueing.token_engine import TokenEngine

ZONES = {"subnet-a": "zone-a", "subnet-b": "zone-b"}
RESERVED_ZONE = "zone-a"
STAND_IN_EC2 = Ec2(launch_template="lt-backtest", version="1", subnets=tuple(ZONES))
# A trace with no dates starts at midnight UTC on a Monday.
UNDATED_START = 4 * 86400.0


@dataclass(frozen=True)
class Conditions:
    fleet: Fleet
    arrivals: Arrivals
    single: Hardware  # what a policy that knows no pools runs on
    unit_slots: float  # on a replica whose capacity is the first signal's own figure
    hazard: Hazard
    boot_s: float
    patience_s: float
    full_wait_s: float
    warm_up_s: float
    allowance: float
    routing: Routing
    # These two are set only for a token-level engine.
    engines: Engines | None = None
    limits: Limits | None = None
    warm_boot_s: float = 0.0
    reserved: tuple[Hardware, ...] = ()  # the fleet's pools that have reservations

    @property
    def slots(self) -> float:
        """The requests in flight that fill a replica of the single pool.

        A token-level engine slows as it fills, so it has no such number. Its rated rate, at its typical time for a
        request, stands in. Demand is counted at that time too, so the two compare.
        """
        rating = self.single.rating
        return rating.rate * rating.service_s if rating else self.single.slots

    def work_s(self, batch: Batch) -> float:
        """How long the batch's requests would hold those slots."""
        if not (rating := self.single.rating):
            return batch.work_s
        return rating.profile.least_busy_s(batch.prompts, batch.outputs) / rating.busy_s * rating.service_s

    def charted(self, hardware: Hardware) -> float:
        """What a chart counts a replica as: its slots, or on a token-level engine, replicas of the single pool."""
        return hardware.power / self.single.power if hardware.rating else hardware.slots

    def tally(self) -> Tally:
        return Tally(self.full_wait_s, self.patience_s, self.limits)

    @property
    def price(self) -> float:
        return self.single.price


class Stage:
    """A world whose servers have queues, and which starts with `replicas` of them serving, or with a layout's."""

    def __init__(self, conditions: Conditions, replicas: int, layout: Layout | None = None) -> None:
        arrivals, self.name = conditions.arrivals, conditions.fleet.name
        self._epoch = arrivals.trace.start or UNDATED_START
        self.world = World(self._epoch, conditions.boot_s, records_kept=1)
        self.tally = conditions.tally()
        self.stations: dict[str, Station] = {}  # of the servers that have booted and not stopped
        self.routed: list[Station] = []
        self.arrived = self.refused = 0  # since the start
        self.drains = self.interruptions = 0
        self.blind = False
        self.ended: list[Server] = []  # since whoever keeps the bill last emptied it
        weighted = bool(layout and layout.weighted)
        hardware = layout.pools if layout else {conditions.single.pool: conditions.single}
        self._only_pool = None if layout else conditions.single.pool
        self._charted = {pool: conditions.charted(each) for pool, each in hardware.items()}
        self._engine = _engine(conditions, hardware, weighted)
        self._follows_weights = weighted and conditions.engines is not None
        cloud, zones = self.world.cloud, list(ZONES.values())
        cloud.slots, cloud.price, cloud.on_stop = conditions.single.slots, conditions.price, self._on_stop
        pools = layout.pools.values() if layout else ()
        cloud.pools = {each.pool: (each.slots, each.price) for each in pools}
        cloud.warm_boot_s, booked = conditions.warm_boot_s, cloud.reservations.booked
        booked |= {
            reservation_of(p.pool): Booking(RESERVED_ZONE, p.places) for p in pools if p.places is not None
        }
        for number, offer in enumerate(layout.warm if layout else [""] * replicas):
            server = cloud.add(self.name, zones[number % len(zones)], boot_s=0, offer=offer)
            if (name := reservation_of(pool_of(offer))) in booked:
                server.machine = server.machine._replace(zone=RESERVED_ZONE, reservation=name)
            self.world.router.registered.add(server.id)
        places = [(each.pool, zone) for each in pools if each.spot for zone in zones]
        self._spot = (
            Interruptions(cloud, places, conditions.hazard, arrivals.step_s, arrivals.seed)
            if places
            else None
        )

    def interrupt(self) -> list[Notice]:
        """Spot's doings at this step."""
        notices = self._spot.step() if self._spot else []
        self.interruptions += len(notices)
        return notices

    def station(self, server: Server) -> Station:
        if server.id not in self.stations:
            pool = self._only_pool or pool_of(server.machine.offer)
            self.stations[server.id] = self._engine.open(server.slots, pool)
        return self.stations[server.id]

    @property
    def capacity(self) -> float:
        """Of the replicas that take requests, as a chart counts it."""
        return sum([self._charted[station.pool] for station in self.routed])

    def play(self, batch: Batch) -> list[Server]:
        """Serve one step's requests and move the clock to its end. Returns the servers to bill for it."""
        world, stations = self.world, self.stations
        alive, registered = world.cloud.alive(self.name), world.router.registered
        self.routed, unrouted = [], list[Station]()
        for server in alive:
            if server.ready_at <= world.now:
                name = server.machine.id
                (self.routed if name in registered else unrouted).append(
                    stations.get(name) or self.station(server)
                )
        self.arrived += batch.size
        self.tally.requests += batch.size
        if not self.routed:
            self.refused += batch.size
            self.tally.fail(batch.size)
        if self._follows_weights:
            self._weigh()
        self._engine.play(batch, self.routed, unrouted, self.tally)
        world.now = self._epoch + math.ceil(batch.end)
        return alive

    def _weigh(self) -> None:
        """Only trimtab can know how fast each pool's engine is, so the router goes by the weights that it has set."""
        weights, counts = self.world.listener.in_force(), Counter(station.pool for station in self.routed)
        known = any(weights.get(pool) for pool in counts)
        for station in self.routed:
            station.weight = weights.get(station.pool, 0) / counts[station.pool] if known else 1.0

    def _on_stop(self, server: Server) -> None:
        self.ended.append(server)
        if station := self.stations.pop(server.id, None):
            self.drains += 1
            station.cut_off(self.tally)


def reservation_of(pool: str) -> str:
    """The ID of the one reservation that stands for all of a pool's."""
    return f"cr-{pool.encode().hex()}"


def _engine(conditions: Conditions, pools: Mapping[str, Hardware], weighted: bool) -> Engine[Any]:
    arrivals, routing = conditions.arrivals, conditions.routing
    if profiles := {pool: each.rating.profile for pool, each in pools.items() if each.rating}:
        return TokenEngine(profiles, conditions.patience_s, weighted, routing)
    if arrivals.itemised:
        return EventEngine(weighted, routing)
    return BatchEngine(arrivals.service, arrivals.seed, weighted, routing)
