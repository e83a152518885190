"""Backtests of fleets with pools and spot."""

import pytest

from tests.sim.traffic import OBJECTIVE, fleet, rates, run
from trimtab.model.config.offer import pool_of
from trimtab.sim.backtest import drivers
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.interruptions import Hazard, Interruptions
from trimtab.sim.backtest.page import render_page
from trimtab.sim.backtest.pools import opening_mix
from trimtab.sim.backtest.run import backtest
from trimtab.sim.backtest.variants import variants
from trimtab.sim.fakes.cloud import Cloud
from trimtab.sim.queueing.gauges import BacktestError

LARGE, SMALL = {"capacity": 42, "price": 2.0}, {"capacity": 14, "price": 1.0}
SPOT = {"capacity": 14, "price": 0.3, "market": "spot"}
ONE_ROUTER = {"target_group": drivers.STAND_IN_TARGET_GROUP}
ONE_OF_EACH = {"large": LARGE | {"min": 1}, "small": SMALL | {"min": 1}}


def pooled(pools, most=12, **settings):
    return fleet(most=most, pools=pools, **settings)


def test_each_server_has_its_pools_slots_and_price():
    outcome = run("trimtab", pooled(ONE_OF_EACH, most=2), rates([1] * 30))
    assert set(outcome.capacity) == {60 + 20}
    assert outcome.pool_hours == pytest.approx({"large": 0.5, "small": 0.5})
    assert outcome.dollars == pytest.approx(1.5)


@pytest.mark.parametrize("itemised", [True, False])
def test_requests_follow_capacity_unless_one_router_shares_them_evenly(itemised):
    weighted, even = (
        run("trimtab", pooled(ONE_OF_EACH, most=2, traffic=traffic), rates([5] * 20), itemised=itemised)
        for traffic in ({}, ONE_ROUTER)
    )
    assert weighted.late < 0.01
    assert even.late > 0.3  # 25 in flight on 20 slots


@pytest.mark.parametrize("signal", [None, OBJECTIVE, {"scrape": "vllm", "target_rate": 2}])
def test_growth_launches_into_the_pools(signal):
    per_replica = fleet(signal).signals[0].per_replica
    pools = {"large": LARGE | {"capacity": 2 * per_replica, "price": 1.5}, "small": {"price": 1.0}}
    outcome = run("trimtab", pooled(pools, signal=signal), rates([1] * 10 + [8] * 30))
    assert outcome.pool_hours["large"] > 0  # it starts with one small replica
    assert max(outcome.lateness[-20:]) < 0.1


def test_a_router_of_your_own_takes_more_pools_than_a_listener():
    pools = {f"p{n}": SMALL | {"min": 1} for n in range(6)}
    assert len(run("trimtab", pooled(pools), rates([1] * 5)).pool_hours) == 6


@pytest.mark.parametrize(
    ("pools", "settings", "expected"),
    [
        ({"large": LARGE, "small": SMALL}, {}, "large large small"),
        ({"large": LARGE | {"max": 1}, "small": SMALL}, {}, "large small small small small"),
        ({"large": LARGE, "small": SMALL}, {"traffic": ONE_ROUTER}, "large large large"),
        ({"large": LARGE, "small": SMALL}, {"max_hourly_cost": 3}, "large small"),
        ({"large": LARGE, "spot": SPOT}, {"spot": {"on_demand_base": 1}}, "large spot spot spot spot"),
        ({"a": SPOT, "b": SPOT | {"price": 0.4}}, {}, "a a a a b b b"),
    ],
)
def test_the_fleet_starts_as_the_cheapest_mix_within_its_rules(pools, settings, expected):
    assert sorted(map(pool_of, opening_mix(pooled(pools, **settings), 98))) == expected.split()


def test_trying_a_capacity_leaves_the_real_slots_alone():
    the_fleet = pooled(ONE_OF_EACH, most=2)
    options = Options(policies=("trimtab",), variants=variants(the_fleet, ["pools.large.capacity=84"]))
    rows = backtest(the_fleet, rates([1] * 5), options).policies
    assert rows["pools.large.capacity=84"].capacity == rows["trimtab"].capacity


def test_a_spot_pool_needs_a_price():
    with pytest.raises(BacktestError, match=r"add pools\.cheap\.price"):
        run("trimtab", pooled({"large": LARGE, "cheap": {"market": "spot"}}), rates([1] * 5))


def test_other_rows_run_on_the_best_on_demand_pool_and_the_output_says_so():
    trace, options = rates([3] * 10 + [9] * 10), Options(policies=("trimtab", "hpa", "fixed", "limit"))
    results = backtest(pooled({"small": SMALL, "large": LARGE, "spot": SPOT}), trace, options)
    for name in ("hpa", "fixed", "limit"):
        alone = run(name, fleet({"scrape": "vllm", "target": 42}, most=12), trace, price=2)
        row = results.policies[name]
        assert (row.dollars, row.late) == pytest.approx((alone.dollars, alone.late))
        assert row.pool_hours == {"large": row.replica_hours}
    page = render_page(results)
    assert "run on large alone" in page
    assert "replica-hours by pool: small" in page


def test_the_seed_and_the_rate_decide_the_interruptions():
    first, again, other, none = (
        run("trimtab", pooled({"small": SMALL, "spot": SPOT}), rates([5] * 60), seed=seed, interruptions=rate)
        for seed, rate in ((1, 3), (1, 3), (2, 3), (1, 0))
    )
    assert first == again
    assert first.billed != other.billed
    assert first.interruptions > 0 == none.interruptions
    assert first.pool_hours["small"] > 0 == none.pool_hours["small"]  # cover


def test_a_fleet_on_spot_without_pools_is_interrupted_too():
    compute = {"ec2": {"launch_template": "lt-1", "subnets": ["subnet-a"], "market": "spot"}}
    assert run("trimtab", fleet(compute=compute), rates([5] * 30), interruptions=5).interruptions


def test_a_notice_sets_off_a_tick_at_once(monkeypatch):
    delays, tick = [], drivers.tick

    def watched(ports, name):
        facts = ports.store.load(name).facts.values()
        delays.extend(ports.clock() - fact.at for fact in facts if fact.kind == "notice")
        return tick(ports, name)

    monkeypatch.setattr(drivers, "tick", watched)
    the_fleet = pooled({"spot": SPOT}, interval=60)
    quicker = variants(the_fleet, ["interval=15"])  # so that there are steps between the fleet's ticks
    backtest(the_fleet, rates([5] * 30), Options(policies=("trimtab",), variants=quicker, interruptions=10))
    assert set(delays) == {0}


@pytest.mark.parametrize(("service_s", "cut"), [(2, False), (300, True)])
def test_only_requests_that_outlast_the_notice_fail(service_s, cut):
    the_fleet = pooled({"large": LARGE | {"min": 1}, "spot": SPOT | {"min": 3}})
    outcome = run("trimtab", the_fleet, rates([20 / service_s] * 60), service_s=service_s, interruptions=4)
    assert outcome.interruptions
    assert bool(outcome.failed) == cut


def notices_of_an_hour(hazard):
    now = 0
    cloud, places = Cloud(lambda: now), [("spot", f"zone-{n}") for n in range(100)]
    for _, zone in places:
        for offer in ("spot/1", "spot/1", "steady/1"):
            cloud.add("chat", zone, offer=offer)
    spot, notices = Interruptions(cloud, places, hazard, step_s=30, seed=0), []
    while now < 3600:
        notices += [(notice, cloud.servers[notice.replica]) for notice in spot.step()]
        now += 30
    return notices


@pytest.mark.parametrize("together", [False, True])
def test_spot_servers_die_two_minutes_after_notices_that_come_at_the_stated_rate(together):
    notices = notices_of_an_hour(Hazard(1.0, together))
    assert len(notices) == pytest.approx(200 * 0.632, rel=0.2)  # 1 - 1/e of them
    assert {server.machine.offer for _, server in notices} == {"spot/1"}
    assert {server.stopped_at - notice.at for notice, server in notices if notice.at < 3400} == {120}
    events = {(notice.at, server.machine.zone) for notice, server in notices}
    assert (len(events) == len(notices) / 2) == together
