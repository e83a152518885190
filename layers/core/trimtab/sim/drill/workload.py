"""Steady load for a drill, shown through whatever signals the fleet has."""

from trimtab.model.config.demand import Bundle, Demand, Posted
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Scrape
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Reading
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

NO_ANSWER = Reading(None, "injected: no answer")
SIGNAL_S = 3600


class Workload:
    def __init__(self, world: World, fleet: Fleet) -> None:
        self.world, self.fleet = world, fleet
        self.worth = 1.0  # the load, in replicas at the first signal's figure
        self.blind = False
        self.left_routing_at: dict[str, float] = {}  # for each server that was ever given requests
        self._shares: dict[str, float] = {}
        self._counted_s: dict[str, float] = {}  # each server's share, summed over time
        self._at = world.now
        # Requests outlast the settling time, and end before the drain's deadline.
        self._request_s = min(2 * fleet.drain.settle + 20, fleet.drain.timeout / 2)
        world.metrics.read = self._read

    def busy(self, server: Server) -> bool:
        since = self.left_routing_at.get(server.id)
        return since is not None and self.world.now - since <= self._request_s

    def advance(self) -> None:
        world, fleet = self.world, self.fleet
        for name, share in self._shares.items():
            self._counted_s[name] = self._counted_s.get(name, 0) + share * (world.now - self._at)
        # Demand here is work that only waits, since a drill has no scheduler to run it.
        taking = [server for server in world.cloud.alive(fleet.name) if self._takes_requests(server)]
        self._shares, self._at = (
            {} if fleet.demand else {s.id: self.worth / len(taking) for s in taking},
            world.now,
        )
        self.left_routing_at |= dict.fromkeys(self._shares if self.worth else (), world.now)
        outside = [signal for signal in fleet.signals if not signal.scrape and not self.blind]
        world.outside.totals = {signal.source.key: self.worth * signal.per_replica for signal in outside}
        if fleet.wake_metric:
            world.outside.totals[fleet.wake_metric.key] = 0 if taking else world.now * bool(self.worth)
        if fleet.demand:
            self._post(fleet.demand.url)

    def _takes_requests(self, server: Server) -> bool:
        if not server.healthy or server.ready_at > self.world.now:
            return False
        if self.fleet.traffic.routed:
            return server.id in self.world.router.registered
        state = self.world.store.entries[self.fleet.name].state  # as a router of the user's would read it
        return any(r.id == server.id and r.phase is Phase.SERVING for r in state.replicas) if state else False

    def _post(self, url: str | None) -> None:
        shapes = [
            offer.resources for offer in self.fleet.offers if offer.resources and offer.min != offer.max
        ]
        demand = Demand(bundles=tuple(Bundle(resources=each, count=round(self.worth)) for each in shapes[:1]))
        self.world.outside.demands = {url: demand} if url and not self.blind else {}
        until = self.world.now + (-SIGNAL_S if self.blind else SIGNAL_S)
        self.world.store.put_demand(self.fleet.name, Posted(demand, self.world.now, until))

    def _read(self, server: Server, scrape: Scrape) -> Reading:
        if self.blind:
            return NO_ANSWER
        signal = next((signal for signal in self.fleet.signals if signal.source == scrape), None)
        share, each = self._shares.get(server.id), signal.per_replica if signal else 1.0
        counted = self._counted_s.get(server.id, 0) * each
        if scrape.key in self.fleet.counters:
            return Reading(counted)
        if signal and signal.target_rate:
            return Reading(float(self.busy(server)), finished=counted)
        return Reading(float(self.busy(server)) if not share else share * each, waiting=0)
