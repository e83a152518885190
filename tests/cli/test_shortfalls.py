"""What the commands say about a fleet that is short, or whose rollout is halted."""

from dataclasses import replace

import pytest

from tests.cli.simulated import data, line, shown
from tests.scenarios.fleets import GROUP_KINDS, TASKS, Cluster, mixed, started
from tests.scenarios.story import Story
from trimtab.cli.views.shortfall import NEXT_STEPS
from trimtab.model.machine import Refusal
from trimtab.model.shortfall import Cause
from trimtab.ports import LaunchRefusedError

WORDS = "You have requested more vCPU capacity than your limit"
QUOTA = LaunchRefusedError(Refusal.QUOTA, "VcpuLimitExceeded", WORDS)


def growing(**settings):
    return Story(serving=2, load=125, boot_s=180, scale_up={"limits": []}, **settings)


def verdict(story, exits=0):
    return data(story, "doctor", "chat", exits=exits)["checks"]["shortfall"]


@pytest.mark.parametrize("settings", [{}, {"compute": TASKS}, GROUP_KINDS["service"], GROUP_KINDS["asg"]])
def test_each_command_gives_the_amount_and_the_words_of_aws_once(settings):
    story = growing(**settings)
    story.cloud.refusal = QUOTA
    if "traffic" in settings:
        story.group.converge = lambda: None
        story.group.set(problem=WORDS)
    story.run(240)
    for command, exits in (
        (("status", "chat"), 0),
        (("status",), 0),
        (("why", "chat"), 0),
        (("doctor", "chat"), 1),
    ):
        text = shown(story, *command, exits=exits)
        assert text.count(WORDS) == text.count("by 3 of 5") == 1, text
        assert "and stuck" in text
    last = shown(story, "history", "chat").splitlines()[-1]
    assert last.count(WORDS) == last.count("by 3 of 5") == 1
    short = data(story, "status", "chat")["shortfall"]
    assert (short["missing"], short["since"], short["stuck"]) == (3, 1_000_000, True)
    assert data(story, "why", "chat")["shortfall"] == short
    assert data(story, "history", "chat")["changes"][-1]["shortfall"]["cause"] == short["cause"]
    assert (
        verdict(story, exits=1)["fix"] == short["next_step"] == line(shown(story, "status", "chat"), "Next")
    )


def test_boots_that_are_on_time_are_no_trouble_and_history_says_how_long_they_took():
    story = growing()
    assert verdict(story)["status"] == "unchecked"
    story.run(165)
    assert verdict(story)["status"] == "ok"
    assert line(shown(story, "status", "chat"), "Short").endswith("(2m45s): 3 are on the way")
    story.run(45)
    assert story.said("booted")
    assert data(story, "status", "chat")["shortfall"] is None
    history = shown(story, "history", "chat")
    assert history.endswith("no longer short, after 3m15s\n")
    assert "booting" not in history + shown(story, "why", "chat")
    story.wait(600)
    assert verdict(story)["status"] == "unchecked"
    story.run()
    assert "no tick ran for 10m15s" in shown(story, "history", "chat")


def test_doctor_only_warns_of_a_refusal_until_the_shortfall_is_stuck():
    story = growing()
    story.cloud.refusal = QUOTA
    story.run(45)
    assert verdict(story)["status"] == "warn"


def test_pools_of_different_sizes_are_short_by_a_capacity():
    story = mixed(200)
    story.run(30)
    assert line(shown(story, "status", "chat"), "Short").startswith("by a capacity of 16 of 16 since")


def test_a_fleet_that_cannot_place_its_demand_is_short_and_not_asleep():
    story = Cluster()
    story.cloud.refusal = QUOTA
    story.ask((4, {"GPU": 1}))
    story.run(60)
    text = shown(story, "status", "chat")
    assert line(text, "Short").endswith(WORDS)
    assert "asleep" not in text


def test_every_cause_that_does_not_pass_by_itself_has_a_next_step():
    assert set(Cause) - set(NEXT_STEPS) == {Cause.STARTING, Cause.SETTLING}


def test_a_stalled_rollout_reads_differently_from_one_whose_version_failed():
    story = started()
    story.cloud.refusal = QUOTA
    story.run(660)
    for command in (("status", "chat"), ("rollout", "status", "chat")):
        text = shown(story, *command)
        assert text.count("halted") == 1
        assert "still trying" in text
        assert "goes on by itself" in text
    assert data(story, "rollout", "status", "chat")["stalled"]

    failed = replace(story.state.rollout, halted="3 starts failed", stalled=False)
    story.entry.state = replace(story.state, rollout=failed)
    for command in (("status", "chat"), ("rollout", "status", "chat")):
        text = shown(story, *command)
        assert "halted, since 3 starts failed" in text
        assert "an edit of `startup_timeout`" in text
    assert not data(story, "rollout", "status", "chat")["stalled"]
