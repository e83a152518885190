"""The commands, files, code and links in the manual are real."""

import json
import re
import shlex
from pathlib import Path

import click
import pytest

from trimtab import wiring
from trimtab.cli.main import COMMANDS, main
from trimtab.files.demand_file import parse_demand
from trimtab.files.document import read_document
from trimtab.files.fleet_file import parse_fleet
from trimtab.local.aws import LocalAws
from trimtab.local.stack import deploy
from trimtab.local.template import Template
from trimtab.model.spec import Spec

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
# What a fragment is laid over: a fleet that scales on load, or one that scales on demand.
ON_LOAD = {"name": "chat", "replicas": {"max": 20}, "signals": [{"scrape": "vllm", "target": 25}]}
ON_DEMAND = ON_LOAD | {"name": "train", "signals": [{"demand": {}}]}
TARGET_GROUP = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/0123456789abcdef"

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def each_block(language):
    found = [
        pytest.param(text, id=f"{page.name}-{number}")
        for page in PAGES
        for number, (kind, text) in enumerate(FENCE.findall(page.read_text()))
        if kind == language
    ]
    assert found
    return pytest.mark.parametrize("text", found)


def prose(page):
    return FENCE.sub("", page.read_text())


def uses(program, page):
    """The arguments of each use of the program, in a shell block or in backticks."""
    lines = [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]
    for kind, text in FENCE.findall(page.read_text()):
        typed = text.replace("\\\n", " ").splitlines()
        lines += typed if kind in ("sh", "bash") else [line[2:] for line in typed if line.startswith("$ ")]
    for line in lines:
        for use in re.findall(
            rf"(?:^|&& |\| |; )(?:\w+=\S+ )*(?:\S*bin/)?{program} (.*?)(?= && | \| |$)", line
        ):
            yield shlex.split(use.replace(r"\|", "|"), comments=True)


def mistakes(words, command=main):
    context = click.Context(command, help_option_names=["-h", "--help"])
    if isinstance(command, click.Group) and words and re.match("[a-z]", words[0]):
        for name in words[0].split("|"):
            below = command.get_command(context, name)
            yield from mistakes(words[1:], below) if below else [f"no command {name}"]
        return
    known = {name for each in command.get_params(context) for name in (*each.opts, *each.secondary_opts)}
    own = words[: words.index("--")] if "--" in words else words
    for option in (found for word in own for found in re.findall(r"(?:^|[\[|])(--?[a-z][\w-]*)", word)):
        if option not in known:
            yield f"{command.name} has no {option}"


def test_the_check_of_command_lines_finds_mistakes():
    assert list(mistakes(["demand", "set|sett", "chat", "[--json]", "--jsno"])) == [
        "set has no --jsno",
        "no command sett",
    ]
    assert ["apply", "chat.yaml"] in list(uses("trimtab", ROOT / "docs/deploying.md"))


@each_page
def test_command_lines_name_real_commands_and_options(page):
    assert [mistake for words in uses("trimtab", page) for mistake in mistakes(words)] == []


def test_every_command_is_listed():
    listed = {name for words in uses("trimtab", ROOT / "docs/commands.md") for name in words[0].split("|")}
    assert set(COMMANDS) - listed == set()


def test_every_stack_parameter_is_listed():
    text = (ROOT / "docs/deploying.md").read_text()
    assert [name for name in Template.load().document["Parameters"] if f"| `{name}` |" not in text] == []


@each_page
def test_make_targets_exist(page):
    named = {word for words in uses("make", page) for word in words if re.fullmatch(r"[a-z][\w-]*", word)}
    assert named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


@each_block("yaml")
def test_fleet_files_and_fragments_are_valid(text):
    root, repeated_keys = read_document(text)
    assert not repeated_keys
    if "name" in root.value:
        parse_fleet(text)
        return
    around = ON_DEMAND if re.search(r"\b(resize|resources):", text) else ON_LOAD
    if "alb_503" in text:
        around = around | {"traffic": {"target_group": TARGET_GROUP}}
    parse_fleet(json.dumps(around | root.value))


@each_block("json")
def test_json_parses_and_demands_are_valid(text):
    if {"bundles", "groups", "floor"} & set(json.loads(text)):
        parse_demand(text)


@each_block("python")
def test_python_examples_run(text):
    if "trimtab.local" in text:  # it brings its own cloud
        exec(text, {})
        return
    with LocalAws() as aws:
        deploy(aws)
        train = ON_DEMAND | {
            "compute": {"ec2": {"launch_template": aws.launch_template, "subnets": aws.subnets}},
            "pools": {"gpu": {"price": 1, "resources": {"GPU": 1}}},
        }
        wiring.build_ports(wiring.Settings.from_env()).store.put_spec(Spec(parse_fleet(json.dumps(train))))
        exec(text, {})


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
