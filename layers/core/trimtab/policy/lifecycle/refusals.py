"""What follows when AWS refuses a launch or a start: which launches pause, and which pools count as scarce."""

from dataclasses import replace

from trimtab.model.config.compute import Ec2
from trimtab.model.machine import Launch, Refusal
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import ANYWHERE, with_failure
from trimtab.policy.capacity.quotas import share_a_quota
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.parked import discarding

SCARCE_FOR_S = 1800
# These refusals are about the subnet or the zone's range of types. They do not show that instances are hard to get.
_NOT_SCARCITY = ("Unsupported", "InvalidSubnet", "InsufficientFreeAddresses")


def after_refusal(
    turn: Turn, state: State, launch: Launch, refusal: Refusal, code: str, message: str, at: float
) -> State:
    lacks_room = refusal in (Refusal.CAPACITY, Refusal.QUOTA) and not code.startswith(_NOT_SCARCITY)
    if lacks_room and isinstance(launch.settings, Ec2) and not launch.reservation:
        state = replace(state, refused_at={**state.refused_at, launch.offer: at})
    if launch.instance and refusal is not Refusal.QUOTA:
        subnet = launch.subnet if refusal is Refusal.CAPACITY else ANYWHERE
        state = replace(
            state, setbacks=with_failure(state.setbacks, "warm", launch.offer, subnet, code, message, at)
        )
        return discarding(
            state, {launch.instance: f"it cannot start: {code}"} if refusal is Refusal.INVALID else {}
        )
    # A launch in several zones is refused once in each.
    repeated = any((s.kind, s.offer) == (refusal, launch.offer) and s.until > at for s in state.setbacks)
    setbacks = with_failure(state.setbacks, refusal, launch.offer, launch.subnet, code, message, at)
    state = replace(state, setbacks=setbacks)
    return (
        state
        if repeated or refusal is not Refusal.QUOTA
        else _pause_family(turn, state, launch.offer, code, message, at)
    )


def _pause_family(turn: Turn, state: State, key: str, code: str, message: str, at: float) -> State:
    """Pause the other offers that draw on the same quota.

    A smaller type may still fit in it. So the pauses end a tick apart, and the offers take turns to be tried first.
    """
    offers = {offer.key: offer for offer in (*state.rollout.previous, *state.rollout.current)}
    if (refused := offers.get(key)) is None:
        return state
    # A pool's other version is left out. It is refused by its own launches, and a rollout must hear that of each.
    others = [o.key for o in offers.values() if o.pool != refused.pool and share_a_quota(turn, refused, o)]
    ended = {s.offer: s.until for s in state.setbacks if s.kind is Refusal.QUOTA}
    setbacks = state.setbacks
    for other in others:
        setbacks = with_failure(setbacks, Refusal.QUOTA, other, ANYWHERE, code, message, at)
    turns = [*sorted(others, key=lambda other: ended.get(other, 0)), key]
    until = {name: ended[key] + place * turn.fleet.interval for place, name in enumerate(turns)}
    paused = (
        replace(s, until=until[s.offer]) if s.kind is Refusal.QUOTA and s.offer in until else s
        for s in setbacks
    )
    return replace(state, setbacks=tuple(paused))


def forget_old_refusals(turn: Turn, state: State) -> State:
    recent = {offer: at for offer, at in state.refused_at.items() if turn.now - at < SCARCE_FOR_S}
    return state if len(recent) == len(state.refused_at) else replace(state, refused_at=recent)
