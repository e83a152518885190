"""One decision, as a short list of stages."""

from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.decision import Decision
from trimtab.model.lifecycle import LISTING_LAG_S
from trimtab.model.observation import Observation, Reading, usable
from trimtab.model.overrides import signed
from trimtab.model.spec import Spec
from trimtab.model.state import Sizing, State
from trimtab.policy.actions import actions_for
from trimtab.policy.capacity.backoff import still_relevant
from trimtab.policy.capacity.catalog import Catalog, build_catalog
from trimtab.policy.capacity.unit import rescaled
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.counters import tallied
from trimtab.policy.lifecycle.facts import fold_facts
from trimtab.policy.lifecycle.hangs import watch_progress
from trimtab.policy.lifecycle.health import check_health
from trimtab.policy.lifecycle.notices import spare_those_at_risk
from trimtab.policy.lifecycle.reconcile import reconcile
from trimtab.policy.lifecycle.versions import follow_versions
from trimtab.policy.listener_weights import weights_for
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.bounds import without_buffer
from trimtab.policy.sizing.inputs import view_of
from trimtab.policy.sizing.stage import Sized, size
from trimtab.policy.sizing.windows import with_high
from trimtab.policy.supply.group_count import steer
from trimtab.policy.supply.stage import meet

# The reasons that make up a decision's summary. The rest are detail.
SUMMARY_STAGES = ("demand", "stabilise", "bounds")
SUMMARY_CODES = (
    "backing_off",
    "settling",
    "launch_limit",
    "doubt",
    "overloaded",
    "overwritten",
    "woken",
    "cost_cap",
    "no_room",
    "cover",
    "swap",
    "rolling",
    "halted",
    "resize_started",
)


def decide(spec: Spec, state: State | None, observation: Observation) -> Decision:
    """`state` is None if it was lost."""
    turn = Turn(spec, spec.fleet, observation.now, observation, Trail())
    before = state if state and not state.rebuilt else _start_over(turn, state)
    state = fold_facts(turn, _take_over(turn, before))
    state = reconcile(turn, state)
    state = check_health(turn, watch_progress(turn, state))
    state = follow_versions(turn, spare_those_at_risk(turn, _age(turn, state)))
    catalog = build_catalog(turn, state)
    if turn.fleet.demand and not spec.retiring:
        from trimtab.policy.resources.stage import meet_demand  # slow to import, and most fleets need none

        state, sized = meet_demand(turn, state, catalog)
    else:
        sized = _size(turn, state, catalog)
        state = meet(turn, state, catalog, sized)
    state, steering = steer(turn, state, sized.target)
    count = _count(turn, state, catalog, sized)
    state = replace(
        state,
        sizing=sized.memory,
        count=count,
        watching=turn.hands_off,
        tally=tallied(turn, before, state),
        meters=_meters(turn),
        ticked_at=turn.now,
        revision=spec.revision,
    )
    actions = actions_for(turn, state, steering, weights_for(turn, state, catalog))
    return Decision(state, sized.wanted, count, _summary(turn), tuple(turn.trail.reasons), actions)


def _start_over(turn: Turn, rebuilt: State | None) -> State:
    turn.trail.note(
        "lifecycle", "state_lost", "the stored state is missing or corrupt, and is rebuilt from tags"
    )
    return replace(rebuilt, rebuilt=False) if rebuilt else State(launch_after=turn.now + LISTING_LAG_S)


def _take_over(turn: Turn, state: State) -> State:
    """Once we may act again, we start from what is really running, as if the history had been lost."""
    if turn.fleet.mode == "shadow":
        turn.trail.note("bounds", "shadow", "shadow mode, so nothing is changed")
    elif (pause := turn.overrides.pause) and pause.scope == "all":
        turn.trail.note("bounds", "paused", f"all changes are paused{signed(pause)}")
    elif turn.hands_off:
        text = f"the group lacks the tag {FLEET_TAG}={turn.fleet.name}, so nothing is changed"
        turn.trail.note("bounds", "untagged", text)
    elif state.watching:
        learned = {key: replace(each, watched_since=turn.now) for key, each in state.sizing.learned.items()}
        return replace(
            state, sizing=replace(state.sizing, target=None, history=None, changes=(), learned=learned)
        )
    return state


def _age(turn: Turn, state: State) -> State:
    """Open launches get another attempt. Old setbacks lapse, and all do after an edit, which may be the fix."""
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


def _size(turn: Turn, state: State, catalog: Catalog) -> Sized:
    if turn.spec.retiring:
        turn.trail.note("bounds", "retiring", "the fleet is being deleted")
        least = turn.group.min if turn.group else 0
        return Sized(wanted=0, target=least, memory=Sizing(target=least, wanted=0))
    memory = rescaled(state.sizing, catalog.scale, turn.fleet.signals[0].per_replica)
    if not turn.group and any(reason.code == "adopted" for reason in turn.trail.reasons):
        members = [replica for replica in state.replicas if replica.holds_place(turn.fleet, turn.now)]
        memory = _hold_adopted(turn, memory, catalog.capacity(members))
    return size(turn.fleet, memory, view_of(turn, state, memory, catalog), turn.trail)


def _hold_adopted(turn: Turn, memory: Sizing, members: int) -> Sizing:
    """Our history knows nothing of what the newcomers carry, so they stay for a full down window."""
    if memory.target is None or memory.history is None or members <= memory.target:
        return memory
    highs = with_high(memory.history.highs, turn.now, without_buffer(members, memory.buffer))
    return replace(memory, target=members, history=replace(memory.history, highs=highs))


def _count(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> int:
    if sized.memory.mixed and turn.hands_off:
        return -(-sized.target // catalog.scale.spare)
    if sized.memory.mixed:
        return sum(replica.holds_place(turn.fleet, turn.now) for replica in state.replicas)
    return sized.target


def _meters(turn: Turn) -> Mapping[str, Mapping[str, Reading]]:
    return {
        key: {name: reading for name, reading in found.items() if usable(reading.value)}
        for key, found in turn.observation.survey.readings.items()
        if key in turn.fleet.metered
    }


def _summary(turn: Turn) -> str:
    return "; ".join(
        reason.text
        for reason in turn.trail.reasons
        if (reason.stage in SUMMARY_STAGES and reason.code != "silent") or reason.code in SUMMARY_CODES
    )
