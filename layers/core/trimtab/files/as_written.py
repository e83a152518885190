"""Turn a parsed fleet back into the data that a person would write in its file."""

from collections.abc import Mapping
from typing import Any, get_args

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from trimtab.model.config.units import format_duration, parse_duration


def as_written(section: BaseModel) -> dict[str, Any]:
    """Return plain data that parses back to `section`, with durations written like 5m and unset keys left out."""
    dumped = section.model_dump(mode="json", by_alias=True)
    written = {}
    for name, field in type(section).model_fields.items():
        key, value = field.alias or name, getattr(section, name)
        if key in dumped and (value is not None or field.default is not None):
            written[key] = _written(value, dumped[key], holds_duration(field))
    return written


def holds_duration(field: FieldInfo) -> bool:
    return is_parsed_by(field, parse_duration)


def is_parsed_by(field: FieldInfo, parse: object) -> bool:
    return any(_uses(each, parse) for each in (field.annotation, *field.metadata))


def _uses(annotation: Any, parse: object) -> bool:
    return getattr(annotation, "func", None) is parse or any(
        _uses(each, parse) for each in get_args(annotation)
    )


def _written(value: Any, dumped: Any, timed: bool) -> Any:
    if isinstance(value, BaseModel) and isinstance(dumped, dict):
        return as_written(value)
    if isinstance(value, tuple | list) and isinstance(dumped, list):
        return [_written(each, plain, timed) for each, plain in zip(value, dumped, strict=True)]
    if isinstance(value, Mapping) and isinstance(dumped, dict):
        return {
            key: _written(each, dumped[key], timed) for each, key in zip(value.values(), dumped, strict=True)
        }
    if not isinstance(dumped, float):
        return dumped
    if timed and dumped >= 0 and parse_duration(text := format_duration(dumped)) == dumped:
        return text
    return int(dumped) if dumped.is_integer() else dumped
