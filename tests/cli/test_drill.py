import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.faults.guard_removals import take_silence_for_zero
from trimtab.cli.main import main
from trimtab.sim.drill.script import RESERVATION_EVENTS, WARM_EVENTS

EXAMPLES = sorted((Path(__file__).parents[2] / "infra").glob("examples/*/fleet.yaml"))


@pytest.mark.parametrize("file", EXAMPLES, ids=lambda path: path.parent.name)
def test_the_examples_come_through_a_drill(file):
    result = CliRunner().invoke(main, ["drill", str(file), "--histories", "3", "--json"])
    assert result.exit_code == 0, result.output
    assert sum(json.loads(result.stdout)["events"].values()) >= 120


def test_a_broken_guarantee_is_shown_with_the_events_that_break_it(monkeypatch, tmp_path):
    take_silence_for_zero(monkeypatch)
    file = tmp_path / "chat.yaml"
    file.write_text(
        "name: chat\nreplicas: {max: 8}\nscale_down: {window: 0}\nsignals: [{scrape: vllm, target: 25}]"
    )
    result = CliRunner().invoke(main, ["drill", str(file), "--histories", "10"])
    assert result.exit_code == 1
    assert "BROKEN  nothing shrinks while blind" in result.stdout
    assert "set_blind(True)" in result.stdout


def test_a_large_fleet_is_drilled_small_and_says_so(tmp_path):
    file = tmp_path / "chat.yaml"
    file.write_text("name: chat\nreplicas: {min: 500, max: 2000}\nsignals: [{scrape: vllm, target: 25}]")
    result = CliRunner().invoke(main, ["drill", str(file), "--histories", "2"])
    assert result.exit_code == 0, result.output
    assert "lowered to 6" in result.stderr


def test_a_file_with_a_warm_pool_and_reservations_meets_their_faults(tmp_path):
    file = tmp_path / "chat.yaml"
    file.write_text(
        "name: chat\nreplicas: {max: 4}\nsignals: [{scrape: vllm, target: 25}]\ninterval: 1m\n"
        "instance_types: [g6e.xlarge, g5.xlarge]\npools: {g6e.xlarge: {reservations: cr-0abc}}\n"
        "warm_pool: {min: 1, max: 2}\nrollout: {max_unavailable: 1}\n"
    )
    result = CliRunner().invoke(main, ["drill", str(file), "--histories", "2", "--json"])
    assert result.exit_code == 0, result.output
    played = json.loads(result.stdout)["events"].keys()
    assert played & WARM_EVENTS.keys()
    assert played & RESERVATION_EVENTS.keys()
