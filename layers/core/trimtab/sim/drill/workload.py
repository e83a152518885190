"""A drill's callers. The router spreads their load, and each server shows its share through the fleet's signals."""

from collections import deque
from collections.abc import Mapping, Sequence
from enum import StrEnum
from random import Random
from statistics import fmean

from trimtab.model.config.demand import Bundle, Demand, Posted
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer, pool_of, version_of
from trimtab.model.config.presets import find_preset
from trimtab.model.config.signals import Scrape, Signal
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import CONNECTION_REFUSED, TIMED_OUT, Reading
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.weights import with_learned_capacities
from trimtab.sim.drill import engine
from trimtab.sim.drill.fleets import RUNNING_ONLY
from trimtab.sim.drill.troubles import Fault, Troubles
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

NO_ANSWER = Reading(None, "injected: no answer")
TOO_SLOW = Reading(None, f"{TIMED_OUT} in time")
SIGNAL_S = 3600
MOST_WORTH = 12  # the replicas that a full load needs, however large `max` is
LONGEST_UNSEEN_DELAY_S = 45  # for a listener's weight or a DNS record to reach callers
# In multiples of a replica's target load: where requests begin to queue, where the server stops answering its checks,
# and the longest queue, beyond which callers hang up.
QUEUES_AT, CHOKES_AT, LONGEST_QUEUE = 1.3, 2.2, 3
CHOKES_AFTER_S, RECOVERS_AFTER_S = 30, 20
AVERAGES_LAG_S = 45
REQUESTS = 25.0  # a second, in one replica's worth of load, where no signal gives a figure
# What replicas can truly carry, where the file leaves that to be learned.
POOL_SPEEDS, VERSION_SPEEDS = (1, 1, 0.64, 1.6, 2), (1, 0.7, 1.4)


class Overload(StrEnum):
    """What an overloaded server stops answering."""

    HEALTH = "health"
    EVERYTHING = "everything"


class Workload:
    def __init__(self, world: World, fleet: Fleet) -> None:
        self.world, self.fleet = world, fleet
        self.troubles = Troubles(world, fleet)
        self.worth = 1.0  # the load, in replicas at the first signal's figure
        self.blind = False
        self.overload: Overload | None = None
        self.left_routing_at: dict[str, float] = {}  # for each server that was ever given requests
        self.working: list[Server] = []  # those that the router uses, and that answer callers
        self.changes = 0  # how many times `working` has changed
        self.choked: set[str] = set()
        # vLLM answers a check from its inference loop, which finds a hang even if its gauges read zero.
        self.has_engine_check = False
        self._ratios: deque[tuple[float, float | None]] = (
            deque()
        )  # the recent mean loads of the working servers
        self._shares: dict[str, float] = {}
        self._turning_at: dict[str, float] = {}  # since when a server has been choking, or recovering
        self._done: dict[
            str, tuple[float, float]
        ] = {}  # by server: load served and time busy, summed over time
        self._at = world.now
        self._sums: dict[str, engine.Sums] = {}  # by server
        self._speeds_are_hidden = fleet.learns_capacity
        self._sizes = {offer.pool: _size_of(fleet, offer) for offer in fleet.offers}
        self._version_speeds: dict[str, float] = {}  # by offer key
        self._posted: tuple[float, bool, float] | None = None
        # Requests outlast the settling time, and end before the drain's deadline.
        self._request_s = min(2 * fleet.drain.settle + 20, fleet.drain.timeout / 2)
        self.follow(fleet)
        self.shows_hangs = not fleet.demand and any(self._kinds[each.key][2] for each in fleet.in_flight[:1])
        world.metrics.read, world.metrics.check_engine = self._read, self._check_engine
        world.metrics.refuses = lambda server: self.troubles.faults.get(server.id) is Fault.REFUSES

    def follow(self, fleet: Fleet) -> None:
        """Take up an edited file. What the replicas can truly carry does not change with it."""
        self.fleet = fleet
        self._kinds = {scrape.key: self._kind(scrape) for scrape in fleet.scrapes}
        self.objective = next(iter(fleet.learning.values()), None)

    def add_version(self, version: int) -> None:
        """The file's offers are of this version, which has its own speed if the file has never stated capacities."""
        if self._speeds_are_hidden and self.fleet.compute and self.fleet.compute.owned:
            self._version_speeds |= {offer.key: VERSION_SPEEDS[version % 3] for offer in self.fleet.offers}

    def size(self, server: Server) -> float:
        return self.size_of(server.machine.offer)

    def size_of(self, offer: str) -> float:
        size = self._sizes.get(pool_of(offer)) or min(self._sizes.values())
        return size * self._version_speeds.get(offer, 1)

    @property
    def slowest(self) -> float:
        return min(self._sizes.values()) * min([1, *self._version_speeds.values()])

    def load_on(self, server: Server) -> float:
        """As a multiple of its target load."""
        return self._shares.get(server.id, 0) / self.size(server)

    def reset_counters(self, server: Server) -> None:
        if server.id not in self.troubles.faults:
            self._done.pop(server.id, None)
            self._sums.pop(server.id, None)

    def forget(self, name: str) -> None:
        """An instance has been started again, with a server that has never had a request."""
        self.troubles.forget(name)
        self.choked.discard(name)
        for by_server in (self.left_routing_at, self._turning_at, self._done, self._sums):
            by_server.pop(name, None)

    def busy(self, server: Server, within_s: float = 0) -> bool:
        """Whether it holds requests, or did within so many seconds."""
        since = self.left_routing_at.get(server.id)
        return (
            since is not None
            and self.world.now - since <= self._request_s + within_s
            and server.id not in self.troubles.faults
        )

    def advance(self) -> None:
        world, fleet, faults = self.world, self.fleet, self.troubles.faults
        self.troubles.advance()
        alive, elapsed_s = world.cloud.alive(fleet.name), world.now - self._at
        for server in alive:
            if elapsed_s and self.busy(server, within_s=elapsed_s):
                served, busy_s = self._done.get(server.id, (0, 0))
                share = min(self._shares.get(server.id, 0), QUEUES_AT * self.size(server))
                self._done[server.id] = served + share * elapsed_s, busy_s + elapsed_s
                if self.objective:
                    self._count(server, share * elapsed_s * REQUESTS)
            if self.overload or self.choked:
                self._choke_or_recover(server)
            server.healthy = (
                faults.get(server.id, Fault.HANGS) is Fault.HANGS and server.id not in self.choked
            )
        parts = self._route(alive)
        up = [
            s for s in alive if s.id in parts and s.ready_at <= world.now and not self.troubles.is_blocked(s)
        ]
        working = [server for server in up if server.id not in faults]
        self.changes += [server.id for server in working] != [server.id for server in self.working]
        self.working, self._at = working, world.now
        # Demand here is work that only waits, since a drill has no scheduler to run it.
        self._shares = {} if fleet.demand else {server.id: self.worth * parts[server.id] for server in up}
        self.left_routing_at |= dict.fromkeys(self._shares if self.worth else (), world.now)
        outside = [signal for signal in fleet.signals if not signal.scrape]
        figures = [(signal, self._outside_figure(signal)) for signal in outside]
        world.outside.totals = {
            signal.source.key: each * signal.per_replica
            for signal, each in figures
            if each is not None and not self.blind
        }
        if fleet.wake_metric:
            world.outside.totals[fleet.wake_metric.key] = 0 if self.working else world.now * bool(self.worth)
        if fleet.demand:
            self._post(fleet.demand.url)

    def _count(self, server: Server, requests: float) -> None:
        load = self.load_on(server)
        wait_s = min(max(0.0, load - QUEUES_AT), LONGEST_QUEUE) / QUEUES_AT
        old = self._sums.get(server.id, engine.NO_SUMS)
        self._sums[server.id] = engine.with_requests(old, requests, load / QUEUES_AT, wait_s)

    def _outside_figure(self, signal: Signal) -> float | None:
        """What a PromQL or CloudWatch signal reads, as a multiple of its target. Averages and latencies come late."""
        if signal.kind == "total":
            return self.worth
        loads, now = [self.load_on(server) for server in self.working], self.world.now
        self._ratios.append((now, fmean(loads) if loads else None))
        while len(self._ratios) > 1 and self._ratios[1][0] <= now - AVERAGES_LAG_S:
            self._ratios.popleft()
        if (ratio := self._ratios[0][1]) is None:
            return None
        return min(ratio, LONGEST_QUEUE) if signal.kind == "average" else 0.5 + 2 * max(0, ratio - QUEUES_AT)

    def _check_engine(self, server: Server) -> bool | None:
        if not self.has_engine_check:
            return None
        return server.healthy and server.id not in self.troubles.faults

    def _choke_or_recover(self, server: Server) -> None:
        name, now = server.id, self.world.now
        swamped = bool(self.overload) and self._shares.get(name, 0) > CHOKES_AT * self.size(server)
        if swamped == (name in self.choked):
            self._turning_at.pop(name, None)
        elif now - self._turning_at.setdefault(name, now) >= (
            CHOKES_AFTER_S if swamped else RECOVERS_AFTER_S
        ):
            self.choked ^= {name}
            del self._turning_at[name]

    def _route(self, alive: Sequence[Server]) -> Mapping[str, float]:
        """The part of the load that is sent to each server."""
        world, traffic = self.world, self.fleet.traffic
        if traffic.listener_rule:
            in_force = {pool: weight for pool, weight in world.listener.in_force().items() if weight}
            parts: dict[str, float] = {}
            for pool, weight in in_force.items():
                used = world.router.chooses(
                    [server for server in alive if pool_of(server.machine.offer) == pool]
                )
                parts |= {server.id: weight / sum(in_force.values()) / len(used) for server in used}
            return parts
        if traffic.model_router:
            return world.copies.parts(alive)
        if traffic.routed:
            used = world.router.chooses(alive)
            return {server.id: 1 / len(used) for server in used}
        # A router of the user's own reads the state, and weights by capacity.
        state = world.store.entries[self.fleet.name].state
        listed = (
            {r.id for r in state.replicas if r.phase is Phase.SERVING and not r.held_back} if state else set()
        )
        sizes = {server.id: self.size(server) for server in alive if server.id in listed}
        if state and self.fleet.learns_capacity:
            offers = with_learned_capacities(self.fleet, state).rollout.offers
            weights = {offer.key: capacity_of(self.fleet, offer) for offer in offers}
            sizes = {r.id: weights[r.offer] for r in state.replicas if r.id in sizes}
        total = sum(sizes.values())
        return {name: size / total for name, size in sizes.items()}

    def _post(self, url: str | None) -> None:
        if self._posted == (posted := (self.worth, self.blind, self.world.now // (SIGNAL_S / 2))):
            return
        self._posted = posted
        shapes = [
            offer.resources for offer in self.fleet.offers if offer.resources and offer.min != offer.max
        ]
        demand = Demand(bundles=tuple(Bundle(resources=each, count=round(self.worth)) for each in shapes[:1]))
        self.world.outside.demands = {url: demand} if url and not self.blind else {}
        until = self.world.now + (-SIGNAL_S if self.blind else SIGNAL_S)
        self.world.store.put_demand(self.fleet.name, Posted(demand, self.world.now, until))

    def _kind(self, scrape: Scrape) -> tuple[float, bool, bool]:
        """What one replica's worth of load reads as, whether it is read as a rate, and whether the engine is known."""
        signal = next((signal for signal in self.fleet.signals if signal.source.key == scrape.key), None)
        preset = find_preset(scrape.scrape)
        if scrape.work:
            return REQUESTS, bool(preset and preset.finished), True
        return (
            signal.per_replica if signal else REQUESTS if preset else 1.0,
            bool(signal and signal.target_rate),
            bool(preset and preset.waiting),
        )

    def _read(self, server: Server, scrape: Scrape) -> Reading:
        name, fault = server.id, self.troubles.faults.get(server.id)
        known = self.fleet.engine
        if self.blind:
            return NO_ANSWER
        blocked = fault is Fault.HANGS and known and known.scrapes_block
        if blocked or fault is Fault.SILENT or (name in self.choked and self.overload is not Overload.HEALTH):
            return TOO_SLOW
        if fault is Fault.REFUSES:
            return Reading(None, CONNECTION_REFUSED)
        (each, is_rate, is_engine), (served, busy_s) = self._kinds[scrape.key], self._done.get(name, (0, 0))
        if scrape.key in self.fleet.counters:
            return Reading(served * each)
        share, size = self._shares.get(name, 0), self.size(server)
        running = min(share, QUEUES_AT * size)
        waiting = min(share - running, LONGEST_QUEUE * size) * each
        if scrape.work:
            running = engine.fullness(share / size / QUEUES_AT) * QUEUES_AT * size
        value = running * each + waiting if share else float(self.busy(server))
        if fault is Fault.HANGS and self.has_engine_check and known and known.engine_path:
            value = running = waiting = 0.0
        if not is_engine:
            return Reading(running * each if scrape.scrape == RUNNING_ONLY else value)
        work = None
        if scrape.work:
            # llama.cpp, which counts no requests, has no gauge of its KV cache either.
            kv_use = running / size / QUEUES_AT if is_rate else None
            work = engine.work_of(self._sums.get(name, engine.NO_SUMS), scrape.work, kv_use)
        return Reading(value, "", waiting, served * each if is_rate else None, busy_s, work)


def _size_of(fleet: Fleet, offer: Offer) -> float:
    if fleet.learns_capacity and fleet.pools:
        # Pools that launch the same thing are equally fast.
        twin = next(each for each in fleet.offers if version_of(each.key) == version_of(offer.key))
        return Random(f"{twin.pool} {twin.price}").choice(POOL_SPEEDS)
    return capacity_of(fleet, offer) / fleet.signals[0].per_replica
