"""Keep spare instances a little longer while EC2 may not give them back."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.config.units import format_duration
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code


def without_scarce(turn: Turn, state: State, victims: Sequence[Replica]) -> Sequence[Replica]:
    """The victims of a scale-in, less the sound ones whose pool has lately been refused."""
    left_s = turn.fleet.scale_down.when_scarce - (turn.now - (state.holding_since or turn.now))
    if not state.refused_at or left_s <= 0 or turn.overrides.pin:
        return victims
    sound = (r for r in victims if r.phase.has_machine and r.failing_since is None and not r.reservation)
    held = [replica for replica in sound if replica.offer in state.refused_at]
    for offer in sorted({replica.offer for replica in held}):
        count, pool = sum(r.offer == offer for r in held), f" of {pool_of(offer)}" if turn.fleet.pools else ""
        text = (
            f"keeping {count} spare{pool} for up to {format_duration(left_s)}, as EC2 refused a launch "
            f"{format_duration(max(0.0, turn.now - state.refused_at[offer]))} ago and may not give them back"
        )
        turn.trail.note("victims", Code.SCARCE, text, count=count, seconds=left_s)
    return [replica for replica in victims if replica not in held]


def is_holding(turn: Turn) -> bool:
    return any(reason.code == Code.SCARCE for reason in turn.trail.reasons)


def time_the_hold(turn: Turn, state: State) -> State:
    since = (state.holding_since or turn.now) if state.refused_at and is_holding(turn) else None
    return state if since == state.holding_since else replace(state, holding_since=since)
