"""Handle notices that a replica is about to end or should be drained, from AWS, its own agent or an operator."""

from dataclasses import replace

from trimtab.model.config.units import format_duration
from trimtab.model.facts import Notice
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.state import Setback, State
from trimtab.policy.capacity.backoff import (
    ANYWHERE,
    REMEMBERED_S,
    is_paused,
    resumed,
    with_failure,
    with_start_failure,
)
from trimtab.policy.capacity.superseding import supersede
from trimtab.policy.context import Turn

SPOT_NOTICE_S = 120
CAUSES = {
    "interruption": "Spot is taking it back",
    "rebalance": "EC2 advised replacing it",
    "stopping": "it is being stopped",
    "operator": "an operator asked for it",
}
RECLAIMED = "its reservation is being taken back"  # in place of Spot's cause


def _cause(replica: Replica, what: str) -> str:
    return RECLAIMED if what == "interruption" and replica.reservation else CAUSES[what]


def apply_notice(turn: Turn, state: State, notice: Notice) -> State:
    replica = next((each for each in state.replicas if each.id == notice.replica), None)
    if replica is None or replica.phase is Phase.REQUESTED or turn.read_only:
        return state
    cause = ": ".join(filter(None, (_cause(replica, notice.what), notice.detail)))
    if replica.drain:
        # The replica is already draining. `at_risk` keeps its drain from being called off.
        updated = replace(replica, at_risk=True)
    elif notice.what == "rebalance":
        return _note_advice(turn, state, replica)
    else:
        turn.trail.note("lifecycle", notice.what, f"{replica.id} leaves: {cause}")
        updated = replica.to_draining(turn.fleet, turn.now, cause, failed=notice.what != "operator")
        # Record a start failure. Each stop triggers a tick, so a task that crashes as it starts would otherwise be
        # relaunched with no pause.
        if notice.what == "stopping" and not replica.served:
            state = replace(state, setbacks=with_start_failure(state.setbacks, updated, "Stopped", turn.now))
    if notice.what == "interruption" and not turn.group and not replica.failed:
        state = _pause_interrupted_pool(turn, state, replica)
    return state.with_replicas(lambda each: updated if each is replica else each)


def _pause_interrupted_pool(turn: Turn, state: State, replica: Replica) -> State:
    """Pause launches of an interrupted replica's offer in its zone, where another interruption is now likely.

    A fleet with only one pool is not paused, because it has nothing else to launch.
    """
    if (gap_s := state.boot_s(turn.fleet.boot_time) - SPOT_NOTICE_S) > 0:
        text = f"a boot takes {format_duration(gap_s)} longer than Spot's notice, a gap that only a buffer covers"
        turn.trail.note("lifecycle", "spot_gap", text, gap_s=gap_s)
    if len(state.rollout.current) < 2:
        return state
    setbacks, cause = state.setbacks, _cause(replica, "interruption")
    for subnet in _subnets_beside(turn, replica):
        setbacks = with_failure(
            setbacks, "interrupted", replica.offer, subnet, "SpotInterruption", cause, turn.now
        )
    return replace(state, setbacks=setbacks)


def _subnets_beside(turn: Turn, replica: Replica) -> list[str]:
    return [name for name, zone in turn.spec.zones.items() if zone == replica.zone] or [ANYWHERE]


def _note_advice(turn: Turn, state: State, replica: Replica) -> State:
    """Mark an advised replica for replacement, and prefer other pools and zones to its own for a while.

    EC2's advice follows the pool and zone, and an interruption may never come. If the advice already stood when this
    replica was launched, the next one would be advised too, so this one is kept.
    """
    subnets, setbacks = _subnets_beside(turn, replica), state.setbacks
    launched_at = replica.requested_at or replica.since
    advised = (s for s in setbacks if (s.kind, s.offer) == ("advised", replica.offer) and s.subnet in subnets)
    if not replica.at_risk and any(setback.first_at <= launched_at for setback in advised):
        turn.trail.note(
            "lifecycle", "advice_stands", f"{replica.id} is kept: EC2 advises against all of its kind"
        )
        return state
    for subnet in subnets:
        setbacks = with_failure(
            setbacks,
            "advised",
            replica.offer,
            subnet,
            "RebalanceRecommendation",
            CAUSES["rebalance"],
            turn.now,
        )
    if all(is_paused(setbacks, offer, turn.now) for offer in state.rollout.usable):
        setbacks = resumed(setbacks, ["advised"], turn.now)
    state = state.with_replicas(lambda each: replace(each, at_risk=True) if each is replica else each)
    return replace(state, setbacks=setbacks)


def follow_rebalance_advice(turn: Turn, state: State) -> State:
    """Supersede the replicas that got an EC2 rebalance recommendation, and remember the advice until they have gone."""
    advised = [replica for replica in state.replicas if replica.at_risk]

    def is_open(advice: Setback) -> bool:
        # An advised replica that was taken back, and then drained as surplus, is no longer `at_risk`.
        leaving = (r.drain for r in state.replicas if r.drain and r.offer == advice.offer)
        return bool(advised) or any(drain.started_at <= advice.last_at + REMEMBERED_S for drain in leaving)

    if stale := [s for s in state.setbacks if s.kind == "advised" and s.until < turn.now and is_open(s)]:
        state = replace(
            state, setbacks=tuple(replace(s, until=turn.now) if s in stale else s for s in state.setbacks)
        )
    return supersede(turn, state, advised, "rebalance") if advised else state
