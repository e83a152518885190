"""Drives the real tick and drain over the simulated world, for tests that read as timelines."""

from collections import Counter
from dataclasses import replace

from trimtab.control.tick import tick
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Reading
from trimtab.model.spec import Spec
from trimtab.sim.fakes.world import World

ZONES = {"subnet-a": "zone-a", "subnet-b": "zone-b"}
TARGET_GROUP = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/0123456789abcdef"
CHAT = {
    "name": "chat",
    "replicas": {"min": 1, "max": 50},
    "compute": {"ec2": {"launch_template": "lt-0123", "version": 1, "subnets": list(ZONES)}},
    "traffic": {"target_group": TARGET_GROUP},
    "signals": [{"scrape": "vllm", "target": 25}],
}


def fleet(**settings):
    return Fleet.model_validate(CHAT | settings)


class Story:
    """`load` is spread evenly over routed replicas, unless a test sets it to None and sets each itself."""

    def __init__(
        self, serving=0, load=0, boot_s=300, start=1_000_000.0, zones=("zone-a", "zone-b"), **settings
    ):
        self.world = World(now=start, boot_s=boot_s)
        self.cloud, self.store, self.router = self.world.cloud, self.world.store, self.world.router
        self.ports = self.world.ports
        self.load = load
        self.decisions = []
        self.stops = []  # (server, requests in flight, whether it was still routed)
        self.cloud.on_stop = lambda s: self.stops.append((s, s.reading.value, s.id in self.router.registered))
        self.store.put_spec(Spec(fleet(**settings), zones=ZONES))
        self.routed = self.entry.spec.fleet.traffic.routed
        self.servers = [self.cloud.add("chat", zones[n % len(zones)], boot_s=0) for n in range(serving)]
        self.router.registered.update(server.id for server in self.servers)
        if not self.entry.spec.fleet.compute.owned:
            self.group = self.world.add_group(self.entry.spec.fleet, serving)

    def edit(self, **settings):
        spec = self.entry.spec
        edited = Fleet.model_validate(spec.fleet.model_dump(exclude_unset=True) | settings)
        assert self.store.put_spec(replace(spec, fleet=edited, revision=spec.revision + 1))

    def _loaded(self):
        if not self.routed:
            waiting = {r.id for r in self.state.replicas if r.phase is not Phase.SERVING}
            return [server for server in self.alive if server.id not in waiting]
        return [server for server in self.alive if server.id in self.router.registered]

    def tick(self, news=None):
        if self.load is not None:
            loaded = [s for s in self._loaded() if s.healthy and s.ready_at <= self.world.now]
            for server in self.alive:
                server.reading = Reading(self.load / len(loaded) if server in loaded else 0.0)
        result = tick(self.ports, "chat", news=news)
        if result.decision:
            self.decisions.append(result.decision)
        return result

    def wait(self, seconds):
        for _ in range(seconds // 5):
            self.world.run_due()
            self.world.now += 5

    def run(self, seconds=15):
        """Tick every 15 s, and return the targets."""
        first = len(self.decisions)
        for _ in range(seconds // 15):
            self.tick()
            self.wait(15)
        return [decision.target for decision in self.decisions[first:]]

    def ids(self, phase):
        return {replica.id for replica in self.state.replicas if replica.phase is Phase(phase)}

    def mix(self, phase="serving"):
        return Counter(pool_of(r.offer) for r in self.state.replicas if r.phase is Phase(phase))

    def said(self, code):
        return [r.text for decision in self.decisions for r in decision.reasons if r.code == code]

    @property
    def entry(self):
        return self.store.entries["chat"]

    @property
    def state(self):
        return self.entry.state

    @property
    def alive(self):
        return self.cloud.alive("chat")

    @property
    def launched(self):
        return self.cloud.history[len(self.servers) :]
