"""Learn from how new replicas turn out: how long they take to carry, and whether they then last."""

from collections.abc import Iterable
from dataclasses import replace

from trimtab.model.lifecycle import Phase
from trimtab.model.replica import NO_ANSWER, Replica
from trimtab.model.state import SetbackKind, State
from trimtab.policy.capacity.backoff import (
    HUNG_AT_ONCE,
    WARM_UNHEALTHY,
    after_boot,
    hangs_at_once,
    with_failure,
)
from trimtab.policy.capacity.silence import mute_among
from trimtab.policy.capacity.superseding import supersede
from trimtab.policy.capacity.timing import any_steady, is_late
from trimtab.policy.capacity.zones import has_untried_zone
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import has_progressed
from trimtab.policy.lifecycle.notices import CAUSES, RECLAIMED
from trimtab.policy.reasons import Code

BOOTS_KEPT = 9
# A replica that fails within this time of first carrying counts against its offer.
PROBATION_S = 300
# It takes up to two ticks after a replica joins to see that its counters stand still.
FIRST_TICKS = 2.5
UNROUTED = "passed our health check, but the router did not use it"


def boot_time_s(state: State, replica: Replica) -> float | None:
    """The time from request to carrying, for a replica that was first seen to carry at this tick."""
    if replica.requested_at is None or replica.phase is not Phase.SERVING:
        return None
    if not (replica.carries or replica.held_back or replica.superseded == "fill"):
        return None
    # The router began to use it at some time after the last tick. A forecast looks one interval further ahead anyway.
    return max(replica.since, state.ticked_at or 0) - replica.requested_at


def record_successes(turn: Turn, state: State) -> State:
    """Record the boots that have just ended, and the replicas that have now lasted. Each clears its offer's setback."""
    boots = {r.id: seconds for r in state.replicas if (seconds := boot_time_s(state, r)) is not None}
    ages = {
        r.id: turn.now - r.joined_at for r in state.replicas if r.joined_at and r.carries and not r.flat_since
    }
    lasted = {name for name, age_s in ages.items() if age_s >= PROBATION_S}
    # Where replicas have been hanging on their first requests, a start succeeds only once it has got past those.
    doubted = [r for r in state.replicas if state.setbacks and hangs_at_once(state.setbacks, r.offer)]
    past = (r for r in doubted if ages.get(r.id, 0) > FIRST_TICKS * turn.fleet.interval or r.id in lasted)
    worked = {r.offer for r in past if r.id in lasted or has_progressed(turn, state, r)}
    if not (boots or lasted or worked):
        return state
    if boots:
        text = f"{len(boots)} finished booting"
        turn.trail.note("lifecycle", Code.BOOTED, text, count=len(boots), seconds=sum(boots.values()))
    started = {r.offer for r in state.replicas if r.id in boots} - {r.offer for r in doubted}
    setbacks = after_boot(state.setbacks, started | worked)
    setbacks = after_boot(setbacks, {r.offer for r in state.replicas if r.id in lasted}, "crash")
    warm = {r.id: r.offer for r in state.replicas if r.id in boots and r.restarted_at}
    setbacks = after_boot(setbacks, set(warm.values()), "warm")
    state = state.with_replicas(lambda r: replace(r, requested_at=None) if r.id in boots else r)
    state = state.with_replicas(lambda r: replace(r, joined_at=None) if r.id in lasted else r)
    return replace(
        state,
        setbacks=setbacks,
        boots_s=(*state.boots_s, *(boots[name] for name in boots if name not in warm))[-BOOTS_KEPT:],
        warm_boots_s=(*state.warm_boots_s, *(boots[name] for name in warm))[-BOOTS_KEPT:],
    )


def record_failures(turn: Turn, before: State, state: State) -> State:
    """Count each replica that had served, and has just been given up or lost, against its offer and its rollout.

    An eviction alone does not count, because an overloaded replica recovers from it.
    """
    failed = [replica for replica in (*state.replicas, *state.gone) if _has_failed(replica)]
    if not failed:
        return state
    was_fine = {
        r.id for r in before.replicas if r.phase in (Phase.SERVING, Phase.UNHEALTHY) and not _has_failed(r)
    }
    setbacks, rollout = state.setbacks, state.rollout
    for replica in (each for each in failed if each.id in was_fine):
        cause = replica.cause or UNROUTED
        if cause.startswith(NO_ANSWER) and not any_steady(turn, state):
            continue  # it may only have been swamped
        if replica.requested_at is not None:
            setbacks = with_failure(setbacks, "start", replica.offer, "", "NeverCarried", cause, turn.now)
        elif _hung_at_once(turn, replica):
            setbacks = with_failure(setbacks, "start", replica.offer, "", HUNG_AT_ONCE, cause, turn.now)
        elif replica.joined_at and replica.failed and not _may_have_been_swamped(state, replica, cause):
            setbacks = with_failure(setbacks, "crash", replica.offer, "", "FailedEarly", cause, turn.now)
        if (rollout.previous or rollout.fallback) and replica.offer in rollout.fresh:
            rollout = replace(rollout, failures=rollout.failures + 1, moved_at=turn.now)
    return replace(state, setbacks=setbacks, rollout=rollout)


def record_freezes(turn: Turn, state: State) -> State:
    """Count against its offer each new replica that froze under light load, and has had its time to recover.

    While nothing else works such a replica is kept, so waiting until it is given up would leave other pools untried.
    """
    health, setbacks = turn.fleet.health, state.setbacks
    wait_s = health.unhealthy_after + health.replace_after
    young = [r for r in state.replicas if r.froze and r.joined_at]
    for replica in mute_among(turn, young) if young else ():
        if (state.ticked_at or 0) < (replica.failing_since or 0) + wait_s <= turn.now:
            setbacks = with_failure(setbacks, "crash", replica.offer, "", "Froze", NO_ANSWER, turn.now)
    return replace(state, setbacks=setbacks) if young else state


def _hung_at_once(turn: Turn, replica: Replica) -> bool:
    if replica.flat_since is None or replica.joined_at is None:
        return False
    return replica.flat_since - replica.joined_at <= FIRST_TICKS * turn.fleet.interval


def _may_have_been_swamped(state: State, replica: Replica, cause: str) -> bool:
    """Overload explains only the silence of a replica that has carried, in a fleet that is short."""
    never_carried = replica.unused_since is not None and replica.unused_since <= (replica.joined_at or 0)
    return cause.startswith(NO_ANSWER) and not never_carried and state.shortfall is not None


def _has_failed(replica: Replica) -> bool:
    if replica.failed:
        return replica.missing_since is None and not replica.cause.startswith(
            (CAUSES["interruption"], RECLAIMED)
        )
    return replica.superseded == "unrouted" and replica.failing_since is None


def replace_late(turn: Turn, state: State) -> State:
    """Supersede the replicas whose boot is late, if there is another zone or pool to try."""
    rollout = state.rollout
    starting = [r for r in state.replicas if r.phase is Phase.STARTING and not r.served]
    if warm := [r for r in starting if r.restarted_at and not r.superseded and is_late(turn, state, r)]:
        # A cold launch is always there to try.
        state = supersede(turn, record_late(turn, state, warm), warm, "late", room=len(warm))
    starting = [replica for replica in starting if not replica.restarted_at]
    # Only measured boots show that one is late, and they say nothing of a version that has yet to serve.
    if not starting or turn.group or not state.boots_s or not rollout.proven:
        return state
    late = [replica for replica in starting if is_late(turn, state, replica)]
    spot = {offer.key: offer.spot for offer in rollout.offers}

    def has_alternative(replica: Replica) -> bool:
        offers = (offer for offer in rollout.usable if offer.spot == spot.get(replica.offer))
        return any(
            has_untried_zone(turn, state, o, {r.zone for r in late if r.offer == o.key}) for o in offers
        )

    chosen = [replica for replica in late if not replica.superseded and has_alternative(replica)]
    return supersede(turn, record_late(turn, state, chosen), chosen, "late", room=len(chosen))


def record_late(turn: Turn, state: State, late: Iterable[Replica]) -> State:
    """Count late boots against their offers. However many of one offer are late, they count as one failure."""
    setbacks = state.setbacks
    for offer, warm in sorted({(replica.offer, bool(replica.restarted_at)) for replica in late}):
        kind: SetbackKind = "warm" if warm else "start"
        code = WARM_UNHEALTHY if warm else "LateStart"
        setbacks = with_failure(setbacks, kind, offer, "", code, "it took too long to start", turn.now)
    return replace(state, setbacks=setbacks)
