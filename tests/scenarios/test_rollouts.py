import pytest

from tests.scenarios.fleets import compute, started
from tests.scenarios.story import Story
from trimtab.model.codec import decode, encode
from trimtab.model.machine import Refusal
from trimtab.model.observation import Reading
from trimtab.model.state import State
from trimtab.ports import LaunchRefusedError


def of_version(story, version):
    offers = {offer.key for offer in story.state.rollout.offers if offer.settings.version == str(version)}
    return [server for server in story.alive if server.machine.offer in offers]


def run_with_a_broken_version(story, seconds):
    for _ in range(seconds // 15):
        story.run()
        for server in of_version(story, 2):
            server.healthy = False
        assert len(story.router.registered) >= 8


def test_a_rolling_update_keeps_the_target_the_surge_and_the_serving_count():
    story = started(replicas={"max": 8})
    for _ in range(80):
        assert story.run() == [8]
        assert len(story.alive) <= 10
        assert len(story.router.registered) >= 8
    assert len(of_version(story, 2)) == len(story.alive) == 8
    assert {(cut, routed) for _, cut, routed in story.stops} == {(0, False)}
    assert story.said("rollout_done")


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
def test_a_version_that_never_starts_is_halted_and_the_old_one_still_grows(strategy):
    story = started(rollout={"strategy": strategy})
    run_with_a_broken_version(story, 60)
    story.load = 250
    run_with_a_broken_version(story, 120)
    assert len(story.router.registered) == 10
    run_with_a_broken_version(story, 600)
    assert story.state.rollout.halted
    story.load = 300
    run_with_a_broken_version(story, 300)
    assert len(of_version(story, 1)) == len(story.alive) == 12
    assert decode(State, encode(State, story.state)) == story.state


def test_going_back_after_a_halt_replaces_nothing_and_a_fix_rolls_out():
    story = started()
    run_with_a_broken_version(story, 900)
    story.edit(compute=compute(1))
    story.run(300)
    assert story.alive == story.old
    assert not story.state.rollout.halted
    story.edit(compute=compute(3))
    story.run(1200)
    assert len(of_version(story, 3)) == len(story.alive) == 8


def test_going_back_halfway_replaces_only_the_new():
    story = started()
    story.run(240)
    kept = [server for server in story.old if server.id in story.ids("serving")]
    story.edit(compute=compute(1))
    story.run(1200)
    assert len(of_version(story, 1)) == len(story.alive) == 8
    assert len(set(map(id, kept)) & set(map(id, story.alive))) >= len(kept) - 2


def test_blue_green_switches_only_when_the_new_version_can_carry_the_load():
    story = started(rollout={"strategy": "blue_green"}, launch={"in_flight": 3})
    for _ in range(60):
        story.run()
        green = [server for server in of_version(story, 2) if server.id in story.router.registered]
        assert len(green) in (0, 8)
        assert len(story.router.registered) >= 8
    assert len(green) == len(story.alive) == 8


def test_a_fleet_shrinks_during_a_rollout():
    story = started(scale_down={"window": 0})
    story.run(30)
    story.load = 75
    story.run(900)
    assert len(of_version(story, 2)) == len(story.alive) == 3


def test_rolling_to_a_smaller_type_retires_by_capacity():
    signals = [{"scrape": "vllm", "target": 10}]
    story = Story(
        load=35,
        boot_s=60,
        traffic={},
        signals=signals,
        pools={"gpu": {"instance_type": "p4", "capacity": 10}},
    )
    story.run(600)
    old = list(story.alive)
    story.edit(pools={"gpu": {"instance_type": "g6", "capacity": 2}})
    for _ in range(120):
        story.run()
        assert sum(10 if s in old else 2 for s in story.alive if s.id in story.ids("serving")) >= 35
    assert len(story.alive) == 18


def test_a_new_capacity_takes_effect_at_once_and_replaces_nothing():
    story = Story(load=40, boot_s=60, scale_up={"limits": []}, pools={"gpu": {"capacity": 10}})
    story.run(600)
    story.edit(pools={"gpu": {"capacity": 2}})
    assert story.run() == [20]
    assert not story.stops


def test_naming_a_pool_or_adding_a_subnet_replaces_nothing():
    story = Story(load=100, boot_s=60)
    story.run(600)
    story.edit(pools={"main": {"subnets": ["subnet-a"]}})
    story.run(600)
    assert not story.stops
    assert story.mix() == {"main": 4}


def test_a_rollout_goes_on_after_the_state_is_lost():
    story = started()
    story.run(240)
    story.entry.state = None
    story.run(1800)
    assert len(story.alive) == 8
    assert not any(server in story.alive for server in story.old)


@pytest.mark.parametrize(("old", "new"), [("spot", "on_demand"), ("on_demand", "spot")])
def test_a_change_of_market_rolls_like_any_other(old, new):
    story = Story(load=200, boot_s=60, pools={"gpu": {"market": old}})
    story.run(600)
    story.edit(pools={"gpu": {"market": new}})
    for _ in range(80):
        story.run()
        assert 8 <= len(story.router.registered) <= len(story.alive) <= 10
    assert (len(story.launched), len(story.alive)) == (16, 8)


def test_a_smaller_type_that_cannot_carry_the_load_within_max_does_not_take_over():
    story = Story(load=200, boot_s=60, traffic={}, replicas={"max": 8}, pools={"gpu": {"capacity": 50}})
    story.run(600)
    old = list(story.alive)
    story.edit(pools={"gpu": {"instance_type": "g6", "capacity": 10}})
    for _ in range(80):
        story.run()
        assert sum(50 if s in old else 10 for s in story.alive if s.id in story.ids("serving")) >= 200
    assert "held by max" in story.decisions[-1].summary


def test_blue_green_that_the_cost_cap_has_no_room_for_waits_and_lets_blue_grow():
    story = started(rollout={"strategy": "blue_green"}, pools={"gpu": {"price": 1}}, max_hourly_cost=10)
    story.run(300)
    story.load = 250
    story.run(300)
    assert len(story.router.registered) == len(of_version(story, 1)) == 10
    assert "no room for both" in story.decisions[-1].summary


def test_a_change_to_a_pool_that_is_not_in_use_is_complete_at_once():
    pools = {"used": {"price": 1}, "spare": {"price": 9, "instance_type": "p4"}}
    story = Story(load=100, boot_s=60, pools=pools)
    story.run(300)
    story.edit(pools=pools | {"spare": {"price": 9, "instance_type": "p5"}})
    story.run(30)
    assert not story.state.rollout.previous


def test_a_halted_rollout_keeps_to_the_pools_new_bounds():
    story = started(pools={"gpu": {}})
    run_with_a_broken_version(story, 900)
    story.edit(pools={"gpu": {"max": 9}})
    story.load = 400
    story.run(600)
    assert len(story.alive) == 9


def test_requests_on_a_draining_replica_hold_off_a_shrink_and_start_no_growth():
    story = Story(load=100, boot_s=60, scale_down={"window": "30s"})
    story.run(600)
    story.edit(compute=compute(2))
    while not story.ids("draining"):
        story.run()
    story.load, leaver = None, min(story.ids("draining"))

    def carry(on_the_leaver):
        for server in story.alive:
            server.reading = Reading(on_the_leaver if server.id == leaver else 0.0)

    carry(100)
    assert set(story.run(300)) == {4}
    assert "counting 100 more on draining replicas" in story.decisions[-1].summary
    carry(500)
    assert set(story.run(60)) == {4}
    carry(1)
    assert story.run(120)[-1] == 1


@pytest.mark.parametrize("most", [20, 50])
def test_growth_that_the_new_version_took_in_a_shortage_is_not_bought_again(most):
    story = Story(load=25, replicas={"max": most}, scale_up={"limits": []})
    story.run(600)
    story.cloud.refusal = LaunchRefusedError(Refusal.CAPACITY, "InsufficientInstanceCapacity", "none")
    story.edit(compute=compute(2))
    story.run()
    story.load = 500
    story.run()
    story.cloud.refusal = None
    story.run(1200)
    assert len(of_version(story, 2)) == len(story.alive) == 20
    assert len(story.launched) <= 1 + 20 + story.entry.spec.fleet.rollout.surge
