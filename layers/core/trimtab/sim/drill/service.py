"""Check that callers are served. What serves them is taken from the simulated router, never from trimtab's state."""

import math
from dataclasses import replace

from trimtab.control.vitals import vitals
from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import Deregister, Record
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Power, Refusal
from trimtab.model.observation import Route
from trimtab.model.replica import OVER_A_LIMIT, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.weights import with_learned_capacities
from trimtab.ports import Snapshot
from trimtab.sim.drill.guarantees import Guarantee, require
from trimtab.sim.drill.troubles import Fault
from trimtab.sim.drill.workload import Overload, Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

# The stated time for the `short` gauge: half as long again as a boot, the wait for the router, and a few minutes.
REPORT_BOOTS, REPORT_SLACK_S = 1.5, 900
# Once a few waves of launches have come to nothing, each pool may try one more in this time.
RETRY_S = 240
# A block's replicas may be drained whatever the need, this long before the last moment that lets a drain finish.
LAST_MOMENT_S = 450


class ServiceAuditor:
    def __init__(self, world: World, workload: Workload) -> None:
        self.world, self.workload = world, workload
        self._short_s = 0.0  # for how long the fleet has been short, with nothing else changing
        self._last = world.now, 0.0, 0  # a tick's time, its need, and the workload's count of changes
        self._served: set[str] = set()
        self._wasted, self._wasted_since = 0, world.now
        self._most_parked = workload.fleet.warm_pool.max if workload.fleet.warm_pool else 0
        self._longest_boot_s = max(workload.fleet.boot_time, world.cloud.boot_s)

    def start_again(self) -> None:
        """Something has happened that calls for new launches, or that makes trimtab forget its failures."""
        self._wasted, self._wasted_since, self._short_s = 0, self.world.now, 0.0

    def forget(self, name: str) -> None:
        """An instance has been started again, and its new server has yet to work."""
        self._served.discard(name)

    def committed(self, fleet: Fleet, state: State, record: Record) -> None:
        before = record.before or State()
        need = self._need(fleet, before, state)
        worked = self.workload.working
        if not fleet.traffic.routed:  # the user's own router follows the state that was just committed
            self.workload.advance()
        self._check_routed(fleet, worked, state, record, need)
        self._check_queue(fleet, before, state, record)
        self._check_reported(fleet, state, record, need)
        if fresh := {server.id for server in self.workload.working} - self._served:
            self._served |= fresh
            self._wasted, self._wasted_since = 0, self.world.now

    def stopping(self, server: Server) -> None:
        fleet = self.workload.fleet
        # A group relaunches a machine that ends by itself, and trimtab has no say in that.
        if server.id in self._served or (self.world.groups and server.id in self.workload.troubles.ended):
            return
        if server.parked and server.ready_at <= self.world.now:  # it fills the warm pool
            return
        self._wasted += 1
        retries = (
            len(fleet.offers) * (self.world.now - self._wasted_since) / min(RETRY_S, fleet.startup_timeout)
        )
        allowed = (1 + 2 * len(fleet.offers)) * (fleet.replicas.max + fleet.rollout.surge) + 6 + retries
        allowed += self._most_parked
        require(self._wasted <= allowed, Guarantee.BOUNDED, f"{self._wasted} launches in a row never served")

    def _need(self, fleet: Fleet, before: State, state: State) -> float:
        """The load, or the target without its buffer if that is less, in replicas at the first signal's figure."""
        sizing = state.sizing
        if fleet.demand or self.world.store.entries[fleet.name].spec.retiring:
            return 0.0
        unit = (sizing.unit or fleet.signals[0].per_replica) / fleet.signals[0].per_replica
        if fleet.learns_capacity:
            # A learned weight may be wrong, so the target is worth only what it would be on the most overrated offer.
            offers = with_learned_capacities(fleet, replace(state, sizing=before.sizing)).rollout.offers
            running = [offer for offer in offers if any(r.offer == offer.key for r in state.replicas)]
            unit *= min(self.workload.size_of(o.key) / capacity_of(fleet, o) for o in running or offers)
        return min(
            self.workload.worth / (1 + fleet.scale_up.tolerance),
            ((sizing.target or 0) - sizing.buffer) * unit,
        )

    def _check_routed(
        self, fleet: Fleet, worked: list[Server], state: State, record: Record, need: float
    ) -> None:
        out = {replica.id for replica in state.replicas if replica.drain and not replica.drain.recalled}
        new = out - {replica.id for replica in (record.before or State()).replicas if replica.drain}
        if fleet.traffic.routed:
            leaving = {
                t.id for action in record.actions if isinstance(action, Deregister) for t in action.targets
            }
        else:
            leaving = {replica.id for replica in state.replicas if replica.phase is Phase.UNHEALTHY}
        registered = self.world.router.registered if fleet.traffic.routed else self._served
        # What a notice or the user's own limit takes out is not trimtab's choice.
        ordered = {r.id for r in state.replicas if r.cause == OVER_A_LIMIT} | self.workload.troubles.ended
        # Nor is one that AWS lists as stopped, though someone may have started it again since.
        ordered |= {m.id for m in record.observation.listing.machines if m.power is Power.STOPPED}
        # One that has never passed trimtab's check, and fails the router's, is a failed start whatever it answers.
        routes = record.observation.routes or {}
        ordered |= {
            r.id for r in state.replicas if "start-up" in r.cause and routes.get(r.id) is Route.UNHEALTHY
        }
        ordered |= {
            r.id for r in state.replicas if r.id in new and self._must_leave_its_block(fleet, state, r)
        }
        chosen = (new | (leaving - out)) - ordered
        taken = [s for s in worked if s.id in chosen and s.id in registered]
        if not taken or self._is_stated_exception(fleet, state, record, taken):
            return
        staying = [server for server in self.workload.working if server.id not in out | leaving]
        staying += [server for server in self._unnoticed(state) if server.id not in out]
        staying += self._allowed_to_be_unavailable(fleet, state, taken)
        capacity = sum(map(self.workload.size, staying))
        enough = capacity >= need - 1e-9 or len(staying) >= fleet.replicas.max
        detail = f"{len(taken)} that worked were taken out, leaving {capacity:g} for a need of {need:g}"
        require(enough, Guarantee.ROUTED, f"{detail}: {record.summary}")

    def _must_leave_its_block(self, fleet: Fleet, state: State, replica: Replica) -> bool:
        """Whether a later drain might not end before EC2 reclaims the replica."""
        # An extension is not known while reservations cannot be read.
        truth, known = self.world.cloud.reservations, {each.id: each for each in state.reservations}
        booking = truth.booked.get(replica.reservation) if truth.readable else known.get(replica.reservation)
        left_s = ((booking and booking.reclaimed_at) or math.inf) - self.world.now
        return left_s <= fleet.drain.timeout + fleet.drain.grace_period + LAST_MOMENT_S

    def _allowed_to_be_unavailable(self, fleet: Fleet, state: State, taken: list[Server]) -> list[Server]:
        """The old replicas that `rollout.max_unavailable` lets a rollout take out, if it may lack room for new ones."""
        current, cloud = {offer.key for offer in state.rollout.usable}, self.world.cloud
        blocked = (
            fleet.reserves or fleet.max_hourly_cost or any(s.kind is Refusal.QUOTA for s in state.setbacks)
        )
        if not (fleet.rollout.max_unavailable and blocked) or any(s.machine.offer in current for s in taken):
            return []
        old = (s for s in cloud.history if s.fleet and s.machine.offer not in current)
        return [max(old, key=self.workload.size)] * fleet.rollout.max_unavailable

    def _unnoticed(self, state: State) -> list[Server]:
        """The servers that have hung or been cut off too recently for anything to show it."""
        workload, carrying = self.workload, {replica.id for replica in state.replicas if replica.carries}
        return [
            server
            for server in self.world.cloud.alive(workload.fleet.name)
            if server.id in carrying
            if workload.troubles.faults.get(server.id) is Fault.HANGS
            or (workload.troubles.is_blocked(server) and workload.busy(server, workload.fleet.interval))
        ]

    def _is_stated_exception(self, fleet: Fleet, state: State, record: Record, taken: list[Server]) -> bool:
        """One replica that has stopped answering may be taken out, where nothing else can tell if it is dead."""
        mute = not self.world.metrics.reachable or all(server.id in self.workload.choked for server in taken)
        codes = {reason.code for reason in record.reasons}
        return (
            len(taken) == 1
            and mute
            and ("make_room" in codes or ("doubt" in codes and not fleet.traffic.routed))
        )

    def _check_queue(self, fleet: Fleet, before: State, state: State, record: Record) -> None:
        old, new = before.sizing, state.sizing
        by_order = before.revision != state.revision or bool(fleet.schedules) or before.watching
        if by_order or fleet.demand or old.target is None or new.target is None or old.unit != new.unit:
            return
        held_by_a_limit = {"max", "cost_cap"} & {reason.code for reason in record.reasons}
        if new.target - new.buffer >= old.target - old.buffer or new.target >= old.target or held_by_a_limit:
            return
        serving = {replica.id for replica in state.replicas if replica.phase is Phase.SERVING}
        working = [server.id for server in self.workload.working if server.id in serving]
        found = record.observation.survey.readings.get(fleet.in_flight[0].key, {}) if fleet.in_flight else {}
        readings = [found[name] for name in working if name in found]
        queue = sum(each.waiting or 0 for each in readings) > 0.02 * sum(
            each.value or 0 for each in found.values()
        )
        mute = (
            self.workload.overload is Overload.EVERYTHING
            and len(self.workload.choked & serving) > len(serving) / 2
        )
        detail = f"the target fell from {old.target} to {new.target}: {record.summary}"
        require(not (queue or mute), Guarantee.QUEUE, detail)

    def _check_reported(self, fleet: Fleet, state: State, record: Record, need: float) -> None:
        last_at, last_need, last_changes = self._last
        self._last = self.world.now, need, self.workload.changes
        capacity = sum(map(self.workload.size, [*self.workload.working, *self._unnoticed(state)]))
        changed = need > last_need or last_changes != self.workload.changes
        # Only the router knows what it uses. While it cannot be read, that failure is what trimtab reports.
        if capacity >= need - 1e-9 or changed or self.world.copies.cut_off:
            self._short_s = 0.0
            return
        self._short_s += min(self.world.now - last_at, fleet.interval)
        self._longest_boot_s = max(self._longest_boot_s, *state.boots_s, 0)
        detail = f"{capacity:g} of {need:g} worked for {self._short_s:g}s"
        if self._short_s > 2 * fleet.interval:
            require(
                state.shortfall,
                Guarantee.REPORTED,
                f"{detail}, and no shortfall is recorded: {record.summary}",
            )
        if self._short_s > REPORT_BOOTS * self._longest_boot_s + REPORT_SLACK_S:
            spec = self.world.store.entries[fleet.name].spec
            raised = any(s.name == "short" and s.value for s in vitals(Snapshot(spec, state, 0, {}), record))
            require(raised, Guarantee.REPORTED, f"{detail}, and `short` is 0: {record.summary}")
