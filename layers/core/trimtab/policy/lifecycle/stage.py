"""Bring the replica records up to date, before anything is sized or launched."""

from dataclasses import replace

from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.lifecycle import LISTING_LAG_S
from trimtab.model.overrides import signed
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import still_relevant
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.boots import record_failures, record_freezes, record_successes, replace_late
from trimtab.policy.lifecycle.cuts import count_cuts
from trimtab.policy.lifecycle.deadlines import postpone_deadlines
from trimtab.policy.lifecycle.evictions import evict
from trimtab.policy.lifecycle.facts import fold_facts
from trimtab.policy.lifecycle.gaps import skip_gap
from trimtab.policy.lifecycle.hangs import watch_progress
from trimtab.policy.lifecycle.health import check_health
from trimtab.policy.lifecycle.notices import follow_rebalance_advice
from trimtab.policy.lifecycle.parked import choose_discards
from trimtab.policy.lifecycle.reconcile import reconcile
from trimtab.policy.lifecycle.refusals import forget_old_refusals
from trimtab.policy.lifecycle.reservations import follow_reservations
from trimtab.policy.lifecycle.routing import follow_routing, replace_unrouted
from trimtab.policy.lifecycle.unrecovered import drain_unrecovered
from trimtab.policy.lifecycle.versions import follow_versions


def starting_state(turn: Turn, stored: State | None) -> State:
    """The state that this decision starts from. `stored` is None if it was lost."""
    return skip_gap(turn, stored) if stored and not stored.rebuilt else _start_over(turn, stored)


def follow_replicas(turn: Turn, before: State) -> State:
    steps = (
        _note_read_only_or_resume,
        fold_facts,
        count_cuts,
        reconcile,
        watch_progress,
        check_health,
        postpone_deadlines,
        follow_routing,
        record_successes,
        record_freezes,
        evict,
        drain_unrecovered,
        replace_unrouted,
        replace_late,
        follow_rebalance_advice,
        lambda turn, state: record_failures(turn, before, state),
        _age_launches_and_setbacks,
        forget_old_refusals,
        follow_versions,
        follow_reservations,
        choose_discards,
    )
    state = before
    for step in steps:
        state = step(turn, state)
    return state


def _start_over(turn: Turn, rebuilt: State | None) -> State:
    turn.trail.note(
        "lifecycle", "state_lost", "the stored state is missing or corrupt, and is rebuilt from tags"
    )
    if rebuilt is None:
        return State(launch_after=turn.now + LISTING_LAG_S)
    return replace(skip_gap(turn, rebuilt), rebuilt=False, ticked_at=None)


def _note_read_only_or_resume(turn: Turn, state: State) -> State:
    """Record why the fleet is read-only, or reset the sizing history if it has just stopped being read-only.

    A target computed while read-only was never applied, so sizing restarts from what is really running.
    """
    if turn.fleet.mode == "shadow":
        turn.trail.note("bounds", "shadow", "shadow mode, so nothing is changed")
    elif (pause := turn.overrides.pause) and pause.scope == "all":
        turn.trail.note("bounds", "paused", f"all changes are paused{signed(pause)}")
    elif turn.group and turn.group.obstacle:
        turn.trail.note("bounds", "obstacle", f"{turn.group.obstacle}, so nothing is changed")
    elif turn.read_only:
        text = f"the group lacks the tag {FLEET_TAG}={turn.fleet.name}, so nothing is changed"
        turn.trail.note("bounds", "untagged", text)
    elif state.watching:
        learned = {key: replace(each, watched_since=turn.now) for key, each in state.sizing.learned.items()}
        return replace(
            state, sizing=replace(state.sizing, target=None, history=None, changes=(), learned=learned)
        )
    return state


def _age_launches_and_setbacks(turn: Turn, state: State) -> State:
    """Count another attempt for each open launch that has not been refused, and drop old setbacks.

    An edit of the fleet drops every setback, because the edit may have fixed the cause.
    """
    if not state.launches and not state.setbacks:
        return state
    edited = state.revision != turn.spec.revision
    return replace(
        state,
        launches=tuple(
            replace(launch, attempt=launch.attempt + (launch.refused_at is None)) for launch in state.launches
        ),
        setbacks=() if edited else still_relevant(state.setbacks, turn.now, turn.fleet.startup_timeout),
    )
