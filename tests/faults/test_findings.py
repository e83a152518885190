"""Histories that once broke a guarantee. Each is stored whole, because a seed changes meaning with the generator."""

import json
import re
from pathlib import Path

import pytest

from trimtab.model.config.fleet import Fleet
from trimtab.sim.drill.script import EVENTS, Event, play

FINDINGS = [json.loads(line) for line in Path(__file__).with_name("findings.jsonl").read_text().splitlines()]


def parsed(events):
    """The events from the text that the soak prints."""
    for name, inside in re.findall(r"(\w+)\((.*?)\)", events):
        words = inside.split(", ") if inside else []
        known = [{str(value): value for value in values} for values in EVENTS[name]]
        yield Event(name, tuple(values[word] for values, word in zip(known, words, strict=True)))


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda finding: finding["expected"])
def test_a_history_that_a_soak_found(finding):
    assert play(Fleet.model_validate(finding["fleet"]), list(parsed(finding["events"]))) is None
