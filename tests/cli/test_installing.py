"""`trimtab deploy`, against a stand-in for SAM, and `trimtab schema`."""

import json
import os
import tomllib
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.cli.driving import run
from trimtab import assets
from trimtab.files.fleet_file import parse_fleet

SAM = """#!/bin/sh
set -e
ls template.yaml functions/tick/handler.py layers/core/Makefile layers/core/trimtab/wiring.py >/dev/null
echo "$@" >> "$SAM_LOG"
echo "$1" >> samconfig.toml
exit ${SAM_STATUS:-0}
"""
WRITTEN = """
name: 7
replicas: {min: "1", max: 5}
signals: [{scrape: vllm, target: "2.5"}]
scale_up: {tolerance: 10%, limits: [{percent: 100%, period: 1m}]}
scale_down: {window: 5m, tolerance: 0.1}
drain: {timeout: 1h30m, settle: 30}
compute: {ecs_tasks: {cluster: a, task_definition: b, cpu: 1500m, memory: 8Gi}}
schedules: [{min: 2, days: mon-fri, start: 08:00, end: 22:30, time_zone: UTC}]
"""


@pytest.fixture
def sam(tmp_path, monkeypatch):
    (tmp_path / "sam").write_text(SAM)
    (tmp_path / "sam").chmod(0o755)
    (tmp_path / "log").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SAM_LOG", str(tmp_path / "log"))
    monkeypatch.chdir(tmp_path)
    return lambda: (tmp_path / "log").read_text().splitlines()


def test_deploy_builds_a_copy_and_passes_everything_on(sam):
    run("deploy", "--vpc", "vpc-1", "--subnets", "a,b", "--region", "eu-west-1", "--", "--tags", "a=b")
    build, deploy = sam()
    assert (build, "--guided" in deploy) == ("build", False)
    assert deploy.endswith(
        '--region eu-west-1 --parameter-overrides VpcId="vpc-1" ProbeSubnets="a,b" --tags a=b'
    )


@pytest.mark.parametrize(("option", "value"), [("--strict-rights", "true"), ("--no-strict-rights", "false")])
def test_deploy_sets_strict_rights_without_asking_for_the_rest(sam, option, value):
    run("deploy", option)
    assert sam()[1].endswith(f'--no-fail-on-empty-changeset --parameter-overrides StrictRights="{value}"')


def test_a_guided_deploy_keeps_its_answers_for_the_next(sam):
    run("deploy")
    run("deploy")
    assert sam()[1].endswith("--guided")
    assert Path("trimtab.samconfig.toml").read_text().split() == ["build", "deploy"] * 2


def test_a_dry_run_or_a_wrong_parameter_runs_nothing(sam):
    assert "sam deploy --stack-name trimtab" in run("deploy", "--dry-run").stdout
    assert "VpcId" in run("deploy", "--parameter", "Readonly=true", exits=2).stderr
    assert "arm64" in run("deploy", "--parameter", "Architecture=arm", exits=2).stderr
    assert sam() == []


def test_a_failed_build_is_not_deployed(sam, monkeypatch):
    monkeypatch.setenv("SAM_STATUS", "3")
    assert "`sam build` ended with status 3" in run("deploy", exits=1).stderr
    assert sam() == ["build"]


def test_without_sam_it_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "aws-sam-cli" in run("deploy", exits=1).stderr


def test_the_wheel_carries_what_a_deploy_copies():
    build = tomllib.loads(assets.find("pyproject.toml").read_text())["tool"]["hatch"]["build"]
    assert build["targets"]["wheel"]["force-include"] == {n: f"trimtab_stack/{n}" for n in assets.STACK_FILES}


@pytest.fixture(scope="module")
def editor():
    schema = json.loads(run("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_schema_accepts_files_as_people_write_them(editor):
    files = [assets.find("infra/chat.yaml"), *assets.find("infra/examples").glob("*/fleet.yaml")]
    for text in (WRITTEN, *(file.read_text() for file in files)):
        parse_fleet(text)
        editor.validate(yaml.safe_load(text))


@pytest.mark.parametrize(
    ("old", "new"),
    [("5m", "5 mins"), ("10%", "ten"), ("settle", "setle"), ("max: 5", "max: 0"), ("30}", "601}")],
)
def test_the_schema_refuses_mistakes(editor, old, new):
    assert not editor.is_valid(yaml.safe_load(WRITTEN.replace(old, new)))
