"""Apply facts to the state. A *fact* is something recorded between ticks, such as the result of a launch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from trimtab.model.facts import (
    ActionFailed,
    CallOffSettled,
    DrainDied,
    DrainEnded,
    DrainsRunning,
    Fact,
    Launched,
    LaunchRefused,
    Notice,
    Steered,
    Throttled,
    TickFailed,
    Woken,
)
from trimtab.model.lifecycle import LONGEST_TICK_S, Phase
from trimtab.model.machine import Launch, Machine, Refusal
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import after_launch
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.executions import trust_until
from trimtab.policy.lifecycle.notices import apply_notice
from trimtab.policy.lifecycle.refusals import after_refusal
from trimtab.policy.reasons import Code, launch_refused


def fold_facts(turn: Turn, state: State) -> State:
    """Apply the facts that have not been applied yet, oldest first."""
    facts = turn.observation.facts
    if not facts and not state.folded:
        return state
    for name in sorted(facts.keys() - set(state.folded), key=lambda name: (facts[name].at, name)):
        state = _fold(turn, state, facts[name])
    return replace(state, folded=tuple(sorted(facts)))


def _fold(turn: Turn, state: State, fact: Fact) -> State:
    folds: dict[type, Callable[[Turn, State, Any], State]] = {
        Launched: _launched,
        LaunchRefused: _refused,
        DrainEnded: _drain_ended,
        DrainDied: _drain_died,
        DrainsRunning: _drains_running,
        Throttled: _throttled,
        CallOffSettled: _call_off_settled,
        Steered: _steered,
        Notice: apply_notice,
        Woken: _woken,
        ActionFailed: _action_failed,
        TickFailed: _tick_failed,
    }
    return state if _is_of_an_earlier_run(state, fact) else folds[type(fact)](turn, state, fact)


def _is_of_an_earlier_run(state: State, fact: Fact) -> bool:
    """An instance keeps its ID in the warm pool, so a late fact may be about the time before it was stopped."""
    if (
        not isinstance(fact, DrainEnded | DrainDied | Notice)
        or (replica := _find(state, fact.replica)) is None
    ):
        return False
    return replica.restarted_at is not None and fact.at < replica.restarted_at - LONGEST_TICK_S / 2


def _action_failed(turn: Turn, state: State, fact: ActionFailed) -> State:
    text = " ".join(filter(None, (fact.action, fact.replica, f"failed: {fact.message}")))
    turn.trail.note("lifecycle", Code.ACTION_FAILED, text)
    return _edit_drain(state, fact.replica, stop_error=fact.message) if fact.action == "stop" else state


def _throttled(turn: Turn, state: State, fact: Throttled) -> State:
    """The wait is no fault of a pool or a replica. A launch that was not made is withdrawn, and planned again."""
    withdrawn = 0
    for launch in filter(None, (_open_launch(state, token) for token in fact.tokens)):
        if launch.refusals >= launch.attempt:
            state, withdrawn = close_launch(state, launch), withdrawn + launch.count
        else:  # another attempt is still unanswered, and may succeed
            answered = replace(launch, refusals=launch.refusals + 1)
            state = replace(state, launches=tuple(answered if e is launch else e for e in state.launches))
    turn.trail.note("lifecycle", Code.THROTTLED, f"{fact.action} waits: {fact.message}", withdrawn=withdrawn)

    def joining_from_now(replica: Replica) -> Replica:
        if not replica.joining or turn.route(replica) is not None:
            return replica
        requested_at = replica.requested_at and replica.requested_at + turn.now - replica.since
        return replace(replica, since=turn.now, unused_since=turn.now, requested_at=requested_at)

    def still_routed(replica: Replica) -> Replica:
        if (drain := replica.drain) is None:
            return replica
        return replace(replica, drain=replace(drain, unwatched_s=drain.unwatched_s + turn.fleet.interval))

    if fact.action in ("deregister", "steer", "weigh"):
        return state.with_replicas(still_routed)
    return state.with_replicas(joining_from_now) if fact.action == "register" else state


def _tick_failed(turn: Turn, state: State, fact: TickFailed) -> State:
    turn.trail.note("lifecycle", Code.TICKS_FAILED, f"an earlier tick failed: {fact.message}")
    return state


def _woken(turn: Turn, state: State, fact: Woken) -> State:
    if state.sizing.target == 0:
        turn.trail.note("lifecycle", Code.WOKEN, f"woken by {fact.by}")
    return replace(state, sizing=replace(state.sizing, active_at=turn.now))


def _steered(turn: Turn, state: State, fact: Steered) -> State:
    return replace(state, helm=replace(state.helm, confirmed=fact.count, protected=fact.protected))


def _call_off_settled(turn: Turn, state: State, fact: CallOffSettled) -> State:
    replica = _find(state, fact.replica)
    if not (replica and replica.drain and replica.drain.started_at == fact.started_at):
        return state
    if not fact.won or replica.phase is not Phase.DRAINING:
        return _edit_drain(
            state, fact.replica, recalled=False, stopping_since=replica.drain.stopping_since or fact.at
        )
    turn.trail.note("lifecycle", "called_back", f"{fact.replica} is back in service")
    back = replica.to(Phase.SERVING, turn.now, drain=None, cause="", returning=bool(turn.group))
    return state.with_replicas(lambda each: back if each is replica else each)


def _launched(turn: Turn, state: State, fact: Launched) -> State:
    launch = _open_launch(state, fact.token)
    if launch is None:
        return state
    if launch.instance:
        return _started(turn, state, launch, fact)
    state = close_launch(bind_machines(turn, state, fact.machines), launch)
    if len(fact.machines) >= launch.count:
        return replace(state, setbacks=after_launch(state.setbacks, launch, fact.at))
    message = f"{len(fact.machines)} of {launch.count} were granted"
    turn.trail.note(
        "lifecycle", "launch_partial", f"{message} in {launch.subnet}", granted=len(fact.machines)
    )
    return after_refusal(turn, state, launch, Refusal.CAPACITY, "PartialLaunch", message, fact.at)


def _started(turn: Turn, state: State, launch: Launch, fact: Launched) -> State:
    """Move an instance from the warm pool to the replica that was requested for it."""
    name = launch.instance
    state = replace(
        state,
        parked=tuple(each for each in state.parked if each.id != name),
        gone=tuple(replica for replica in state.gone if replica.id != name),
    )
    state = close_launch(bind_machines(turn, state, fact.machines), launch)
    return state.with_replicas(lambda r: replace(r, restarted_at=fact.at) if r.id == name else r)


def _refused(turn: Turn, state: State, fact: LaunchRefused) -> State:
    launch = _open_launch(state, fact.token)
    if launch is None:
        return state
    what = f"the start of {launch.instance} was" if launch.instance else launch.count
    text = f"{what} refused in {launch.subnet} ({fact.refusal}): {fact.code}: {fact.message}"
    turn.trail.note("lifecycle", launch_refused(fact.refusal), text, count=launch.count)
    state = after_refusal(turn, state, launch, fact.refusal, fact.code, fact.message, fact.at)
    if launch.refusals >= launch.attempt:
        return close_launch(state, launch)
    # Another attempt with the same token is still unanswered, and may succeed. Trying another zone before its result is
    # known could launch twice.
    waiting = replace(launch, refusals=launch.refusals + 1, refused_at=launch.refused_at or turn.now)
    return replace(state, launches=tuple(waiting if each is launch else each for each in state.launches))


def _drain_ended(turn: Turn, state: State, fact: DrainEnded) -> State:
    replica = _find(state, fact.replica)
    if not (replica and replica.drain) or replica.drain.cut is not None:
        return state
    if replica.phase is Phase.GONE and replica.last_in_flight is not None and not replica.cut_uncounted:
        return state  # what it held has been counted already
    if fact.cut == 0:
        turn.trail.note("lifecycle", "drained", f"{fact.replica} drained with no request cut", cut=0)
    elif fact.cut is None:
        text = f"{fact.replica} ended its drain with no reading, so requests may have been cut"
        turn.trail.note("lifecycle", Code.DRAIN_DEADLINE, text)
    else:
        text = f"{fact.replica} reached its drain deadline, cutting {fact.cut} requests"
        turn.trail.note("lifecycle", Code.DRAIN_DEADLINE, text, cut=fact.cut)
    return _edit_drain(state, fact.replica, stopping_since=fact.at, cut=fact.cut, recalled=False)


def _drain_died(turn: Turn, state: State, fact: DrainDied) -> State:
    replica = _find(state, fact.replica)
    drain = replica.drain if replica and replica.phase is Phase.DRAINING else None
    if drain is None or drain.attempt != fact.attempt or drain.stopping_since is not None or drain.recalled:
        return state
    turn.trail.note("lifecycle", "drain_restarted", f"the drain of {fact.replica} died, and starts again")
    return _edit_drain(state, fact.replica, attempt=fact.attempt + 1, trusted_until=None)


def _drains_running(turn: Turn, state: State, fact: DrainsRunning) -> State:
    until = trust_until(turn, fact.at, 0 if fact.attempt else int(fact.at - fact.started_at))

    def running(replica: Replica) -> Replica:
        drain = replica.drain if replica.id in fact.replicas else None
        if drain is None or (drain.started_at, drain.attempt) != (fact.started_at, fact.attempt):
            return replica
        return replace(replica, drain=replace(drain, trusted_until=until))

    return state.with_replicas(running)


def bind_machines(turn: Turn, state: State, machines: Sequence[Machine]) -> State:
    """Match each new machine to a requested replica with the same launch token, and mark that replica as starting."""
    known = {replica.id for replica in (*state.replicas, *state.gone)}
    unbound: dict[str, list[Machine]] = {}
    for machine in machines:
        if machine.id not in known:
            unbound.setdefault(machine.token, []).append(machine)

    def bound(replica: Replica) -> Replica:
        if replica.phase.has_machine or not unbound.get(replica.token):
            return replica
        machine = unbound[replica.token].pop()
        zone = machine.zone or replica.zone
        return replica.to(
            Phase.STARTING, turn.now, id=machine.id, address=machine.address, zone=zone, token=""
        )

    return state.with_replicas(bound)


def close_launch(state: State, launch: Launch) -> State:
    """Remove a launch from the state, along with any of its requested replicas that never got a machine."""
    return replace(
        state,
        launches=tuple(other for other in state.launches if other.token != launch.token),
        replicas=tuple(replica for replica in state.replicas if replica.token != launch.token),
    )


def _open_launch(state: State, token: str) -> Launch | None:
    return next((launch for launch in state.launches if launch.token == token), None)


def _find(state: State, replica_id: str) -> Replica | None:
    return next((replica for replica in (*state.replicas, *state.gone) if replica.id == replica_id), None)


def _edit_drain(state: State, replica_id: str, **changes: Any) -> State:
    def edited(replica: Replica) -> Replica:
        if replica.id != replica_id or replica.drain is None:
            return replica
        return replace(replica, drain=replace(replica.drain, **changes))

    return replace(state.with_replicas(edited), gone=tuple(map(edited, state.gone)))
