"""Check that trimtab does nothing that it must not, from the simulated cloud and what each tick commits."""

import math
from collections import Counter, deque

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.decision import Decision
from trimtab.model.machine import Launch, Power
from trimtab.model.replica import OVER_A_LIMIT, UNNEEDED
from trimtab.model.state import State
from trimtab.policy.lifecycle.deadlines import LONGEST_POSTPONEMENT_S
from trimtab.sim.drill.guarantees import LARGEST_SKEW_S, Guarantee, require
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

SURPLUS = (UNNEEDED, OVER_A_LIMIT)


class Auditor:
    def __init__(self, world: World, fleet: Fleet, workload: Workload) -> None:
        self.world, self.fleet, self.workload = world, fleet, workload
        self.stranger = world.cloud.add(None, "zone-a", boot_s=0)
        self.reclaimed = workload.troubles.ended
        self.foreign: list[Server] = []  # another stack's replicas, which share this fleet's name and router
        self.foreign_parked: list[Server] = []
        self._granted: Counter[str] = Counter()
        self._asked: dict[str, tuple[int, Fleet]] = {}  # by token, with the file that it was decided under
        self._highest_max: Counter[str] = Counter()  # by token, while the launch is under way
        self._outside_when_asked: dict[
            str, set[str]
        ] = {}  # by token; a slow tick may launch after others commit
        self._unpaid_when_asked: dict[str, set[str]] = {}  # by token; those that the cap could not count
        self._unseen: set[str] = set()  # instances that someone else started, and that no tick has found yet
        self._outside: set[str] = set()  # replicas that were outside `max` when last committed
        self._filling: set[str] = set()  # the tokens of the launches that are for the warm pool
        self._draining: set[str] = set()
        self._rolled: set[str] = set()
        self._rolled_before: set[str] = set()  # as `_rolled`, one commit earlier
        self._unrouted_at: dict[str, float] = {}
        self._group_most: deque[int] = deque(maxlen=3)  # a slow tick steers after two others have committed

    def committed(self, fleet: Fleet, state: State) -> None:
        now = state.ticked_at or 0
        filling = {r.token for r in state.replicas if r.superseded == "fill" and r.token}
        new = (each for each in state.launches if each.token not in self._asked and each.token not in filling)
        bought = {(launch.offer, bool(launch.reservation)) for launch in new}
        for launch in state.launches:
            self._asked.setdefault(launch.token, (launch.count, fleet))
            self._highest_max[launch.token] = max(self._highest_max[launch.token], fleet.replicas.max)
        undone = [
            r.id
            for r in state.replicas
            if r.cause in SURPLUS
            and r.id not in self._draining
            and (r.offer, bool(r.reservation)) in bought
            and not r.served
        ]
        require(
            not undone, Guarantee.ONCE, f"{len(undone)} starting replicas were drained and launched again"
        )
        self._draining = {replica.id for replica in state.replicas if replica.drain}
        self._outside -= {replica.id for replica in state.replicas}
        self._outside |= {r.id for r in state.replicas if not r.in_use(fleet, now) or r.superseded}
        self._unseen -= {replica.id for replica in state.replicas}
        # While reservations cannot be read, nothing shows that one has ended.
        trusted = (
            set()
            if self.world.cloud.reservations.readable
            else {r.id for r in state.replicas if r.reservation}
        )
        roomy = filling <= self._filling or len(state.replicas) <= fleet.replicas.max
        require(roomy, Guarantee.LIMITS, f"filling the warm pool makes {len(state.replicas)} replicas")
        self._filling |= filling
        for launch in state.launches:
            self._outside_when_asked.setdefault(launch.token, self._outside | self._unseen)
            self._unpaid_when_asked.setdefault(launch.token, self._unpaid() | trusted)
        self._group_most.append(fleet.replicas.max + sum(r.id in self._outside for r in state.replicas))
        # Old replicas that do not carry may be replaced all at once, but those that carry only by the surge.
        rolled = {r.id: r for r in state.replicas if r.superseded in ("rollout", "resize")}
        more = any(r.carries for name, r in rolled.items() if name not in self._rolled)
        self._rolled_before, self._rolled, surge = self._rolled, set(rolled), len(rolled)
        allowed = fleet.rollout.strategy == "blue_green" or not more or surge <= fleet.rollout.surge
        require(allowed, Guarantee.LIMITS, f"{surge} replicas are being replaced at once")

    def _unpaid(self) -> set[str]:
        cloud = self.world.cloud
        reserved = (
            s.id for s in cloud.alive(self.fleet.name) if s.machine.reservation in cloud.reservations.booked
        )
        return self._unseen.union(reserved)

    def forget(self, name: str) -> None:
        """An instance has been started again, so what is known of it belongs to an earlier replica."""
        self._unrouted_at.pop(name, None)
        self._outside.discard(name)

    def started_by_hand(self, server: Server) -> None:
        self._unseen.add(server.id)

    def is_unseen(self, server: Server) -> bool:
        return server.id in self._unseen

    def state_lost(self) -> None:
        """The decision log restores the state from before the last commit, with the replacements then under way."""
        self._rolled |= self._rolled_before

    def launched(self, launch: Launch, new: int) -> None:
        self._granted[launch.token] += new
        asked, fleet = self._asked.get(launch.token, (0, self.fleet))
        require(
            self._granted[launch.token] <= asked,
            Guarantee.ONCE,
            f"{new} were launched that no commit asked for",
        )
        alive = self.world.cloud.alive(fleet.name)
        if new and launch.token in self._filling:
            self._outside.update(server.id for server in alive if server.machine.token == launch.token)
        outside = self._outside | self._unseen | self._outside_when_asked.get(launch.token, set())
        inside = sum(server.id not in outside for server in alive)
        most = max(self._highest_max[launch.token], self.workload.fleet.replicas.max)
        most *= 2 if fleet.rollout.strategy == "blue_green" else 1  # its declared surge is a whole fleet
        require(not new or inside <= most, Guarantee.LIMITS, f"{inside} replicas run, and max is {most}")
        if new and fleet.max_hourly_cost and not launch.reservation:
            unpaid = self._unpaid() | self._unpaid_when_asked.get(launch.token, set())
            cost = sum(
                self.fleet.pools[pool_of(s.machine.offer)].price or 0 for s in alive if s.id not in unpaid
            )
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
        kept = all(server.id in self.world.router.registered for server in self.foreign)
        require(kept, Guarantee.UNTAGGED, "another stack's replica was taken out of routing")
        kept = all(server.kept_until == math.inf for server in self.foreign_parked)
        require(kept, Guarantee.UNTAGGED, "another stack's stopped instance was started or terminated")

    def stopping(self, server: Server) -> None:
        require(server is not self.stranger, Guarantee.UNTAGGED, "a stranger was stopped")
        require(not server.foreign, Guarantee.UNTAGGED, "another stack's replica was stopped")
        if server.id in self.reclaimed or not self.workload.busy(server) or self._seems_stopped(server):
            return
        if self._outlasted_its_router(server):
            return
        waited_s = self.world.now - self._unrouted_at.get(server.id, self.world.now)
        detail = f"{server.id} was stopped with requests in flight, {waited_s:g}s after it left routing"
        require(waited_s >= self.fleet.drain.timeout - 3 * LARGEST_SKEW_S, Guarantee.NO_CUT, detail)

    def _outlasted_its_router(self, server: Server) -> bool:
        """Whether ticks tried for an hour to take it out of routing, and its timeout has passed since."""
        state = self.world.store.entries[self.fleet.name].state or State()
        drain = next((r.drain for r in state.replicas if r.id == server.id), None)
        gave_up = drain is not None and drain.postponed_s >= drain.unwatched_s + LONGEST_POSTPONEMENT_S
        return drain is not None and gave_up and self.world.now >= drain.deadline - 3 * LARGEST_SKEW_S

    def _seems_stopped(self, server: Server) -> bool:
        """Whether AWS has yet to show that someone started the instance again, and no scrape can show it either."""
        listed, workload = self.world.cloud.listed(server), self.workload
        mute = workload.blind or not self.world.metrics.reachable or server.id in workload.choked
        return bool(listed and listed.power is Power.STOPPED and (mute or not workload.fleet.in_flight))

    def _gave_up_waking(self, decision: Decision) -> bool:
        """Whether a fleet with no replica to scrape went back to zero, while nothing else could show a caller."""
        unseen = all(signal.scrape for signal in self.fleet.signals)
        refused = self.fleet.wake_metric and self.workload.worth and not self.workload.working
        return (
            unseen
            and not refused
            and {"none_serving", "idle"} <= {reason.code for reason in decision.reasons}
        )

    def decided_blind(self, before: State, decision: Decision, by_order: bool) -> None:
        """`by_order`: an edit or a schedule may have asked for it."""
        old, new = before.sizing, decision.state.sizing
        if self.fleet.demand:  # its target is only a count of what it has
            was = {replica.id for replica in before.replicas if replica.drain}
            idle = [r.id for r in decision.state.replicas if r.cause == UNNEEDED and r.id not in was]
            require(not idle, Guarantee.BLIND, f"{idle} were drained as idle")
        elif self._gave_up_waking(decision):
            return
        elif not by_order and old.target is not None and new.target is not None and old.unit == new.unit:
            # The cost cap allows a lower target once paid places are out of use, and that need remove nothing.
            codes = {(reason.stage, reason.code) for reason in decision.reasons}
            capped = (
                self.fleet.reserves
                and ("bounds", "cost_cap") in codes
                and all(code != "drain" for _, code in codes)
            )
            require(
                new.target >= old.target or capped,
                Guarantee.BLIND,
                f"the target fell from {old.target} to {new.target}",
            )
