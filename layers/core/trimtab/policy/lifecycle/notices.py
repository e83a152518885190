"""Handle notices that a replica is about to end or should be drained, from AWS, its own agent or an operator."""

from dataclasses import replace

from trimtab.model.config.units import format_duration
from trimtab.model.facts import Notice
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import ANYWHERE, with_failure, with_start_failure
from trimtab.policy.context import Turn

SPOT_NOTICE_S = 120
CAUSES = {
    "interruption": "Spot is taking it back",
    "rebalance": "EC2 advised replacing it",
    "stopping": "it is being stopped",
    "operator": "an operator asked for it",
}


def apply_notice(turn: Turn, state: State, notice: Notice) -> State:
    replica = next((each for each in state.replicas if each.id == notice.replica), None)
    if replica is None or replica.phase is Phase.REQUESTED or turn.read_only:
        return state
    cause = ": ".join(filter(None, (CAUSES[notice.what], notice.detail)))
    if replica.drain:
        # The replica is already draining. `at_risk` keeps its drain from being called off.
        updated = replace(replica, at_risk=True)
    elif notice.what == "rebalance":
        updated = replace(replica, at_risk=True)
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
    setbacks, cause = state.setbacks, CAUSES["interruption"]
    for subnet in [name for name, zone in turn.spec.zones.items() if zone == replica.zone] or [ANYWHERE]:
        setbacks = with_failure(
            setbacks, "interrupted", replica.offer, subnet, "SpotInterruption", cause, turn.now
        )
    return replace(state, setbacks=setbacks)


def follow_rebalance_advice(turn: Turn, state: State) -> State:
    """Drain the replicas that got an EC2 rebalance recommendation, but keep half the target serving.

    Recommendations can arrive for a whole fleet at once, and an interruption may never follow. The at-risk replicas
    that must keep serving are marked superseded, as far as `max` allows, so that their replacements start.
    """
    at_risk = [replica for replica in state.replicas if replica.at_risk and replica.drain is None]
    if not at_risk or turn.read_only:
        return state
    serving = sum(replica.phase is Phase.SERVING for replica in state.replicas)
    target = state.count or serving
    spare = max(0, serving - -(-target // 2))
    working = [replica for replica in at_risk if replica.phase is Phase.SERVING]
    going = [replica.id for replica in (*(r for r in at_risk if r not in working), *working[:spare])]
    superseded = [replica.id for replica in working[spare:][: max(0, turn.fleet.replicas.max - target)]]
    turn.trail.note_replicas("lifecycle", "rebalance", "leaving on EC2's advice", going)

    def moved(replica: Replica) -> Replica:
        if replica.id in going:
            return replica.to_draining(turn.fleet, turn.now, CAUSES["rebalance"], failed=True)
        return replace(replica, superseded="rebalance") if replica.id in superseded else replica

    return state.with_replicas(moved)
