"""What must hold whatever goes wrong, checked against the simulated cloud and what each tick commits."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence
from enum import StrEnum

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.decision import Decision
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch
from trimtab.model.replica import OVER_A_LIMIT, UNNEEDED
from trimtab.model.state import State
from trimtab.policy.reasons import Code
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

LARGEST_SKEW_S = 10
SURPLUS = (UNNEEDED, OVER_A_LIMIT)


class Guarantee(StrEnum):
    ONCE = "no launch happens twice"
    NO_LEAK = "nothing leaks"
    LIMITS = "max and the cost cap hold"
    UNTAGGED = "nothing untagged is touched"
    NO_CUT = "no busy replica is stopped before its deadline"
    BLIND = "nothing shrinks while blind"
    CONVERGES = "the fleet converges"


class BrokenGuaranteeError(AssertionError):
    def __init__(self, guarantee: Guarantee, detail: str) -> None:
        super().__init__(f"{guarantee}: {detail}")
        self.guarantee = guarantee


def require(holds: object, guarantee: Guarantee, detail: str) -> None:
    if not holds:
        raise BrokenGuaranteeError(guarantee, detail)


class Auditor:
    def __init__(self, world: World, fleet: Fleet, workload: Workload) -> None:
        self.world, self.fleet, self.workload = world, fleet, workload
        self.stranger = world.cloud.add(None, "zone-a", boot_s=0)
        self.reclaimed: set[str] = set()  # stopped by the drill itself, as Spot would
        self._granted: Counter[str] = Counter()
        self._asked: dict[str, tuple[int, Fleet]] = {}  # by token, with the file that it was decided under
        self._outside: set[str] = set()  # replicas that were outside `max` when last committed
        self._unrouted_at: dict[str, float] = {}
        self._group_most: deque[int] = deque(maxlen=3)  # a slow tick steers after two others have committed

    def committed(self, fleet: Fleet, state: State) -> None:
        now = state.ticked_at or 0
        bought = {launch.offer for launch in state.launches if launch.token not in self._asked}
        for launch in state.launches:
            self._asked.setdefault(launch.token, (launch.count, fleet))
        undone = [
            r.id
            for r in state.replicas
            if r.cause in SURPLUS and r.since == now and r.offer in bought and not r.served
        ]
        require(
            not undone, Guarantee.ONCE, f"{len(undone)} starting replicas were drained and launched again"
        )
        self._outside -= {replica.id for replica in state.replicas}
        self._outside |= {r.id for r in state.replicas if not r.in_use(fleet, now) or r.superseded}
        self._group_most.append(fleet.replicas.max + sum(r.id in self._outside for r in state.replicas))
        surge = sum(replica.superseded in ("rollout", "resize") for replica in state.replicas)
        allowed = fleet.rollout.strategy == "blue_green" or surge <= fleet.rollout.surge
        require(allowed, Guarantee.LIMITS, f"{surge} replicas are being replaced at once")

    def launched(self, launch: Launch, new: int) -> None:
        self._granted[launch.token] += new
        asked, fleet = self._asked.get(launch.token, (0, self.fleet))
        require(
            self._granted[launch.token] <= asked,
            Guarantee.ONCE,
            f"{new} were launched that no commit asked for",
        )
        alive = self.world.cloud.alive(fleet.name)
        inside = sum(server.id not in self._outside for server in alive)
        most = max(fleet.replicas.max, self.workload.fleet.replicas.max)
        most *= 2 if fleet.rollout.strategy == "blue_green" else 1  # its declared surge is a whole fleet
        require(not new or inside <= most, Guarantee.LIMITS, f"{inside} replicas run, and max is {most}")
        if new and fleet.max_hourly_cost:
            cost = sum(fleet.pools[pool_of(server.machine.offer)].price or 0 for server in alive)
            require(
                cost <= fleet.max_hourly_cost + 1e-9, Guarantee.LIMITS, f"the fleet costs ${cost:.2f} an hour"
            )

    def steered(self, before: int, after: int) -> None:
        """A group launches whatever its count asks for, beyond what it had or was asked for `before`."""
        allowed = after <= max(before, *self._group_most)
        require(
            allowed, Guarantee.LIMITS, f"the group was set to {after}, and max is {self.fleet.replicas.max}"
        )

    def watch_routing(self) -> None:
        taking = {name for name, at in self.workload.left_routing_at.items() if at == self.world.now}
        for name in self.workload.left_routing_at.keys() - taking:
            self._unrouted_at.setdefault(name, self.world.now)
        for name in taking:
            self._unrouted_at.pop(name, None)
        registered = self.stranger.id in self.world.router.registered
        require(not registered, Guarantee.UNTAGGED, "a stranger was put into routing")

    def stopping(self, server: Server) -> None:
        require(server is not self.stranger, Guarantee.UNTAGGED, "a stranger was stopped")
        if server.id in self.reclaimed or not self.workload.busy(server):
            return
        waited_s = self.world.now - self._unrouted_at.get(server.id, self.world.now)
        detail = f"{server.id} was stopped with requests in flight, {waited_s:g}s after it left routing"
        require(waited_s >= self.fleet.drain.timeout - 3 * LARGEST_SKEW_S, Guarantee.NO_CUT, detail)

    def decided_blind(self, before: State, decision: Decision, by_order: bool) -> None:
        """`by_order`: an edit or a schedule may have asked for it."""
        old, new = before.sizing, decision.state.sizing
        if self.fleet.demand:  # its target is only a count of what it has
            was = {replica.id for replica in before.replicas if replica.drain}
            idle = [r.id for r in decision.state.replicas if r.cause == UNNEEDED and r.id not in was]
            require(not idle, Guarantee.BLIND, f"{idle} were drained as idle")
        elif not by_order and old.target is not None and new.target is not None and old.unit == new.unit:
            require(
                new.target >= old.target,
                Guarantee.BLIND,
                f"the target fell from {old.target} to {new.target}",
            )

    def at_rest(self, decisions: Sequence[Decision], capacities: Mapping[str, float]) -> None:
        """`decisions` are the last ones, made long after the faults ended."""
        world, fleet, last = self.world, self.workload.fleet, decisions[-1]
        alive = {server.id for server in world.cloud.alive(fleet.name) if not server.machine.withdrawn}
        parked = {server.id for server in world.cloud.alive(fleet.name)} - alive
        known = {replica.id for replica in last.state.replicas}
        require(
            alive <= known and not parked, Guarantee.NO_LEAK, f"untracked: {sorted((alive - known) | parked)}"
        )
        stale = world.router.registered - alive
        require(not stale, Guarantee.NO_LEAK, f"dead replicas are still in routing: {sorted(stale)}")
        protected = any(group.protected for group in world.groups.values())
        require(
            not world.drainer.running and not protected, Guarantee.NO_LEAK, "a drain or a protection is left"
        )

        settled = all(replica.phase is Phase.SERVING for replica in last.state.replicas) and known == alive
        require(settled, Guarantee.CONVERGES, f"not every replica is serving: {last.summary}")
        if fleet.traffic.routed:
            require(
                world.router.registered == alive, Guarantee.CONVERGES, "a serving replica is not in routing"
            )
        require(
            len(alive) >= fleet.replicas.min, Guarantee.CONVERGES, f"only {len(alive)} run: {last.summary}"
        )
        held = {Code.MAX, Code.COST_CAP, Code.NO_ROOM, Code.IDLE, Code.PENDING} & {
            reason.code for reason in last.reasons
        }
        worth = sum(capacities[replica.offer] for replica in last.state.replicas)
        enough = held or worth * (1 + fleet.scale_up.tolerance) >= self.workload.worth
        require(
            enough,
            Guarantee.CONVERGES,
            f"{worth:g} replicas' worth carry {self.workload.worth:g}: {last.summary}",
        )
        waiting = any(reason.code == Code.DOWN_WINDOW for reason in last.reasons)
        surplus = self._oversized([capacities[replica.offer] for replica in last.state.replicas])
        require(not waiting and not surplus, Guarantee.CONVERGES, f"it is still too large: {last.summary}")
        calm = (
            len({(each.target, each.state.tally.get("launches")) for each in decisions}) == 1
            or fleet.schedules
        )
        require(calm, Guarantee.CONVERGES, f"it still changes: {last.summary}")

    def _oversized(self, sizes: Sequence[float]) -> bool:
        """Whether the load would fit without the buffer, what the pools must keep, and one replica more."""
        fleet, load = self.workload.fleet, self.workload.worth
        kept = (
            fleet.replicas.buffer + fleet.spot.on_demand_base + sum(pool.min for pool in fleet.pools.values())
        )
        if len(sizes) <= kept + max(fleet.replicas.min, 1, *(each.min for each in fleet.schedules)):
            return False
        if fleet.demand:  # a node for each bundle
            return len(sizes) - kept > round(load)
        rest = sorted(sizes)[: -kept - 1]
        worth = rest[0] * len(rest) if fleet.traffic.shares_evenly else sum(rest)
        headroom = 2 if any(signal.objective for signal in fleet.signals) else 1
        return worth * (1 - fleet.scale_down.tolerance) > load * headroom
