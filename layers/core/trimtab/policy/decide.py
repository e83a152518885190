"""One decision, as a short list of stages."""

from dataclasses import replace

from trimtab.model.decision import Decision
from trimtab.model.observation import Observation, meters_in
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.actions import actions_for
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.level import build_catalog
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.counters import updated_counters
from trimtab.policy.lifecycle.executions import follow_executions
from trimtab.policy.lifecycle.stage import follow_replicas, starting_state
from trimtab.policy.listener_weights import weights_for
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.resources.stage import meet_demand
from trimtab.policy.shortfall import note_shortfall
from trimtab.policy.sizing.stage import Sized, size_fleet
from trimtab.policy.supply.group_count import steer
from trimtab.policy.supply.rollouts import watch_for_stall
from trimtab.policy.supply.scarcity import time_the_hold
from trimtab.policy.supply.stage import meet
from trimtab.policy.supply.warm_pool import stock_warm_pool

# A decision's summary is made of the reasons with these stages or codes. The other reasons are detail.
SUMMARY_STAGES = ("demand", "stabilise", "bounds")
SUMMARY_CODES = (
    Code.BACKING_OFF,
    Code.SETTLING,
    Code.LAUNCH_LIMIT,
    Code.DOUBT,
    Code.OVERLOADED,
    Code.OVERWRITTEN,
    Code.WOKEN,
    Code.COST_CAP,
    Code.NO_ROOM,
    Code.COVER,
    Code.SWAP,
    Code.ROLLING,
    Code.HALTED,
    Code.RESIZE_STARTED,
    Code.ROUTING_FAILED,
    Code.SHORT,
    Code.SCARCE,
    Code.BLOCK_ENDING,
    Code.THROTTLED,
)


def decide(spec: Spec, state: State | None, observation: Observation) -> Decision:
    """Compute the fleet's next state and the actions to take. `state` is None if the stored state was lost."""
    turn = Turn(spec, spec.fleet, observation.now, observation, Trail())
    before = starting_state(turn, state)
    state = follow_replicas(turn, before)  # 1. lifecycle/: what is running
    catalog = build_catalog(turn, state)  # capacity/: what can be launched
    if turn.fleet.demand and not spec.retiring:
        state, sized = meet_demand(turn, state, catalog)  # 2 and 3. resources/: pack pending work onto nodes
    else:
        sized = size_fleet(turn, state, catalog)  # 2. sizing/: how much is needed
        state = meet(turn, state, catalog, sized)  # 3. supply/: what to launch, drain or replace
    state = stock_warm_pool(
        turn, time_the_hold(turn, state), catalog, sized
    )  # 3. supply/: what to keep stopped
    state, steering = steer(turn, state, sized.target)  # 3. supply/: the count of a group
    state = watch_for_stall(turn, note_shortfall(turn, state, catalog, sized))
    count = _count(turn, state, catalog, sized)
    state = _for_next_tick(turn, before, follow_executions(turn, state), sized, count)
    weights = weights_for(turn, state, catalog)
    actions = actions_for(turn, state, steering, weights)  # 4. actions.py: which calls follow
    return Decision(state, sized.wanted, count, _summary(turn), tuple(turn.trail.reasons), actions)


def _for_next_tick(turn: Turn, before: State, state: State, sized: Sized, count: int) -> State:
    return replace(
        state,
        sizing=sized.memory,
        count=count,
        watching=turn.read_only,
        tally=updated_counters(turn, before, state),
        meters=meters_in(turn.observation.survey.readings, turn.fleet.metered),
        ticked_at=turn.now,
        revision=turn.spec.revision,
    )


def _count(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> int:
    """The target as a number of replicas. When replicas differ in size, `sized.target` is a capacity instead."""
    if sized.memory.mixed and turn.read_only:
        return -(-sized.target // catalog.scale.spare)
    if sized.memory.mixed:
        return len(turn.members(state))
    return sized.target


def _summary(turn: Turn) -> str:
    return "; ".join(
        reason.text
        for reason in turn.trail.reasons
        if (reason.stage in SUMMARY_STAGES and reason.code != Code.SILENT) or reason.code in SUMMARY_CODES
    )
