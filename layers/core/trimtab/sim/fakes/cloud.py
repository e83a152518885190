"""Simulated machines, and the compute port over them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from trimtab.model.config.offer import pool_of
from trimtab.model.machine import Launch, Machine, Power, Refusal
from trimtab.model.observation import Listing, Reading
from trimtab.model.reservation import Reservation
from trimtab.model.spec import Spec
from trimtab.ports import LaunchRefusedError, PortError
from trimtab.sim.fakes.reservations import SimReservations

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
    # A server lasts for one run of its machine. A machine that is stopped, and not terminated, is kept until this time,
    # when it is started as a new server or terminated.
    kept_until: float = -math.inf
    parked: bool = False  # it has the warm pool's mark
    earlier: "Server | None" = None  # the machine's previous run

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
        self.warm_boot_s, self.stopping_s = boot_s / 3, 60.0
        self.start_refusal: LaunchRefusedError | None = None  # the answer to every start, while it is set
        self.refuses_to_park = False  # instances get the mark, but cannot be stopped
        self.reservations = SimReservations(clock, self.servers)
        self.quota: int | None = None  # the most machines that may run outside reservations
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
        if launch.instance:
            return [self._start(launch).machine]
        if launch.token not in self._launches:
            zone = zones.get(launch.subnet, launch.subnet)
            new = [
                self.add(fleet, zone, launch.token, offer=launch.offer) for _ in range(self._grant(launch))
            ]
            if launch.reservation:
                for server in new:
                    server.machine = server.machine._replace(reservation=launch.reservation.id)
            self._launches[launch.token] = [server.machine for server in new]
        return self._launches[launch.token]

    def _grant(self, launch: Launch) -> int:
        """How many of the launch's machines there is room for. Raises if that is none."""
        if self.refusal:
            raise self.refusal
        if launch.reservation:
            return self.reservations.grant(launch.reservation.id, launch.count)
        granted = launch.count
        if self.quota is not None:
            granted = min(granted, self.quota - self.quota_used())
            if granted <= 0:
                raise LaunchRefusedError(
                    Refusal.QUOTA, "VcpuLimitExceeded", "more vCPUs than the limit allows"
                )
        place = pool if (pool := pool_of(launch.offer)) in self.room else launch.subnet
        if not (granted := min(granted, self.room.get(place, granted))):
            raise LaunchRefusedError(Refusal.CAPACITY, "InsufficientInstanceCapacity", "no room in this zone")
        if place in self.room:
            self.room[place] -= granted
        return granted

    def quota_used(self) -> int:
        running = (s for s in self.servers.values() if s.fleet and s.stopped_at == math.inf and not s.foreign)
        return sum(server.machine.reservation not in self.reservations.booked for server in running)

    def _start(self, launch: Launch) -> Server:
        """Like EC2's, a start has no token, and does nothing to a machine that is running."""
        old = self.servers.get(launch.instance)
        if old and old.stopped_at == math.inf:
            old.parked = False
            return old
        if not old or not self.has_stopped(old):
            raise LaunchRefusedError(Refusal.INVALID, "IncorrectInstanceState", "it is not stopped")
        if not old.parked:  # it has fallen back, or someone else has stopped it
            raise LaunchRefusedError(
                Refusal.INVALID, "StartFellBack", "it is stopped, and not in the warm pool"
            )
        if self.start_refusal:
            raise self.start_refusal
        self._grant(launch)
        server = self.switch_on(old, launch.reservation.id if launch.reservation else "")
        server.parked = False
        return server

    def has_stopped(self, server: Server) -> bool:
        return server.stopped_at + self.stopping_s <= self.clock() < server.kept_until

    def switch_on(self, old: Server, reservation: str = "") -> Server:
        """Start a stopped machine. It keeps its ID, its address and its tags."""
        now = old.kept_until = self.clock()
        machine = old.machine._replace(reservation=reservation)
        server = Server(
            machine, old.fleet, now, now + self.warm_boot_s, slots=old.slots, price=old.price, earlier=old
        )
        server.parked = old.parked
        self.servers[server.id] = server
        self.history.append(server)
        return server

    def switch_off(self, server: Server, parked: bool = False) -> None:
        """Stop a machine, and keep it. Without `parked`, that is someone else's stop, or a start that falls back."""
        if server.stopped_at == math.inf:
            server.parked |= parked
            if parked and self.refuses_to_park:
                raise PortError(f"stopping {server.id}: OperationNotPermitted")
            server.stopped_at, server.kept_until = self.clock(), math.inf
            self.on_stop(server)

    def terminate(self, server: Server) -> None:
        server.kept_until = min(server.kept_until, self.clock())
        if server.stopped_at == math.inf:
            server.stopped_at = self.clock()
            self.on_stop(server)

    def stopped(self, fleet: str) -> list[Server]:
        return [
            server
            for server in self.servers.values()
            if server.fleet == fleet and server.kept_until == math.inf and not server.foreign
        ]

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
            return self.listed(server.earlier) if server.earlier else None
        if server.stopped_at > then:
            # While it runs, the mark is left by a stop that was refused, or by someone else's start.
            is_marked = server.parked and server.stopped_at == math.inf
            return server.machine._replace(parked=True) if is_marked else server.machine
        if server.kept_until <= then:
            return server.machine._replace(power=Power.TERMINATED)
        stopped = then >= server.stopped_at + self.stopping_s
        return server.machine._replace(
            power=Power.STOPPED, parked=server.parked, returnable=stopped, reservation=""
        )

    def forget_the_dead(self) -> None:
        cutoff = self.clock() - self.listing_lag_s - LISTED_DEAD_S
        for name in [n for n, s in self.servers.items() if s.stopped_at < cutoff and s.kept_until < cutoff]:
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
        self.cloud.terminate(self._to_change(machine_id))

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        return {name: machine for name in machine_ids if (machine := self.find(name))}

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        errors = {}
        for name in machine_ids:
            try:
                self.stop(name)
            except PortError as error:
                errors[name] = error
        return errors

    def _to_change(self, machine_id: str) -> Server:
        if (server := self._ours(machine_id)) is None:
            raise PortError(f"{machine_id} is not one of {self.spec.fleet.name}'s machines")
        return server

    def _ours(self, machine_id: str) -> Server | None:
        server = self.cloud.servers.get(machine_id)
        return server if server and server.fleet == self.spec.fleet.name and not server.foreign else None


class SimOwnedCompute(SimCompute):
    def launch(self, launch: Launch) -> Sequence[Machine]:
        return self.cloud.launch(self.spec.fleet.name, launch, self.spec.zones)

    def park(self, machine_id: str) -> None:
        self.cloud.switch_off(self._to_change(machine_id), parked=True)

    def reservations(self, also: Collection[str]) -> Sequence[Reservation]:
        return self.cloud.reservations.describe(self.spec.fleet, also, self.cloud.listing_lag_s)
