"""Advance a rollout, by superseding the old version's replicas and switching traffic to the new one."""

from collections.abc import Sequence
from dataclasses import replace

from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import is_paused
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.superseding import reinstate, room_to_replace, supersede
from trimtab.policy.capacity.timing import is_coming, is_late
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import outdated
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized

# A rollout in which nothing has booted or drained for this long is reported as halted.
STALLED_AFTER_S = 600
NO_ROOM_FOR_BOTH = "the cost cap has no room for both versions"


def roll(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    """Supersede old replicas: up to the surge at a time, or all at once in a blue-green rollout."""
    old = outdated(state.rollout, state.replicas)
    if not old and not any(
        replica.held_back or replica.superseded == "rollout" for replica in state.replicas
    ):
        return state
    if state.rollout.abandoned:
        text = f"the new version is halted ({state.rollout.halted}); the old one scales"
        turn.trail.note("rollout", Code.HALTED, text)
        return _withdraw_new_version(turn, state, "its version was halted")
    broken = _is_broken(turn, state, old)
    if not broken and (why := why_rollout_waits(turn, state, catalog, sized)):
        turn.trail.note(
            "rollout", Code.ROLLING, f"the {'blue-green ' * _is_blue_green(turn)}rollout waits: {why}"
        )
        return _withdraw_new_version(turn, state, why)
    state = _switch(turn, state, catalog, sized, old, broken)
    rules, ids = turn.fleet.rollout, {replica.id for replica in old}
    strategy = "blue-green" if _is_blue_green(turn) else "rolling"
    text = f"rolling out ({strategy}), with {len(old)} of the old version left"
    turn.trail.note("rollout", Code.ROLLING, text, old=len(old))
    state = reinstate(state, lambda r: r.superseded == "rollout" and r.id not in ids)
    room = len(old)
    if not _is_blue_green(turn):
        # Draining replicas still hold quota, so they count towards the surge.
        under_way = sum(bool(r.drain) or r.superseded in ("rollout", "resize") for r in old)
        room = min(room_to_replace(turn, state), len(old) if broken else rules.surge - under_way)
    # A node that has just gone idle may soon be drained anyway, and then needs no replacement.
    due = [r for r in old if r.idle_since is None or turn.now - r.idle_since > turn.fleet.idle_timeout]
    due.sort(key=lambda r: (r.phase is Phase.SERVING, r.carries, r.idle_since is None, r.since))
    return supersede(turn, state, due, "rollout", room)


def _is_blue_green(turn: Turn) -> bool:
    """A scheduler uses any node that is up, so a demand fleet cannot hold a version back, and always rolls."""
    return turn.fleet.rollout.strategy == "blue_green" and not turn.fleet.demand


def _is_broken(turn: Turn, state: State, old: Sequence[Replica]) -> bool:
    """Whether the old version does not work, so that there is nothing to protect and no reason to launch it again."""
    failing = any(r.failing_since is not None or r.failed or is_late(turn, state, r) for r in old)
    return failing and not any(replica.carries for replica in old)


def _switch(
    turn: Turn, state: State, catalog: Catalog, sized: Sized, old: Sequence[Replica], broken: bool
) -> State:
    """Switch traffic and growth to the new version once it is ready, or at once if the old one is `broken`.

    Until then, the fleet grows with the old version. The new version is ready when one of its replicas serves. In a
    blue-green rollout it must be able to carry the whole load, and until then it is kept out of routing.
    """
    rollout, blue_green = state.rollout, _is_blue_green(turn)
    current, fresh = {offer.key for offer in rollout.current}, rollout.fresh
    ready = [
        replica for replica in state.replicas if replica.offer in current and replica.phase is Phase.SERVING
    ]
    # A fleet that its limits keep short may switch to a new version that is full, and carries as much as the old one.
    full = len(ready) >= len(turn.members(state)) and len(ready) >= sum(r.drain is None for r in old)
    least = catalog.capacity(r for r in old if r.drain is None) if full else sized.target
    enough = catalog.capacity(ready) >= min(sized.target - sized.memory.buffer, least)
    alone = not any(replica.phase is Phase.SERVING for replica in old)
    if not rollout.switched and (broken or (rollout.proven and (enough or alone or not blue_green))):
        turn.trail.note("rollout", "switched", "the new version takes traffic")
        rollout = replace(rollout, switched=True)
    hold = blue_green and not rollout.switched

    return replace(state, rollout=rollout).with_replicas(
        lambda r: _held_back(turn, r, hold and r.offer in fresh and not (r.drain or r.receives))
    )


def _held_back(turn: Turn, replica: Replica, held: bool) -> Replica:
    if replica.held_back == held:
        return replica
    if held or replica.phase is not Phase.SERVING:
        return replace(replica, held_back=held)
    # It now waits for the router.
    return replace(replica, held_back=False, since=turn.now, unused_since=turn.now)


def why_rollout_waits(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> str:
    """Why a rollout that has yet to switch must leave the fleet to the old version for now, or "" if it need not."""
    rollout, closing = state.rollout, state.closing_blocks
    if (
        closing
        and not (rollout.switched or rollout.proven)
        and any(r.reservation in closing for r in state.replicas)
    ):
        # There is no time to find out whether the new version works.
        launchable = (o.settings and not is_paused(state.setbacks, o, turn.now) for o in rollout.previous)
        if any(launchable):
            return "a Capacity Block must be left first"
    return NO_ROOM_FOR_BOTH if waits_for_budget(turn, state, catalog, sized) else ""


def waits_for_budget(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> bool:
    """Whether a blue-green rollout must wait, because the cost cap has no room for both versions at full size.

    A partial new fleet gets no traffic, and would only use up the budget that the old version needs to grow.
    """
    rollout, cap = state.rollout, turn.fleet.max_hourly_cost
    if cap is None or rollout.switched or not _is_blue_green(turn):
        return False
    return bool(rollout.previous and outdated(rollout, state.replicas)) and cap < sum(
        min((offer.added_price * -(-sized.target // catalog.sizes[offer.key]) for offer in offers), default=0)
        # The old version has the paid places.
        for offers in (rollout.previous, [offer for offer in rollout.current if not offer.reserved])
    )


def _withdraw_new_version(turn: Turn, state: State, cause: str) -> State:
    """Drain the new version's replicas that take no requests yet, and make the superseded old ones members again."""
    fresh, closing = state.rollout.fresh, state.closing_blocks

    def withdrawn(replica: Replica) -> Replica:
        if replica.superseded == "rollout" and replica.reservation in closing:  # it must still be replaced
            replica = replace(replica, superseded="ending")
        if replica.offer not in fresh:  # it may have been held back by the rollout before this one
            return _held_back(turn, replica, False)
        # A replica that was adopted while the probe fails counts as starting, although the router finds it healthy.
        starting = replica.phase is Phase.STARTING and turn.route(replica) is not Route.HEALTHY
        unused = starting or (replica.held_back and replica.phase is Phase.SERVING)
        return replica.to_draining(turn.fleet, turn.now, cause) if unused else replica

    return reinstate(state.with_replicas(withdrawn), lambda replica: replica.superseded == "rollout")


def watch_for_stall(turn: Turn, state: State) -> State:
    """Mark a rollout that cannot move as halted, with the reason, and clear the mark when it moves again."""
    rollout = state.rollout
    old = outdated(rollout, state.replicas)
    if rollout.abandoned or not (old or rollout.stalled) or (turn.fleet.demand and rollout.moved_at is None):
        return state
    booting = any(_is_arriving(turn, state, replica) for replica in state.replicas)
    if not old or booting or turn.read_only or rollout.moved_at is None or any(r.drain for r in old):
        return replace(state, rollout=replace(rollout, halted="", stalled=False, moved_at=turn.now))
    if turn.now - rollout.moved_at < STALLED_AFTER_S:
        return state
    limits = (
        Code.ROUTING_FAILED,
        Code.PROBE_FAILED,
        Code.COST_CAP,
        Code.NO_ROOM,
        Code.BACKING_OFF,
        Code.SETTLING,
        Code.SHORT,
    )
    found = [
        r.text
        for r in turn.trail.reasons
        if NO_ROOM_FOR_BOTH in r.text or (r.code in limits and r.stage != "bounds")
    ]
    why = rollout.halted or "the new version cannot yet carry what the old one does"
    why = f"it cannot go on: {found[0]}" if found else why
    if refused := [s for s in state.setbacks if s.offer in rollout.fresh and isinstance(s.kind, Refusal)]:
        why = f"AWS refuses to launch the new version: {refused[-1].code}: {refused[-1].message}"
    waited = format_duration(turn.now - rollout.moved_at)
    turn.trail.note(
        "rollout", Code.HALTED, f"the rollout is halted after {waited} with no progress, and keeps trying"
    )
    return replace(state, rollout=replace(rollout, halted=why, stalled=True))


def _is_arriving(turn: Turn, state: State, replica: Replica) -> bool:
    """A replica can wait for ever while the probe or the router fails, and that is not progress."""
    if replica.phase is Phase.STARTING:
        return not replica.overdue(turn.fleet, turn.now)
    return replica.joining and is_coming(turn, state, replica) and not turn.observation.routing_problem
