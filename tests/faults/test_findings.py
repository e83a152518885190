"""Histories that once broke a guarantee. Each is stored whole, because a seed changes meaning with the generator."""

import json
from pathlib import Path

import pytest

from tests.faults.event_text import parsed
from trimtab.model.config.fleet import Fleet
from trimtab.sim.drill.script import play

FINDINGS = [json.loads(line) for line in Path(__file__).with_name("findings.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("finding", FINDINGS, ids=lambda finding: finding["expected"])
def test_a_history_that_a_soak_found(finding):
    assert play(Fleet.model_validate(finding["fleet"]), list(parsed(finding["events"]))) is None
