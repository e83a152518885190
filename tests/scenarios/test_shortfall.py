"""Being short is a state, with a cause, and the fleet tries something else."""

import pytest

from tests.scenarios.fleets import GROUP_KINDS, Cluster, gauge, state_of, stopped, under_load, watch
from tests.scenarios.story import Story
from trimtab.model.facts import Notice, Woken
from trimtab.model.machine import Refusal
from trimtab.ports import LaunchRefusedError
from trimtab.sim.drill.troubles import Fault, Starts, in_bad_zone


def test_boots_that_are_on_time_are_a_shortfall_that_raises_no_gauge():
    story = Story(serving=2, load=125)
    for _ in range(20):
        story.run()
        assert str(story.state.shortfall) == "short by 3 of 5, since 3 are on the way"
        assert gauge(story.store, "short") == 0
    story.run(30)
    assert story.state.shortfall is None


@pytest.mark.parametrize("refusal", Refusal)
def test_a_refusal_is_reported_in_the_words_of_aws(refusal):
    story = Story(serving=2, load=125)
    story.cloud.refusal = LaunchRefusedError(refusal, "SomeCode", "what AWS said")
    story.run(165)
    for _ in range(60):
        story.run()
        assert gauge(story.store, "short") == 3
        assert story.state.shortfall.cause == refusal
        assert "SomeCode: what AWS said" in story.decisions[-1].summary


@pytest.mark.parametrize("kind", GROUP_KINDS)
def test_a_group_that_cannot_launch_says_why(kind, monkeypatch):
    story = Story(serving=2, load=125, **GROUP_KINDS[kind])
    monkeypatch.setattr(story.group, "converge", lambda: None)
    story.group.set(problem="no container instance has a GPU left")
    story.run(180)
    assert (gauge(story.store, "short"), gauge(story.store, "launches_failing")) == (3, 1)
    assert "no container instance has a GPU left" in story.decisions[-1].summary


def test_a_demand_fleet_that_a_limit_holds_back_is_short():
    story = Cluster(replicas={"min": 0, "max": 2})
    story.ask((5, {"GPU": 1}))
    story.run(300)
    assert (story.state.shortfall.missing, story.state.shortfall.cause) == (3, "max")


def test_a_fleet_in_shadow_mode_is_never_short():
    story = Story(serving=2, load=250, mode="shadow")
    story.run(300)
    assert story.state.shortfall is None


@pytest.mark.parametrize("fault", [Fault.REFUSES, Fault.SILENT])
@pytest.mark.parametrize("size", [1, 3])
def test_dead_replicas_are_stopped_to_make_room_under_a_cost_cap(size, fault):
    history = under_load(size, pools={"gpu": {"price": 4}}, max_hourly_cost=4 * size)
    history.break_servers(fault, "all")
    assert watch(history, 2100)[-1] == size


def test_only_one_dead_replica_an_hour_is_given_up_while_no_replacement_can_be_had():
    history = under_load(4)
    history.refuse(Refusal.CAPACITY)
    history.break_servers(Fault.REFUSES, "all")
    watch(history, 3000)
    assert len(stopped(history)) == 1


def test_the_replicas_of_a_dark_zone_are_replaced_elsewhere():
    history = under_load(6)
    history.spoil_starts(Starts.DEAD_ZONE)
    history.break_servers(Fault.SILENT, "zone")
    assert watch(history, 270)[-1] == 6
    assert not any(map(in_bad_zone, history.world.cloud.history[7:]))


def test_launches_that_are_late_in_one_zone_are_tried_in_another():
    history = under_load(2)
    history.spoil_starts(Starts.DEAD_ZONE)
    history.workload.worth = 6
    assert watch(history, 300)[-1] == 6  # the start-up timeout is 20 minutes


def test_a_pool_whose_launches_never_serve_gives_way_to_another():
    pools = {
        "cheap": {"price": 1, "instance_type": "g6.xlarge"},
        "dear": {"price": 2, "instance_type": "g5.xlarge"},
    }
    story = Story(load=50, boot_s=60, pools=pools)
    story.run(300)
    story.load = 100
    for _ in range(30):
        story.run()
        for server in story.launched[2:]:
            server.healthy = server.machine.offer.startswith("dear")
    assert story.mix() == {"cheap": 2, "dear": 2}


@pytest.mark.parametrize(
    "others", [{}, {"other": {"market": "spot", "price": 0.9, "instance_type": "g5.xlarge"}}]
)
def test_standing_advice_replaces_each_replica_once(others):
    history = under_load(4, pools={"risky": {"market": "spot", "price": 0.4}} | others)
    history.advise(True)
    assert min(watch(history, 3 * 3600)) >= 4
    assert len(history.world.cloud.history) <= 1 + 8


def test_advice_does_not_take_a_replica_out_before_its_replacement_carries():
    story = Story(serving=2, load=50, replicas={"max": 2})
    story.run(30)
    for server in story.servers:
        story.tick(Notice(story.world.now, server.id, "rebalance"))
    for _ in range(40):
        story.run()
        assert len(story.router.registered) >= 2
    assert [server for server, _, _ in story.stops] == story.servers


def test_a_woken_fleet_whose_starts_fail_goes_back_to_zero_once_nobody_asks():
    story = Story(
        replicas={"min": 0, "max": 4}, zero={"wake_on": ["command"]}, startup_timeout="5m", boot_s=10**6
    )
    story.tick(Woken(story.world.now, "a test"))
    story.run(1500)
    launched = len(story.launched)
    assert set(story.run(7200)) == {0}
    assert (len(story.launched), story.alive) == (launched, [])


def test_a_group_whose_starts_keep_failing_tries_one_at_a_time():
    history = under_load(2, startup_timeout="4m", **GROUP_KINDS["asg"])
    history.spoil_starts(Starts.NEVER_BOOT)
    history.workload.worth = 8
    watch(history, 2400)
    assert len(history.world.cloud.history) <= 1 + 2 + 6 + 10
    assert state_of(history).shortfall.cause == "starts_failing"


def test_no_swap_goes_back_to_a_pool_that_has_just_failed_to_boot():
    pools = {
        "cheap": {"price": 1, "instance_type": "g6.xlarge"},
        "dear": {"price": 2, "instance_type": "g5.xlarge"},
    }
    history = under_load(2, pools=pools)
    history.spoil_starts(Starts.DEAD_POOL)
    history.workload.worth = 6
    assert watch(history, 600)[-1] == 6
    launched = len(history.world.cloud.history)
    watch(history, 3600)
    assert len(history.world.cloud.history) == launched


def test_a_woken_fleet_whose_servers_die_young_goes_back_to_zero():
    history = under_load(0, replicas={"min": 0, "max": 4}, zero={"wake_on": ["command"]})
    history.spoil_starts(Starts.DIE_YOUNG)
    history.tick(news=Woken(history.world.now, "a test"))
    watch(history, 3600)
    assert not history.world.cloud.alive("chat")
