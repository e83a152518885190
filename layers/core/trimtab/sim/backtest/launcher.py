"""How a peer's replicas come and go: a plain launcher and drain, with the fleet's warm pool if it has one."""

from collections import deque

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.warm_pool import WarmPool
from trimtab.model.machine import Launch
from trimtab.sim.backtest.environment import STAND_IN_EC2, Stage
from trimtab.sim.fakes.cloud import Server


class Launcher:
    def __init__(self, stage: Stage, fleet: Fleet) -> None:
        self._stage, self._cloud, self._router = stage, stage.world.cloud, stage.world.router
        self._drain, self._warm = fleet.drain, fleet.warm_pool or WarmPool(max=0)
        self._most = fleet.replicas.max
        self.serving = self._cloud.alive(stage.name)
        self.booting: list[Server] = []  # the first to be ready comes first
        self._draining: list[tuple[Server, float]] = []
        self._filling: deque[Server] = deque()  # launched only to be stopped, for the warm pool's `min`
        self._parked: deque[Server] = deque()

    def admit_booted(self) -> None:
        now = self._stage.world.now
        while self.booting and self.booting[0].ready_at <= now:
            self.serving.append(self.booting.pop(0))
            self._router.registered.add(self.serving[-1].id)
        while self._filling and self._filling[0].ready_at <= now:
            self._give_back(self._filling.popleft())

    def resize(self, count: int) -> None:
        surplus = len(self.serving) + len(self.booting) - count
        if surplus < 0:
            self.booting += [self._another() for _ in range(-surplus)]
            self.booting.sort(key=lambda server: server.ready_at)
        for _ in range(surplus):
            if self.booting:
                self._give_back(self.booting.pop())
            else:
                self._router.registered.discard(self.serving[-1].id)
                self._draining.append((self.serving.pop(), self._stage.world.now))
        lacking = min(self._warm.min - len(self._parked) - len(self._draining), self._most - count)
        self._filling.extend([self._launch() for _ in range(lacking - len(self._filling))])

    def stop_drained(self) -> None:
        if self._draining:
            self._draining = [each for each in self._draining if not self._stop_if_drained(*each)]

    def _another(self) -> Server:
        now, parked = self._stage.world.now, self._parked
        if parked and now >= parked[0].stopped_at + self._cloud.stopping_s:
            name = parked.popleft().id
            self._cloud.launch(self._stage.name, Launch("", 1, "", STAND_IN_EC2, now, instance=name), {})
            return self._cloud.servers[name]
        return self._filling.popleft() if self._filling else self._launch()

    def _launch(self) -> Server:
        return self._cloud.add(self._stage.name, "zone-a")

    def _give_back(self, server: Server) -> None:
        """Only an instance that has once finished booting is worth keeping."""
        booted = server.earlier or server.ready_at <= self._stage.world.now
        if booted and len(self._parked) < self._warm.max:
            self._cloud.switch_off(server, parked=True)
            self._parked.append(server)
        else:
            self._cloud.terminate(server)

    def _stop_if_drained(self, server: Server, since: float) -> bool:
        rules, station = self._drain, self._stage.station(server)
        idle = not station.running + station.waiting
        if self._stage.world.now - since < rules.grace_period + (
            min(rules.settle, rules.timeout) if idle else rules.timeout
        ):
            return False
        self._give_back(server)
        return True
