"""What `status`, `why`, `history`, `doctor` and the metrics say about an objective."""

import math
from dataclasses import replace

import pytest

from tests.cli.simulated import data, line, shown
from tests.scenarios.fleets import LISTENER, gauge
from tests.scenarios.served import LATENCY, Served, promising
from tests.scenarios.story import TARGET_GROUP, Story
from trimtab.model.config.objective import Objective
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.objective import explain
from trimtab.policy.sizing.objective.plan import YOUNG_S

both = pytest.mark.parametrize("command", ["status", "why"])


def objective(story, command="status", *options):
    (found,) = data(story, command, "chat", *options)["objectives"]
    return found


def check(story):
    return data(story, "doctor", "chat")["checks"].get("objective")


@pytest.fixture(scope="module")
def steady():
    story = Served(3, serving=2, replicas={"min": 2, "max": 2})
    story.run(900)
    return story


@pytest.fixture(scope="module")
def mixed():
    pools = {name: {"min": 1, "price": 1, "target_group": TARGET_GROUP + name[0]} for name in ("a", "b")}
    pools["a"]["instance_type"] = "g6e.xlarge"
    engines = {"a": "8b-l4,speed=2.5", "b": "8b-l4,kv_tokens=12000"}
    story = Served(3, engines=engines, pools=pools, traffic=LISTENER, replicas={"min": 2, "max": 10})
    story.run(1200)
    return story


@both
def test_a_latency_fleet_shows_its_capacity_its_latency_and_its_allowance_once(steady, command):
    text, found = shown(steady, command, "chat"), objective(steady, command)
    (pool,) = found["capacity"]["pools"]
    # The two replicas carry 3 requests a second between them, and a step takes 30 ms or more.
    assert pool["sustains"] > 1.5
    assert 0.03 < found["latency"]["tpot"]["mean_s"] < found["latency"]["ttft"]["mean_s"] < 1
    assert (
        line(text, "Sustains") == f"a replica sustains {pool['sustains']:.3g} requests/s, limited by compute"
    )
    assert f"which is {found['allowance_used']:.0%} of the 1.00% allowed" in line(text, "Allowance")
    assert [text.count(each) for each in ("sustains", "ttft of 2.5s", "tpot of 100ms", "allowed")] == [1] * 4
    assert (check(steady)["status"], gauge(steady.store, "out_of_reach")) == ("ok", 0)


def test_figures_that_change_at_every_tick_add_nothing_to_the_history(steady):
    assert len({each.summary for each in steady.decisions}) > 30
    assert sum(each.eventful for each in steady.store.digests("chat", 0, math.inf)) == 1
    (told,) = shown(steady, "history", "chat").splitlines()
    assert "allowed" not in told


def test_why_shows_what_was_known_at_its_tick_and_that_a_new_fleet_is_still_learning(steady):
    first = ("--at", "1970-01-01")
    assert line(shown(steady, "why", "chat", *first), "Sustains").startswith("still learning")
    found = objective(steady, "why", *first)
    assert (found["learning"], found["capacity"]["pools"], found["allowance_used"]) == (True, [], None)
    assert found["latency"]["ttft"]["mean_s"] is None


def test_a_low_rate_of_requests_is_not_rounded_to_nothing():
    story = Served(0.03, serving=1)
    story.run(3600)
    assert 0 < float(line(shown(story, "status", "chat"), "Reason").split("; ")[1].split()[0]) < 0.1
    assert not any("0.0 " in text for text in story.said("objective")[-100:])


def test_a_fleet_that_has_never_ticked_claims_nothing():
    story = Served(3)
    assert "has watched none" in line(shown(story, "status", "chat"), "Learning")
    assert check(story)["status"] == "unchecked"


@both
def test_the_lines_stay_after_a_tick_that_closely_follows_another(command):
    story = Served(3, serving=2)
    story.run(120)
    story.tick()
    story.world.now += 2
    assert not any(reason.code == "learned_capacity" for reason in story.tick().decision.reasons)
    assert "limited by" in line(shown(story, command, "chat"), "Sustains")


@both
def test_pools_that_differ_each_show_what_they_sustain_and_what_limits_them(mixed, command):
    pools = {each["pool"]: each for each in objective(mixed, command)["capacity"]["pools"]}
    fast, cramped = pools["a"], pools["b"]
    assert (fast["limited_by"], cramped["limited_by"]) == ("compute", "KV cache")
    assert fast["sustains"] > 2 * cramped["sustains"]
    assert (
        f"of pool b sustains {cramped['sustains']:.3g} requests/s, limited by KV cache, "
        f"and counts as a capacity of {cramped['weight']:g}"
    ) in shown(mixed, command, "chat")


def test_a_learned_capacity_is_given_with_what_one_unit_of_it_sustains(mixed):
    reference = objective(mixed)["capacity"]["reference"]
    assert line(shown(mixed, "status", "chat"), "Capacity").endswith(f"sustains {reference:.3g} requests/s")


def test_versions_that_differ_are_named_and_the_reason_stays_short_however_many_there_are(steady):
    learned, trail = steady.state.sizing.learned["vllm"], Trail()
    (profile,) = learned.profiles.values()
    many = {f"default/v{n}": replace(profile, weight=1 + n / 10) for n in range(100)}
    explain._note_capacity(Objective(**LATENCY), replace(learned, profiles=many), trail)
    (text,) = (reason.text for reason in trail.reasons)
    assert text.startswith("a replica at version v0 sustains")
    assert text.endswith("and 95 more")


@pytest.mark.parametrize(
    ("limit", "traffic", "remedy"),
    [
        ("ttft", {"rate": 0.2, "prompt": 20_000}, "shorten the prompts"),
        ("tpot", {"rate": 1, "signals": promising(tpot="25ms")}, "a smaller model"),
    ],
)
def test_a_limit_that_more_replicas_cannot_keep_reaches_status_why_doctor_and_the_metrics(
    limit, traffic, remedy
):
    story = Served(serving=3, **traffic)
    story.run(1800)
    for command in ("status", "why"):
        text = shown(story, command, "chat")
        assert line(text, "Too slow").startswith(f"more replicas cannot help with the {limit}")
        assert (text.count("cannot help"), remedy in text) == (1, True)
        assert objective(story, command)["latency"][limit]["out_of_reach"]
    assert (check(story)["status"], remedy in check(story)["fix"]) == ("warn", True)
    assert gauge(story.store, "out_of_reach") == 1


def test_doctor_warns_of_an_overspent_allowance_once_the_fleet_is_no_longer_learning():
    story = Story(serving=1, load=40, signals=promising(slots=32), replicas={"max": 1}, interval="60s")
    verdicts = []
    for _ in range(2):
        for _ in range(YOUNG_S // 110):
            story.tick()
            story.world.now += 60
        verdicts.append(data(story, "doctor", "chat", exits=1)["checks"]["objective"]["status"])
    assert verdicts == ["ok", "warn"]
    found = objective(story)
    assert (found["learning"], found["capacity"], found["latency"]) == (False, None, {})
    assert gauge(story.store, "allowance_used") == found["allowance_used"] > 1


def test_a_fleet_with_a_target_has_no_such_lines():
    story = Story(serving=2, load=40)
    story.run(30)
    assert (data(story, "status", "chat")["objectives"], check(story)) == ([], None)
    assert "Learning" not in shown(story, "status", "chat")
