"""What any release offered is offered today. Anything may be added."""

import re

import pytest

from tests.compatibility import commands, fleet_file, imports, json_keys, runs, settings, stack
from tests.compatibility.released import RELEASES, read

every_release = pytest.mark.parametrize("release", RELEASES)


@pytest.fixture(scope="module")
def printed_keys():
    return json_keys.surface(runs.everything())


def test_the_first_release_is_recorded():
    assert "0.1.0" in RELEASES


@every_release
def test_every_name_imports_by_its_old_path_and_takes_its_old_calls(release):
    assert imports.broken(read(release, "imports")) == []


@every_release
def test_every_command_takes_its_old_arguments_and_options(release):
    assert settings.broken(read(release, "commands"), commands.surface()) == []


@every_release
def test_every_command_prints_its_old_json_keys(release, printed_keys):
    assert json_keys.broken(read(release, "json_keys"), printed_keys) == []


@every_release
def test_the_stack_keeps_its_parameters_outputs_and_logical_ids(release):
    assert settings.broken(read(release, "stack"), stack.surface(stack.template())) == []


@every_release
def test_the_fleet_file_keeps_its_keys(release):
    assert settings.broken(read(release, "fleet_file"), fleet_file.surface(fleet_file.schema())) == []


@every_release
def test_keys_are_recorded_for_every_command_that_had_json(release):
    with_json = commands.with_json(read(release, "commands"))
    assert {"status", "demand set"} <= with_json
    assert json_keys.commands_left_out(with_json, read(release, "json_keys")) == []


@every_release
def test_no_name_that_the_runs_chose_is_recorded_as_a_key(release):
    chosen = re.compile(r"\b(chat|train|web|minnow|whale|widget|rack|CPU|vllm|hpa|i-\w+)\b")
    assert [name for name in read(release, "json_keys") if chosen.search(name.partition(": ")[2])] == []
