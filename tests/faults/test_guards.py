"""Each guarantee's check fails once the guard behind it is taken away."""

from dataclasses import replace
from itertools import count

import pytest

from tests.faults.fleets import FLEETS
from trimtab.control import act, drain
from trimtab.policy.capacity import catalog
from trimtab.policy.lifecycle import facts, reconcile
from trimtab.policy.lifecycle import stage as lifecycle
from trimtab.policy.sizing import need as demand
from trimtab.policy.sizing import stage as sizing
from trimtab.sim.drill.guarantees import Guarantee
from trimtab.sim.drill.script import events_for, play
from trimtab.sim.fakes.cloud import SimCompute


def forget_tokens(patch):
    launch, tokens = act._launch, count()
    patch.setattr(act, "_launch", lambda p, s, each: launch(p, s, replace(each, token=str(next(tokens)))))


def never_adopt(patch):
    patch.setattr(reconcile, "_adopt", lambda turn, state, machines: state)


def launch_while_listings_lag(patch):
    start_over = lifecycle._start_over
    patch.setattr(lifecycle, "_start_over", lambda *given: replace(start_over(*given), launch_after=0))


def ignore_max(patch):
    bound = sizing.bound

    def unbounded(fleet, *rest):
        replicas = fleet.replicas.model_copy(update={"max": 500})
        return bound(fleet.model_copy(update={"replicas": replicas}), *rest)

    patch.setattr(sizing, "bound", unbounded)


def ignore_what_drains_cost(patch):
    cost = catalog.Catalog.cost
    patch.setattr(
        catalog.Catalog, "cost", lambda self, replicas: cost(self, [r for r in replicas if not r.drain])
    )


def list_strangers(patch):
    listing = SimCompute.listing

    def everyone(self):
        strangers = [server.machine for server in self.cloud.servers.values() if server.fleet is None]
        return replace(listing(self), machines=(*listing(self).machines, *strangers))

    patch.setattr(SimCompute, "listing", everyone)


def take_silence_for_idleness(patch):
    in_flight = drain._Run._in_flight
    patch.setattr(drain._Run, "_in_flight", lambda self: (in_flight(self)[0] or 0, True))


def take_silence_for_zero(patch):
    def need(*given):
        found = demand.need_from_replicas(*given)
        return demand.Need(1, 1) if found.failed else found

    patch.setattr(sizing, "need_from_replicas", need)


def bench_for_ever(patch):
    failure = facts.with_failure
    patch.setattr(
        facts,
        "with_failure",
        lambda *given: tuple(replace(s, until=s.until + 10**6) for s in failure(*given)),
    )


def never_shrink(patch):
    patch.setattr(sizing, "_wait_out_windows", lambda fleet, view, past, count, held, trail: max(count, held))


GUARDS = [
    (forget_tokens, "ec2", Guarantee.ONCE),
    (never_adopt, "ec2", Guarantee.NO_LEAK),
    (launch_while_listings_lag, "ec2", Guarantee.LIMITS),
    (ignore_what_drains_cost, "mixed", Guarantee.LIMITS),
    (ignore_max, "asg", Guarantee.LIMITS),
    (list_strangers, "ec2", Guarantee.UNTAGGED),
    (take_silence_for_idleness, "ec2", Guarantee.NO_CUT),
    (take_silence_for_zero, "ec2", Guarantee.BLIND),
    (bench_for_ever, "ec2", Guarantee.CONVERGES),
    (never_shrink, "ec2", Guarantee.CONVERGES),
]


def test_every_guarantee_has_a_guard_to_remove():
    assert {guarantee for _, _, guarantee in GUARDS} == set(Guarantee)


@pytest.mark.parametrize(("remove", "kind", "guarantee"), GUARDS, ids=[each[0].__name__ for each in GUARDS])
def test_the_check_fails_without_its_guard_and_passes_with_it(remove, kind, guarantee):
    with pytest.MonkeyPatch.context() as patch:
        remove(patch)
        results = ((events, play(FLEETS[kind], events)) for events in map(list, map(events_for, range(400))))
        events = next((events for events, error in results if error and error.guarantee is guarantee), None)
    assert events
    assert play(FLEETS[kind], events) is None
