"""Each guarantee's check fails once the guard behind it is taken away."""

import pytest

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
from trimtab.sim.drill.script import events_for, play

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


def test_every_guarantee_has_a_guard_to_remove():
    assert {guarantee for _, _, guarantee in GUARDS} == set(Guarantee)


@pytest.mark.parametrize(("remove", "kind", "guarantee"), GUARDS, ids=[each[0].__name__ for each in GUARDS])
def test_the_check_fails_without_its_guard_and_passes_with_it(remove, kind, guarantee):
    with pytest.MonkeyPatch.context() as patch:
        remove(patch)
        histories = (list(events_for(seed, NEEDS.get(remove, ()))) for seed in range(400))
        results = ((events, play(FLEETS[kind], events)) for events in histories)
        events = next((events for events, error in results if error and error.guarantee is guarantee), None)
    assert events
    assert play(FLEETS[kind], events) is None
