"""The steps of one replica's drain: deregister it, poll until it is idle, stop it, and confirm the stop."""

import math
from dataclasses import dataclass, replace

from trimtab.control.drain_calls import Calls
from trimtab.control.drain_progress import Progress, Step
from trimtab.model.facts import CallOffSettled, DrainEnded
from trimtab.model.machine import Power
from trimtab.model.observation import Survey
from trimtab.model.replica import Drain, Replica
from trimtab.model.spec import Spec
from trimtab.ports import PortError, Ports, ThrottledError, Verdict

# Step Functions fails an execution at 25,000 history events, and a poll takes about ten.
MOST_POLLS = 1500
# A poll that cannot use a tick's reading makes a describe call. One fleet's executions make at most this many.
MOST_POLLS_PER_S = 4
# After this many attempts to stop the replica, the execution ends, and later ticks keep trying.
MOST_STOPS = 5
# A drain waits this long past its deadline while the router's lag cannot be read, since the lag adds to the deadline.
ASSUMED_LAG_S = 300
# A tick has usually committed this long after it was due.
TICK_TAKES_S = 3
# An execution has usually taken its first step this long after the tick that started it.
FIRST_STEP_WITHIN_S = 10


@dataclass(frozen=True, slots=True)
class Steps:
    ports: Ports
    spec: Spec
    replica: Replica
    drain: Drain
    calls: Calls
    executions: int = 1  # how many are under way in this fleet
    not_before: float = 0.0
    tick_age_s: float = math.inf  # how long ago the tick ran whose reading a poll may take

    def deregister(self, progress: Progress) -> Progress:
        fleet = self.spec.fleet
        was_routed = self._unroute()
        if not (self.replica.may_hold_requests or was_routed):
            return progress.then(Step.POLL)
        lag_s, now = self.lag_s(), self.ports.clock()
        # A step that runs late may be a repeat of one that deregistered the replica and then crashed. That can have
        # been up to an interval after the last tick that found the replica in routing.
        seen_at = self.drain.started_at + self.drain.postponed_s
        if (lag_s or was_routed or now > seen_at + FIRST_STEP_WITHIN_S) and not progress.not_before:
            left_at = now if lag_s or was_routed else min(now, seen_at + fleet.interval)
            progress = replace(progress, not_before=left_at + lag_s + self.drain.timeout_s)
        left_s = max(self.drain.deadline, progress.not_before) - now
        return progress.then(Step.POLL, min(max(fleet.drain.settle, lag_s), left_s))

    def poll(self, progress: Progress) -> Progress:
        rules = self.spec.fleet.drain
        (in_flight, alive), left_s = self._in_flight(), self._time_left()
        prefilling, tokens = (
            self._watch_prefill(progress.tokens) if alive and in_flight == 0 else (False, None)
        )
        if left_s <= 0 and in_flight and self.drain.postponed_s:
            # A tick found the replica in routing after the drain began, so the router's lag ran from then.
            left_s = self.drain.deadline + self.lag_s() - self.ports.clock()
        if alive and left_s > 0 and (in_flight != 0 or prefilling or self._got_requests_lately()):
            wait_s = max(rules.poll, rules.timeout / MOST_POLLS, self.executions / MOST_POLLS_PER_S)
            wait_s = self._until_next_reading_s() or wait_s
            wait_s = max(wait_s, rules.settle) if prefilling else wait_s  # one chunk can outlast a poll
            progress = replace(progress, cut=in_flight, polled=True, tokens=tokens)
            return progress.then(Step.POLL, min(wait_s, left_s))
        # If the deadline has passed or the machine is down, a zero may only mean that the load balancer or AWS has
        # just closed the connections. Keep the previous poll's count in that case.
        cut = progress.cut if in_flight == 0 and (left_s <= 0 or not alive) else in_flight
        if not alive and self.replica.served and not (progress.polled or progress.cut):
            cut = None  # the machine ended before any reading
        return replace(progress, cut=cut).then(Step.STOP, rules.grace_period if self.replica.served else 0)

    def stop(self, progress: Progress, may_extend: bool = True) -> Progress:
        """Settle the stop. If the next step is CONFIRM, the caller must now stop the replica."""
        store, order = self.ports.store, progress.order
        if self.drain.stopping_since is None and not progress.stops:
            # Check again before stopping: a late tick may have registered the replica again, or a request may have
            # arrived during the grace period.
            was_routed, (in_flight, alive) = self._unroute(), self._in_flight()
            if alive and was_routed and in_flight != 0 and may_extend:
                if progress.extended:  # only a tick can withdraw a replica from its group
                    return progress.end("left to the tick")
                not_before = self.ports.clock() + self.lag_s() + self.drain.timeout_s
                return replace(progress, not_before=not_before, extended=True).then(Step.DEREGISTER)
            if alive and self._time_left() > 0 and (was_routed or in_flight != 0):
                return progress.then(Step.DEREGISTER)
            if alive and self._service_is_deploying():
                return progress.then(Step.POLL, self.spec.fleet.interval)
            if store.settle(order, Verdict.STOP) is not Verdict.STOP:
                # The state may not know of the call-off, as when it was lost. The drain would then never end.
                store.add_fact(
                    order.fleet, CallOffSettled(self.ports.clock(), order.replica, order.started_at, won=True)
                )
                return progress.end("called off")
            progress = replace(
                progress, cut=in_flight if progress.cut == 0 else progress.cut or in_flight or None
            )
            store.add_fact(order.fleet, DrainEnded(self.ports.clock(), order.replica, progress.cut))
        return replace(progress, stops=progress.stops + 1).then(Step.CONFIRM, 2**progress.stops)

    def confirm(self, progress: Progress) -> Progress:
        machine = self.calls.machine(self.replica)
        if machine and machine.power is Power.TERMINATED:
            return progress.end("stopped")
        if machine and machine.power is Power.STOPPED and self.drain.parks:
            return progress.end("parked")
        return progress.then(Step.STOP) if progress.stops < MOST_STOPS else progress.end("left to the tick")

    def _service_is_deploying(self) -> bool:
        """Whether the drain should wait for an ECS service's deployment to end.

        A service cannot shrink while it deploys, and waiting means that the drain can still be called off.
        """
        compute = self.spec.fleet.compute
        return bool(compute and compute.ecs_service) and self._time_left() > 0 and self.calls.is_deploying()

    def _until_next_reading_s(self) -> float:
        """The wait for the next tick's reading if the last tick's will do for this poll, and otherwise 0.

        Only a reading that keeps the replica running will do. Near the deadline, the count of requests must be fresh.
        """
        rules, interval_s = self.spec.fleet.drain, self.spec.fleet.interval
        wait_s = max(
            rules.poll, rules.timeout / MOST_POLLS, interval_s + TICK_TAKES_S - max(0, self.tick_age_s)
        )
        recent = abs(self.tick_age_s) <= 2 * interval_s
        return wait_s if recent and self.drain.busy != 0 and self._time_left() > wait_s + rules.poll else 0

    def _time_left(self) -> float:
        return max(self.drain.deadline, self.not_before) - self.ports.clock()

    def _watch_prefill(self, before: float | None) -> tuple[bool, float | None]:
        """Whether the engine may be working on a request that its gauges leave out, and its progress counter."""
        engine = self.spec.fleet.engine
        if not (engine and engine.hides_prefill and self.replica.may_hold_requests):
            return False, None
        survey = self.calls.survey(self.replica) or Survey()
        if (tokens := survey.progress(self.replica.id)) is None:
            return survey.in_flight(self.replica.id, self.spec.fleet.in_flight) != 0, None
        return before is None or engine.worked(before, tokens), tokens

    def _got_requests_lately(self) -> bool:
        """Whether a tick has seen the replica get new requests within the settling time."""
        drain, settle_s = self.drain, self.spec.fleet.drain.settle
        quiet_s = self.ports.clock() - drain.started_at - drain.postponed_s
        return self.replica.served and drain.postponed_s > 0 and quiet_s < settle_s

    def lag_s(self) -> float:
        """How long the router may go on sending requests after it reports the replica as deregistered."""
        try:
            return self.calls.lag_s()
        except PortError as error:
            if self._time_left() + ASSUMED_LAG_S > 0 or isinstance(error, ThrottledError):
                raise
            return 0

    def _unroute(self) -> bool:
        """Take the replica out of routing, and return whether it was still routed, or may have been."""
        try:
            return self.calls.unroute(self.replica)
        except PortError as error:
            # Past the deadline, ignore the error, or a deleted router would keep the machine running for ever.
            if self._time_left() > 0 or isinstance(error, ThrottledError):
                raise
        return True

    def _in_flight(self) -> tuple[int | None, bool]:
        """Return the number of running or waiting requests, and whether the machine may still be up.

        If the number cannot be read it is None, or 0 for a replica that has never served.
        """
        if self._until_next_reading_s():
            return self.drain.busy, True
        if (survey := self.calls.survey(self.replica)) is None:
            return 0, False
        if (in_flight := survey.in_flight(self.replica.id, self.spec.fleet.in_flight)) is None:
            return None if self.replica.may_hold_requests else 0, True
        return math.ceil(in_flight), True
