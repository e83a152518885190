"""A story whose replicas work token by token, for objectives that learn."""

from random import Random

from tests.scenarios.story import Story
from trimtab.model.config.offer import pool_of
from trimtab.sim.queueing.gauges import Quantity, reader
from trimtab.sim.queueing.profiles import parse_profile
from trimtab.sim.queueing.queues import Batch, Tally
from trimtab.sim.queueing.token_engine import TokenEngine

LATENCY = {"ttft": "2.5s", "tpot": "100ms"}


def promising(**objective):
    return [{"scrape": "vllm", "objective": objective}]


class Served(Story):
    """`rate` requests a second arrive at random. `engines` has each pool's profile, as `backtest` takes it."""

    def __init__(self, rate, prompt=1000, engines=None, **settings):
        super().__init__(load=None, **{"signals": promising(**LATENCY), "boot_s": 60} | settings)
        self.rate, self.prompt, self._chance, self._stations = rate, prompt, Random(1), {}
        pools = {pool_of(offer.key) for offer in self.entry.spec.fleet.offers}
        self._engine = TokenEngine(
            {pool: parse_profile((engines or {}).get(pool, "8b-l4")) for pool in pools}, 60
        )
        self.world.metrics.read = lambda server, scrape: reader(scrape, Quantity.IN_FLIGHT)(
            self._station(server)
        )

    def _station(self, server):
        if server.id not in self._stations:
            self._stations[server.id] = self._engine.open(
                1, pool_of(server.machine.offer) or self._first_pool
            )
        return self._stations[server.id]

    @property
    def _first_pool(self):
        return pool_of(self.entry.spec.fleet.offers[0].key)

    def wait(self, seconds):
        start, chance = self.world.now, self._chance
        super().wait(seconds)
        routed = [self._station(server) for server in self._loaded()]
        others = [self._station(server) for server in self.alive if server not in self._loaded()]
        times, at = [], start
        while routed and self.rate and (at := at + chance.expovariate(self.rate)) < self.world.now:
            times.append(at)
        prompts = [chance.randint(self.prompt // 2, self.prompt * 3 // 2) for _ in times]
        outputs = [chance.randint(50, 150) for _ in times]
        batch = Batch(start, self.world.now, len(times), 0, times, (), prompts, outputs)
        if routed:
            self._engine.play(batch, routed, others, Tally(5, 60))
