"""Stage 4: the calls that follow from a state. Each is repeated at every tick until a tick sees that it is done."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.decision import (
    Action,
    CallOff,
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
from trimtab.model.lifecycle import LISTING_LAG_S, Phase
from trimtab.model.machine import Power, Steering
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.context import Turn
from trimtab.policy.listener_weights import awaiting_zero

# How long a stop is given to show in AWS's listing before the tick repeats the call.
STOP_PATIENCE_S = 30


def actions_for(
    turn: Turn, state: State, steering: Steering | None, weights: Mapping[str, int] | None
) -> tuple[Action, ...]:
    # A group cannot go below its own minimum, so deleting the fleet leaves that many replicas running.
    emptied = (
        sum(not replica.protected for replica in state.replicas) <= (turn.group.min if turn.group else 0)
        and steering is None
        and all(each.protected for each in state.parked)
    )
    done = [Forget()] if turn.spec.retiring and emptied and turn.now >= state.launch_after else []
    if turn.read_only:  # a read-only fleet is deleted without touching its replicas
        return (Forget(),) if turn.spec.retiring and not turn.overrides.pause else ()
    if waiting := awaiting_zero(turn, state, weights):
        state = replace(state, replicas=tuple(r for r in state.replicas if not _waits(turn, r, waiting)))
    return (
        *([Weigh(weights)] if weights and weights != turn.observation.weights else []),
        *(() if turn.fleet.traffic.group_routes else _routing(turn, state)),
        *([Steer(steering)] if steering else []),
        *(StartMachines(launch) for launch in state.launches if launch.refused_at is None),
        *_drains(turn, state),
        *_discards(turn, state),
        *done,
    )


def _waits(turn: Turn, replica: Replica, pools: Collection[str]) -> bool:
    """Whether this replica must stay registered until the listener's weight for its pool is zero."""
    drain = replica.drain
    if pool_of(replica.offer) not in pools:
        return False
    if drain is None:
        return replica.phase is Phase.UNHEALTHY
    return not drain.recalled and not replica.overdue(turn.fleet, turn.now - drain.postponed_s)


def _routing(turn: Turn, state: State) -> Iterator[Action]:
    routes = turn.observation.routes
    if routes is None:
        return
    routed = {name for name, route in routes.items() if route is not Route.LEAVING}
    serving = [
        replica for replica in state.replicas if replica.phase is Phase.SERVING and not replica.held_back
    ]
    everywhere = routed.difference(turn.observation.partly_routed)
    if joining := [
        r
        for r in _fit_to_register(turn, state, serving)
        if r.id not in everywhere and r.missing_since is None
    ]:
        yield Register(tuple(replica.target(turn.fleet) for replica in joining))
    if wrongly_routed := routed.difference([replica.id for replica in serving]):
        # An unhealthy replica may still answer some callers. So it stays registered until another is known to work, and
        # while its target group fails open.
        steady = any_steady(turn, state)

        def leaves(replica: Replica) -> bool:
            if replica.phase is Phase.UNHEALTHY:
                return steady and not (replica.receives and routes[replica.id] is Route.UNHEALTHY)
            if replica.phase is Phase.DRAINING:
                return not (replica.drain and replica.drain.recalled)
            someone_elses = turn.fleet.traffic.model_router and not replica.address
            return replica.phase is Phase.GONE and not (someone_elses or _only_unlisted(turn, replica))

        if leaving := [r for r in (*state.replicas, *state.gone) if r.id in wrongly_routed and leaves(r)]:
            yield Deregister(tuple(replica.target(turn.fleet) for replica in leaving))


def _fit_to_register(turn: Turn, state: State, serving: list[Replica]) -> list[Replica]:
    if not turn.fleet.traffic.model_router:
        return [replica for replica in serving if replica.failing_since is None]
    # Such a router forgets its workers when it restarts, so give it back all that would have stayed registered. It
    # checks their health itself.
    unhealthy = [] if any_steady(turn, state) else [r for r in state.replicas if r.phase is Phase.UNHEALTHY]
    return [replica for replica in (*serving, *unhealthy) if not turn.refuses(replica)]


def _only_unlisted(turn: Turn, replica: Replica) -> bool:
    """Whether a group's replica counts as gone only because recent listings, which may be stale, leave it out."""
    if replica.drain or replica.missing_since is None or turn.now - replica.missing_since > LISTING_LAG_S:
        return False
    return all(machine.id != replica.id for machine in turn.observation.listing.machines)


def _drains(turn: Turn, state: State) -> Iterator[Action]:
    for replica in state.replicas:
        if (drain := replica.drain) is None:
            continue
        order = DrainOrder(turn.fleet.name, replica.id, drain.started_at, drain.attempt)
        if drain.recalled:
            yield CallOff(order)
        elif drain.stopping_since is not None:
            if turn.now - drain.stopping_since >= STOP_PATIENCE_S:
                yield Stop(order)
        elif replica.drain_overdue(turn.fleet, turn.now):
            yield Stop(order)
        elif drain.trusted_until is None:
            yield RunDrain(order)


def _discards(turn: Turn, state: State) -> list[Action]:
    due = {each.id for each in state.parked if each.discarded and not each.protected}
    machines = turn.observation.listing.machines if due else ()
    return [
        Discard(machine.id) for machine in machines if machine.id in due and machine.power is Power.STOPPED
    ]
