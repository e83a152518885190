"""Each guarantee's check fails once the guard behind it is taken away."""

import pytest

from tests.faults import instance_guard_removals as removals
from tests.faults.event_text import parsed
from tests.faults.fleets import FLEETS
from tests.faults.guard_removals import (
    believe_the_serving_phase,
    claim_another_stacks_machines,
    fill_replicas_to_their_throughput,
    forget_failed_starts,
    forget_tokens,
    ignore_max,
    ignore_queues,
    ignore_what_drains_cost,
    keep_shortfalls_quiet,
    launch_while_listings_lag,
    list_untagged_machines,
    never_adopt,
    never_shrink,
    open_the_gate,
    pause_pools_for_ever,
    replace_whatever_is_advised,
    take_silence_for_idleness,
    take_silence_for_zero,
)
from trimtab.sim.drill.guarantees import Guarantee
from trimtab.sim.drill.script import history_for, play

GUARDS = [
    (forget_tokens, "ec2", Guarantee.ONCE),
    (never_adopt, "ec2", Guarantee.NO_LEAK),
    (launch_while_listings_lag, "ec2", Guarantee.LIMITS),
    (ignore_what_drains_cost, "mixed", Guarantee.LIMITS),
    (ignore_max, "asg", Guarantee.LIMITS),
    (list_untagged_machines, "ec2", Guarantee.UNTAGGED),
    (take_silence_for_idleness, "ec2", Guarantee.NO_CUT),
    (take_silence_for_zero, "ec2", Guarantee.BLIND),
    (pause_pools_for_ever, "ec2", Guarantee.CONVERGES),
    (never_shrink, "ec2", Guarantee.CONVERGES),
    (never_shrink, "latency", Guarantee.CONVERGES),
    (fill_replicas_to_their_throughput, "latency", Guarantee.CONVERGES),
    (claim_another_stacks_machines, "ec2", Guarantee.UNTAGGED),
    (believe_the_serving_phase, "ec2", Guarantee.ROUTED),
    (open_the_gate, "ec2", Guarantee.ROUTED),
    (ignore_queues, "rate", Guarantee.QUEUE),
    (keep_shortfalls_quiet, "ec2", Guarantee.REPORTED),
    (forget_failed_starts, "ec2", Guarantee.BOUNDED),
    (replace_whatever_is_advised, "ec2", Guarantee.RESTS),
]
# The kinds of fault to use, where the check needs several at once and the search would otherwise be slow.
NEEDS = {
    launch_while_listings_lag: ("lose_state", "set_listing_lag", "botch_tick"),
    forget_failed_starts: ("spoil_starts",),
    keep_shortfalls_quiet: ("refuse",),
    fill_replicas_to_their_throughput: ("run",),
    never_adopt: ("lose_state", "botch_tick"),
}
# A search would seldom come upon what these checks need, so each has its own history.
SHRINK = "set_load(0.6), run(12), set_load(0.1), run(12)"
FILL = "book(0, ordinary, 1, 0, 900), book(1, ordinary, 1, 0, 900), set_load(1), run(12)"
BLOCK = "book(0, block, 2, 0, 1800), set_load(0.3), run(12)"
SCARCE = "set_load(0.6), run(12), refuse(capacity), set_load(1), run(3), refuse(None), set_load(0.1)"
SCRIPTED = [
    (removals.never_discard, "warm", Guarantee.NO_LEAK, f"{SHRINK}, edit(1, 1)"),
    (
        removals.forget_a_fleet_before_its_warm_pool,
        "warm",
        Guarantee.NO_LEAK,
        "run(12), set_listing_lag(240), run(12), delete_at_the_end(True)",
    ),
    (removals.never_fill_the_warm_pool, "warm", Guarantee.CONVERGES, ""),
    (
        removals.take_any_stopped_instance_for_parked,
        "warm",
        Guarantee.UNTAGGED,
        "run(1), lose_state(True), stop_by_hand(0), run(40), set_load(1)",
    ),
    (removals.park_without_draining, "warm", Guarantee.NO_CUT, SHRINK),
    (
        removals.pause_launches_with_the_warm_pool,
        "warm",
        Guarantee.FALLS_BACK,
        f"{SHRINK}, run(12), refuse_starts(permission), set_load(0.6), run(3)",
    ),
    (
        removals.pause_launches_with_the_warm_pool,
        "warm",
        Guarantee.FALLS_BACK,
        f"{SHRINK}, run(12), spoil_warm_starts(fall_back), set_load(0.6), run(6)",
    ),
    (removals.never_pause, "ec2", Guarantee.PACED, "refuse(quota), run(12)"),
    (removals.hold_spares_for_as_long_as_they_are_scarce, "ec2", Guarantee.CONVERGES, SCARCE),
    (removals.ignore_the_end_of_a_block, "reserved", Guarantee.IN_TIME, BLOCK),
    (removals.leave_a_block_at_the_last_moment, "reserved", Guarantee.IN_TIME, BLOCK),
    (
        removals.wait_for_a_replacement_to_leave_a_block,
        "reserved",
        Guarantee.IN_TIME,
        f"book(1, block, 2, 0, 1800), {BLOCK}, refuse(capacity), run(40), run(40)",
    ),
    (
        removals.never_move_into_free_places,
        "reserved",
        Guarantee.PLACES,
        "take_places(0, 8), set_load(0.6), run(12), take_places(0, 0)",
    ),
    (removals.count_reserved_places_against_the_cap, "reserved", Guarantee.PLACES, "set_load(1)"),
    (removals.stop_the_old_version_all_at_once, "reserved", Guarantee.ROUTED, f"{FILL}, edit(1, 1), run(12)"),
    (
        removals.never_stop_the_old_version_first,
        "reserved",
        Guarantee.CONVERGES,
        "set_load(1), run(12), edit(1, 1)",
    ),
]


def test_every_guarantee_has_a_guard_to_remove():
    assert {guarantee for _, _, guarantee, *_ in (*GUARDS, *SCRIPTED)} == set(Guarantee)


@pytest.mark.parametrize(("remove", "kind", "guarantee"), GUARDS, ids=[each[0].__name__ for each in GUARDS])
def test_the_check_fails_without_its_guard_and_passes_with_it(remove, kind, guarantee):
    with pytest.MonkeyPatch.context() as patch:
        remove(patch)
        histories = (history_for(FLEETS[kind], seed, NEEDS.get(remove, ())) for seed in range(400))
        results = ((events, play(FLEETS[kind], events)) for events in histories)
        events = next((events for events, error in results if error and error.guarantee is guarantee), None)
    assert events
    assert play(FLEETS[kind], events) is None


@pytest.mark.parametrize(
    ("remove", "kind", "guarantee", "text"), SCRIPTED, ids=[each[0].__name__ for each in SCRIPTED]
)
def test_a_scripted_history_fails_without_its_guard_and_passes_with_it(remove, kind, guarantee, text):
    events = list(parsed(text))
    with pytest.MonkeyPatch.context() as patch:
        remove(patch)
        error = play(FLEETS[kind], events)
    assert error
    assert error.guarantee is guarantee
    assert play(FLEETS[kind], events) is None
