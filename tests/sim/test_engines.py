"""The queues, against theory and against each other."""

import pytest

from tests.sim.traffic import fleet, rates, run, waves
from trimtab.sim.queueing.arrivals import Batch, Service
from trimtab.sim.queueing.batch_engine import BatchEngine
from trimtab.sim.queueing.erlang import erlang_c
from trimtab.sim.queueing.event_engine import EventEngine
from trimtab.sim.queueing.queues import Tally


def test_erlang_c_matches_its_closed_forms():
    assert erlang_c(1, 0.6) == pytest.approx(0.6)
    assert erlang_c(2, 1.5) == pytest.approx(1.5**2 / (2 + 1.5))


@pytest.mark.parametrize(("slots", "load"), [(1, 0.6), (4, 3), (32, 26)])
def test_one_replica_under_poisson_traffic_queues_as_erlang_c_says(slots, load):
    trace = rates([20] * 4, width_s=3600)
    service_s = load / 20
    outcome = run("fixed", fleet(most=1), trace, slots=slots, service_s=service_s, itemised=True)
    chance = erlang_c(slots, load)
    assert outcome.waited == pytest.approx(chance, rel=0.08)
    assert outcome.late * 5 == pytest.approx(chance * service_s / (slots - load), rel=0.15)  # the mean wait


def test_a_queue_is_first_come_first_served_and_its_callers_give_up():
    engine, tally = EventEngine(), Tally(full_wait_s=20, patience_s=15)
    station = engine.open(slots=1)
    engine.play(Batch(0, 5, 3, 30, [0, 1, 2], [10, 10, 10]), [station], [], tally)
    assert (station.running, station.waiting, station.finished) == (1, 2, 0)
    assert (tally.waited, tally.failed, tally.late) == (2, 1, 9 / 20 + 1)
    engine.play(Batch(5, 18, 0, 0), [], [station], tally)
    assert (station.running, station.waiting, station.finished) == (1, 0, 1)


@pytest.mark.parametrize(
    ("replicas", "slots", "use", "service_s"),
    [(10, 32, 0.8, 10), (10, 32, 0.9, 10), (10, 32, 1.2, 10), (20, 1, 0.6, 5), (20, 4, 0.7, 2)],
)
def test_the_engines_agree_on_a_fixed_fleet(replicas, slots, use, service_s):
    the_fleet, trace = fleet(least=replicas, most=replicas), rates([replicas * slots * use / service_s] * 90)
    exact, batched = (
        run("fixed", the_fleet, trace, slots=slots, service_s=service_s, itemised=each)
        for each in (True, False)
    )
    assert batched.late == pytest.approx(exact.late, rel=0.2)
    assert batched.waited == pytest.approx(exact.waited, rel=0.2)
    assert batched.failed == pytest.approx(exact.failed, abs=0.01)


@pytest.mark.parametrize("policy", ["trimtab", "hpa"])
@pytest.mark.parametrize("trace", [waves(30, 180, 60), rates([10] * 30 + [40] * 30 + [10] * 30)])
def test_the_engines_agree_with_a_policy_in_the_loop(policy, trace):
    exact, batched = (run(policy, fleet(), trace, itemised=each) for each in (True, False))
    assert batched.replica_hours == pytest.approx(exact.replica_hours, rel=0.05)
    assert batched.late == pytest.approx(exact.late, rel=0.35, abs=0.003)


def test_batched_counters_never_fall_and_account_for_every_request():
    engine, tally = BatchEngine(Service(10, ""), seed=0), Tally(5, 60)
    stations, finished = [engine.open(8), engine.open(32)], 0
    for step in range(40):
        size = 20 if step < 20 else 0
        engine.play(Batch(15 * step, 15 * step + 15, size, size * 10), stations, [], tally)
        assert stations[0].finished >= finished
        finished = stations[0].finished
    assert [(each.finished, each.running, each.waiting) for each in stations] == [(200, 0, 0)] * 2


def test_percentiles_count_those_that_never_waited():
    tally = Tally(5, 60)
    tally.requests = 100
    tally.wait(2, count=8)
    tally.fail(2)
    assert [tally.percentile(share) for share in (0.5, 0.95, 0.99)] == pytest.approx([0, 2, 60], rel=0.02)
