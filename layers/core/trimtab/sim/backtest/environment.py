"""The conditions that every policy of a backtest meets, and the world in which one of them runs."""

import math
from dataclasses import dataclass
from typing import Any

from trimtab.model.config.fleet import Fleet
from trimtab.model.facts import Notice
from trimtab.sim.backtest.interruptions import Hazard, Interruptions
from trimtab.sim.backtest.pools import Hardware, Layout
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World
from trimtab.sim.queueing.arrivals import Arrivals, Batch
from trimtab.sim.queueing.batch_engine import BatchEngine
from trimtab.sim.queueing.event_engine import EventEngine
from trimtab.sim.queueing.queues import Engine, Station, Tally

ZONES = {"subnet-a": "zone-a", "subnet-b": "zone-b"}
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

    @property
    def slots(self) -> int:
        return self.single.slots

    @property
    def price(self) -> float:
        return self.single.price


class Stage:
    """A world whose servers have queues, and which starts with `replicas` of them serving, or with a layout's."""

    def __init__(self, conditions: Conditions, replicas: int, layout: Layout | None = None) -> None:
        arrivals, self.name = conditions.arrivals, conditions.fleet.name
        self._epoch = arrivals.trace.start or UNDATED_START
        self.world = World(self._epoch, conditions.boot_s, records_kept=1)
        self.tally = Tally(conditions.full_wait_s, conditions.patience_s)
        self.stations: dict[str, Station] = {}  # of the servers that have booted and not stopped
        self.routed: list[Station] = []
        self.arrived = self.refused = 0  # since the start
        self.drains = self.interruptions = 0
        self.blind = False
        weighted = bool(layout and layout.weighted)
        self._engine: Engine[Any] = (
            EventEngine(weighted)
            if arrivals.itemised
            else BatchEngine(arrivals.service, arrivals.seed, weighted)
        )
        cloud, zones = self.world.cloud, list(ZONES.values())
        cloud.slots, cloud.price, cloud.on_stop = conditions.slots, conditions.price, self._on_stop
        pools = layout.pools.values() if layout else ()
        cloud.pools = {each.pool: (each.slots, each.price) for each in pools}
        for number, offer in enumerate(layout.warm if layout else [""] * replicas):
            server = cloud.add(self.name, zones[number % len(zones)], boot_s=0, offer=offer)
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
            self.stations[server.id] = self._engine.open(server.slots)
        return self.stations[server.id]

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
        self._engine.play(batch, self.routed, unrouted, self.tally)
        world.now = self._epoch + math.ceil(batch.end)
        return alive

    def _on_stop(self, server: Server) -> None:
        if station := self.stations.pop(server.id, None):
            self.drains += 1
            self.tally.fail(station.running + station.waiting)
