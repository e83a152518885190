"""Carry out the actions of a committed decision, independently of each other."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count

from trimtab.control.drain import finish_all
from trimtab.control.drain_calls import priority_of
from trimtab.model.decision import (
    Action,
    CallOff,
    Decision,
    Deregister,
    Discard,
    DrainOrder,
    Forget,
    Register,
    RunDrain,
    StartMachines,
    Steer,
    Stop,
    Weigh,
)
from trimtab.model.facts import (
    ActionFailed,
    CallOffSettled,
    DrainDied,
    DrainsRunning,
    Fact,
    Launched,
    LaunchRefused,
    Steered,
    Throttled,
)
from trimtab.model.machine import Launch, Steering
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.policy.lifecycle.executions import MOST_IN_A_BATCH
from trimtab.ports import (
    GroupCompute,
    LaunchRefusedError,
    OwnedCompute,
    PortError,
    Ports,
    Priority,
    ThrottledError,
    Traffic,
    Verdict,
    WeightedTraffic,
    after_a_change,
)

# A tick stops acting this long after it began, well within the Lambda timeout. The next tick does what is left.
ACT_BUDGET_S = 45


def act(ports: Ports, spec: Spec, decision: Decision) -> tuple[str, ...]:
    """Perform the decision's actions, and return a message for each failure. A failure does not stop the others.

    An action that is throttled has not failed. It is recorded, and left to the next tick.
    """
    failures, began, done = [], decision.state.ticked_at or ports.clock(), 0
    replicas, throttled = {replica.id: replica for replica in decision.state.replicas}, dict[str, Throttled]()
    for actions in _in_batches(decision.actions, replicas):
        action = actions[0]
        if done and ports.clock() - began > ACT_BUDGET_S:
            failures.append(f"out of time, with {len(decision.actions) - done} actions left to the next tick")
            break
        done += len(actions)
        try:
            with ports.paced(_priority(decision, replicas, actions)):
                _perform(ports, spec, replicas, actions)
        except ThrottledError as error:
            fact = throttled.get(action.kind) or Throttled(ports.clock(), action.kind, str(error))
            tokens = (action.launch.token,) if isinstance(action, StartMachines) else ()
            throttled[action.kind] = replace(fact, tokens=fact.tokens + tokens)
        except PortError as error:
            failures.append(f"{action.kind}: {error}")
            if not isinstance(error, LaunchRefusedError):
                _record(ports, spec, ActionFailed(ports.clock(), action.kind, str(error)))
    for fact in throttled.values():
        _record(ports, spec, fact)
    return tuple(failures)


def _record(ports: Ports, spec: Spec, fact: Fact) -> None:
    with suppress(PortError):  # the next tick repeats the action all the same
        ports.store.add_fact(spec.fleet.name, fact)


def _in_batches(actions: Sequence[Action], replicas: Mapping[str, Replica]) -> Iterable[list[Action]]:
    """The drains of one execution go together, and so do stops."""
    batches, stops = defaultdict[object, list[Action]](list), count()
    for at, action in enumerate(actions):
        if isinstance(action, RunDrain):
            batches[_execution_of(action.order, replicas)].append(action)
        else:
            batches[("stops", next(stops) // MOST_IN_A_BATCH) if isinstance(action, Stop) else at].append(
                action
            )
    return batches.values()


def _execution_of(order: DrainOrder, replicas: Mapping[str, Replica]) -> DrainOrder:
    drain = replicas[order.replica].drain if order.replica in replicas else None
    return replace(order, replica=drain.batch) if drain and drain.batch else order


def _priority(decision: Decision, replicas: Mapping[str, Replica], actions: Sequence[Action]) -> Priority:
    match action := actions[0]:
        case Stop():
            return priority_of([replicas[each.order.replica] for each in actions if isinstance(each, Stop)])
        case Deregister(targets) if all(target.id in replicas for target in targets):
            return priority_of([replicas[target.id] for target in targets])
        case Steer(steering) if steering.count <= (decision.state.helm.confirmed or 0):
            returning = any(replica.returning for replica in replicas.values())
            return Priority.FIRST if returning else priority_of([replicas[name] for name in steering.leaving])
    return Priority.LATER if isinstance(action, Discard) else Priority.FIRST


def _perform(ports: Ports, spec: Spec, replicas: Mapping[str, Replica], actions: Sequence[Action]) -> None:
    orders = [action.order for action in actions if isinstance(action, RunDrain | Stop)]
    match action := actions[0]:
        case StartMachines(launch):
            _launch(ports, spec, launch)
        case Register() | Deregister() | Weigh():
            _route(ports.traffic(spec.fleet), action)
        case RunDrain(order):
            _run_drains(ports, _execution_of(order, replicas), tuple(each.replica for each in orders))
        case Stop():
            finish_all(ports, spec, {order: replicas[order.replica] for order in orders})
        case CallOff(order):
            won = ports.store.settle(order, Verdict.CALL_OFF) is Verdict.CALL_OFF
            ports.store.add_fact(
                order.fleet, CallOffSettled(ports.clock(), order.replica, order.started_at, won)
            )
        case Discard(instance):
            ports.compute(spec).stop(instance)
        case Steer(steering):
            _steer(ports, spec, steering)
        case Forget():
            ports.store.remove(spec.fleet.name, spec.revision)


def _run_drains(ports: Ports, order: DrainOrder, names: tuple[str, ...]) -> None:
    if ports.drainer.ensure(order):
        ports.store.add_fact(
            order.fleet, DrainsRunning(ports.clock(), names, order.started_at, order.attempt)
        )
    else:
        for name in names:
            ports.store.add_fact(order.fleet, DrainDied(ports.clock(), name, order.attempt))


def _launch(ports: Ports, spec: Spec, launch: Launch) -> None:
    compute, name = ports.compute(spec), spec.fleet.name
    if not isinstance(compute, OwnedCompute):
        raise PortError(f"{name} runs on a group, which launches its own members")
    try:
        machines = compute.launch(launch)
    except LaunchRefusedError as no:
        fact = LaunchRefused(ports.clock(), launch.token, launch.attempt, no.refusal, no.code, no.message)
        ports.store.add_fact(name, fact)
        raise
    made = tuple(machine._replace(token=launch.token, offer=launch.offer) for machine in machines)
    with after_a_change():
        ports.store.add_fact(name, Launched(ports.clock(), launch.token, made))


def _steer(ports: Ports, spec: Spec, steering: Steering) -> None:
    compute = ports.compute(spec)
    if not isinstance(compute, GroupCompute):
        raise PortError(f"{spec.fleet.name} has no group to steer")
    protected = tuple(compute.steer(steering))
    ports.store.add_fact(spec.fleet.name, Steered(ports.clock(), steering.count, protected))


def _route(traffic: Traffic | None, action: Register | Deregister | Weigh) -> None:
    if isinstance(action, Weigh):
        if traffic and isinstance(traffic, WeightedTraffic):
            traffic.weigh(action.weights)
    elif traffic:
        (traffic.register if isinstance(action, Register) else traffic.deregister)(action.targets)
