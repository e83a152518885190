"""Asking why and overriding, through the command line, against moto and the real tick handler."""

import json
import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.cli.driving import break_the_tick, rewrite_state, run
from tests.scenarios.story import Story
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Reading


def data(*arguments, exits=0):
    return json.loads(run(*arguments, "--json", exits=exits).stdout)


def upload(story, store, name):
    """Simulated minutes, stored as the ticks would have stored them."""
    spec = story.entry.spec
    store.put_spec(replace(spec, fleet=spec.fleet.model_copy(update={"name": name})))
    for version, (_, record, state) in enumerate(story.store._log, 1):
        assert store.commit(name, version, state, record)


@pytest.fixture(scope="module")
def night():
    """Load falls, and of the two replicas that go, one never finishes its requests."""
    start = time.time() // 60 * 60 - 3600
    story = Story(serving=3, load=75, start=start, scale_down={"window": 30}, drain={"timeout": 60})
    story.run(30)
    story.load = 15
    while not story.ids("draining"):
        story.run()
    shrank_at, stuck = story.state.ticked_at, min(story.ids("draining"))
    read = story.world.metrics.read
    story.world.metrics.read = lambda server, scrape: (
        Reading(4) if server.id == stuck else read(server, scrape)
    )
    story.run(120)
    return story, datetime.fromtimestamp(shrank_at + 2, UTC).strftime("%H:%M:%S"), stuck


def test_why_and_history_explain_a_night_even_after_the_fleet_is_deleted(store, night):
    story, clock, stuck = night
    upload(story, store, "night")
    store.remove("night")
    screen = run("why", "night", "--at", clock, "--time-zone", "UTC").stdout
    assert "UTC, the nearest tick: 2s before the time asked for" in screen
    assert "3 -> 1" in screen
    assert "vllm: 15 over 3 replicas, 5 to 5 each" in screen
    assert "4 in all" in screen
    leaving = data("why", "night", "--at", clock, "--time-zone", "UTC")["leaving"]
    assert {each["id"] == stuck: each["requests_cut"] for each in leaving} == {True: 4, False: 0}
    assert "held at 1" in run("why", "night").stdout
    changes = data("history", "night")["changes"]
    assert [(each["previous_target"], each["target"]) for each in changes[:2]] == [(None, 3), (3, 1)]
    assert len(changes) < len(story.decisions)
    assert "cutting 4 requests" in run("history", "night").stdout
    assert "no fleet named day" in run("why", "day", exits=2).stderr
    assert "not a time zone" in run("why", "night", "--time-zone", "Mars", exits=2).stderr


def test_a_tick_replays_exactly_or_with_other_settings_and_from_a_file(store, night, tmp_path):
    story, clock, _ = night
    upload(story, store, "chat")
    first = store.load("chat").spec
    store.put_spec(replace(first, revision=2, retiring=True, applied_at=time.time()))
    saved = tmp_path / "incident.json"
    replay = ("replay", "chat", "--at", clock, "--time-zone", "UTC", "--export", saved)
    assert "Replayed: exactly the same decision" in run(*replay).stdout
    assert "File exists" in run(*replay, exits=2).stderr
    offline = ("replay", saved, "--stack", "absent")
    screen = run(*offline, "--set", "scale_down.window=15m").stdout
    assert "With scale_down.window=15m: target 3, not 1" in screen
    assert "--set nope=1" in run(*offline, "--set", "nope=1", exits=2).stderr
    incident = json.loads(saved.read_text())
    incident["record"]["target"] = 2
    saved.write_text(json.dumps(incident))
    assert data(*offline, exits=1)["identical"] is False
    assert "Replayed: target 1, not 2" in run(*offline, exits=1).stdout
    saved.write_text(saved.read_text()[:200])
    assert "is damaged" in run(*offline, exits=2).stderr


def test_a_report_compares_a_shadow_fleet_with_what_ran(store):
    pools = {"gpu": {"price": 6}}
    story = Story(serving=4, load=250, start=time.time() - 3600, mode="shadow", pools=pools)
    story.run(135)
    upload(story, store, "shade")
    report = data("report", "shade", "--since", "2h")
    assert (report["counted_s"], report["under_s"], report["gap_count"]) == pytest.approx((120, 120, 1))
    assert (report["target"]["peak"], report["ran"]["peak"]) == (10, 4)
    assert report["ran"]["dollars"] == pytest.approx(4 * 6 * 120 / 3600)
    assert "Fewer ran than the target for 2m (100%)" in run("report", "shade").stdout
    assert "shadow: it decides" in run("status", "shade").stdout
    assert "shadow mode" in run("drain", "shade", story.servers[0].id, exits=2).stderr


def test_a_pin_acts_at_once_survives_apply_and_is_never_cut(aws, file):
    file.write_text(file.read_text().replace("name: chat", "name: api"))
    run("apply", file)
    assert "replicas.max is 5" in run("pin", "api", 6, exits=2).stderr
    assert data("pin", "api", 4, "--for", "2h", "--reason", "[red]day\x1b")["tick"]["target"] == 4
    who = aws.client("sts").get_caller_identity()["Arn"].rpartition(":")[2]
    file.write_text(file.read_text().replace("max: 5", "max: 3"))
    assert "trimtab unpin api" in run("apply", file, exits=2).stderr
    file.write_text(file.read_text().replace("max: 3", "max: 4"))
    assert data("apply", file)["tick"]["target"] == 4
    assert f"pinned at 4 by {who} ([red]day\\x1b), until" in run("status", "api").stdout
    assert "Short" in run("why", "api").stdout
    assert data("replay", "api")["identical"]
    assert "the pin is lifted" in run("unpin", "api").stdout
    assert data("status", "api")["pin"] is None
    assert "no pin to lift" in run("unpin", "api").stdout


def test_a_pause_holds_the_fleet_until_it_is_resumed_and_a_replica_drains_by_hand(aws, store, file):
    run("apply", file)
    run("tick", "chat")
    run("pause", exits=2)
    paused = run("pause", "--all").stdout
    assert "all changes paused by" in paused
    assert "from now)" in paused
    spec = store.load("chat").spec
    assert round((spec.overrides.pause.until - spec.applied_at) / 3600) == 1
    first, second = store.load("chat").state.replicas
    assert "trimtab resume chat" in run("drain", "chat", first.id, exits=2).stderr
    pinned = run("pin", "chat", 3)
    assert "changes nothing" in pinned.stderr
    assert len(store.load("chat").state.replicas) == 2
    run("resume", "chat")
    assert len(store.load("chat").state.replicas) == 3
    assert "no such replica" in run("drain", "chat", "i-0none", exits=2).stderr
    rewrite_state(store, replicas=(first, replace(second, protected=True)))
    assert "protected" in run("drain", "chat", second.id, exits=2).stderr
    rewrite_state(store, replicas=(replace(first, phase=Phase.SERVING), second))
    assert "nothing else would serve" in run("drain", "chat", first.id, exits=2).stderr
    assert "is to drain" in run("drain", "chat", first.id, "--reason", "bad GPU", "--force").stdout
    (drained,) = (each for each in store.load("chat").state.replicas if each.drain)
    assert (drained.id, drained.cause.endswith("(bad GPU)")) == (first.id, True)
    assert "already draining" in run("drain", "chat", first.id, exits=2).stderr
    break_the_tick(aws)
    assert "the change is stored" in run("pause", "chat", "--scale-in").stderr
    assert data("status", "chat")["pause"]["scope"] == "scale_in"
