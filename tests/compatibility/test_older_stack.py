"""The command line knows which settings the first release's stack cannot read."""

from pathlib import Path

import pytest

from tests.compatibility.test_stored_fleet import keys
from tests.scenarios.story import fleet
from trimtab.model.releases import FIRST, VERSION, unknown_to
from trimtab.sim.drill.fleets import fleet_for

RECORD = (Path(__file__).parent / "released/0.1.0/fleet_file.tsv").read_text()
RELEASED = {line.split("\t")[0].replace("[]", "") for line in RECORD.splitlines()}


def test_every_generated_fleet_with_a_newer_key_is_caught():
    caught = 0
    for each in map(fleet_for, range(300)):
        stored = each.model_dump(mode="json", exclude={"pools", "capacities"})
        if keys(stored) - RELEASED:
            caught += 1
            assert list(unknown_to(FIRST, each)), keys(stored) - RELEASED
        assert not list(unknown_to(VERSION, each))
    assert caught > 50


@pytest.mark.parametrize(
    ("signal", "places"),
    [
        ({"scrape": "vllm", "objective": {"max_queued": 0.01, "slots": 8}}, []),
        ({"scrape": "vllm", "objective": {"ttft": "2s"}}, [("signals", 0, "objective")]),
        ({"scrape": "nim", "target": 5}, [("signals", 0, "scrape")]),
    ],
)
def test_newer_objectives_and_presets_are_caught(signal, places):
    assert [place for place, _ in unknown_to(FIRST, fleet(signals=[signal]))] == places
