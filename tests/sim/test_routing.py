"""Least outstanding requests against round robin, on each engine."""

import math
from itertools import accumulate
from random import Random

import pytest

from tests.sim.traffic import fleet, rates, run, waves
from trimtab.sim.queueing.arrivals import Service
from trimtab.sim.queueing.batch_engine import BatchEngine
from trimtab.sim.queueing.erlang import erlang_c
from trimtab.sim.queueing.event_engine import EventEngine
from trimtab.sim.queueing.profiles import DEFAULT_PROFILE
from trimtab.sim.queueing.queues import Batch, Tally
from trimtab.sim.queueing.routing import Routing
from trimtab.sim.queueing.token_engine import TokenEngine
from trimtab.sim.trace import Requests, Trace

LEAST = Routing.LEAST_OUTSTANDING


@pytest.mark.parametrize(
    ("slots", "use", "in_turn", "least"),
    [(32, 0.85, (0.13, 0.19), (0, 0.006)), (4, 0.7, (0.24, 0.29), (0.005, 0.018))],
)
def test_far_fewer_requests_wait_than_under_round_robin(slots, use, in_turn, least):
    """The ranges are those of a separate simulation of ten replicas, widened for this shorter trace."""
    rng = Random(0)
    times = list(accumulate(rng.expovariate(slots * use) for _ in range(50_000)))
    services = [rng.lognormvariate(math.log(10) - 0.5, 1) for _ in times]
    trace = Trace("poisson", 0, times[-1], Requests(times, service_s=services))
    for routing, (low, high) in zip(Routing, (in_turn, least), strict=True):
        assert low < run("fixed", fleet(least=10, most=10), trace, slots=slots, routing=routing).waited < high


def test_a_request_goes_to_the_replica_that_has_just_emptied():
    engine, tally = EventEngine(routing=LEAST), Tally(5, 60)
    stations = [engine.open(1), engine.open(1)]
    engine.play(Batch(0, 10, 5, 0, [0, 1, 3, 5, 7], [100, 1, 1, 1, 1]), stations, [], tally)
    assert ([each.finished for each in stations], tally.waited) == ([0, 4], 0)


def test_idle_replicas_take_turns():
    engine = EventEngine(routing=LEAST)
    stations = [engine.open(4) for _ in range(3)]
    for step in range(6):
        engine.play(Batch(step, step + 1, 2, 0, [step, step + 0.5], [0.1, 0.1]), stations, [], Tally(5, 60))
    assert [each.finished for each in stations] == [4, 4, 4]


def test_weights_choose_the_pool_before_the_least_busy_replica_is_chosen():
    engine = EventEngine(weighted=True, routing=LEAST)
    stations = [engine.open(30, "large"), engine.open(5, "small"), engine.open(5, "small")]
    engine.play(Batch(0, 1, 40, 0, [n / 40 for n in range(40)], [9] * 40), stations, [], Tally(5, 60))
    assert [each.running for each in stations] == [30, 5, 5]


@pytest.mark.parametrize(("routing", "low", "high"), [(Routing.ROUND_ROBIN, 0.5, 0.5), (LEAST, 0.7, 0.85)])
def test_a_faster_token_engine_draws_more_requests(routing, low, high):
    engine = TokenEngine({"slow": DEFAULT_PROFILE, "fast": DEFAULT_PROFILE.faster(4)}, 60, routing=routing)
    stations, times = [engine.open(8, "slow"), engine.open(8, "fast")], [n / 40 for n in range(1000)]
    engine.play(Batch(0, 99, 1000, 0, times, (), [500] * 1000, [200] * 1000), stations, [], Tally(5, 60))
    assert low <= stations[1].finished / 1000 <= high


@pytest.mark.parametrize(
    ("replicas", "slots", "use", "service_s"),
    [(10, 32, 0.95, 30), (10, 4, 0.8, 10), (2, 32, 0.85, 30), (4, 8, 1.2, 10)],
)
def test_the_batch_engine_overstates_queueing_by_less_than_three_times(replicas, slots, use, service_s):
    the_fleet, trace = fleet(least=replicas, most=replicas), rates([replicas * slots * use / service_s], 7200)
    exact, batched = (
        run("fixed", the_fleet, trace, slots=slots, service_s=service_s, itemised=each, routing=LEAST)
        for each in (True, False)
    )
    assert 0.9 < batched.late / exact.late < 3
    assert 0.9 < batched.waited / exact.waited < 2.2
    assert batched.failed == pytest.approx(exact.failed, abs=0.01)


@pytest.mark.parametrize("trace", [waves(15, 60, 60), rates([5] * 15 + [20] * 15 + [5] * 15)])
def test_the_two_slot_engines_size_a_fleet_alike(trace):
    exact, batched = (run("hpa", fleet(), trace, itemised=each, routing=LEAST) for each in (True, False))
    assert batched.replica_hours == pytest.approx(exact.replica_hours, rel=0.05)
    assert batched.late == pytest.approx(exact.late, rel=0.35, abs=0.003)


def test_batched_counters_never_fall_when_an_empty_replica_joins_a_backlog():
    engine, tally = BatchEngine(Service(10, ""), seed=0, routing=LEAST), Tally(5, 60)
    stations, before = [engine.open(8) for _ in range(4)], [0] * 4
    for step in range(20):
        engine.play(Batch(15 * step, 15 * step + 15, 30, 300), stations[: 1 if step < 5 else 4], [], tally)
        after = [each.finished for each in stations]
        assert all(old <= new for old, new in zip(before, after, strict=True))
        before = after


def test_erlang_c_keeps_its_limit_for_very_many_slots():
    """One standard deviation of spare slots gives 1 / (1 + cdf(1) / pdf(1)), as Halfin and Whitt showed."""
    assert erlang_c(1_001_000, 1_000_000) == pytest.approx(0.2234, abs=0.001)
