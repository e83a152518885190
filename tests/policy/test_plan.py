from decimal import Decimal
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.scenarios.story import Story, fleet
from trimtab.planning.for_load import EvenRouting, Shortfall, SinglePool, ZoneLoss, plan_for_load

POOLS = {"large": {"capacity": 40, "price": 1.9}, "small": {"capacity": 16, "price": 1.0}}
SPOT = {
    "steady": {"price": 2.0},
    "cheap": {"market": "spot", "price": 0.7},
    "other": {"market": "spot", "price": 0.8, "instance_type": "g5.xlarge"},
}


def plan(load, **changes):
    return plan_for_load(fleet(**{"pools": POOLS, "traffic": {}} | changes), load)


def hundredths(low, high):
    return st.integers(low, high).map(lambda n: Decimal(n) / 100)


pool = st.fixed_dictionaries(
    {
        "capacity": hundredths(10, 900),
        "price": hundredths(1, 500),
        "min": st.sampled_from([0, 0, 0, 1]),
        "max": st.integers(1, 5),
    }
)


@settings(max_examples=300)
@given(
    pools=st.lists(pool, min_size=1, max_size=4),
    load=hundredths(1, 4000),
    least=st.integers(1, 4),
    most=st.integers(4, 14),
    cap=st.none() | hundredths(2000, 3000),
    even=st.booleans(),
)
def test_it_equals_brute_force(pools, load, least, most, cap, even):
    def rank(counts):
        sizes = [p["capacity"] for p, n in zip(pools, counts, strict=True) for _ in range(n)]
        carried = min(sizes) * len(sizes) if even else sum(sizes)
        cost = sum(p["price"] * n for p, n in zip(pools, counts, strict=True))
        return max(0, load - carried), max(0, least - len(sizes)), cost

    every = product(*(range(p["min"], p["max"] + 1) for p in pools))
    allowed = [c for c in every if 0 < sum(c) <= most and (cap is None or rank(c)[2] <= cap)]
    written = [p | {"capacity": float(p["capacity"]), "price": float(p["price"])} for p in pools]
    found = plan(
        float(load),
        pools={f"p{n}": p for n, p in enumerate(written)},
        replicas={"min": least, "max": most},
        max_hourly_cost=cap and float(cap),
        traffic={"cloud_map": "srv-1"} if even else {},
    )
    counts, (short, lacking, cost) = tuple(found.pools.values()), min(map(rank, allowed))
    assert counts in allowed
    assert [each.shortfall for each in found.infeasible] == ([float(short)] if short else [])
    if not lacking:
        assert rank(counts) == (short, 0, cost)
        assert found.hourly_cost == float(cost)


def test_decimals_are_exact():
    assert plan(2.1, pools={"a": {"capacity": 0.3, "price": 0.1}}).pools == {"a": 7}


def test_it_compares_with_the_best_single_pool_and_loses_the_worst_zone():
    found = plan(96)
    assert (found.pools, found.hourly_cost) == ({"large": 2, "small": 1}, 4.8)
    assert found.best_single_pool == SinglePool("large", 3, 5.7)
    assert found.zone_loss == ZoneLoss("subnet-a", 1, 40, covers_load=False)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"replicas": {"max": 2}}, Shortfall(120, "replicas.max")),
        ({"max_hourly_cost": 3}, Shortfall(144, "max_hourly_cost")),
        ({"pools": {"large": POOLS["large"] | {"max": 1}}}, Shortfall(160, "pools.large.max")),
    ],
)
def test_a_shortfall_names_its_limit(changes, expected):
    found = plan(200, **changes)
    assert found.infeasible == (expected,)
    assert found.best_single_pool is None


def test_a_buffer_that_does_not_fit_is_reported_and_is_no_shortfall():
    found = plan(80, replicas={"max": 3, "buffer": 2})
    assert (found.pools["large"], found.infeasible, found.unmet) == (3, (), ("replicas.buffer",))


def test_one_unweighted_router_counts_the_weakest_and_says_what_weights_would_cost():
    assert plan_for_load(fleet(pools=POOLS), 96).even_routing == EvenRouting(40, 4.8, 96)


def test_no_load_needs_only_the_min():
    assert plan(0, replicas={"min": 2, "max": 9}).pools == {"large": 0, "small": 2}
    assert plan(0, replicas={"min": 0, "max": 9, "buffer": 1}, zero={"wake_on": ["command"]}).capacity == 0


@pytest.mark.parametrize(
    "changes",
    [
        {"pools": POOLS, "traffic": {}},
        {"pools": SPOT, "spot": {"on_demand_base": 2}, "replicas": {"max": 50, "buffer": 2}},
        {"pools": SPOT, "max_hourly_cost": 4},
    ],
)
def test_it_is_what_a_first_tick_launches(changes):
    queue = {"promql": "jobs", "prometheus": {"url": "http://127.0.0.1:9"}, "target": 25}
    story = Story(signals=[queue], scale_up={"limits": []}, **changes)
    story.world.outside.totals[story.entry.spec.fleet.signals[0].key] = 216
    story.tick()
    pools = plan_for_load(story.entry.spec.fleet, 216).pools
    assert story.mix("requested") == {name: count for name, count in pools.items() if count}
