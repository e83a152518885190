"""Carry out the actions of a committed decision, independently of each other."""

from contextlib import suppress

from trimtab.control.drain import finish
from trimtab.model.decision import (
    Action,
    CallOff,
    Decision,
    Deregister,
    Discard,
    Forget,
    Register,
    RunDrain,
    StartMachines,
    Steer,
    Stop,
    Weigh,
)
from trimtab.model.facts import ActionFailed, CallOffSettled, DrainDied, Launched, LaunchRefused, Steered
from trimtab.model.machine import Launch, Steering
from trimtab.model.spec import Spec
from trimtab.ports import (
    GroupCompute,
    LaunchRefusedError,
    OwnedCompute,
    PortError,
    Ports,
    Traffic,
    Verdict,
    WeightedTraffic,
)

# A tick stops acting this long after it began, well within the Lambda timeout. The next tick does what is left.
ACT_BUDGET_S = 45


def act(ports: Ports, spec: Spec, decision: Decision) -> tuple[str, ...]:
    """Perform the decision's actions, and return a message for each failure. A failure does not stop the others."""
    failures, began = [], decision.state.ticked_at or ports.clock()
    for done, action in enumerate(decision.actions):
        if done and ports.clock() - began > ACT_BUDGET_S:
            failures.append(f"out of time, with {len(decision.actions) - done} actions left to the next tick")
            break
        try:
            _perform(ports, spec, decision, action)
        except PortError as error:
            failures.append(f"{action.kind}: {error}")
            if not isinstance(error, LaunchRefusedError):
                with suppress(PortError):  # the failure is still returned, and the caller logs it
                    ports.store.add_fact(
                        spec.fleet.name, ActionFailed(ports.clock(), action.kind, str(error))
                    )
    return tuple(failures)


def _perform(ports: Ports, spec: Spec, decision: Decision, action: Action) -> None:
    match action:
        case StartMachines(launch):
            _launch(ports, spec, launch)
        case Register() | Deregister() | Weigh():
            _route(ports.traffic(spec.fleet), action)
        case RunDrain(order):
            if not ports.drainer.ensure(order):
                ports.store.add_fact(order.fleet, DrainDied(ports.clock(), order.replica, order.attempt))
        case Stop(order):
            finish(ports, spec, next(r for r in decision.state.replicas if r.id == order.replica), order)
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
