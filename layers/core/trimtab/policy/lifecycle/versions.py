"""Track which version each replica runs, and decide which version may be launched."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer, at_size, pool_of, size_of, unsized, version_of
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.replica import Replica
from trimtab.model.state import Rollout, State
from trimtab.policy.capacity.backoff import subnets_of
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.silence import mute_among
from trimtab.policy.capacity.timing import any_steady
from trimtab.policy.context import Turn

# In a large fleet a few replicas fail whatever the version, so a halt also needs this share of the new ones to fail.
FAILING_SHARE = 0.25
# A complete rollout can still be halted, until none of its replicas has failed for this long.
WATCHED_S = 1800


def follow_versions(turn: Turn, state: State) -> State:
    rollout = _after_edit(turn, state)
    if state.sizing.relative != turn.fleet.learns_capacity:
        rollout = _sized_as_today(rollout)
    replicas, keys = state.replicas, {offer.key for offer in rollout.offers}
    if not keys.issuperset([replica.offer for replica in replicas]):
        replicas = tuple(
            r if r.offer in keys else replace(r, offer=_offer_key(turn, r.offer)) for r in replicas
        )
        unknown = sorted({replica.offer for replica in replicas} - keys)
        rollout = replace(rollout, older=(*rollout.older, *(_guessed(turn, key) for key in unknown)))
    if rollout.older:
        running = {replica.offer for replica in replicas}
        rollout = replace(rollout, older=tuple(offer for offer in rollout.older if offer.key in running))
    if rollout.abandoned:
        rollout = _resume_if_corrected(turn, rollout)
    elif rollout.previous:
        rollout = _halt_or_complete(turn, state, rollout)
    elif rollout.fallback:
        rollout = _watch_after_completion(turn, state, rollout)
    if rollout is state.rollout and replicas is state.replicas:
        return state
    return replace(state, rollout=rollout, replicas=replicas)


def _after_edit(turn: Turn, state: State) -> Rollout:
    """The rollout record, updated for the fleet file's current offers. A change of version starts a new rollout."""
    rollout, offers = state.rollout, turn.fleet.offers
    if offers == rollout.current:
        return rollout
    keys, before = {offer.key for offer in offers}, {offer.key for offer in rollout.current}
    if keys == before or not before:
        previous, fallback = (_bounded_as(each, offers) for each in (rollout.previous, rollout.fallback))
        moved_at = rollout.moved_at if before else turn.now
        return replace(rollout, current=offers, previous=previous, fallback=fallback, moved_at=moved_at)
    # `previous` is what a halted rollout falls back on, so it must be a version that has served.
    previous = rollout.current if rollout.proven and not rollout.abandoned else rollout.previous
    fallen_back = keys <= {offer.key for offer in previous}
    older = (*rollout.older, *rollout.previous, *rollout.current)
    # A pool that was only renamed keeps its replicas. Once its old offer is dropped here, `_offer_key` assigns them to
    # the offer with the new name.
    renamed = {version_of(key) for key in keys}
    older, previous = (
        tuple({o.key: o for o in each if o.key in keys or version_of(o.key) not in renamed}.values())
        for each in (older, previous)
    )
    changed = any(unsized(offer.key)[0] not in keys for offer in (*older, *previous))
    if changed:
        turn.trail.note(
            "rollout", "rollout_started", f"what is launched has changed, to {', '.join(sorted(keys))}"
        )
    settled = fallen_back or not changed
    return Rollout(
        offers,
        () if settled else _bounded_as(previous, offers),
        older,
        turn.now,
        proven=settled,
        switched=settled,
        moved_at=turn.now,
    )


def _sized_as_today(rollout: Rollout) -> Rollout:
    """Give earlier versions their pools' current capacities, after an edit between stated and learned ones."""
    today = {offer.pool: offer.capacity for offer in rollout.current}

    def sized(offers: Sequence[Offer]) -> tuple[Offer, ...]:
        return tuple(replace(offer, capacity=today.get(offer.pool)) for offer in offers)

    return replace(
        rollout,
        previous=sized(rollout.previous),
        older=sized(rollout.older),
        fallback=sized(rollout.fallback),
    )


def _bounded_as(old: Sequence[Offer], current: Sequence[Offer]) -> tuple[Offer, ...]:
    """The `old` offers with their pools' current bounds and reservations, which apply to every version of a pool."""
    today = {offer.pool: offer for offer in current}
    return tuple(
        replace(o, min=today[o.pool].min, max=today[o.pool].max, reserved=today[o.pool].reserved)
        if o.pool in today
        else o
        for o in old
    )


def _offer_key(turn: Turn, key: str) -> str:
    """The offer to record for a replica whose offer tag, `key`, matches no known offer.

    A machine with no offer tag is assigned to the current offer with the least capacity, so no rollout replaces it. A
    machine of a renamed pool is assigned to the current offer with the same version. Any other key is kept.
    """
    offers = sorted(
        turn.fleet.offers, key=lambda offer: offer.reserved
    )  # a reserved pool may have a twin that is not
    if not key:
        return min(offers, key=lambda offer: capacity_of(turn.fleet, offer)).key
    if any(offer.key == key for offer in offers):
        return key
    return next((offer.key for offer in offers if version_of(offer.key) == version_of(key)), key)


def _guessed(turn: Turn, key: str) -> Offer:
    """A stand-in for an offer whose record was lost. It is assumed to be like the same pool's current offer."""
    offers = turn.fleet.offers
    base, size = unsized(key)
    if size and (same := [offer for offer in offers if offer.key == base and all(size_of(offer))]):
        return at_size(same[0], size)
    like = [offer for offer in offers if offer.pool == pool_of(key)] or offers
    return replace(min(like, key=lambda offer: capacity_of(turn.fleet, offer)), key=key, settings=None)


def _halt_or_complete(turn: Turn, state: State, rollout: Rollout) -> Rollout:
    """Halt the rollout after too many failed starts, mark it proven once a new replica serves, or complete it."""
    fresh = rollout.fresh
    faults = [s for s in state.setbacks if s.offer in fresh and s.kind in ("start", Refusal.INVALID)]
    old_ones = any(replica.offer not in fresh for replica in state.replicas)
    if (old_ones or not rollout.proven) and sum(s.count for s in faults) >= turn.fleet.rollout.max_failures:
        return _halted(turn, rollout, f"{sum(s.count for s in faults)} starts failed: {faults[-1].message}")
    if why := _fails_in_service(turn, state, rollout):
        return _halted(turn, rollout, why)
    if not rollout.proven and any(
        unsized(r.offer)[0] in fresh and r.phase is Phase.SERVING for r in state.replicas
    ):
        return replace(rollout, proven=True)
    # If the changed pool has no replicas, its new version can never be proven. Complete the rollout anyway, so that the
    # old version is not launched again.
    unused = not any(r.offer in fresh for r in state.replicas) and any(r.served for r in state.replicas)
    if (rollout.proven or unused) and not outdated(rollout, state.replicas):
        turn.trail.note("rollout", "rollout_done", "every replica is of the new version")
        fallback = () if unused else rollout.previous
        return replace(rollout, previous=(), proven=True, switched=True, fallback=fallback, moved_at=turn.now)
    return rollout


def _fails_in_service(turn: Turn, state: State, rollout: Rollout) -> str:
    """Why to halt a version whose replicas fail after they have served, or "" if too few have."""
    running = sum(replica.offer in rollout.fresh for replica in state.replicas)
    failures = rollout.failures + _froze_young(turn, state, rollout)
    enough = failures >= max(turn.fleet.rollout.max_failures, FAILING_SHARE * running)
    return f"{failures} of its replicas failed after they had begun to serve" if enough else ""


def _froze_young(turn: Turn, state: State, rollout: Rollout) -> int:
    """How many of the new version's replicas have stopped answering, if none of them has lasted and nothing works.

    They may only be swamped, so they are not given up. But the fleet is about to grow, and should do so with the
    version that is known to work.
    """
    new = [r for r in state.replicas if r.offer in rollout.fresh and r.served and not r.drain]
    if any(r.carries and not r.joined_at for r in new) or all(r.failing_since is None for r in new):
        return 0
    due_at = turn.now - turn.fleet.health.unhealthy_after
    mute = [r for r in mute_among(turn, new) if (r.failing_since or turn.now) <= due_at]
    return len(mute) if all(r.joined_at for r in mute) and not any_steady(turn, state) else 0


def _watch_after_completion(turn: Turn, state: State, rollout: Rollout) -> Rollout:
    """A small or a blue-green rollout can be complete before its replicas fail, so it may still be halted."""
    reopened = replace(rollout, previous=rollout.fallback, fallback=())
    if why := _fails_in_service(turn, state, reopened):
        return _halted(turn, reopened, why)
    quiet = turn.now - (rollout.moved_at or 0) > WATCHED_S and all(
        r.failing_since is None for r in state.replicas
    )
    return replace(rollout, fallback=(), failures=0) if quiet else rollout


def _halted(turn: Turn, rollout: Rollout, why: str) -> Rollout:
    turn.trail.note("rollout", "rollout_halted", f"the new version is halted, since {why}")
    return replace(rollout, halted=why, stalled=False, settings=_start_settings(turn.fleet))


def _resume_if_corrected(turn: Turn, rollout: Rollout) -> Rollout:
    settings = _start_settings(turn.fleet)
    if rollout.settings in (settings, ""):  # the first release stored no hash
        return replace(rollout, settings=settings)
    turn.trail.note(
        "rollout", "rollout_resumed", "the fleet's settings were edited, so the new version is tried again"
    )
    return replace(
        rollout, halted="", settings="", failures=0, moved_at=turn.now, proven=False, switched=False
    )


def _start_settings(fleet: Fleet) -> str:
    """A hash of the settings, besides the version itself, that can make a sound version look broken."""
    subnets = [subnets_of(offer) for offer in fleet.offers]
    text = fleet.model_dump_json(
        include={"startup_timeout", "endpoint", "health", "rollout", "traffic"}, exclude_defaults=True
    )
    return hashlib.sha256(f"{text}{subnets}".encode()).hexdigest()[:8]


def outdated(rollout: Rollout, replicas: Sequence[Replica]) -> list[Replica]:
    """The replicas that a rollout must replace: those of an old version that are not protected."""
    if not rollout.previous and not rollout.older:
        return []
    current = {offer.key for offer in rollout.current}
    return [
        replica for replica in replicas if unsized(replica.offer)[0] not in current and not replica.protected
    ]


def with_offers(state: State, offers: Sequence[Offer]) -> State:
    """Add the offers for resized tasks to the state. Each is kept for as long as it has replicas."""
    known = {offer.key for offer in state.rollout.offers}
    new = {offer.key: offer for offer in offers if offer.key not in known}
    return (
        replace(state, rollout=replace(state.rollout, older=(*state.rollout.older, *new.values())))
        if new
        else state
    )
