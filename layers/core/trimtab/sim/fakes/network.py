"""The simulated router, and what can be read from simulated servers and from outside them."""

from collections.abc import Callable, Mapping, Sequence

from trimtab.model.config.demand import Demand
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.signals import Scrape
from trimtab.model.config.sources import Total
from trimtab.model.machine import Target
from trimtab.model.observation import Reading, Route, Survey
from trimtab.ports import PortError
from trimtab.sim.fakes.cloud import Cloud, Server

NO_ANSWER = Reading(None, "no answer")


class SimTraffic:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.registered: set[str] = set()

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        now, servers = self._cloud.clock(), self._cloud.servers
        return {
            target.id: Route.HEALTHY if _passes(servers.get(target.id), now) else Route.UNHEALTHY
            for target in targets
            if target.id in self.registered
        }

    def register(self, targets: Sequence[Target]) -> None:
        self.registered.update(target.id for target in targets)

    def deregister(self, targets: Sequence[Target]) -> None:
        self.registered.difference_update(target.id for target in targets)


class SimWeights:
    """The same router, seen as a target group per pool behind one listener."""

    def __init__(self, router: SimTraffic) -> None:
        self.routes, self.register, self.deregister = router.routes, router.register, router.deregister
        self.shares: Mapping[str, int] = {}

    def weights(self) -> Mapping[str, int]:
        return self.shares

    def weigh(self, weights: Mapping[str, int]) -> None:
        self.shares = weights


class SimMetrics:
    def __init__(self, cloud: Cloud) -> None:
        self._cloud = cloud
        self.reachable = True  # False: the probe is cut off, though the router is not
        self.read: Callable[[Server, Scrape], Reading] = lambda server, scrape: server.reading

    def survey(self, endpoint: Endpoint, targets: Sequence[Target], scrapes: Sequence[Scrape]) -> Survey:
        now, read = self._cloud.clock(), self.read
        servers = self._cloud.servers if self.reachable else {}
        up = {
            t.id: s if (s := servers.get(t.id)) and s.ready_at <= now < s.stopped_at else None
            for t in targets
        }
        readings = {
            scrape.key: {name: read(server, scrape) if server else NO_ANSWER for name, server in up.items()}
            for scrape in scrapes
        }
        return Survey({name: server is not None and server.healthy for name, server in up.items()}, readings)


def _passes(server: Server | None, now: float) -> bool:
    return server is not None and server.healthy and server.ready_at <= now < server.stopped_at


class SimOutside:
    def __init__(self) -> None:
        self.totals: dict[str, float] = {}  # by source key
        self.demands: dict[str, Demand] = {}  # by URL

    def total(self, source: Total) -> Reading:
        return Reading(self.totals[source.key]) if source.key in self.totals else Reading(None, "no data")

    def demand(self, url: str) -> Demand:
        if url not in self.demands:
            raise PortError(f"{url} did not answer")
        return self.demands[url]
