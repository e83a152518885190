"""One step of an execution, which drains a batch of replicas whose drains began together.

The state machine runs one step at a time. Each step returns the next one, and how long to wait first. Every replica
has its own progress, deadline and verdict, and the replicas that are due for the same step share its calls.
"""

import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from trimtab.control.drain_calls import Calls, priority_of
from trimtab.control.drain_progress import Progress as Progress
from trimtab.control.drain_progress import Step as Step
from trimtab.control.drain_steps import ASSUMED_LAG_S as ASSUMED_LAG_S  # the first release defined these here
from trimtab.control.drain_steps import MOST_POLLS as MOST_POLLS
from trimtab.control.drain_steps import MOST_POLLS_PER_S as MOST_POLLS_PER_S
from trimtab.control.drain_steps import MOST_STOPS as MOST_STOPS
from trimtab.control.drain_steps import Steps
from trimtab.model.decision import DrainOrder
from trimtab.model.facts import ActionFailed, DrainDied
from trimtab.model.replica import Drain, Replica
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import PortError, Ports, ThrottledError

# A step that was throttled, or that failed for only some of a batch, is repeated after one to three times this long.
RETRY_S = 5

Draining = tuple[Replica, Drain, Progress]
Results = dict[str, Progress | PortError]  # by replica ID
_Run = Steps  # its name in the first release


def advance(ports: Ports, progress: Progress) -> Progress:
    """Run the steps that are due, and return what comes next. Every step is safe to repeat."""
    order, snapshot = progress.order, ports.store.load(progress.order.fleet)
    state, now = snapshot and snapshot.state, ports.clock()
    # Continue only with the drains that the state still records. If the state was lost, a replica may have been adopted
    # again and be serving.
    if not (snapshot and state and (batch := _batch(state, progress))):
        return _ended(progress, "no longer draining")
    if not (batch := [each for each in batch if not each[1].recalled]):
        return _ended(progress, "called off")
    if snapshot.spec.frozen_at(now):  # a tick restarts the drain once changes are allowed
        return _ended(progress, "paused")
    members = {replica.id: own for replica, _, own in batch}
    going = [each for each in batch if each[2].step is not Step.DONE]
    # The replica whose wait has ended may have left the batch, so there may be none that is due.
    results = _take_steps(ports, snapshot.spec, state, [each for each in going if each[2].due_at <= now])
    errors = [e for e in results.values() if isinstance(e, PortError) and not isinstance(e, ThrottledError)]
    if errors and len(errors) == len(going):
        raise errors[0]
    now = ports.clock()
    retry_s = RETRY_S + zlib.crc32(f"{order} {now}".encode()) % (2 * RETRY_S)
    for name, result in results.items():
        own = members[name].then(members[name].step, retry_s) if isinstance(result, PortError) else result
        members[name] = replace(own, due_at=now + own.wait_s)
    if members.keys() == {order.replica}:
        alone = members[order.replica]
        return replace(alone, due_at=0.0).then(alone.step, round(alone.due_at - now, 3))
    _hand_over(ports, batch, members)
    return _joined(order, list(members.values()), now)


def finish(ports: Ports, spec: Spec, replica: Replica, order: DrainOrder) -> None:
    finish_all(ports, spec, {order: replica})


def finish_all(ports: Ports, spec: Spec, replicas: Mapping[DrainOrder, Replica]) -> None:
    """Run only the stop step. A tick calls this when it takes over drains from their executions."""
    calls, now, due = Calls(ports, spec, list(replicas.values())), ports.clock(), list[Draining]()
    for order, replica in replicas.items():
        if (drain := replica.drain) is None:
            continue
        # The drain's timeout starts when the router really stops sending requests. The execution may have taken the
        # replica out of routing up to an interval later than any tick knows.
        steps = Steps(ports, spec, replica, drain, calls)
        if drain.stopping_since is not None or now >= drain.deadline + steps.lag_s() + spec.fleet.interval:
            due.append((replica, drain, Progress(order, Step.STOP, cut=None if replica.served else 0)))
    results = _take_step(ports, spec, Step.STOP, due, may_extend=False) if due else {}
    if error := next((each for each in results.values() if isinstance(each, PortError)), None):
        raise error
    if waiting := sum(isinstance(each, Progress) and each.step is Step.STOP for each in results.values()):
        raise ThrottledError(f"a rate limit holds up {waiting} of them")


def _batch(state: State, progress: Progress) -> list[Draining]:
    """A replica that the execution has not met yet begins with the first step."""
    order, known = progress.order, {each.order.replica: each for each in progress.members or (progress,)}
    return [
        (replica, drain, known.get(replica.id) or Progress(replace(order, replica=replica.id)))
        for replica in state.replicas
        if (drain := replica.drain) and drain.started_at == order.started_at
        if replica.id == order.replica or (drain.batch, drain.attempt) == (order.replica, order.attempt)
    ]


def _take_steps(ports: Ports, spec: Spec, state: State, due: Sequence[Draining]) -> Results:
    results, age_s = Results(), ports.clock() - (state.ticked_at or -math.inf)
    executions = len({(r.drain.batch or r.id, r.drain.started_at) for r in state.replicas if r.drain})
    for step in Step:
        if same := [each for each in due if each[2].step is step]:
            with ports.paced(priority_of([replica for replica, _, _ in same])):
                results |= _take_step(
                    ports, spec, step, same, executions, age_s if step is Step.POLL else math.inf
                )
    return results


def _take_step(
    ports: Ports,
    spec: Spec,
    step: Step,
    due: Sequence[Draining],
    executions: int = 1,
    tick_age_s: float = math.inf,
    *,
    may_extend: bool = True,
) -> Results:
    calls = Calls(ports, spec, [replica for replica, _, _ in due])
    results, stopping = Results(), list[Replica]()
    for replica, drain, own in due:
        steps = Steps(ports, spec, replica, drain, calls, executions, own.not_before, tick_age_s)
        take: dict[Step, Callable[[Progress], Progress]] = {
            Step.DEREGISTER: steps.deregister,
            Step.POLL: steps.poll,
            Step.STOP: partial(steps.stop, may_extend=may_extend),
            Step.CONFIRM: steps.confirm,
        }
        try:
            results[replica.id] = after = take[step](own)
        except PortError as error:
            results[replica.id] = error
        else:
            stopping += [replica] * (after.step is Step.CONFIRM)
    for name, failure in calls.stop(stopping).items() if stopping else ():
        if not isinstance(failure, ThrottledError):
            ports.store.add_fact(spec.fleet.name, ActionFailed(ports.clock(), "stop", str(failure), name))
        elif isinstance(settled := results[name], Progress):
            # The attempt does not count, and its verdict stands.
            results[name] = replace(settled, stops=max(1, settled.stops - 1)).then(Step.STOP, 2 * RETRY_S)
    return results


def _hand_over(ports: Ports, before: Sequence[Draining], after: Mapping[str, Progress]) -> None:
    """Have a tick restart a drain that was given up before its stop, since the execution itself may not end."""
    for replica, drain, own in before:
        if own.step is Step.STOP and after[replica.id].outcome == "left to the tick":
            ports.store.add_fact(own.order.fleet, DrainDied(ports.clock(), replica.id, drain.attempt))


def _joined(order: DrainOrder, members: Sequence[Progress], now: float) -> Progress:
    if not (going := [each for each in members if each.step is not Step.DONE]):
        return Progress(order).end(", ".join(sorted({each.outcome for each in members})))
    first = min(going, key=lambda each: each.due_at)
    return Progress(order, members=tuple(members)).then(first.step, round(first.due_at - now, 3))


def _ended(progress: Progress, outcome: str) -> Progress:
    return replace(progress, members=()).end(outcome)
