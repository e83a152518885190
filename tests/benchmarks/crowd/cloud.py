"""The crowd's servers and their load. Each fleet has one target group, and its group has the fleet's name."""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from random import Random

from trimtab.model.observation import Reading, Survey

BOOT_S, FIRST_CHECK_S, DEREGISTRATION_DELAY_S = 60, 10, 180
BUSY_FOR_S = (30, 150)  # after it leaves routing, a server's last request ends at a random time in this range


@dataclass
class Server:
    id: str
    fleet: str
    address: str
    zone: str
    launched_at: float
    tags: dict[str, str] = field(default_factory=dict)
    token: str = ""
    registered_at: float = math.inf
    deregistered_at: float = math.inf
    idle_at: float = math.inf
    ended_at: float = math.inf
    withdrawn: bool = False  # its group no longer counts it
    protected_until: float = 0


class Cloud:
    def __init__(self, timeline, of_tasks):
        self.timeline, self._of_tasks = timeline, of_tasks
        self.servers, self.by_fleet, self.by_address = {}, defaultdict(list), {}
        self.load = {}  # requests in flight, by fleet
        self.cut = 0  # servers that ended while they were routed or busy
        self._chance, self._numbers = Random(1), itertools.count(1)

    @property
    def now(self):
        return self.timeline.now

    def add(self, fleet, zone=None, **more):
        number = next(self._numbers)
        name = (
            f"{self._chance.getrandbits(128):032x}"
            if self._of_tasks
            else f"i-{self._chance.getrandbits(68):017x}"
        )
        address = f"127.9.{number // 250}.{number % 250 + 1}"  # nothing connects to it
        server = Server(name, fleet, address, zone or "ab"[number % 2], self.now, **more)
        self.servers[name] = self.by_address[address] = server
        self.by_fleet[fleet].append(server)
        return server

    def alive(self, fleet):
        return [server for server in self.by_fleet[fleet] if server.ended_at > self.now]

    def deregister(self, server):
        if server.deregistered_at == math.inf:
            server.deregistered_at, server.idle_at = self.now, self.now + self._chance.uniform(*BUSY_FOR_S)

    def end(self, server, after_s=0):
        if server.ended_at == math.inf:
            server.ended_at = self.now + after_s
            self.cut += server.ended_at < server.idle_at

    def health(self, server):
        """As its target group has it. None if the group does not list it."""
        if not server.registered_at <= self.now < server.deregistered_at + DEREGISTRATION_DELAY_S:
            return None
        if self.now >= server.deregistered_at:
            return "draining"
        return (
            "healthy"
            if self.now >= max(server.registered_at, server.launched_at + BOOT_S) + FIRST_CHECK_S
            else "initial"
        )

    def serving(self, fleet):
        return [server for server in self.alive(fleet) if self.health(server) == "healthy"]

    def survey(self, endpoint, targets, scrapes):
        """Answer for the probe. A fleet's requests are shared evenly, and none waits."""
        servers = [self.servers[target.id] for target in targets]
        serving = [server.id for server in self.serving(servers[0].fleet)]
        each, extra = divmod(self.load[servers[0].fleet], len(serving) or 1)
        loads = {name: each + (at < extra) for at, name in enumerate(serving)}
        up = [server for server in servers if server.launched_at + BOOT_S <= self.now < server.ended_at]
        readings = {
            s.id: Reading(loads.get(s.id, float(s.deregistered_at <= self.now < s.idle_at)), waiting=0)
            for s in up
        }
        return Survey(
            {server.id: server.id in readings for server in servers}, {s.key: readings for s in scrapes}
        )
