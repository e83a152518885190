"""One fleet's life, a fault at a time."""

import math
from collections.abc import Sequence
from typing import Any

from trimtab.model.codec import NewerFormatError
from trimtab.model.facts import Notice, Woken
from trimtab.model.machine import Refusal
from trimtab.model.replica import Replica
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.ports import LaunchRefusedError
from trimtab.sim.drill.bookings import lacks_fallback
from trimtab.sim.drill.convergence import planned_worth
from trimtab.sim.drill.edits import Edits
from trimtab.sim.drill.loop import JUST_UNDER, NOTICE_S
from trimtab.sim.drill.reservation_events import ReservationEvents
from trimtab.sim.drill.rest import wait_for_deletion, wait_for_rest
from trimtab.sim.drill.sabotage import Crash, Mishap, Throttling, sabotaged, throttled
from trimtab.sim.drill.troubles import Doubt, Fault, Starts, in_bad_zone
from trimtab.sim.drill.warm_events import WarmEvents
from trimtab.sim.drill.workload import LONGEST_UNSEEN_DELAY_S, MOST_WORTH, Overload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.router_copies import COPIES


class History(Edits, WarmEvents, ReservationEvents):
    """Each public method is one thing that happens. Any of them may raise BrokenGuaranteeError."""

    _is_doomed = False

    def botch_tick(self, mishap: Mishap, at_call: int) -> None:
        self.tick(ports=sabotaged(self.world.ports, mishap, at_call, self._meanwhile))

    def botch_drain(self, mishap: Mishap, at_call: int) -> None:
        """The mishap happens once drains have made that many calls."""
        self._drain_ports = sabotaged(self.world.ports, mishap, at_call, self.tick)
        self.wait(self.fleet.interval)

    def throttle(self, which: Throttling, ticks: int) -> None:
        usual, self._drain_ports = self._drain_ports, throttled(self.world.ports, which)
        for _ in range(ticks):
            if which is not Throttling.SHRINKING:
                self.supply.throttled()
            self.tick(ports=self._drain_ports)
            self.wait(self.fleet.interval)
        self._drain_ports = usual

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
        if self.original.warm_pool:
            self.auditor.foreign_parked.append(
                spare := self.world.cloud.add(self.fleet.name, "zone-b", boot_s=0)
            )
            spare.foreign, spare.parked, spare.stopped_at, spare.kept_until = (
                True,
                True,
                self.world.now,
                math.inf,
            )

    def kill_executions(self) -> None:
        self.world.drainer.running.clear()

    def interrupt(self, which: int, warned: bool) -> None:
        if alive := self.world.cloud.alive(self.fleet.name):
            name = alive[which % len(alive)].id
            self._reclaim(name, NOTICE_S * warned)
            self.tick(news=Notice(self.world.now, name, "interruption") if warned else None)

    def lose_state(self, with_facts: bool) -> None:
        """The store reads a corrupt state as a missing one."""
        entry = self.world.store.entries[self.fleet.name]
        entry.state, entry.version, entry.facts = None, entry.version + 1, {} if with_facts else entry.facts
        self.auditor.state_lost()
        self.supply.state_lost()
        self.service.start_again()

    def meet_newer_format(self) -> None:
        def load(fleet: str) -> None:
            raise NewerFormatError("injected")

        vars(self.world.store)["load"] = load
        try:
            self.tick()
        finally:
            del vars(self.world.store)["load"]

    def delete_at_the_end(self, doomed: bool) -> None:
        """The fleet will be deleted after its last event, with no time to come to rest."""
        self._is_doomed = doomed

    def recover(self) -> None:
        """End every fault, give the fleet time, and check where it comes to rest.

        Broken servers stay broken. A slow router, standing advice and servers that choke under load stay too.
        """
        world, fleet, workload = self.world, self.fleet, self.workload
        self._end_warm_faults()
        workload.blind, world.metrics.reachable, self.troubles.doubt = False, True, None
        self.spoil_starts(None)
        self.cut_router(0)
        self._drain_ports = world.ports
        if self._is_doomed:  # the listing may still lag, and launches may still be refused
            return self._delete()
        world.cloud.room, world.cloud.refusal, world.cloud.listing_lag_s = {}, None, 0
        self._settle_reservations()
        places = self.bookings.places(fleet)
        planned = planned_worth(fleet, workload.worth, places)
        # Its limits may keep it overloaded. A plan takes a replica of unknown speed to be an ordinary one.
        needed = workload.worth / (workload.slowest if fleet.learns_capacity else 1)
        if needed > planned_worth(fleet, needed, places) or fleet.max_hourly_cost:
            workload.overload = None
        # A hang shows only under load, and is confirmed only by a replacement, for which there may be no place at all.
        # An open reservation gives each place that is freed to an instance that already runs outside it.
        outside = self.bookings.open and len(world.cloud.alive(fleet.name)) > sum(places.values())
        no_place = all(offer.reserved for offer in fleet.offers) and (outside or not any(places.values()))
        if not workload.worth or no_place:
            self.troubles.faults = {
                name: f for name, f in self.troubles.faults.items() if f is not Fault.HANGS
            }
        self._end_what_cannot_be_diagnosed()
        self.tick(news=Woken(world.now, "the drill"))
        wait_for_rest(self, planned)
        return self._delete() if self.original.warm_pool else None

    def _delete(self) -> None:
        self._apply({}, retiring=True)
        wait_for_deletion(self)

    def _end_what_cannot_be_diagnosed(self) -> None:
        """Terminate, as an operator must, the dead machines that trimtab cannot tell from swamped or unreachable ones.

        It tells them apart by launching a replacement, which a cost cap or a full reservation can prevent.
        """
        fleet, young = self.fleet, any(r.joined_at or r.requested_at for r in self._replicas())
        if (fleet.max_hourly_cost or lacks_fallback(fleet)) and (young or not fleet.traffic.routed):
            for name, fault in self.troubles.faults.items():
                if fault is Fault.SILENT:
                    self._reclaim(name, 0)
            # After a lost state, a machine that will never boot may have been taken for one that has served.
            adopted = {replica.id for replica in self._replicas() if replica.served}
            for server in self.world.cloud.alive(fleet.name):
                if server.id in adopted and server.ready_at == math.inf:
                    self._reclaim(server.id, 0)
