"""What any release stored opens, whole, today."""

import json
import re
import zlib
from dataclasses import replace
from pathlib import Path

import pytest

from tests.formats.capture import KINDS, plain
from tests.scenarios.served import LATENCY, Served, promising
from trimtab.model.codec import FORMAT, decode
from trimtab.model.config.fleet import Fleet
from trimtab.model.observation import Reading
from trimtab.model.overrides import Overrides
from trimtab.policy.decide import decide

every_format = pytest.mark.parametrize("version", range(1, FORMAT + 1))


def opened(version):
    for line in Path(__file__).with_name(f"{version}.jsonl").read_text().splitlines():
        kind, body = json.loads(line).values()
        yield kind, body, decode(KINDS[kind], zlib.compress(json.dumps(body).encode()), version)


def lost(old, new, place=""):
    """Every value of `old` that is not in `new`. Later releases may add fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [each for key in old for each in lost(old[key], new.get(key, "absent"), f"{place}.{key}")]
    if isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        return [each for n, value in enumerate(old) for each in lost(value, new[n], f"{place}[{n}]")]
    return [] if old == new else [place]


@every_format
def test_every_stored_value_survives(version):
    items = list(opened(version))
    assert {kind for kind, _, _ in items} == set(KINDS)
    for kind, body, value in items:
        assert lost(body, plain(kind, value)) == []


@every_format
def test_a_tick_goes_on_from_a_stored_state_and_replaces_nothing(version):
    items = list(opened(version))
    specs, states, records = (
        [value for kind, _, value in items if kind == each] for each in ("spec", "state", "record")
    )
    for spec, state, record in zip(specs, states, records, strict=True):
        again = decide(spec, record.before, record.observation).state
        assert [(r.id, r.phase, r.offer) for r in again.replicas] == [
            (r.id, r.phase, r.offer) for r in state.replicas
        ]


def test_a_fleet_of_the_first_release_gains_a_warm_pool_and_keeps_its_versions():
    items = list(opened(1))
    specs, states = ([value for kind, _, value in items if kind == each] for each in ("spec", "state"))
    on_ec2 = [(spec, state) for spec, state in zip(specs, states, strict=True) if spec.fleet.compute.ec2]
    assert on_ec2
    for spec, state in on_ec2:
        file = spec.fleet.model_dump()
        # The first release refuses keys that it does not know.
        assert not re.search("warm_pool|reservation|instance_types|max_unavailable|when_scarce", str(file))
        assert (state.parked, state.reservations, state.refused_at) == ((), (), {})
        edited = Fleet.model_validate(file | {"warm_pool": {"max": 2}})
        assert [offer.key for offer in edited.offers] == [offer.key for offer in state.rollout.current]


def resumed():
    """The first release's fleet with an objective, 15 s after its last tick. It had watched 15 minutes of traffic."""
    items = list(opened(1))
    specs, states = ([value for kind, _, value in items if kind == each] for each in ("spec", "state"))
    ((spec, state),) = (pair for pair in zip(specs, states, strict=True) if pair[1].sizing.learned)
    story = Served(8, serving=2, start=state.ticked_at + 15)
    story.entry.spec, story.entry.state = replace(spec, overrides=Overrides()), state
    return story, state.sizing.learned["vllm"]


def test_an_objective_goes_on_with_what_the_first_release_had_learned():
    story, old = resumed()
    story.world.metrics.read = lambda server, scrape: Reading(20.0)
    assert story.run(60) == [old.wanted] * 4
    new = story.state.sizing.learned["vllm"]
    assert (new.watched_since, new.forecaster.seen_s) == (old.watched_since, old.forecaster.seen_s + 60)
    assert new.margin.seen_s == old.margin.seen_s + 60
    assert new.forecaster.fit.checked_s > old.forecaster.fit.checked_s > 0
    assert not story.said("objective_restarted")


def test_an_edit_to_a_latency_objective_says_once_that_it_starts_again_and_removes_nothing_meanwhile():
    story, old = resumed()
    story.edit(signals=promising(**LATENCY))
    assert min(story.run(120)) >= old.wanted
    (text,) = story.said("objective_restarted")
    assert "learned again" in text
    assert story.state.sizing.learned["vllm"].forecaster.seen_s <= 120
