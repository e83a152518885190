"""One fleet's life, a fault at a time."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from trimtab.control.tick import tick
from trimtab.model.codec import NewerFormatError
from trimtab.model.config.compute import Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import Decision, Record
from trimtab.model.facts import Fact, Notice, Woken
from trimtab.model.machine import Launch, Machine, Refusal
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.ports import LaunchRefusedError, PortError, Ports
from trimtab.sim.drill.guarantees import Auditor, BrokenGuaranteeError
from trimtab.sim.drill.sabotage import Crash, Mishap, sabotaged
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.group import SimGroup
from trimtab.sim.fakes.world import World

START = 1_800_000_000.0
STEP_S = 5
SPOT_NOTICE_S = 120
# The longest pause after failures, a lagging listing, and slack.
RECOVERY_S = 1800
CALM_TICKS = 8
MOST_WORTH = 12  # the replicas that a full load needs, however large `max` is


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
        self.auditor = Auditor(world, fleet, self.workload)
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
            return won

        def audited_set(group: SimGroup, **changes: int) -> None:
            self.auditor.steered(max(group.settings.desired, len(group.members())), changes["desired"])
            SimGroup.set(group, **changes)

        for group in self.world.groups.values():
            vars(group).update(set=partial(audited_set, group))
        self._fleets = {1: self.original}
        vars(cloud).update(launch=audited_launch, on_stop=self.auditor.stopping)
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
        world = self.world
        for _ in range(round(seconds / STEP_S)):
            self.workload.advance()
            self.auditor.watch_routing()
            for group in world.groups.values():
                group.converge()
            with suppress(Crash):  # Step Functions tries the step again
                world.drainer.run_due(self._drain_ports)
            world.now += STEP_S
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
        self.world.cloud.room, self.world.cloud.refusal = {}, None

    def set_load(self, share_of_max: float) -> None:
        self.workload.worth = share_of_max * min(self.original.replicas.max, MOST_WORTH)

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
        if old.compute and (owned := old.compute.owned) and version:
            key = "version" if isinstance(owned, Ec2) else "task_definition"
            changes["compute"] = old.compute.model_copy(
                update={old.compute.kind: owned.model_copy(update={key: str(1000 + version)})}
            )
        spec = self.world.store.entries[old.name].spec
        self.workload.fleet = self._fleets[spec.revision + 1] = old.model_copy(update=changes)
        self.world.store.put_spec(
            replace(spec, fleet=self.fleet, revision=spec.revision + 1, applied_at=self.world.now)
        )

    def recover(self) -> None:
        """End every fault, give the fleet time, and check where it comes to rest."""
        world, fleet = self.world, self.fleet
        world.cloud.room, world.cloud.refusal, world.cloud.listing_lag_s, self.workload.blind = (
            {},
            None,
            0,
            False,
        )
        self._drain_ports = world.ports
        self.tick(news=Woken(world.now, "the drill"))
        rounds = 2 + len(world.cloud.alive(fleet.name)) / fleet.rollout.surge  # of a rollout
        each_s = fleet.boot_time + fleet.drain.timeout + fleet.drain.grace_period
        waits_s = (
            fleet.startup_timeout + fleet.scale_up.window + 2 * fleet.scale_down.window + fleet.idle_timeout
        )
        # The tightest rate limit moves one replica a period.
        period_s = max((limit.period for limit in fleet.scale_up.limits + fleet.scale_down.limits), default=0)
        moves = 2 * MOST_WORTH + len(world.cloud.alive(fleet.name))
        deadline = world.now + 3 * RECOVERY_S + waits_s + rounds * each_s + moves * period_s
        while True:
            self.run(CALM_TICKS)
            offers = self.decisions[-1].state.rollout.offers
            capacities = {
                offer.key: capacity_of(fleet, offer) / fleet.signals[0].per_replica for offer in offers
            }
            try:
                return self.auditor.at_rest(self.decisions, capacities)
            except BrokenGuaranteeError:
                if world.now > deadline:
                    raise
