"""`trimtab schema`."""

from typing import Any

import click
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from trimtab.cli.output import json_option, print_json
from trimtab.model.config.fleet import Fleet

_NUMBER = r"(\d+(\.\d+)?|\.\d+)"


def _matching(pattern: str) -> JsonSchemaValue:
    return {"type": "string", "pattern": rf"^\s*({pattern})\s*$"}


# What else each parser takes, by its name.
_AS_WRITTEN: dict[str, JsonSchemaValue] = {
    "parse_duration": _matching(rf"{_NUMBER}|({_NUMBER}\s*(ms|w|d|h|m|s)\s*)+"),
    "parse_share": _matching(rf"{_NUMBER}\s*%?"),
    "parse_cpu": _matching(rf"{_NUMBER}\s*m?"),
    "parse_memory": _matching(rf"{_NUMBER}\s*([MGT]i?B?)?"),
    "_allow_the_sign": _matching(r"\d+\s*%?"),
    "_allow_just_one": {"type": "string", "pattern": "^cr-"},
    "_parse_days": {"type": "string"},
    "_parse_time_of_day": {"type": "integer"},  # as a YAML 1.1 editor reads 22:30
}
_BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _AsWritten(GenerateJsonSchema):
    """The model's schema describes parsed values. An editor sees the text before parsing."""

    def function_before_schema(self, schema: Any) -> JsonSchemaValue:
        parsed = super().function_before_schema(schema)
        written = _AS_WRITTEN.get(schema["function"]["function"].__name__)
        return {"anyOf": [parsed, written]} if written else parsed

    def int_schema(self, schema: Any) -> JsonSchemaValue:
        return super().int_schema(schema) | _matching(r"\d+") | {"type": ["integer", "string"]}

    def float_schema(self, schema: Any) -> JsonSchemaValue:
        quoted = _matching(rf"{_NUMBER}([eE][-+]?\d+)?")
        return super().float_schema(schema) | quoted | {"type": ["number", "string"]}

    def str_schema(self, schema: Any) -> JsonSchemaValue:
        numbers = {"type": ["string", "number"]} if schema.get("coerce_numbers_to_str") else {}
        return super().str_schema(schema) | numbers

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def _with_standard_bounds(node: Any) -> Any:
    """pydantic keeps its own names for bounds that follow a parser."""
    if isinstance(node, dict):
        return {_BOUNDS.get(key, key): _with_standard_bounds(value) for key, value in node.items()}
    return [_with_standard_bounds(each) for each in node] if isinstance(node, list) else node


@click.command("schema")
@json_option
def command(as_json: bool) -> None:
    """Print a JSON Schema of fleet files, for editors. `trimtab validate` also checks how keys fit together.

    \b
    Example:
      trimtab schema > fleet.schema.json
    """
    schema = _with_standard_bounds(Fleet.model_json_schema(schema_generator=_AsWritten))
    # The shorthand may also stand under compute.ec2, although the model of that section does not have it.
    schema["$defs"]["Ec2"]["properties"]["instance_types"] = schema["properties"]["instance_types"]
    print_json({"$schema": _AsWritten.schema_dialect, **schema})
