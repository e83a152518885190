"""The steps of a drain: deregister a replica, poll until it is idle, stop it, and confirm the stop.

The Step Functions state machine runs one step at a time. Each step returns the next one, and how long to wait first.
"""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.model.decision import DrainOrder
from trimtab.model.facts import ActionFailed, CallOffSettled, DrainEnded
from trimtab.model.machine import Power
from trimtab.model.observation import Route, Survey
from trimtab.model.replica import Drain, Replica
from trimtab.model.spec import Spec
from trimtab.ports import InstanceCompute, LaggingTraffic, PortError, Ports, Verdict

# Step Functions fails an execution at 25,000 history events, and a poll takes about ten.
MOST_POLLS = 1500
# Each poll makes a describe call to AWS. If those calls got listings throttled, every fleet's ticks would fail.
MOST_POLLS_PER_S = 4
# After this many attempts to stop the replica, the execution ends, and later ticks keep trying.
MOST_STOPS = 5
# A drain waits this long past its deadline while the router's lag cannot be read, since the lag adds to the deadline.
ASSUMED_LAG_S = 300


class Step(StrEnum):
    DEREGISTER = "deregister"
    POLL = "poll"
    STOP = "stop"
    CONFIRM = "confirm"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class Progress:
    """The input and output of every step of an execution.

    Executions keep running across an upgrade, so the next release must be able to read these fields.
    """

    order: DrainOrder
    step: Step = Step.DEREGISTER
    wait_s: int = 0  # the wait before `step`, in whole seconds as a Wait state requires
    cut: int | None = 0  # requests in flight at the last poll, which a stop would cut off; None if unknown
    stops: int = 0
    outcome: str = ""
    polled: bool = False  # `cut` comes from a poll that this execution made
    # The earliest deadline, if the replica got requests for longer than the tick could know.
    not_before: float = 0.0
    extended: bool = False  # the replica was found back in routing, and the timeout has begun again
    tokens: float | None = None  # the engine's progress counter at the last poll, if that read no requests

    def then(self, step: Step, wait_s: float = 0) -> "Progress":
        return replace(self, step=step, wait_s=max(0, math.ceil(wait_s)))

    def end(self, outcome: str) -> "Progress":
        return replace(self, step=Step.DONE, wait_s=0, outcome=outcome)


def advance(ports: Ports, progress: Progress) -> Progress:
    """Run the step that is due, and return what comes next. Every step is safe to repeat."""
    order = progress.order
    snapshot = ports.store.load(order.fleet)
    replicas = snapshot.state.replicas if snapshot and snapshot.state else ()
    replica = next((each for each in replicas if each.id == order.replica), None)
    # Continue only if the state still records this drain. If the state was lost, the replica may have been adopted
    # again and be serving.
    if not (snapshot and replica and replica.drain and replica.drain.started_at == order.started_at):
        return progress.end("no longer draining")
    if replica.drain.recalled:
        return progress.end("called off")
    if snapshot.spec.frozen_at(ports.clock()):  # a tick restarts the drain once changes are allowed
        return progress.end("paused")
    drains = sum(each.drain is not None for each in replicas)
    run = _Run(ports, snapshot.spec, replica, replica.drain, drains, progress.not_before)
    steps = {
        Step.DEREGISTER: run.deregister,
        Step.POLL: run.poll,
        Step.STOP: run.stop,
        Step.CONFIRM: run.confirm,
    }
    return steps[progress.step](progress)


def finish(ports: Ports, spec: Spec, replica: Replica, order: DrainOrder) -> None:
    """Run only the stop step. A tick calls this when it takes over a drain from its execution."""
    if (drain := replica.drain) is None:
        return
    run = _Run(ports, spec, replica, drain)
    # The drain's timeout starts when the router really stops sending requests.
    if drain.stopping_since is not None or ports.clock() >= drain.deadline + run.lag_s():
        run.stop(Progress(order, Step.STOP, cut=None if replica.served else 0), may_extend=False)


@dataclass(frozen=True, slots=True)
class _Run:
    ports: Ports
    spec: Spec
    replica: Replica
    drain: Drain
    drains: int = 1  # how many drains are under way in this fleet
    not_before: float = 0.0

    @property
    def _may_hold_requests(self) -> bool:
        """A group registers a replica before it has passed a check, and a router that fails open then uses it."""
        return self.replica.served or self.replica.exposed

    def deregister(self, progress: Progress) -> Progress:
        fleet = self.spec.fleet
        was_routed = self._unroute()
        if not (self._may_hold_requests or was_routed):
            return progress.then(Step.POLL)
        lag_s, now = self.lag_s(), self.ports.clock()
        if (lag_s or was_routed) and not progress.not_before:
            progress = replace(progress, not_before=now + lag_s + self.drain.timeout_s)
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
            wait_s = max(rules.poll, rules.timeout / MOST_POLLS, self.drains / MOST_POLLS_PER_S)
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
        try:
            compute = self.ports.compute(self.spec)
            if self.drain.parks and isinstance(compute, InstanceCompute):
                compute.park(order.replica)
            else:
                compute.stop(order.replica)
        except PortError as error:
            store.add_fact(order.fleet, ActionFailed(self.ports.clock(), "stop", str(error), order.replica))
        return replace(progress, stops=progress.stops + 1).then(Step.CONFIRM, 2**progress.stops)

    def confirm(self, progress: Progress) -> Progress:
        machine = self.ports.compute(self.spec).find(self.replica.id)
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
        if not (compute and compute.ecs_service) or self._time_left() <= 0:
            return False
        group = self.ports.compute(self.spec).listing().group
        return bool(group and group.deploying)

    def _time_left(self) -> float:
        return max(self.drain.deadline, self.not_before) - self.ports.clock()

    def _watch_prefill(self, before: float | None) -> tuple[bool, float | None]:
        """Whether the engine may be working on a request that its gauges leave out, and its progress counter."""
        engine = self.spec.fleet.engine
        if not (engine and engine.hides_prefill and self._may_hold_requests):
            return False, None
        survey = self._survey() or Survey()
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
        traffic = self.ports.traffic(self.spec.fleet)
        try:
            return traffic.lag_s() if traffic and isinstance(traffic, LaggingTraffic) else 0
        except PortError:
            if self._time_left() + ASSUMED_LAG_S > 0:
                raise
            return 0

    def _unroute(self) -> bool:
        """Take the replica out of routing, and return whether it was still routed, or may have been."""
        traffic = self.ports.traffic(self.spec.fleet)
        target = self.replica.target(self.spec.fleet)
        try:
            if traffic is None or traffic.routes([target]).get(target.id, Route.LEAVING) is Route.LEAVING:
                return False
            # A group that registers its own replicas also deregisters them, when they are withdrawn.
            if not self.spec.fleet.traffic.group_routes:
                traffic.deregister([target])
        except PortError:
            # Past the deadline, ignore the error, or a deleted router would keep the machine running for ever.
            if self._time_left() > 0:
                raise
        return True

    def _in_flight(self) -> tuple[int | None, bool]:
        """Return the number of running or waiting requests, and whether the machine may still be up.

        If the number cannot be read it is None, or 0 for a replica that has never served.
        """
        if (survey := self._survey()) is None:
            return 0, False
        if (in_flight := survey.in_flight(self.replica.id, self.spec.fleet.in_flight)) is None:
            return None if self._may_hold_requests else 0, True
        return math.ceil(in_flight), True

    def _survey(self) -> Survey | None:
        """Scrape the replica, or return None if AWS says that its machine is down."""
        fleet = self.spec.fleet
        try:
            # Addresses get reused, so scrape only the address that AWS reports for this machine now.
            machine = self.ports.compute(self.spec).find(self.replica.id)
            if machine is None or self.replica.is_misreported(machine, self.ports.clock()):
                return Survey()
            # A stopped instance keeps its address, and someone may have started it too lately for AWS to say so.
            unsure = machine.power is Power.STOPPED and self.replica.served and machine.address
            if machine.power is not Power.RUNNING and not unsure:
                return None
            survey = self.ports.metrics.survey(
                fleet.endpoint, [machine.target(fleet.endpoint)], fleet.in_flight
            )
        except PortError:
            return Survey()
        return None if unsure and survey.in_flight(self.replica.id, fleet.in_flight) is None else survey
