"""The real tick and drain on a simulated account, with the auditors watching."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from trimtab.control.tick import tick
from trimtab.model.codec import NewerFormatError
from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import Decision, Record
from trimtab.model.facts import Fact
from trimtab.model.machine import Launch, Machine
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.ports import LaunchRefusedError, PortError, Ports
from trimtab.sim.drill.auditor import Auditor
from trimtab.sim.drill.bookings import Bookings
from trimtab.sim.drill.rest import CALM_TICKS
from trimtab.sim.drill.sabotage import Crash
from trimtab.sim.drill.service import ServiceAuditor
from trimtab.sim.drill.supply import SupplyAuditor
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.group import SimGroup
from trimtab.sim.fakes.world import World

START = 1_800_000_000.0
STEP_S, LONG_STEP_S = 5, 30
NOTICE_S = 120  # before EC2 takes back a Spot instance, or one in an interruptible reservation
# A load of exactly so many replicas would sit on the edge between two sizes, where any noise in a rate tips it.
JUST_UNDER = 0.97


class Loop:
    """What every kind of event builds on: passing time, running ticks and applying a file."""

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
        self.bookings = Bookings(world, fleet, zones)
        self.workload = Workload(world, fleet)
        self.workload.worth *= JUST_UNDER
        self.troubles = self.workload.troubles
        self.auditor = Auditor(world, fleet, self.workload)
        self.service = ServiceAuditor(world, self.workload)
        self.supply = SupplyAuditor(world, self.workload, self.bookings)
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
            try:
                machines = launch(fleet, request, zones)
            except LaunchRefusedError:
                self.supply.refused(request)
                raise
            self.supply.granted(request)
            for server in cloud.history[before:] if request.instance else ():
                self._begin_again(server)
            self.auditor.launched(request, len(cloud.history) - before)
            return machines

        def audited_commit(fleet: str, version: int, state: State, record: Record) -> bool:
            won = commit(fleet, version, state, record)
            if won:
                self.auditor.committed(self._fleets[record.revision], state)
                self.service.committed(self._fleets[record.revision], state, record)
                self.supply.committed(self._fleets[record.revision], state, record)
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

    def _begin_again(self, server: Server) -> None:
        """A stopped instance has been started. It has the same ID, and everything else about its server is new."""
        self.workload.forget(server.id)
        self.auditor.forget(server.id)
        self.service.forget(server.id)

    def _reclaim(self, name: str, after_s: float) -> None:
        """AWS, or an operator, will terminate this machine."""
        self.troubles.ended.add(name)
        self._reclaim_at.setdefault(name, self.world.now + after_s)

    def _terminate(self, server: Server) -> None:
        self.troubles.ended.add(server.id)
        self.world.cloud.terminate(server)

    def _end_with_its_block(self, server: Server) -> None:
        self.supply.reclaiming(server)
        self._terminate(server)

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
                    self._terminate(server)
            world.cloud.reservations.end_what_is_due(self._end_with_its_block)
            if self.bookings.open:
                self.bookings.land_by_chance()

    def run(self, ticks: int) -> None:
        for _ in range(ticks):
            self.tick()
            self.wait(self.fleet.interval)

    def _apply(self, changes: Mapping[str, Any], retiring: bool = False) -> None:
        spec = self.world.store.entries[self.fleet.name].spec
        self._fleets[spec.revision + 1] = fleet = self.fleet.model_copy(update=changes)
        self.workload.follow(fleet)
        self.world.store.put_spec(
            replace(
                spec,
                fleet=self.fleet,
                revision=spec.revision + 1,
                applied_at=self.world.now,
                retiring=retiring,
            )
        )
        self.service.start_again()
