"""Simulated machines, and the compute port over them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from trimtab.model.config.offer import pool_of
from trimtab.model.machine import Launch, Machine, Power, Refusal
from trimtab.model.observation import Listing, Reading
from trimtab.model.spec import Spec
from trimtab.ports import LaunchRefusedError, PortError

# How long a terminated machine stays listed.
LISTED_DEAD_S = 120


@dataclass(slots=True)
class Server:
    """A machine, and the model server on it."""

    machine: Machine
    fleet: str | None  # its tag
    launched_at: float
    ready_at: float
    stopped_at: float = math.inf
    healthy: bool = True
    reading: Reading = Reading(0.0)  # noqa: RUF009 - a tuple, so nothing is shared
    slots: int = 1  # requests that it serves at once
    price: float = 0.0  # dollars an hour
    foreign: bool = False  # it has the fleet's tag, but belongs to another stack

    @property
    def id(self) -> str:
        return self.machine.id


class Cloud:
    def __init__(self, clock: Callable[[], float], boot_s: float = 300) -> None:
        self.clock = clock
        self.boot_s = boot_s
        self.slots, self.price = 1, 0.0  # for each new server
        self.pools: dict[str, tuple[int, float]] = {}  # the same two, for a pool that has its own
        self.listing_lag_s = 0.0
        self.room: dict[str, int] = {}  # machines left in a pool or a subnet; unlimited if absent
        self.refusal: LaunchRefusedError | None = None  # the answer to every launch, while it is set
        self.servers: dict[str, Server] = {}  # those that are alive or still listed
        self.history: list[Server] = []  # all that ever ran
        self.on_stop: Callable[[Server], None] = lambda server: None
        self._launches: dict[str, list[Machine]] = {}
        self._numbers = count(1)

    def add(
        self, fleet: str | None, zone: str, token: str = "", boot_s: float | None = None, offer: str = ""
    ) -> Server:
        number, now = next(self._numbers), self.clock()
        address = f"127.{1 + number // 62500}.{number // 250 % 250}.{1 + number % 250}"
        machine = Machine(f"i-{number:017x}", Power.RUNNING, address, zone, token, offer=offer)
        ready_at = now + (self.boot_s if boot_s is None else boot_s)
        slots, price = self.pools.get(pool_of(offer), (self.slots, self.price))
        server = Server(machine, fleet, now, ready_at, slots=slots, price=price)
        self.servers[server.id] = server
        self.history.append(server)
        return server

    def launch(self, fleet: str, launch: Launch, zones: Mapping[str, str]) -> Sequence[Machine]:
        if launch.token not in self._launches:
            if self.refusal:
                raise self.refusal
            place = pool if (pool := pool_of(launch.offer)) in self.room else launch.subnet
            granted = min(launch.count, self.room.get(place, launch.count))
            if not granted:
                raise LaunchRefusedError(
                    Refusal.CAPACITY, "InsufficientInstanceCapacity", "no room in this zone"
                )
            if place in self.room:
                self.room[place] -= granted
            zone = zones.get(launch.subnet, launch.subnet)
            self._launches[launch.token] = [
                self.add(fleet, zone, launch.token, offer=launch.offer).machine for _ in range(granted)
            ]
        return self._launches[launch.token]

    def terminate(self, server: Server) -> None:
        if server.stopped_at == math.inf:
            server.stopped_at = self.clock()
            self.on_stop(server)

    def alive(self, fleet: str) -> list[Server]:
        return [
            s
            for s in self.servers.values()
            if s.fleet == fleet and s.stopped_at == math.inf and not s.foreign
        ]

    def listed(self, server: Server) -> Machine | None:
        """The machine as a lagging listing shows it."""
        then = self.clock() - self.listing_lag_s
        if server.launched_at > then:
            return None
        return server.machine if server.stopped_at > then else server.machine._replace(power=Power.TERMINATED)

    def forget_the_dead(self) -> None:
        cutoff = self.clock() - self.listing_lag_s - LISTED_DEAD_S
        for name in [name for name, server in self.servers.items() if server.stopped_at < cutoff]:
            del self.servers[name]


@dataclass(frozen=True, slots=True)
class SimCompute:
    cloud: Cloud
    spec: Spec

    def listing(self) -> Listing:
        self.cloud.forget_the_dead()
        name, listed = self.spec.fleet.name, self.cloud.listed
        tagged = [server for server in self.cloud.servers.values() if server.fleet == name]
        machines = tuple([machine for server in tagged if not server.foreign and (machine := listed(server))])
        return Listing(machines, foreign=tuple([server.id for server in tagged if server.foreign]))

    def find(self, machine_id: str) -> Machine | None:
        server = self._ours(machine_id)
        return self.cloud.listed(server) if server else None

    def stop(self, machine_id: str) -> None:
        server = self._ours(machine_id)
        if server is None:
            raise PortError(f"{machine_id} is not one of {self.spec.fleet.name}'s machines")
        self.cloud.terminate(server)

    def _ours(self, machine_id: str) -> Server | None:
        server = self.cloud.servers.get(machine_id)
        return server if server and server.fleet == self.spec.fleet.name and not server.foreign else None


class SimOwnedCompute(SimCompute):
    def launch(self, launch: Launch) -> Sequence[Machine]:
        return self.cloud.launch(self.spec.fleet.name, launch, self.spec.zones)
