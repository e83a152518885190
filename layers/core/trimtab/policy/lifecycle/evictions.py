"""Take out the replicas that fail their health checks, without mistaking overload or a blind probe for failure.

A replica that is plainly *down* is evicted: it is marked unhealthy, leaves routing, and is replaced unless it recovers.
One that may still be answering callers is superseded instead, so that it stays until its replacement carries.
"""

from collections.abc import Sequence

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, Route, usable
from trimtab.model.replica import Replica
from trimtab.model.shortfall import Cause
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import launches_have_failed
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.superseding import supersede
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.capacity.weights import with_learned_capacities
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.diagnosis import (
    RETEST_S,
    cause_of,
    is_crowded,
    is_down,
    lacks_room,
    last_swamped_at,
    router_vouches,
)
from trimtab.policy.lifecycle.hangs import is_hung, makes_progress
from trimtab.policy.reasons import Code


def evict(turn: Turn, state: State) -> State:
    if turn.read_only or all(replica.failing_since is None for replica in state.replicas):
        return state
    established = [r for r in state.replicas if r.phase in (Phase.SERVING, Phase.UNHEALTHY)]
    due, steady = _due(turn, state), any_steady(turn, state)
    # One silent replica is probably a lost machine. Several have a common cause, which may be trimtab's path to them,
    # so they are evicted only if the rest cover the need.
    silent = sum(r.receives and r.failing_since is not None and turn.is_silent(r) for r in established)
    calm = steady and (silent <= 1 or not state.shortfall) and not _peers_are_overloaded(turn, established)
    # While no scrape is answered, nothing shows that the others have room. One that fails soon after it began to carry
    # is then more likely swamped than lost.
    blind = bool(turn.fleet.scrapes) and all(map(turn.is_silent, established))
    down = [
        r
        for r in due
        if is_down(turn, r, calm and not (blind and r.joined_at)) or (steady and not r.receives)
    ]
    if 2 * sum(replica.failing_since is not None for replica in established) <= len(established):
        evicted, suspected = down, due if steady else []
    elif _outside_signal_shows_overload(turn, state, established):
        return state
    else:
        evicted, suspected = _when_most_fail(turn, state, established, due, down)
    ids = [replica.id for replica in evicted]
    turn.trail.note_replicas("lifecycle", "unhealthy", "now unhealthy", ids)
    moved = {r.id: r.to(Phase.UNHEALTHY, turn.now, cause=cause_of(turn, r)) for r in evicted}
    state = state.with_replicas(lambda replica: moved.get(replica.id, replica))
    return supersede(turn, state, [replica for replica in suspected if replica.id not in ids], "health")


def _due(turn: Turn, state: State) -> list[Replica]:
    """The serving replicas that have failed or hung for long enough, and are not visibly answering requests."""
    failing = [
        replica
        for replica in state.replicas
        if replica.phase is Phase.SERVING and replica.failing_since is not None
        if turn.observation.survey.healthy.get(replica.id) is False or is_hung(turn, replica)
        if turn.now - replica.failing_since >= turn.fleet.health.unhealthy_after
    ]
    working = [replica.id for replica in failing if makes_progress(turn, state, replica)]
    text = "kept, as they fail their health checks but are still answering requests"
    turn.trail.note_replicas("lifecycle", Code.OVERLOADED, text, working)
    return [replica for replica in failing if replica.id not in working]


def _when_most_fail(
    turn: Turn, state: State, established: Sequence[Replica], due: list[Replica], down: list[Replica]
) -> tuple[list[Replica], list[Replica]]:
    """The replicas to evict and those to supersede, when the fault may be in trimtab's own view of the fleet."""
    failing = sum(replica.failing_since is not None for replica in established)
    confirmed = sum(turn.route(replica) is Route.UNHEALTHY for replica in due)
    text = f"{failing} of {len(established)} fail our health check at once, so we doubt our own view"
    turn.trail.note("lifecycle", Code.DOUBT, text, failing=failing, confirmed=confirmed)
    # If most replicas look hung, the detector may be wrong, so their replacements come first.
    hung = [replica for replica in due if is_hung(turn, replica)]
    suspects = [
        replica for replica in due if not is_hung(turn, replica) and not router_vouches(turn, replica)
    ]
    down = [replica for replica in down if not is_hung(turn, replica)]
    if any_steady(turn, state):
        return down, hung + suspects
    tests = _first_tests(turn, state, established, suspects, down)
    # The user's own router drops an unhealthy replica at once, which a very small fleet cannot afford. A demand fleet
    # would launch nothing in its place, since the work that runs on it is not pending.
    if not down and (turn.fleet.demand or (not turn.fleet.traffic.routed and len(established) < 3)):
        return [], hung + tests
    return tests, hung


def _first_tests(
    turn: Turn, state: State, established: Sequence[Replica], suspects: list[Replica], down: list[Replica]
) -> list[Replica]:
    """Choose which replicas to evict when most of the fleet fails and none is known to work.

    The cause may be overload, or trimtab's own path to the replicas, such as a security group. If the replicas are down
    and the router agrees, up to half go. Otherwise only one goes. If its replacement then carries, the rest follow.
    """
    members = turn.members(state)
    # After the target falls, unhealthy replicas that are no longer members may get no replacement. They would then
    # test nothing, so they must not use up the allowance.
    cut_short = state.sizing.mixed and lacks_room(state) and len(members) < turn.fleet.replicas.max
    complete = len(members) >= (state.count or 0) and not cut_short
    # Nor may they get one when only the buffer is missing. That shows in a tick that could have launched it.
    unhealthy = [replica for replica in established if replica.phase is Phase.UNHEALTHY]
    if (
        state.shortfall
        and state.shortfall.cause is Cause.UNHEALTHY
        and not launches_have_failed(state.setbacks)
    ):
        complete = complete or all(r.overdue(turn.fleet, state.ticked_at or 0) for r in unhealthy)
    if complete and all(replica.phase is Phase.SERVING for replica in members):
        established = members
    under_test = sum(r.phase is Phase.UNHEALTHY or r.superseded == "health" for r in established)
    if confirmed := [replica for replica in down if turn.route(replica) is Route.UNHEALTHY]:
        confirmed.sort(key=lambda replica: bool(replica.superseded))
        return confirmed[: max(0, max(1, len(established) // 2) - under_test)]
    if under_test or (not down and is_crowded(turn, state)):
        return []
    swamped_at = last_swamped_at(turn, state) if turn.fleet.traffic.routed else None
    if swamped_at is not None and turn.now - swamped_at < RETEST_S:
        # The fleet is overloaded, so test only a replica that stays silent although the router has relieved it.
        long_s = 2 * (turn.fleet.health.unhealthy_after + turn.fleet.health.replace_after)
        suspects = [r for r in suspects if not r.receives and turn.now - (r.failing_since or 0) >= long_s]
    return [replica for replica in down or suspects if not replica.superseded][:1]


def _peers_are_overloaded(turn: Turn, replicas: Sequence[Replica]) -> bool:
    signal = turn.fleet.signals[0]
    readings = turn.observation.survey.readings.get(signal.source.key, {})
    limit = signal.per_replica * (1 + turn.fleet.scale_up.tolerance)
    found = (readings.get(replica.id, UNREAD) for replica in replicas if replica.carries)
    return any(each.waiting or (signal.target and (each.value or 0) > 2 * limit) for each in found)


def _outside_signal_shows_overload(turn: Turn, state: State, established: Sequence[Replica]) -> bool:
    """Whether an external signal shows overload, and the fleet can still grow."""
    at_limit = lacks_room(state) or (state.sizing.wanted or 0) > (state.sizing.target or 0)
    if at_limit and not any(replica.phase is Phase.STARTING for replica in state.replicas):
        return False
    offers = with_learned_capacities(turn.fleet, state).rollout.offers
    capacities = {offer.key: capacity_of(turn.fleet, offer) for offer in offers}
    each = turn.fleet.signals[0].per_replica
    worth = sum(capacities.get(replica.offer, each) for replica in established) / each
    for signal in turn.fleet.signals:
        total = turn.observation.totals.get(signal.source.key, UNREAD).value
        limit = (
            (worth if signal.kind == "total" else 1)
            * signal.per_replica
            * (1 + turn.fleet.scale_up.tolerance)
        )
        if (
            total is not None
            and usable(total)
            and total > limit
            and len(established) < turn.fleet.replicas.max
        ):
            text = f"most replicas fail their checks while {signal.key} shows overload, so all are kept"
            turn.trail.note("lifecycle", Code.OVERLOADED, text)
            return True
    return False
