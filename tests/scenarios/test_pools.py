import pytest

from tests.scenarios.fleets import LARGE, LISTENER, QUICK, SMALL, mixed
from tests.scenarios.story import Story, fleet
from trimtab.ports import PortError


def hourly(story):
    return sum(1.9 if server.machine.offer.startswith("large") else 1.0 for server in story.alive)


def test_it_grows_by_the_cheapest_mix_and_counts_what_is_starting():
    story = mixed(96, swap={"payback": 0})
    story.run(900)
    assert story.mix() == {"large": 2, "small": 1}
    assert len(story.launched) == 3
    assert story.world.listener.shares == {"large": 80, "small": 16}


def test_it_shrinks_the_worst_value_first_and_never_below_the_need():
    story = mixed(136, swap={"payback": 0})
    story.run(600)
    assert story.mix() == {"large": 3, "small": 1}
    story.load = 110
    story.run(600)
    assert story.mix() == {"large": 3}
    story.load = 81
    story.run(600)
    assert story.mix() == {"large": 3}


def test_a_weight_is_zero_before_its_last_replica_leaves(monkeypatch):
    def refuse(weights):
        raise PortError("throttled")

    story = mixed(136, swap={"payback": 0})
    story.run(600)
    story.load = 110
    with monkeypatch.context() as patch:
        patch.setattr(story.world.listener, "weigh", refuse)
        story.run(600)
    assert len(story.router.registered) == 4
    story.run(120)
    assert story.world.listener.shares == {"large": 120, "small": 0}
    assert len(story.alive) == 3


def test_a_refusal_moves_to_the_next_pool_and_the_cheaper_one_is_swapped_back_in():
    story = mixed(160)
    story.cloud.room["large"] = 0
    story.run(300)
    assert story.mix() == {"small": 10}
    del story.cloud.room["large"]
    for _ in range(120):
        story.run()
        assert sum(story.world.listener.shares.values()) >= 160
    assert story.mix() == {"large": 4}
    assert story.said("swap")


def test_a_swap_of_more_replicas_than_may_start_at_once_buys_each_one_once():
    story = mixed(160, small={"price": 0.1}, launch={"in_flight": 3})
    story.cloud.room["small"] = 0
    story.run(600)
    assert story.mix() == {"large": 4}
    del story.cloud.room["small"]
    story.run(3600)
    assert story.mix() == {"small": 10}
    assert len(story.launched) == 14


def test_no_swap_is_made_that_would_not_repay_its_boot():
    story = mixed(160, swap={"payback": "1m"})
    story.cloud.room["large"] = 0
    story.run(300)
    del story.cloud.room["large"]
    story.run(1800)
    assert story.mix() == {"small": 10}


def test_a_pools_own_bounds_hold():
    story = mixed(200, large={"max": 2}, small={"min": 3})
    story.run(900)
    assert story.mix() == {"large": 2, "small": 8}
    story.load = 1
    story.run(900)
    assert story.mix() == {"small": 3}


def test_the_cost_cap_is_never_passed_and_is_reported():
    story = mixed(1000, max_hourly_cost=7)
    for _ in range(60):
        story.run()
        assert hourly(story) <= 7
    assert story.mix() == {"large": 3, "small": 1}
    assert "cost cap" in story.decisions[-1].summary
    story.edit(max_hourly_cost=3)
    story.run(300)
    assert 0 < hourly(story) <= 3


def test_behind_one_unweighted_group_every_replica_counts_as_the_weakest():
    story = Story(load=160, pools={"large": LARGE | {"max": 2}, "small": SMALL}, **QUICK)
    story.run(900)
    assert sum(story.mix().values()) == 10
    assert "weakest" in story.decisions[-1].summary


def test_behind_one_unweighted_group_a_fleet_of_the_best_pool_counts_in_full():
    story = Story(load=160, pools={"large": LARGE, "small": SMALL}, **QUICK)
    story.run(900)
    assert story.mix() == {"large": 4}


def test_an_objective_sizes_a_mixed_fleet_in_slots():
    story = mixed(200, signals=[{"scrape": "vllm", "objective": {"slots": 16}}])
    story.world.metrics.read = lambda server, scrape: server.reading._replace(waiting=0)
    story.run(3600)
    assert 200 < sum(story.world.listener.shares.values()) <= 260


def test_an_outage_holds_a_mixed_fleet():
    story = mixed(136)
    story.run(900)
    before = list(story.alive)
    story.world.metrics.reachable = False
    story.run(1800)
    assert story.alive == before


@pytest.mark.parametrize(
    ("accelerator", "capacity"), [("A100", 10), ("a100:1", 10), ("A100:8", 70), ("A100:4", 40), ("H100", 2)]
)
def test_capacity_by_accelerator_goes_by_type_and_count(accelerator, capacity):
    settings = fleet(
        capacities={"A100:8": 70, "A100": 10, "L4": 2}, pools={"gpu": {"accelerator": accelerator}}
    )
    assert settings.offers[0].capacity == capacity


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"pools": {"a": {}, "b": SMALL}, "compute": None}, "has no price"),
        ({"pools": {"a": {"cpu": 2}}}, "not a setting of ec2"),
        ({"pools": {"a": {"capacity": 0}}}, "greater than 0"),
        ({"pools": {"a": LARGE}, "traffic": LISTENER}, "target_group of its own"),
        ({"pools": {"a": LARGE}, "compute": {"asg": {"name": "chat"}}}, "pools need ec2"),
        ({"max_hourly_cost": 5}, "needs a price"),
    ],
)
def test_pools_that_cannot_work_are_refused(settings, fix):
    with pytest.raises(ValueError, match=fix):
        fleet(**settings)


def test_behind_one_unweighted_group_a_large_replica_that_counts_as_small_is_swapped_for_one():
    story = Story(load=48, pools={"large": LARGE, "small": SMALL}, **QUICK)
    story.run(3600)
    assert story.mix() in ({"small": 3}, {"large": 2})


def test_small_replicas_that_fill_max_give_way_to_larger_ones():
    story = mixed(80, small={"price": 0.1}, replicas={"max": 5})
    story.run(600)
    assert story.mix() == {"small": 5}
    story.load = 170
    story.run(900)
    assert story.mix() == {"large": 4, "small": 1}


def test_no_larger_replica_is_launched_while_listings_settle():
    story = mixed(80, small={"price": 0.1}, replicas={"max": 5})
    story.run(600)
    story.entry.state, story.load = None, 170
    story.run(285)
    assert len(story.launched) == 5
    story.run(900)
    assert story.mix() == {"large": 4, "small": 1}
