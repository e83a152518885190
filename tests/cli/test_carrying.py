"""What the commands say about replicas that do not carry, that cut requests, or that are not ours."""

from dataclasses import replace
from typing import get_args

import pytest

from tests.cli.simulated import data, line, shown
from tests.scenarios.fleets import GROUP_KINDS
from tests.scenarios.story import Story
from trimtab.cli.views.carrying import SUPERSEDED
from trimtab.cli.views.cuts import in_all
from trimtab.model.observation import Reading, Route
from trimtab.model.replica import Superseded
from trimtab.model.state import Setback
from trimtab.sim.fakes.cloud import SimCompute


def steady(serving=3, **settings):
    story = Story(serving=serving, load=20 * serving, **settings)
    story.run(45)
    return story


def change_last(story, **changes):
    *others, last = story.state.replicas
    story.entry.state = replace(story.state, replicas=(*others, replace(last, **changes)))
    return last.id


@pytest.mark.parametrize(
    ("changes", "why", "label", "words"),
    [
        ({"unused_since": 1_000_000}, "joining", "Waiting", "waiting for the router"),
        ({"held_back": True}, "held_back", "Waiting", "blue-green"),
        ({"unused_since": 1_000_000, "returning": True}, "returning", "Waiting", "from standby"),
        ({"unused_since": 1_000_015, "failing_since": 1_000_015}, "failing", "Unused", "health checks"),
        ({"unused_since": 1_000_015}, "unrouted", "Unused", "not used by the router"),
        ({"unused_since": 1_000_015, "flat_since": 990_000}, "hung", "Hung", "no progress"),
    ],
)
def test_status_says_why_a_serving_replica_does_not_carry(changes, why, label, words):
    story = steady(serving=14)
    name = change_last(story, **changes)
    text = shown(story, "status", "chat")
    assert line(text, "Replicas") == "14 active; 13 carrying"
    assert line(text, label).startswith(name)
    assert words in line(text, label)
    assert text.count(name) == 2  # it is also in the table, which has no room for all
    assert [each["not_carrying"] for each in data(story, "status", "chat")["replicas"]] == [None] * 13 + [why]


def test_a_replica_that_the_router_rejects_is_unused_and_then_superseded():
    story = steady()
    routes, name = story.router.routes, story.servers[0].id
    story.router.routes = lambda targets: {**routes(targets), name: Route.UNHEALTHY}
    story.run(180)
    text = shown(story, "status", "chat")
    assert line(text, "Unused") == f"{name}: found unhealthy by the router (3m)"
    assert line(text, "Superseded") == f"{name}: {SUPERSEDED['unrouted']}"
    assert "Mismatch" not in text
    assert set(SUPERSEDED) == set(get_args(Superseded))


def test_the_last_replica_that_carries_is_not_drained_while_another_waits_for_the_router():
    story = steady(serving=2)
    change_last(story, unused_since=1_000_000)
    assert "only replica that carries" in shown(story, "drain", "chat", story.servers[0].id, exits=2)


@pytest.mark.parametrize(("kind", "words"), [("crash", "failed in service"), ("advised", "recommendation")])
def test_a_setback_that_is_no_refusal_is_not_called_one(kind, words):
    story, now = steady(), 1_000_000
    story.entry.state = replace(
        story.state, setbacks=(Setback(kind, "", "X", "y", now, now, 1, 600, now + 600),)
    )
    assert words in line(shown(story, "status", "chat"), "Setback")


@pytest.mark.parametrize(("reading", "cut", "words"), [(7, 7, "7 requests"), (None, None, "no reading")])
def test_the_requests_on_a_replica_that_aws_stopped_are_shown_or_unknown(reading, cut, words):
    story = steady(mode="shadow")  # nothing is launched, so the tick that counts them changes nothing else
    story.load, story.servers[0].reading = None, Reading(reading)
    story.run()
    story.cloud.terminate(story.servers[0])
    story.run(45)
    assert words in shown(story, "history", "chat")
    assert ("7 requests" if cut else "an unknown number") in line(shown(story, "status", "chat"), "Cut")
    assert [each["requests_cut"] for each in data(story, "status", "chat")["recent_cuts"]] == [cut]
    assert [each["requests_cut"] for each in data(story, "why", "chat", "--at", "45s")["leaving"]] == [cut]
    values = {each["name"]: each["value"] for each in data(story, "metrics", "chat")["samples"]}
    assert (values["trimtab_requests_cut_total"], values["trimtab_cuts_unknown_total"]) == (cut or 0, not cut)


def test_a_machine_that_someone_put_in_standby_cut_nothing():
    story = steady(**GROUP_KINDS["asg"])
    story.group.withdraw(story.servers[0], True)
    story.run()
    assert data(story, "status", "chat")["recent_cuts"] == []
    assert line(shown(story, "why", "chat"), "Leaving").endswith("left running in standby")


def test_a_sum_of_cuts_is_never_a_zero_that_was_not_seen():
    assert in_all([0, 0]) == "0 in all"
    assert in_all([0, None]) == "not known for 1 of the 2 replicas"
    assert in_all([4, None]) == "at least 4 in all, and not known for 1 of the 2 replicas"


def test_machines_of_another_stack_are_shown_and_history_tells_of_them_once(monkeypatch):
    listing = SimCompute.listing
    monkeypatch.setattr(SimCompute, "listing", lambda self: replace(listing(self), foreign=("i-0other",)))
    story = Story(serving=1, load=50, boot_s=30)
    story.run(90)
    assert line(shown(story, "status", "chat"), "Foreign").startswith("i-0other: ")
    check = data(story, "doctor", "chat")["checks"]["ownership"]
    assert (check["status"], "i-0other" in check["detail"]) == ("warn", True)
    history = shown(story, "history", "chat")
    assert history.count("i-0other") == 1 < len(history.splitlines())


def test_a_groups_obstacle_is_shown_once_fails_doctor_and_refuses_a_drain():
    story, obstacle = steady(**GROUP_KINDS["service"]), "the service uses ECS's own blue/green"
    story.group.set(obstacle=obstacle)
    story.run()
    text = shown(story, "status", "chat")
    assert line(text, "Obstacle").startswith(obstacle)
    assert text.count(obstacle) == 1
    assert obstacle in shown(story, "doctor", "chat", exits=1)
    assert obstacle in shown(story, "drain", "chat", story.servers[0].id, exits=2)
