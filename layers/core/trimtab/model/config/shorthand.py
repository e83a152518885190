"""`instance_types`, which is shorthand for one pool of each type.

The key may stand at the top of a fleet file, or beside `instance_type` under `compute.ec2`.
"""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from trimtab.model.config.rejection import Place, RejectedError

KEY = "instance_types"
UNDER_EC2 = ("compute", "ec2", KEY)
_INSTANCE_TYPE = r"^[a-z][a-z0-9-]{0,17}\.[a-z0-9-]{1,13}$"
InstanceType = Annotated[str, Field(pattern=_INSTANCE_TYPE, examples=["g6e.xlarge"])]


def with_shorthand_expanded(file: dict[str, Any]) -> dict[str, Any]:
    """Turn `instance_types` into one pool for each type. A pool that is named after a type adds its own settings."""
    if problems := list(_problems(file)):
        raise RejectedError(problems)
    if KEY in (ec2 := _section(file, "compute", "ec2")):
        rest = {key: value for key, value in ec2.items() if key != KEY}
        file = file | {"compute": file["compute"] | {"ec2": rest}, KEY: ec2[KEY]}
    pools = file.get("pools") or {}
    if KEY not in file or not isinstance(pools, dict):
        return file
    # A malformed type or pool is left as it is, so that validation reports it.
    added = {
        name: {"instance_type": name} | own
        for name in _types(file)
        if isinstance(name, str) and re.fullmatch(_INSTANCE_TYPE, name)
        if isinstance(own := pools.get(name) or {}, dict)
    }
    return file | {"pools": added | {name: pool for name, pool in pools.items() if name not in added}}


def before_expansion(file: dict[str, Any], place: Place) -> Place:
    """Return the place in the file, as it was written, that became `place` when the shorthand was expanded."""
    types, written = _types(file), _place_of_list(file)
    match place:
        case (first, *rest) if first == KEY and KEY not in file:
            return (*written, *rest)
        case ("pools",) if types and "pools" not in file:
            return written
        case ("pools", str(name), *rest) if name in types:
            if name not in _section(file, "pools") or rest == ["instance_type"]:
                return (*written, types.index(name))
    return place


def _problems(file: dict[str, Any]) -> Iterator[tuple[Place, str]]:
    if KEY in file and KEY in _section(file, "compute", "ec2"):
        yield (KEY,), "is also given under compute.ec2; keep one of the two"
    if KEY in file and _section(file, "compute").keys() & {"ecs_tasks", "ecs_service", "asg"}:
        yield (KEY,), "needs compute.ec2; remove it"
    types, written = _types(file), _place_of_list(file)
    for index, name in enumerate(types):
        if not isinstance(name, str):
            continue
        if name in types[:index]:
            yield (*written, index), f"{name} is listed twice; keep one"
        elif (other := _section(file, "pools", name).get("instance_type", name)) != name:
            text = f"{name} is also the name of a pool of type {other}; give that pool another name"
            yield (*written, index), text


def _place_of_list(file: dict[str, Any]) -> Place:
    return UNDER_EC2 if KEY in _section(file, "compute", "ec2") else (KEY,)


def _types(file: dict[str, Any]) -> list[Any]:
    types = _section(file, "compute", "ec2").get(KEY, file.get(KEY))
    return list(types) if isinstance(types, list | tuple) else []


def _section(file: dict[str, Any], *keys: str) -> dict[str, Any]:
    """The section at `keys`, or an empty one if the file has something else there."""
    for key in keys:
        file = inner if isinstance(inner := file.get(key), dict) else {}
    return file
