import math
from dataclasses import replace

import pytest

from tests.scenarios.fleets import GROUP_KINDS
from tests.scenarios.story import Story
from trimtab.model.observation import Reading

every_kind = pytest.mark.parametrize("kind", GROUP_KINDS.values(), ids=GROUP_KINDS)


@every_kind
def test_a_group_grows_and_comes_back_with_nothing_cut(kind):
    story = Story(serving=2, load=200, **kind)
    story.run(600)
    assert len(story.ids("serving")) == story.group.settings.desired == 8
    assert 300 <= min(story.state.boots_s) <= 330
    story.load = 50
    story.run(1500)
    assert len(story.alive) == story.group.settings.desired == 2
    assert len(story.launched) == 6
    assert {(cut, routed) for _, cut, routed in story.stops} == {(0, False)}
    assert not story.said("overwritten")


@every_kind
def test_the_starting_and_the_idle_go_and_are_not_replaced_and_protection_is_released(kind):
    story = Story(serving=3, load=None, zones=["zone-a"], replicas={"min": 4, "max": 4}, **kind)
    for server, value in zip(story.servers, [30, 12, 0], strict=True):
        server.reading = Reading(value)
    story.run(45)
    story.edit(replicas={"max": 2})
    story.run(120)
    assert not story.group.protected
    story.run(900)
    assert story.alive == story.servers[:2]
    assert len(story.launched) == 1


@pytest.mark.parametrize("kind", ["service-we-route", "asg", "asg-we-route"])
def test_a_busy_victim_is_not_let_go_and_can_be_called_back(kind):
    story = Story(serving=3, load=None, scale_down={"window": 0}, **GROUP_KINDS[kind])
    for server in story.servers:
        server.reading = Reading(5)
    story.run(300)
    assert len(story.router.registered) == 1
    story.load = 75
    story.run(60)
    assert len(story.router.registered) == story.group.settings.desired == 3
    assert not story.stops
    assert not story.launched


@every_kind
def test_an_unhealthy_member_is_replaced(kind):
    story = Story(serving=4, load=100, **kind)
    story.run()
    story.servers[2].healthy = False
    story.run(1500)
    assert [server for server, _, _ in story.stops] == [story.servers[2]]
    assert len(story.launched) == 1
    assert len(story.ids("serving")) == 4


@every_kind
def test_a_count_that_something_else_set_is_restored_and_repeats_are_reported(kind):
    story = Story(serving=12, load=300, **kind)
    story.run(30)
    for times, count in enumerate([2, 20], start=1):
        story.group.set(desired=count)
        assert story.run() == [12]
        assert story.group.settings.desired == 12
        assert len(story.said("overwritten")) == times
        assert bool(story.said("second_writer")) == (times == 2)


def test_members_that_another_writer_added_are_drained_not_dropped():
    story = Story(serving=2, load=50, **GROUP_KINDS["asg"])
    story.run()
    story.group.set(desired=5)
    story.wait(5)
    story.run(120)
    assert story.alive == story.servers


@every_kind
def test_an_untagged_group_is_left_alone(kind):
    story = Story(serving=2, load=200, **kind)
    story.group.set(tagged=False)
    story.servers[0].healthy = False
    story.run(600)
    assert not any(decision.actions for decision in story.decisions)
    assert "lacks the tag" in story.decisions[-1].summary


def test_nothing_shrinks_during_a_deployment_but_the_service_may_grow():
    story = Story(serving=4, load=25, **GROUP_KINDS["service"])
    story.group.set(deploying=True)
    for _ in range(4):
        story.cloud.add("chat", "zone-a", boot_s=0)
    assert set(story.run(900)) == {4}
    assert not story.ids("draining")
    story.load = 150
    story.run()
    assert story.group.settings.desired == 6


def test_the_groups_own_bounds_hold():
    story = Story(serving=4, load=500, boot_s=15, **GROUP_KINDS["asg"])
    story.group.set(min=3, max=6)
    assert max(story.run(300)) == 6
    story.load = 0
    assert story.run(900)[-1] == len(story.alive) == 3


def test_an_instance_that_someone_put_in_standby_is_not_ours_to_stop():
    story = Story(serving=3, load=75, **GROUP_KINDS["asg"])
    story.run()
    story.group.withdraw(story.servers[0], True)
    story.run(1800)
    assert story.servers[0].machine.withdrawn
    assert not story.stops


@every_kind
def test_a_retiring_group_is_emptied_and_forgotten(kind):
    story = Story(serving=3, load=60, **kind)
    story.run()
    story.store.put_spec(replace(story.entry.spec, revision=2, retiring=True))
    story.run(1200)
    assert not story.alive
    assert story.store.load("chat") is None


@pytest.mark.parametrize(("slow_s", "launched"), [(60, 0), (900, 2)])
def test_instances_that_are_slow_to_leave_standby_keep_their_places_for_a_while(
    slow_s, launched, monkeypatch
):
    story = Story(serving=3, load=None, scale_down={"window": 0}, **GROUP_KINDS["asg"])
    for server in story.servers:
        server.reading = Reading(5)
    story.run(60)
    story.load, withdraw = 75, story.group.withdraw
    with monkeypatch.context() as patch:
        patch.setattr(story.group, "withdraw", lambda s, out: s in story.servers or withdraw(s, out))
        story.run(slow_s)
    story.run(60)
    assert len(story.launched) == launched
    assert len(story.router.registered) == story.group.settings.desired == 3


def test_a_drain_that_a_deployment_interrupts_can_still_be_called_off():
    story = Story(serving=4, load=25, scale_down={"window": 0}, **GROUP_KINDS["service-we-route"])
    story.run(30)
    story.group.set(deploying=True)
    story.run(300)
    story.load = 100
    story.run(60)
    assert len(story.router.registered) == 4
    assert not story.launched


@pytest.mark.parametrize("kind", ["asg", "asg-we-route"])
def test_a_leaver_that_one_listing_leaves_out_is_still_stopped(kind):
    story = Story(serving=4, load=25, scale_down={"window": 0}, **GROUP_KINDS[kind])
    while not story.ids("draining"):
        story.run()
    story.cloud.listing_lag_s = 240
    story.run()
    assert not story.ids("draining")
    story.cloud.listing_lag_s = 0
    story.run(900)
    assert len(story.alive) == len(story.ids("serving")) == 1
    assert {(cut, routed) for _, cut, routed in story.stops} == {(0, False)}


def test_a_drained_member_that_comes_back_from_its_groups_warm_pool_boots_like_a_new_one():
    story = Story(serving=2, load=10, scale_down={"window": 0}, **GROUP_KINDS["asg-we-route"])
    while not story.stops:
        story.run()
    ((reused, _, _),) = story.stops
    reused.machine = reused.machine._replace(parked=True, withdrawn=False)
    story.run(60)
    story.load = 50
    story.group.set(desired=2)
    reused.machine, reused.stopped_at = reused.machine._replace(parked=False), math.inf
    reused.ready_at = story.world.now + 150
    story.run(60)
    assert story.ids("starting") == {reused.id}
    story.run(150)
    assert reused.id in story.ids("serving")
    assert not story.launched
