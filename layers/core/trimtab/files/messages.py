"""Reword pydantic's validation errors for the person who is editing the file."""

import re
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from trimtab.files.as_written import holds_duration, is_parsed_by
from trimtab.files.document import Node, Problem
from trimtab.model.config.rejection import Place, RejectedError
from trimtab.model.config.shorthand import UNDER_EC2, before_expansion
from trimtab.model.config.units import format_duration, parse_share

# How to describe the valid values of each key that has a pattern. A field's `Field(examples=[...])` takes precedence.
_SHAPES = {
    "name": "1 to 40 letters, digits, - or _, starting with a letter or digit",
    "subnets": "a subnet ID, such as subnet-0a1b2c3d",
    "instance_types": "an EC2 instance type in lower case, such as g6e.xlarge, with a comma between types",
    "reservations": "a reservation's ID, such as cr-0abc1234def567890; a group's ARN goes in reservation_group",
    "reservation_group": "the ARN of a resource group, such as arn:aws:resource-groups:REGION:ACCOUNT:group/gpus",
    "version": "a number, $Default or $Latest",
    "target_group": "the target group's ARN, which starts with arn:aws:elasticloadbalancing:",
    "health_path": "a path that starts with / and has no spaces, such as /health",
    "metrics_path": "a path that starts with / and has no spaces, such as /metrics",
}
_EXAMPLES = {"name": "chat", "replicas": "{min: 1, max: 20}", "signals": "[{scrape: vllm, target: 25}]"}
_BOUNDS = {
    "greater_than": ("gt", "too low; use more than"),
    "greater_than_equal": ("ge", "too low; use at least"),
    "less_than": ("lt", "too high; use less than"),
    "less_than_equal": ("le", "too high; use at most"),
}
_KINDS = {
    "int": "is not a whole number; write one, such as 4",
    "float": "is not a number; write one, such as 25 or 0.8",
    "finite": "is not a finite number; write one, such as 25",
    "bool": "is neither true nor false; write one of them",
    "string": "is not text; put it in quotes",
    "tuple": "is not a list; put it in [ ], or start each entry with a dash",
    "list": "is not a list; put it in [ ], or start each entry with a dash",
    "dict": "is not a section; write it as {key: value}",
}


def explain(model: type[BaseModel], root: Node, failure: ValidationError) -> list[Problem]:
    errors = failure.errors(include_url=False)
    # A misspelt key gives two errors, one for the unknown key and one for the missing key. Report only the first.
    meant = {
        (*error["loc"][:-1], _near_key(model, error["loc"]))
        for error in errors
        if error["type"] == "extra_forbidden"
    }
    problems: dict[Place, Problem] = {}
    for error in errors:
        if (error["type"] == "missing" and error["loc"] in meant) or _follows_from_entries(error):
            continue
        if isinstance(rejected := error.get("ctx", {}).get("error"), RejectedError):
            return located(
                root, rejected.problems
            )  # it is raised for the whole file, so it is the only error
        place = _written_place(root, error)
        text = _other_key(place, error["input"]) or _describe(model, place, error)
        problems.setdefault(place, Problem(root.line_of(place), place, text))
    return list(problems.values())


def located(root: Node, problems: Iterable[tuple[Place, str]]) -> list[Problem]:
    """Give each problem the place and the line at which its setting was written."""
    written = ((before_expansion(root.value, place), text) for place, text in problems)
    return [Problem(root.line_of(place), place, text) for place, text in written]


def _other_key(place: Place, value: object) -> str:
    """The fix for a value that asks for what another key does."""
    if place == ("rollout", "surge") and value == 0:
        return "0 is too low; use at least 1, and set rollout.max_unavailable if there is no room for a new replica"
    if place == ("compute", "ec2", "instance_type") and isinstance(value, list):
        return "takes one type; for a list of them, write `instance_types`"
    return ""


def _follows_from_entries(error: ErrorDetails) -> bool:
    """Whether this is a "too short" error that pydantic raised only because the list's entries are invalid."""
    return error["type"] == "too_short" and len(error["input"]) >= error["ctx"]["min_length"]


def _written_place(root: Node, error: ErrorDetails) -> Place:
    """Return the error's location without the union member names that pydantic adds, which are not in the file."""
    node, place = root, []
    for part in before_expansion(root.value, error["loc"]):
        if part in node.children:
            node = node.children[part]
            place.append(part)
    return (*place, error["loc"][-1]) if error["type"] == "missing" else tuple(place)


def _describe(model: type[BaseModel], place: Place, error: ErrorDetails) -> str:
    kind, value = error["type"], error["input"]
    if kind == "extra_forbidden":
        return _unknown_key(model, place)
    if kind == "missing":
        return _missing_key(model, place)
    if value is None:
        return "has no value; give it one, or remove the key"
    if kind in ("value_error", "assertion_error"):
        return str(error["ctx"]["error"])
    if kind == "string_pattern_mismatch":
        return f"{_show(value)} is not valid here; {_shape(model, place)}"
    if kind in ("model_type", "model_attributes_type"):
        keys = ", ".join(_fields(model, place))
        return f"{_show(value)} is not a section; write `key: value` pairs, with keys from: {keys}"
    return _out_of_bounds(model, place, error) if kind in _BOUNDS else _wrong_value(error)


def _out_of_bounds(model: type[BaseModel], place: Place, error: ErrorDetails) -> str:
    key, text = _BOUNDS[error["type"]]
    value, limit = error["input"], error["ctx"][key]
    field = _fields(model, place[:-1]).get(str(place[-1]))
    if field and holds_duration(field):
        shown = format_duration(value) if isinstance(value, float) else value
        return f"{shown} is {text} {format_duration(limit)}"
    shown = str(value).removesuffix(".0")
    if field and is_parsed_by(field, parse_share):
        return f"{shown} is {text} {limit:g}, which means {limit:.0%}"
    return f"{shown} is {text} {str(limit).removesuffix('.0')}"


def _wrong_value(error: ErrorDetails) -> str:
    kind, shown, context = error["type"], _show(error["input"]), error.get("ctx", {})
    if kind in ("literal_error", "enum"):
        return f"{shown} is not a choice here; use {context['expected']}"
    unit = "characters" if kind.startswith("string") else "entries"
    if kind.endswith("too_short"):
        return f"has too few {unit}; give at least {context['min_length']}"
    if kind.endswith("too_long"):
        return f"has too many {unit}; give at most {context['max_length']}"
    return f"{shown} {_KINDS.get(kind.split('_')[0], error['msg'].removeprefix('Input '))}"


def _show(value: object) -> str:
    if isinstance(value, dict | list):
        return "a section" if isinstance(value, dict) else "a list"
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def _shape(model: type[BaseModel], place: Place) -> str:
    for end in range(len(place), 0, -1):
        if field := _fields(model, place[: end - 1]).get(str(place[end - 1])):
            if field.examples:
                return f"write it like {field.examples[0]}"
            if shape := _SHAPES.get(str(place[end - 1])):
                return f"use {shape}"
    return "see docs/fleet-file.md for its form"


def _missing_key(model: type[BaseModel], place: Place) -> str:
    key = str(place[-1])
    if len(place) == 1 and key in _EXAMPLES:
        return f"is missing; add it, as in `{key}: {_EXAMPLES[key]}`"
    field = _fields(model, place[:-1]).get(key)
    return f"is missing; add `{key}:`" + (f" ({field.description})" if field and field.description else "")


def _unknown_key(model: type[BaseModel], place: Place) -> str:
    key = str(place[-1])
    if ":" in key:
        return "is not a known key; put a space after the colon"
    if place[-2:-1] == ("objective",) and (fix := _objective_fix(key.lower())):
        return f"is not a known key; {fix}"
    sections = [".".join(path) or "the top level" for path in _sections_with(model, key)]
    near = _near_key(model, place)
    fixes = [f"did you mean `{near}`?"] if near else []
    if sections:
        fixes.append(f"`{key}` belongs in {' or '.join(sections)}")
    return "is not a known key; " + (
        " ".join(fixes) or f"use one of: {', '.join(_fields(model, place[:-1]))}"
    )


def _objective_fix(key: str) -> str:
    """The fix for what other tools call the parts of a latency objective."""
    if re.search(r"(?<![a-z])p\d\d|percentile|quantile", key):
        return "write a percentile as the share that may miss it, so that a p99 of 2s is {ttft: 2s, max_late: 1%}"
    if re.search(r"(?<![a-z])(itl|tbt)(?![a-z])|inter.?token|per.?(output.?)?token", key):
        return "did you mean `tpot`, the mean time per output token?"
    return "did you mean `ttft`, the time to first token?" if re.search(r"first.?token|latency", key) else ""


def _near_key(model: type[BaseModel], place: Place) -> str | None:
    key, keys = str(place[-1]).lower(), list(_fields(model, place[:-1]))
    near = get_close_matches(key, keys, n=1, cutoff=0.65) or [each for each in keys if key.startswith(each)]
    return near[0] if near else None


def _sections_with(model: type[BaseModel], key: str, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Yield the path of each section in which `key` would be valid."""
    fields = _fields(model, path)
    if key in fields:
        yield path
    for name, field in fields.items():
        if name not in path and any(_sections(field.annotation)):
            yield from _sections_with(model, key, (*path, name))


def _fields(model: type[BaseModel], place: Sequence[str | int]) -> dict[str, FieldInfo]:
    """Return the keys allowed at `place`. All entries of a list or a mapping allow the same keys."""
    fields, named = _fields_of(model), False
    for part in place:
        if not named and part in fields:
            annotation = fields[str(part)].annotation
            fields, named = _fields_of(annotation), _is_mapping(annotation)
        else:
            named = False
    if tuple(place) == UNDER_EC2[:-1]:  # the shorthand is taken out of this section before it is validated
        return fields | {key: field for key, field in _fields_of(model).items() if key == UNDER_EC2[-1]}
    return fields


def _is_mapping(annotation: Any) -> bool:
    return hasattr(annotation, "keys") or any(_is_mapping(each) for each in get_args(annotation))


def _fields_of(annotation: Any) -> dict[str, FieldInfo]:
    return {
        field.alias or name: field
        for section in _sections(annotation)
        for name, field in section.model_fields.items()
    }


def _sections(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for each in get_args(annotation):
        yield from _sections(each)
