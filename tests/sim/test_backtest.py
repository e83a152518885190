"""Whole backtests on made-up traffic."""

from dataclasses import replace

import pytest

from tests.sim.traffic import OBJECTIVE, fleet, rates, run, waves
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.drivers import STAND_IN_TARGET_GROUP
from trimtab.sim.backtest.run import POLICIES, backtest
from trimtab.sim.backtest.variants import variants
from trimtab.sim.queueing.arrivals import service_of
from trimtab.sim.queueing.gauges import BacktestError
from trimtab.sim.trace import Actual, Requests, Trace

STEP_UP = rates([5] * 10 + [10] * 30)
PROMETHEUS = {"url": "http://127.0.0.1:9"}


@pytest.mark.parametrize("itemised", [True, False])
def test_the_seed_decides_the_result(itemised):
    first, again, other = (
        backtest(fleet(OBJECTIVE), waves(10, 30, 20), Options(seed=seed, itemised=itemised))
        for seed in (1, 1, 2)
    )
    assert first == again
    assert first.policies != other.policies
    assert tuple(first.policies) == POLICIES


@pytest.mark.parametrize("itemised", [True, False])
def test_every_request_is_played_once_and_scale_multiplies_them(itemised):
    listed = Trace("listed", 0, 300, Requests([n * 0.3 for n in range(1001)]))
    for trace in (listed, rates([0.01] * 100 + [3.33], width_s=70)):
        counts = [
            backtest(fleet(), trace, Options(scale=scale, policies=("fixed",), itemised=itemised)).requests
            for scale in (1, 3, 0.5)
        ]
        assert counts[:2] == [round(trace.requests), round(3 * trace.requests)]
        assert counts[2] == pytest.approx(trace.requests / 2, rel=0.1)


def test_token_counts_set_service_times_and_a_stated_mean_rescales_them():
    trace = Trace("tokens", 0, 10, Requests([0, 1], input_tokens=[5000, 0], output_tokens=[80, 40]))
    assert list(service_of(trace, None).each_s) == pytest.approx([3.05, 1.05])
    assert list(service_of(trace, 4.1).each_s) == pytest.approx([6.1, 2.1])


@pytest.mark.parametrize("policy", ["trimtab", "hpa"])
def test_boots_and_drains_are_billed_though_they_serve_nothing(policy):
    results = backtest(fleet(), rates([5] * 10 + [10] * 10 + [2] * 20), Options(policies=(policy,), price=3))
    outcome = results.policies[policy]
    idle_s = (
        sum(billed - slots / 32 for billed, slots in zip(outcome.billed, outcome.capacity, strict=True)) * 15
    )
    assert outcome.drains > 0
    assert idle_s >= 300 * 2 + 30 * outcome.drains
    assert outcome.replica_hours == pytest.approx(sum(outcome.billed) * 15 / 3600)
    assert outcome.dollars == pytest.approx(3 * outcome.replica_hours)


def test_every_policy_keeps_the_bounds():
    results = backtest(fleet(least=3, most=5), rates([1] * 30 + [50] * 10), Options(policies=POLICIES[:-1]))
    for outcome in results.policies.values():
        assert min(outcome.billed) >= 3
        assert max(outcome.capacity) <= 5 * 32
    assert any("replicas.max is 5" in note for note in results.notes)


@pytest.mark.parametrize("policy", ["trimtab", "knative"])
def test_a_gap_is_neither_a_lull_nor_scored(policy):
    results = backtest(fleet(), rates([20] * 10 + [None] * 40 + [20] * 10), Options(policies=(policy,)))
    outcome = results.policies[policy]
    assert set(results.demand[40:200]) == set(outcome.billed[40:200]) == {None}
    assert outcome.capacity[200] >= 8 * 32
    assert outcome.replica_hours < 12 * 20 / 60


def test_the_warm_up_is_played_but_not_scored():
    trace = rates([2] * 5 + [20] * 55)
    whole, warmed = (run("hpa", fleet(), trace, warm_up_s=each) for each in (0, 1800))
    assert warmed.billed == whole.billed
    assert warmed.late < 0.01 < whole.late
    assert warmed.replica_hours == pytest.approx(sum(whole.billed[120:]) * 15 / 3600)


@pytest.mark.parametrize(
    "signal",
    [
        {"scrape": "llamacpp", "target": 22},
        {"scrape": "vllm-kv", "target": 0.7},
        {"scrape": "vllm", "target_rate": 2.2},
        {"scrape": "requests_total", "target_rate": 2.2},
        {"scrape": "jobs_busy", "target": 22},
        {"promql": "sum(jobs_busy)", "prometheus": PROMETHEUS, "target": 22},
        {"promql": "requests_total", "prometheus": PROMETHEUS, "target_rate": 2.2},
        {"cloudwatch": {"alb_requests": STAND_IN_TARGET_GROUP}, "target_rate": 2.2},
        {"cloudwatch": {"sqs_backlog": "jobs"}, "target": 22},
    ],
)
def test_each_kind_of_signal_follows_the_traffic(signal):
    outcome = run("trimtab", fleet(signal), STEP_UP)
    assert outcome.billed[0] == 3
    assert 5 <= outcome.billed[-1] <= 7


def test_a_signal_that_traffic_cannot_explain_is_refused():
    signal = {"cloudwatch": {"metric": "CPUUtilization", "namespace": "AWS/EC2"}, "target": 60}
    with pytest.raises(BacktestError, match="cannot be worked out from traffic"):
        run("trimtab", fleet(signal), STEP_UP)


def test_a_fleet_sleeps_at_zero_and_refuses_callers_until_it_has_woken():
    settings = {
        "traffic": {"target_group": STAND_IN_TARGET_GROUP},
        "zero": {"idle": 60, "wake_on": ["alb_503"]},
    }
    outcome = run("trimtab", fleet(least=0, **settings), rates([1] * 5 + [0] * 20 + [1] * 15))
    assert (outcome.billed[95], outcome.capacity[-1]) == (0, 32)
    assert outcome.failed == pytest.approx(5.25 / 20, abs=0.04)


def test_a_group_is_simulated_as_owned_replicas_and_says_so():
    results = backtest(fleet(compute={"asg": {"name": "chat"}}), STEP_UP, Options(policies=("trimtab",)))
    assert results.policies["trimtab"].launches > 0
    assert any("compute.asg" in note for note in results.notes)


def test_tuning_finds_a_cheaper_run_within_the_objective():
    stock, tuned = (run("hpa", fleet(OBJECTIVE), waves(20, 40, 240), tune=each) for each in (False, True))
    assert tuned.late <= 0.01
    assert tuned.replica_hours < stock.replica_hours


def test_tuning_says_when_nothing_keeps_the_objective():
    assert "misses the objective" in run("hpa", fleet(OBJECTIVE, most=1), rates([5] * 5), tune=True).setting


def test_sweeps_multiply_and_leave_the_rest_alone():
    found = variants(fleet(interval=30), ["scale_down.window=1m,2m", "target=10,20"])
    last = found["scale_down.window=2m target=20"]
    assert (len(found), last.scale_down.window, last.signals[0].target, last.interval) == (4, 120, 20, 30)


def test_what_really_ran_is_billed_over_the_scored_time():
    trace = replace(rates([5, 5, None, 5]), actual=Actual([0, 60, 120, 180], [9, 2, 9, 4], 60))
    actual = backtest(fleet(), trace, Options(policies=("limit",), warm_up_s=60)).policies["actual"]
    assert (actual.replica_hours, actual.late) == (pytest.approx(6 / 60), None)
