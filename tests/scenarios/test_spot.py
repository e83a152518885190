from tests.scenarios.fleets import SPOT_POOLS, interrupt, spot_fleet


def test_the_base_is_on_demand_and_growth_buys_no_cover():
    story = spot_fleet()
    assert story.mix() == {"steady": 2, "spot": 4}
    assert len(story.launched) == 6


def test_a_base_above_the_target_is_cut_to_it():
    assert spot_fleet(load=10).mix() == {"steady": 1}


def test_interrupted_spot_is_paused_covered_and_returned_to_before_the_cover_drains():
    story = spot_fleet()
    interrupt(story)
    assert story.mix("requested") + story.mix("starting") == {"steady": 4}
    assert "3m" in story.said("spot_gap")[0]
    story.run(330)
    interrupt(story)
    first, second = 300, story.state.setbacks[0].pause_s
    assert second > first
    for _ in range(100):
        story.run()
        assert len(story.router.registered) >= 6
    assert story.mix() == {"steady": 2, "spot": 4}


def test_spares_are_spot_and_are_not_covered():
    story = spot_fleet(load=100, replicas={"max": 50, "buffer": 2}, spot={})
    assert story.mix() == {"spot": 6}
    story.cloud.room["spot"] = 0
    interrupt(story)
    story.run(900)
    assert story.mix() == {"steady": 4}


def test_without_cover_the_fleet_waits_for_spot():
    story = spot_fleet(spot={"on_demand_base": 2, "cover": False})
    story.cloud.room["spot"] = 0
    interrupt(story)
    story.run(900)
    assert story.mix() == {"steady": 2}


def test_spot_is_spread_over_pools_and_zones():
    pools = SPOT_POOLS | {"other": {"market": "spot", "price": 0.8, "instance_type": "g5.xlarge"}}
    story = spot_fleet(load=200, pools=pools, spot={})
    assert story.mix() == {"spot": 4, "other": 4}
    assert len({(r.offer, r.zone) for r in story.state.replicas}) == 4


def test_capacities_by_pool_compose_with_cover_and_max_holds():
    pools = {
        "steady": {"price": 2.0, "capacity": 50},
        "spot": {"market": "spot", "price": 0.3, "capacity": 25},
    }
    story = spot_fleet(pools=pools, traffic={}, spot={"on_demand_base": 1}, replicas={"max": 5})
    assert story.mix() == {"steady": 1, "spot": 4}
    story.cloud.room["spot"] = 0
    interrupt(story)
    story.run(900)
    assert story.mix() == {"steady": 3}


def test_a_fleet_that_falls_to_its_base_keeps_the_base_and_comes_to_rest():
    story = spot_fleet()
    story.load = 50
    story.run(1800)
    assert story.mix() == {"steady": 2}
    assert len(story.launched) == 6
