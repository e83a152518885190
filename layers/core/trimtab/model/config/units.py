"""Durations, shares and counts, as people write them."""

import re
import sys
from decimal import Decimal
from typing import Annotated, TypeGuard

from pydantic import BeforeValidator, Field

LONGEST_QUANTITY = 100
_UNIT_SECONDS: dict[str, int | Decimal] = {
    "w": 604800,
    "d": 86400,
    "h": 3600,
    "m": 60,
    "s": 1,
    "ms": Decimal("0.001"),
}
_NUMBER = r"(?:\d+(?:\.\d+)?|\.\d+)"
_SCIENTIFIC = rf"{_NUMBER}(?:[eE][+-]?\d{{1,2}})?"  # as programs write JSON
_DURATION_PART = re.compile(rf"({_NUMBER})\s*(ms|w|d|h|m|s)\s*")


def _is_number(value: object) -> TypeGuard[float]:
    """Whether `value` is a number that a float can hold. An int may be too large."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) <= sys.float_info.max


def _text(value: object) -> str:
    """Return `value` as text. Its length is limited, so that arithmetic on its digits cannot overflow."""
    if len(text := str(value).strip()) > LONGEST_QUANTITY:
        raise ValueError(f"{text[:20]}... is too long for a quantity; write a shorter number")
    return text


def parse_duration(value: object) -> float:
    """Seconds from `300`, `300s`, `5m` or `1h30m`."""
    if _is_number(value):
        return float(value)
    text = _text(value)
    if re.fullmatch(_SCIENTIFIC, text):
        return float(text)
    if text and not _DURATION_PART.sub("", text):
        return float(sum(Decimal(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_PART.findall(text)))
    raise ValueError(f"{value!r} is not a duration; write it like 300, 300s, 5m or 1h30m")


def format_duration(seconds: float) -> str:
    """The inverse of `parse_duration`. A duration of a minute or more is rounded to the second."""
    if seconds < 60:
        return f"{round(seconds, 3):g}s"
    rest, parts = round(seconds), []
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        amount, rest = divmod(rest, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts)


def parse_share(value: object) -> float:
    """A fraction from `10%` or `0.1`."""
    if _is_number(value):
        return float(value)
    match = re.fullmatch(rf"({_SCIENTIFIC})\s*(%?)", _text(value))
    if not match:
        raise ValueError(f"{value!r} is not a share; write it like 10% or 0.1")
    return float(Decimal(match[1]) / (100 if match[2] else 1))


def _refuse_yes_and_no(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"{str(value).lower()} is not a number; write one, such as 1")
    return value


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, BeforeValidator(parse_share), Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, BeforeValidator(_refuse_yes_and_no), Field(ge=0)]
Amount = Annotated[float, BeforeValidator(_refuse_yes_and_no), Field(gt=0, allow_inf_nan=False)]
Port = Annotated[int, BeforeValidator(_refuse_yes_and_no), Field(ge=1, le=65535)]


def parse_cpu(value: object) -> float:
    """vCPUs from `2`, `0.5` or `1500m`."""
    match = re.fullmatch(rf"({_SCIENTIFIC})\s*(m?)", _text(value))
    if not match:
        raise ValueError(f"{value!r} is not a number of vCPUs; write it like 2, 0.5 or 1500m")
    return float(Decimal(match[1]) / (1000 if match[2] else 1))


def parse_memory(value: object) -> float:
    """MiB from `8Gi`, `512Mi` or `8192`. As on ECS, a GB is 1,024 MiB."""
    match = re.fullmatch(rf"({_SCIENTIFIC})\s*(?:([MGT])i?B?)?", _text(value))
    if not match:
        raise ValueError(f"{value!r} is not an amount of memory; write it like 8Gi or 512Mi")
    return float(Decimal(match[1]) * 1024 ** "MGT".index(match[2] or "M"))


Cpu = Annotated[float, BeforeValidator(parse_cpu), Field(gt=0)]
Memory = Annotated[float, BeforeValidator(parse_memory), Field(gt=0)]


def format_latency(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g}ms"
    return f"{seconds:.3g}s" if seconds < 999 else f"{seconds:,.0f}s"
