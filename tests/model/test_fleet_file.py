import json
import re
from contextlib import suppress
from pathlib import Path
from typing import get_args

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ValidationError

from trimtab.files.as_written import as_written
from trimtab.files.document import read_document
from trimtab.files.fleet_file import FleetFileError, load_fleet, parse_fleet
from trimtab.files.messages import explain
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.section import Section

ROOT = Path(__file__).parents[2]
SMALL = "name: chat\nreplicas: {max: 5}\nsignals:\n  - scrape: vllm\n    target: 25\n"


def problems(text):
    with pytest.raises(FleetFileError) as caught:
        parse_fleet(text, "f.yaml")
    return str(caught.value).splitlines()


def test_every_problem_is_listed_once_with_its_line_and_a_fix():
    text = "name: chat\nreplicas:\n  min: two\n  mxa: 5\nsignals:\n  - scrape: vllm\n    target: 0\nname: b\n"
    assert problems(text) == [
        "f.yaml:3: replicas.min: 'two' is not a whole number; write one, such as 4",
        "f.yaml:4: replicas.mxa: is not a known key; did you mean `max`?",
        "f.yaml:7: signals[0].target: 0 is too low; use more than 0",
        "f.yaml:8: name: is already set on line 1; keep one of the two",
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("interval: 5m", "interval: 5m is too high; use at most 1m"),
        ("scale_up: {tolerance: 10}", "use at most 1, which means 100%"),
        ("port: 80", "`port` belongs in endpoint"),
        ("scaleDown: {}", "did you mean `scale_down`?"),
        ("endpoint: {port:80}", "put a space after the colon"),
        ("endpoint: {health_path: health}", "starts with /"),
        ("endpoint: 8000", "is not a section"),
        ("drain:", "has no value"),
        ("silent_replicas: busy", "'on_target' or 'overloaded'"),
        ("boot_time: 08:00", "'08:00' is not a duration"),
        ("compute: {ec2: {launch_template: web, subnets: subnet-1}}", "is not a list"),
        (
            "compute: {ec2: {launch_template: web, subnets: [sg-1]}}",
            "subnets[0]: 'sg-1' is not valid here; use a",
        ),
        ("compute: {ec2: {subnets: [subnet-1]}}", "launch_template: is missing"),
        ("\tinterval: 15s", "indent with spaces"),
        ("```", "Markdown fence"),
        ("interval: " + "[" * 30 + "]" * 30, "levels deep"),
        ("interval: !Ref Interval", "the tag !Ref is not supported"),
        ("interval: *pace", "no &pace above"),
        ("interval: {{ pace }}", "fill in or quote"),
        ("interval: \x1b[0m", "control character '\\x1b'"),
        ("interval: " + "[" * 5000, "levels deep"),
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_a_mistake_is_explained_on_its_own_line(line, expected):
    (problem,) = problems(SMALL + line)
    assert problem.startswith("f.yaml:6: ")
    assert expected in problem


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# nothing\n", "is empty"),
        ("- a\n", "is not a fleet"),
        (f"{SMALL}---\n{SMALL}", "second document"),
        ("replicas: {max: 5\nname: chat\n", "opened on line 1"),
        (SMALL + "#" * 300_000, "larger than 256 kB"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(9)),
            "expands to",
        ),
    ],
    ids=["empty", "list", "two", "unclosed", "large", "aliases"],
)
def test_a_file_that_is_no_fleet_is_refused_in_one_line(text, expected):
    (problem,) = problems(text)
    assert expected in problem


@pytest.mark.parametrize("name", ["no", "on", "010", "1e3", "1_000", "0x1F", "2026-12-25", "42"])
def test_a_name_stays_as_it_was_written(name):
    assert parse_fleet(SMALL.replace("chat", name)).name == name


def test_numbers_are_decimal():
    fleet = parse_fleet(SMALL.replace("max: 5", "max: 010").replace("25", "1e3"))
    assert (fleet.replicas.max, fleet.signals[0].target) == (10, 1000)


def test_a_merged_section_may_be_overridden():
    fleet = parse_fleet(
        SMALL + "scale_up: &up {window: 1m, tolerance: 20%}\nscale_down: {<<: *up, window: 9m}"
    )
    assert (fleet.scale_down.window, fleet.scale_down.tolerance) == (540, 0.2)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    "text", [SMALL, json.dumps(yaml.safe_load(SMALL), indent="\t")], ids=["yaml", "json"]
)
def test_a_file_saved_on_windows_reads_the_same(tmp_path, text, encoding):
    (tmp_path / "f").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert load_fleet(tmp_path / "f") == parse_fleet(SMALL)


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(FleetFileError, match="No such file"):
        load_fleet(tmp_path / "f")
    (tmp_path / "f").write_bytes(b"name: a\n# caf\xe9\n")
    with pytest.raises(FleetFileError, match="f:2: is not UTF-8"):
        load_fleet(tmp_path / "f")


@given(st.integers(0, len(SMALL)), st.text(" \t\n:-{}[],&*!|>'\"#<?%a1é", max_size=8))
def test_no_edit_raises_any_other_error(at, typed):
    with suppress(FleetFileError):
        assert isinstance(parse_fleet(SMALL[:at] + typed + SMALL[at:]), Fleet)


def test_near_keys_are_found_under_names_that_the_user_chose():
    class Shelf(Section):
        width: int = 1

    class Room(Section):
        shelves: dict[str, Shelf] | None = None

    root, _ = read_document("shelves:\n  width:\n    widht: 2\n")
    with pytest.raises(ValidationError) as caught:
        Room.model_validate(root.value)
    (problem,) = explain(Room, root, caught.value)
    assert (problem.line, problem.text) == (3, "is not a known key; did you mean `width`?")


def test_the_written_form_reads_back_the_same():
    fleet = parse_fleet(SMALL + "boot_time: 90.5\n")
    assert as_written(fleet)["startup_timeout"] == "20m"
    assert parse_fleet(yaml.safe_dump(as_written(fleet))) == fleet


def keys_of(annotation):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield field.alias or name
            yield from keys_of(field.annotation)
    for each in get_args(annotation):
        yield from keys_of(each)


def test_the_reference_names_every_key():
    quoted = " ".join(re.findall(r"`([^`\n]+)`", (ROOT / "docs/fleet-file.md").read_text()))
    assert set(keys_of(Fleet)) - set(re.findall(r"\w+", quoted)) == set()


def test_the_example_is_valid():
    assert load_fleet(ROOT / "infra/chat.yaml").name == "chat"
