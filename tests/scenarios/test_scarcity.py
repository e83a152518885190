from itertools import pairwise

import pytest

from tests.scenarios.story import CHAT, Story, fleet
from trimtab.model.machine import Refusal
from trimtab.ports import LaunchRefusedError

QUICK = {"scale_up": {"limits": []}, "scale_down": {"window": 0}, "boot_s": 60}
TYPES = ["g6e.xlarge", "g5.xlarge", "inf2.xlarge"]


def launches(story):
    return [(d.state.ticked_at, a.launch) for d in story.decisions for a in d.actions if a.kind == "launch"]


def test_instance_types_are_the_pools_that_could_have_been_spelled_out():
    spelled = fleet(pools={name: {"instance_type": name} for name in TYPES})
    assert fleet(instance_types=TYPES) == spelled
    assert fleet(compute={"ec2": CHAT["compute"]["ec2"] | {"instance_types": TYPES}}) == spelled
    assert fleet(instance_types=TYPES, pools={"g5.xlarge": {"max": 2}}).offers[1].max == 2


def test_types_with_no_price_are_tried_in_the_order_listed_and_after_those_with_one():
    def first_choice(**settings):
        story = Story(load=25, instance_types=TYPES, **QUICK | settings)
        story.run(15)
        return story.mix("requested")

    assert first_choice() == {"g6e.xlarge": 1}
    assert first_choice(pools={"g5.xlarge": {"price": 9}}) == {"g5.xlarge": 1}


def test_a_quota_refusal_pauses_its_family_and_each_type_then_has_a_turn():
    story = Story(load=25, instance_types=TYPES, pools={"inf2.xlarge": {"max": 0}}, **QUICK)
    story.cloud.quota = 0
    story.run(900)
    times, tried = zip(*launches(story), strict=True)
    assert min(later - earlier for earlier, later in pairwise(times)) >= 60
    assert [launch.settings.instance_type for launch in tried[:4]] == TYPES[:2] * 2


def test_another_family_is_tried_by_the_next_tick():
    story = Story(load=25, instance_types=TYPES, **QUICK)
    story.cloud.quota = 0
    story.run(30)
    assert [launch.settings.instance_type for _, launch in launches(story)] == ["g6e.xlarge", "inf2.xlarge"]


def test_what_is_missing_is_asked_for_at_a_steady_pace():
    story = Story(serving=1, load=100, **QUICK)
    story.cloud.room = {"subnet-a": 0, "subnet-b": 0}
    story.run(7200)
    times = [at for at, launch in launches(story) if launch.subnet == "subnet-a"]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert min(gaps) >= 60
    assert len(set(gaps[3:])) == 1
    assert max(gaps) <= 330


def after_a_refusal(code="InsufficientInstanceCapacity", **settings):
    story = Story(serving=2, load=100, **QUICK | settings)
    story.cloud.refusal = LaunchRefusedError(Refusal.CAPACITY, code, "no")
    story.run(30)
    story.cloud.refusal = None
    story.run(240)
    assert len(story.ids("serving")) == 4
    story.load = 25
    return story


def test_instances_that_were_hard_to_get_are_kept_for_a_bounded_time():
    story = after_a_refusal()
    story.run(885)
    assert len(story.ids("serving")) == 4
    assert "keeping 3 spare" in story.decisions[-1].summary
    story.run(120)
    assert len(story.alive) == 1


@pytest.mark.parametrize(
    "settings", [{"scale_down": {"window": 0, "when_scarce": 0}}, {"code": "InvalidSubnetID.NotFound"}]
)
def test_nothing_is_kept_if_that_is_turned_off_or_instances_were_not_lacking(settings):
    story = after_a_refusal(**settings)
    story.run(120)
    assert len(story.alive) == 1
