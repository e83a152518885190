import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from trimtab.cli.main import COMMANDS, main
from trimtab.cli.output import console

SMALL = "name: chat\nreplicas: {max: 5}\nsignals: [{scrape: vllm, target: 25}]\n"


def validate(tmp_path, text, *options):
    (tmp_path / "f.yaml").write_text(text)
    return CliRunner().invoke(main, ["validate", str(tmp_path / "f.yaml"), *options])


def test_help_imports_no_large_library():
    code = "import sys; from trimtab.cli.main import main; main(['-h'], standalone_mode=False); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "validate" in words
    assert not {"pydantic", "boto3", "rich"} & set(words)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_shows_an_example(name):
    result = CliRunner().invoke(main, [name, "--help"])
    assert result.exit_code == 0
    assert f"trimtab {name}" in result.stdout.partition("Example")[2]


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "agent"])
def test_every_command_can_print_json(name):
    command = main.get_command(None, name)
    for each in getattr(command, "commands", {name: command}).values():
        assert "--json" in [option for parameter in each.params for option in parameter.opts]


def test_a_mistyped_command_suggests_the_near_one():
    result = CliRunner().invoke(main, ["stauts"])
    assert result.exit_code == 2
    assert "Did you mean 'status'?" in result.stderr


def test_an_unexpected_error_is_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("trimtab.cli.commands.validate.read_fleet", lambda _: 1 / 0)
    result = validate(tmp_path, SMALL)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "ZeroDivisionError" in result.stderr


def test_printed_text_is_neither_markup_nor_a_terminal_command(capsys):
    console().print("[/red] :smile: \x1b[2J")
    assert capsys.readouterr().out == "[/red] :smile: \\x1b[2J\n"


def test_validate_fills_in_defaults_for_programs_and_for_people(tmp_path):
    assert json.loads(validate(tmp_path, SMALL, "--json").stdout)["scale_down"]["window"] == 300
    result = validate(tmp_path, SMALL)
    assert "startup_timeout: 20m" in result.stdout
    assert result.stderr == ""


def test_a_bad_file_exits_2_with_nothing_on_stdout(tmp_path):
    result = validate(tmp_path, SMALL + "intervall: 15s\n", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "f.yaml:4: intervall: is not a known key; did you mean `interval`?" in result.stderr


@pytest.mark.parametrize(
    ("scrape", "key"), [("busy_jobs", "drain.in_flight"), ("triton", "drain.grace_period")]
)
def test_validate_warns_when_a_drain_may_not_see_every_request(tmp_path, scrape, key):
    result = validate(tmp_path, SMALL.replace("vllm", scrape), "--json")
    assert json.loads(result.stdout)["name"] == "chat"
    assert key in result.stderr
