"""One fleet's life, a fault at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import ValidationError

from trimtab.control.tick import tick
from trimtab.model.codec import NewerFormatError
from trimtab.model.config.compute import Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Signal
from trimtab.model.decision import Decision, Record
from trimtab.model.facts import Fact, Notice, Woken
from trimtab.model.machine import Launch, Machine, Refusal
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.ports import LaunchRefusedError, PortError, Ports
from trimtab.sim.drill.auditor import Auditor
from trimtab.sim.drill.fleets import OBJECTIVES
from trimtab.sim.drill.rest import CALM_TICKS, planned_worth, wait_for_rest
from trimtab.sim.drill.sabotage import Crash, Mishap, sabotaged
from trimtab.sim.drill.service import ServiceAuditor
from trimtab.sim.drill.troubles import Doubt, Fault, Starts, in_bad_zone
from trimtab.sim.drill.workload import LONGEST_UNSEEN_DELAY_S, MOST_WORTH, Overload, Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.group import SimGroup
from trimtab.sim.fakes.router_copies import COPIES
from trimtab.sim.fakes.world import World

START = 1_800_000_000.0
STEP_S, LONG_STEP_S = 5, 30
SPOT_NOTICE_S = 120
# A load of exactly so many replicas would sit on the edge between two sizes, where any noise in a rate tips it.
JUST_UNDER = 0.97


class History:
    """Each public method is one thing that happens. Any of them may raise BrokenGuaranteeError."""

    def __init__(self, fleet: Fleet) -> None:
        self.original = fleet
        self.world = world = World(
            START, boot_s=min(fleet.boot_time, fleet.startup_timeout / 2), records_kept=1
        )
        zones = {
            subnet: f"zone of {subnet}" for offer in fleet.offers for subnet in subnets_of(offer) if subnet
        }
        world.store.put_spec(Spec(fleet, applied_at=START, zones=zones))
        if fleet.compute and not fleet.compute.owned:
            world.add_group(fleet, 0).deregistration_delay_s = fleet.drain.timeout
        self.workload = Workload(world, fleet)
        self.workload.worth *= JUST_UNDER
        self.troubles = self.workload.troubles
        self.auditor = Auditor(world, fleet, self.workload)
        self.service = ServiceAuditor(world, self.workload)
        self.decisions: list[Decision] = []
        self._reclaim_at: dict[str, float] = {}
        self._drain_ports = world.ports
        self._watch_the_world()

    @property
    def fleet(self) -> Fleet:
        return self.workload.fleet

    def _watch_the_world(self) -> None:
        cloud, store = self.world.cloud, self.world.store
        launch, commit = cloud.launch, store.commit

        def audited_launch(fleet: str, request: Launch, zones: Mapping[str, str]) -> Sequence[Machine]:
            before = len(cloud.history)
            machines = launch(fleet, request, zones)
            self.auditor.launched(request, len(cloud.history) - before)
            return machines

        def audited_commit(fleet: str, version: int, state: State, record: Record) -> bool:
            won = commit(fleet, version, state, record)
            if won:
                self.auditor.committed(self._fleets[record.revision], state)
                self.service.committed(self._fleets[record.revision], state, record)
            return won

        def audited_stop(server: Server) -> None:
            self.auditor.stopping(server)
            self.service.stopping(server)

        def audited_set(group: SimGroup, **changes: int) -> None:
            self.auditor.steered(max(group.settings.desired, len(group.members())), changes["desired"])
            SimGroup.set(group, **changes)

        for group in self.world.groups.values():
            vars(group).update(set=partial(audited_set, group))
        self._fleets = {1: self.original}
        vars(cloud).update(launch=audited_launch, on_stop=audited_stop)
        vars(store).update(commit=audited_commit)

    def tick(
        self,
        skew_s: float = 0,
        late_s: float | None = None,
        news: Fact | None = None,
        ports: Ports | None = None,
    ) -> None:
        world, entry = self.world, self.world.store.entries[self.fleet.name]
        ports = replace(ports or world.ports, clock=lambda: world.now + skew_s)
        before, version, blind = entry.state, entry.version, self.workload.blind
        self.workload.advance()
        with suppress(Crash, PortError, NewerFormatError):
            due = None if late_s is None else world.now - late_s
            if decision := tick(ports, self.fleet.name, "drill", due, news).decision:
                self.decisions = [*self.decisions[1 - CALM_TICKS :], decision]
                if blind and before and entry.version == version + 1:
                    by_order = before.revision != decision.state.revision or bool(self.fleet.schedules)
                    self.auditor.decided_blind(
                        before, decision, by_order or before.sizing.target != before.count
                    )

    def wait(self, seconds: float) -> None:
        world, end = self.world, self.world.now + STEP_S * round(seconds / STEP_S)
        while world.now < end:
            self.workload.advance()
            self.auditor.watch_routing()
            for group in world.groups.values():
                group.converge()
            with suppress(Crash):  # Step Functions tries the step again
                world.drainer.run_due(self._drain_ports)
            # Drains need the fine steps. Without one, longer steps show the same and are quicker.
            left_s = end - world.now
            draining = world.drainer.running or any(group.draining for group in world.groups.values())
            world.now += STEP_S if draining else min(left_s, max(LONG_STEP_S, left_s // 100 * STEP_S))
            for name in [name for name, at in self._reclaim_at.items() if at <= world.now]:
                del self._reclaim_at[name]
                if server := world.cloud.servers.get(name):
                    world.cloud.terminate(server)

    def run(self, ticks: int) -> None:
        for _ in range(ticks):
            self.tick()
            self.wait(self.fleet.interval)

    def botch_tick(self, mishap: Mishap, at_call: int) -> None:
        self.tick(ports=sabotaged(self.world.ports, mishap, at_call, self._meanwhile))

    def botch_drain(self, mishap: Mishap, at_call: int) -> None:
        """The mishap happens once drains have made that many calls."""
        self._drain_ports = sabotaged(self.world.ports, mishap, at_call, self.tick)
        self.wait(self.fleet.interval)

    def _meanwhile(self) -> None:
        """Two other ticks, with the cloud changing its mind after them."""
        self.run(2)
        self.workload.advance()
        self.world.cloud.room, self.world.cloud.refusal = {}, None

    def set_load(self, share_of_max: float) -> None:
        self.workload.worth = share_of_max * min(self.original.replicas.max, MOST_WORTH) * JUST_UNDER
        self.service.start_again()

    def set_blind(self, blind: bool) -> None:
        self.workload.blind = blind

    def set_listing_lag(self, seconds: float) -> None:
        self.world.cloud.listing_lag_s = seconds

    def ration(self, room: int) -> None:
        """The first subnet grants only so many more."""
        self.world.cloud.room = {subnets_of(self.fleet.offers[0])[0]: room}

    def refuse(self, refusal: Refusal | None) -> None:
        self.world.cloud.refusal = (
            LaunchRefusedError(refusal, "Injected", "by the drill") if refusal else None
        )

    def set_overload(self, overload: Overload | None) -> None:
        self.workload.overload = overload

    def slow_router(self, start_s: float, stop_s: float) -> None:
        router = self.world.router
        if self.fleet.traffic.model_router:  # its changes take effect at once
            return
        # A router's lag is a property of its kind, so it does not change under a drain.
        if not self.world.drainer.running and not any(r.drain for r in self._replicas()):
            router.stop_delay_s = stop_s
            for group in self.world.groups.values():
                group.deregistration_delay_s = self.fleet.drain.timeout + stop_s
        # Nothing reports when a weight or a DNS record has reached callers, so those delays have a limit.
        self.world.listener.delay_s = min(start_s, LONGEST_UNSEEN_DELAY_S)
        router.start_delay_s = self.world.listener.delay_s if self.fleet.traffic.cloud_map else start_s

    def _replicas(self) -> Sequence[Replica]:
        return self.decisions[-1].state.replicas if self.decisions else ()

    def confuse_router(self, doubt: Doubt | None) -> None:
        self.troubles.doubt = doubt if self.fleet.traffic.routed else None

    def restart_router(self, copies: int) -> None:
        """So many copies of a model-aware router forget this fleet's workers."""
        if self.fleet.traffic.model_router:
            foreign = {server.id for server in self.auditor.foreign}
            self.world.copies.forget(self.world.router.registered - foreign, COPIES[:copies])

    def cut_router(self, copies: int) -> None:
        """So many copies of a model-aware router stop answering trimtab, and go on routing."""
        self.world.copies.cut_off = COPIES[::-1][:copies] if self.fleet.traffic.model_router else ()

    def upgrade_engine(self) -> None:
        self.workload.has_engine_check = True

    def cut_probe(self, cut: bool) -> None:
        self.world.metrics.reachable = not cut

    def spoil_starts(self, starts: Starts | None) -> None:
        self.troubles.advance()
        self.troubles.starts = starts

    def break_servers(self, fault: Fault, which: str) -> None:
        """`which` is "one", "zone" or "all"."""
        if fault is Fault.HANGS and not (self.fleet.health.hung_after and self.workload.shows_hangs):
            return
        self.troubles.faults |= {server.id: fault for server in self._running(which)}

    def restart_engines(self, which: str) -> None:
        """Their counters go back to zero, too quickly for a health check to notice."""
        self.workload.advance()
        for server in self._running(which):
            self.workload.reset_counters(server)

    def _running(self, which: str) -> list[Server]:
        up = [
            server for server in self.world.cloud.alive(self.fleet.name) if server.ready_at <= self.world.now
        ]
        return {"one": up[:1], "zone": list(filter(in_bad_zone, up)), "all": up}[which]

    def advise(self, standing: bool) -> None:
        self.troubles.advice = standing

    def stop_ticking(self, seconds: float, after_a_crash: bool) -> None:
        """No tick runs. With `after_a_crash`, the last one dies between its commit and its actions."""
        if after_a_crash:
            commit = self.world.store.commit

            def commit_and_crash(*arguments: Any) -> None:
                commit(*arguments)
                raise Crash

            vars(self.world.store)["commit"] = commit_and_crash
            try:
                self.tick()
            finally:
                vars(self.world.store)["commit"] = commit
        self.wait(seconds)

    def add_second_stack(self) -> None:
        """Another stack runs a fleet of the same name, behind the same router."""
        self.troubles.advance()
        server = self.world.cloud.add(self.fleet.name, "zone-b", boot_s=0)
        server.foreign = True
        self.world.router.registered.add(server.id)
        self.auditor.foreign.append(server)

    def kill_executions(self) -> None:
        self.world.drainer.running.clear()

    def interrupt(self, which: int, warned: bool) -> None:
        if alive := self.world.cloud.alive(self.fleet.name):
            name = alive[which % len(alive)].id
            self.auditor.reclaimed.add(name)
            self._reclaim_at.setdefault(name, self.world.now + SPOT_NOTICE_S * warned)
            self.tick(news=Notice(self.world.now, name, "interruption") if warned else None)

    def lose_state(self, with_facts: bool) -> None:
        """The store reads a corrupt state as a missing one."""
        entry = self.world.store.entries[self.fleet.name]
        entry.state, entry.version, entry.facts = None, entry.version + 1, {} if with_facts else entry.facts
        self.auditor.state_lost()
        self.service.start_again()

    def meet_newer_format(self) -> None:
        def load(fleet: str) -> None:
            raise NewerFormatError("injected")

        vars(self.world.store)["load"] = load
        try:
            self.tick()
        finally:
            del vars(self.world.store)["load"]

    def edit(self, max_share: float, version: int) -> None:
        """Lower `max`, and change what is launched."""
        old = self.original
        least = max(
            old.replicas.min, sum(pool.min for pool in old.pools.values()), *(s.min for s in old.schedules), 1
        )
        changes: dict[str, Any] = {
            "replicas": old.replicas.model_copy(
                update={"max": max(least, round(old.replicas.max * max_share))}
            )
        }
        changes["compute"] = old.compute
        if old.compute and (owned := old.compute.owned) and version:
            key = "version" if isinstance(owned, Ec2) else "task_definition"
            changes["compute"] = old.compute.model_copy(
                update={old.compute.kind: owned.model_copy(update={key: str(1000 + version)})}
            )
        self._apply(changes)
        self.workload.add_version(version)

    def set_objective(self, name: str | None) -> None:
        """Give the first signal one of the objectives that learn, if its server allows that. None undoes the edit."""
        old = self.original
        signals, pools, capacities = old.signals, old.pools, old.capacities
        if name:
            try:
                first = Signal.model_validate({"scrape": signals[0].scrape, "objective": OBJECTIVES[name]})
            except ValidationError:
                return
            signals, capacities = (first, *signals[1:]), {}
            pools = {key: pool.model_copy(update={"capacity": None}) for key, pool in pools.items()}
        if signals != self.fleet.signals:
            self._apply({"signals": signals, "pools": pools, "capacities": capacities})

    def _apply(self, changes: Mapping[str, Any]) -> None:
        spec = self.world.store.entries[self.fleet.name].spec
        self._fleets[spec.revision + 1] = fleet = self.fleet.model_copy(update=changes)
        self.workload.follow(fleet)
        self.world.store.put_spec(
            replace(spec, fleet=self.fleet, revision=spec.revision + 1, applied_at=self.world.now)
        )
        self.service.start_again()

    def recover(self) -> None:
        """End every fault, give the fleet time, and check where it comes to rest.

        Broken servers stay broken. A slow router, standing advice and servers that choke under load stay too.
        """
        world, fleet, workload = self.world, self.fleet, self.workload
        world.cloud.room, world.cloud.refusal, world.cloud.listing_lag_s = {}, None, 0
        workload.blind, world.metrics.reachable, self.troubles.doubt = False, True, None
        self.spoil_starts(None)
        self.cut_router(0)
        self._drain_ports = world.ports
        planned = planned_worth(fleet, workload.worth)
        # Its limits may keep it overloaded. A plan takes a replica of unknown speed to be an ordinary one.
        needed = workload.worth / (workload.slowest if fleet.learns_capacity else 1)
        if needed > planned_worth(fleet, needed) or fleet.max_hourly_cost:
            workload.overload = None
        if not workload.worth:  # a hang shows only under load
            self.troubles.faults = {
                name: f for name, f in self.troubles.faults.items() if f is not Fault.HANGS
            }
        self._end_what_cannot_be_diagnosed()
        self.tick(news=Woken(world.now, "the drill"))
        wait_for_rest(self, planned)

    def _end_what_cannot_be_diagnosed(self) -> None:
        """Terminate, as an operator must, the dead machines that trimtab cannot tell from swamped or unreachable ones.

        It tells them apart by launching a replacement, which a cost cap can prevent.
        """
        fleet, young = self.fleet, any(r.joined_at or r.requested_at for r in self._replicas())
        if fleet.max_hourly_cost and (young or not fleet.traffic.routed):
            for name, fault in self.troubles.faults.items():
                if fault is Fault.SILENT:
                    self.troubles.ended.add(name)
                    self._reclaim_at[name] = self.world.now
