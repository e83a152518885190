from dataclasses import replace

import pytest

from tests.scenarios.fleets import GROUP_KINDS, Cluster, mixed
from tests.scenarios.story import Story
from trimtab.model.facts import Notice
from trimtab.model.machine import Steering
from trimtab.model.observation import Reading
from trimtab.model.overrides import Overrides, Pause, Pin


def override(story, **overrides):
    spec = story.entry.spec
    assert story.store.put_spec(replace(spec, revision=spec.revision + 1, overrides=Overrides(**overrides)))


@pytest.mark.parametrize("count", [0, 87, 89])
def test_a_pin_beats_tolerance_windows_and_blindness_and_expires(count):
    story = Story(serving=88, load=88 * 25, replicas={"max": 100})
    story.run()
    story.world.metrics.read = lambda server, scrape: Reading(None)
    override(story, pin=Pin(count, story.world.now + 60, "ana", "launch day"))
    assert set(story.run(60)) == {count}
    assert f"pinned at {count} by ana (launch day)" in story.decisions[-1].summary
    story.run()
    assert "pinned" not in story.decisions[-1].summary


def test_a_pin_that_another_limit_cuts_says_so():
    story = Story(serving=2, load=50, **GROUP_KINDS["asg"])
    story.group.set(max=4)
    override(story, pin=Pin(9, story.world.now + 60))
    assert story.run() == [4]
    assert "pinned at 9; held at the group's own maximum of 4" in story.decisions[-1].summary


@pytest.mark.parametrize("count", [1, 6])
@pytest.mark.parametrize("make", [lambda: mixed(136), Cluster], ids=["mixed", "demand"])
def test_a_pin_counts_replicas_in_any_fleet(make, count):
    story = make()
    story.run(600)
    override(story, pin=Pin(count, story.world.now + 3600))
    story.run(900)
    assert len(story.alive) == count


def test_pausing_scale_in_lets_the_fleet_grow_only():
    story = Story(serving=4, load=25)
    override(story, pause=Pause("scale_in", story.world.now + 1800))
    assert set(story.run(900)) == {4}
    story.load = 150
    assert story.run() == [6]


def test_pausing_everything_halts_even_a_drain_until_it_ends():
    story = Story(serving=4, load=25, scale_down={"window": 0})
    story.run(30)
    override(story, pause=Pause("all", story.world.now + 600))
    first = len(story.decisions)
    story.run(600)
    assert not story.stops
    assert not any(decision.actions for decision in story.decisions[first:])
    story.run(120)
    assert len(story.alive) == 1


@pytest.mark.parametrize("kind", [{}, *GROUP_KINDS.values()], ids=["ec2", *GROUP_KINDS])
def test_shadow_mode_decides_and_changes_nothing_and_then_starts_from_the_live_count(kind):
    story = Story(serving=6, load=250, mode="shadow", **kind)
    assert story.run(300)[-1] == 10
    story.load = 25
    story.tick(Notice(story.world.now, story.servers[0].id, "interruption"))
    assert story.run(900)[-1] == 1
    assert not any(decision.actions for decision in story.decisions)
    story.edit(mode="active")
    assert set(story.run(300)) == {6}
    assert story.run(30)[-1] == 1


def test_an_operator_drains_one_replica_and_it_is_replaced():
    story = Story(serving=3, load=75)
    story.run()
    story.tick(Notice(story.world.now, story.servers[1].id, "operator", "ana: bad GPU"))
    story.run(400)
    assert story.stops == [(story.servers[1], 0, False)]
    assert "ana: bad GPU" in story.state.gone[0].cause
    assert len(story.ids("serving")) == 3


def test_members_that_are_handed_back_in_mid_drain_count_again_and_outlast_the_next_takeover():
    story = Story(serving=3, load=75, **GROUP_KINDS["asg"])
    story.run()
    override(story, pin=Pin(1, story.world.now + 20))
    story.tick()
    assert len(story.ids("draining")) == 2
    story.edit(mode="shadow")
    story.wait(30)
    story.ports.compute(story.entry.spec).steer(Steering(3, tuple(each.id for each in story.servers), (), ()))
    story.group.set(tagged=False)
    story.run(60)
    assert len(story.ids("serving")) == 3
    story.group.set(tagged=True)
    story.edit(mode="active")
    assert set(story.run(600)) == {3}
    assert (story.stops, story.launched) == ([], [])


def test_a_hold_for_failing_health_checks_is_explained_in_shadow_mode():
    story = Story(serving=4, load=25, mode="shadow")
    story.run()
    story.load = None
    for server in story.servers:
        server.healthy = False
    assert story.run(600)[-1] == 4
    assert "most replicas fail their health check" in story.decisions[-1].summary
