"""Encode and decode stored items. Each is compressed JSON, stored beside the version number of its format."""

import zlib
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

FORMAT = 2
# Agents and demand clients are upgraded later than the stack, and load a fleet's spec, state, facts and demand. Those
# items keep the oldest number whose readers can use them safely. The first release ignores fields that it does not
# know, and takes a state with an unknown value for a lost one, which its clients cope with.
LIVE_FORMAT = 1
# This limit is well above the JSON of the largest fleet, and well below the 400 MB that a compressed item could
# expand to.
MOST_JSON_BYTES = 32 * 2**20


class CorruptError(Exception):
    """The bytes are not what any version of trimtab wrote."""


class NewerFormatError(Exception):
    """A later version of trimtab wrote this item. Do not guess at its contents, and do not overwrite it."""


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def encode(kind: Any, value: object) -> bytes:
    # Defaults are written too, so that the item keeps its meaning if a later release changes a default.
    return zlib.compress(_adapter(kind).dump_json(value))


def decode(kind: Any, data: bytes, format_version: int = FORMAT) -> Any:
    if format_version > FORMAT:
        raise NewerFormatError(
            f"stored in format {format_version}, and this trimtab reads up to {FORMAT}; upgrade trimtab"
        )
    try:
        return _adapter(kind).validate_json(_decompress(data))
    except (zlib.error, ValidationError) as error:
        raise CorruptError(str(error)) from error


def _decompress(data: bytes) -> bytes:
    stream = zlib.decompressobj()
    text = stream.decompress(data, MOST_JSON_BYTES + 1)
    if len(text) > MOST_JSON_BYTES:
        raise CorruptError(f"it expands to over {MOST_JSON_BYTES // 2**20} MiB")
    if not stream.eof:
        raise CorruptError("it is cut short")
    return text
