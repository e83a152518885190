"""Set a group's count so that the members we chose are the ones that go."""

from dataclasses import replace

from trimtab.model.machine import Steering
from trimtab.model.observation import Group
from trimtab.model.replica import Replica
from trimtab.model.state import Helm, State
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code

OVERWRITES_KEPT_S = 3600
# One outside change may be a deploy. This many in an hour is a second autoscaler.
SECOND_WRITER_AFTER = 2
# A member that a service will not let go of must not hold up growth for longer than this.
LEAVING_PATIENCE_S = 120


def removable(turn: Turn, state: State, target: int) -> int:
    """Members above the group's own count are its business: it overshoots to deploy and to rebalance zones."""
    group = turn.group
    if group is None or group.deploying or turn.read_only:
        return 0
    surplus = sum(not r.is_member(turn.fleet, turn.now) for r in _present(turn, state))
    return max(0, group.desired - (0 if turn.spec.retiring else surplus) - target)


def steer(turn: Turn, state: State, target: int) -> tuple[State, Steering | None]:
    group = turn.group
    if group is None:
        return state, None
    if turn.read_only:
        return replace(state, helm=Helm()), None
    present = _present(turn, state)
    leaving = [replica for replica in present if _leaves_now(turn, group, replica)]
    inside = {replica.id for replica in present}
    returning = [r for r in state.replicas if r.drain is None and r.id not in inside]
    staying = [replica for replica in present if replica not in leaving] + returning
    # Until a call-off is settled its replica waits in standby, and the group must not launch in its place.
    awaited = sum(bool(r.drain and r.drain.recalled) for r in state.replicas if r.id not in inside)
    count = _count(turn, group, target - awaited, staying, leaving)

    # While members come back from standby, the count trails ours by those still on their way.
    memory = state.helm if returning else _watch_for_other_writers(turn, group, state.helm)
    steering = Steering(count, tuple(r.id for r in staying), tuple(r.id for r in leaving), memory.protected)
    settled = count == group.desired and not (leaving or returning or memory.protected)
    if count != group.desired:
        turn.trail.note(
            "place", "set_count", f"setting the group from {group.desired} to {count}", count=count
        )
    memory = replace(memory, asked=count, confirmed=group.desired)
    return replace(state, helm=memory), None if settled else steering


def _present(turn: Turn, state: State) -> list[Replica]:
    """Those inside the group's count."""
    withdrawn = {machine.id for machine in turn.observation.listing.machines if machine.withdrawn}
    return [replica for replica in state.replicas if replica.id not in withdrawn]


def _leaves_now(turn: Turn, group: Group, replica: Replica) -> bool:
    """A service stops what it lets go. So where we do the routing, a member stays until its drain is over."""
    if replica.drain is None or replica.drain.recalled:
        return False
    if group.keeps_leavers:
        return True
    return not group.deploying and (
        turn.fleet.traffic.group_routes or replica.drain.stopping_since is not None
    )


def _count(turn: Turn, group: Group, target: int, staying: list[Replica], leaving: list[Replica]) -> int:
    count = target + sum(not replica.is_member(turn.fleet, turn.now) for replica in staying)
    if leaving and not group.keeps_leavers:
        # Only a lower count makes a service let go, so even a replacement waits for the next tick.
        since = max((r.drain and r.drain.stopping_since) or r.since for r in leaving)
        stuck = turn.now - since > LEAVING_PATIENCE_S and count > len(staying)
        count = count + len(leaving) if stuck else min(count, len(staying))
    # Below the members that stay, the group would choose victims of its own.
    count = max(count, min(group.desired, len(staying)), group.min)
    return count if group.max is None else min(count, group.max)


def _watch_for_other_writers(turn: Turn, group: Group, memory: Helm) -> Helm:
    overwritten = tuple(point for point in memory.overwritten if turn.now - point[0] < OVERWRITES_KEPT_S)
    ours = [count for count in (memory.asked, memory.confirmed) if count is not None]
    # A call that failed halfway leaves the count somewhere between the old and the new.
    if ours and not min(ours) <= group.desired <= max(ours):
        overwritten = (*overwritten[-9:], (turn.now, group.desired))
        text = f"something else set the group's count to {group.desired}, which is being undone"
        turn.trail.note("place", Code.OVERWRITTEN, text, count=group.desired)
    if len(overwritten) >= SECOND_WRITER_AFTER:
        text = f"a second writer changed the count {len(overwritten)} times within an hour; look for scaling policies"
        turn.trail.note("place", Code.SECOND_WRITER, text, times=len(overwritten))
    return replace(memory, overwritten=overwritten)
