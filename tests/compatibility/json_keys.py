"""The keys that commands print with --json.

An entry is a command line and a path, like `status FLEET: replicas[].id`. `[]` stands for the items of a list, and
`*` for a key that is data, such as a pool's name.
"""

import re

# For each command, the objects whose keys are data. A pattern matches the end of a path.
KEYED_BY_DATA = {
    "backtest": r"policies|pool_hours",
    "demand": r"resources|labels",
    "demo": r"_by_kind|serving|weights",
    "drill": r"events",
    "metrics": r"labels",
    "plan": r"pools|resources",
    "replay": r"with|numbers|weights",
    "rollout": r"phases",
    "status": r"versions\[\]\.phases|resources",
    "validate": r"pools|capacities|resources|labels|dimensions",
    "why": r"phases|values|missing|numbers|weights",
}
# Below this, a JSON Schema describes the fleet file, whose keys have a check of their own.
SCHEMA_DEPTH = 2


def surface(printed):
    """`printed` holds pairs of a command line and what it printed."""
    return {f"{line}: {path}": "" for line, data in printed for path in _paths_of(line.split()[0], data)}


def broken(released, today):
    return [f"{name} is no longer printed" for name in released if name not in today]


def commands_left_out(commands, entries):
    lines = {name.partition(": ")[0] + " " for name in entries}
    return sorted(each for each in commands if not any(line.startswith(f"{each} ") for line in lines))


def _paths_of(command, data):
    paths = {path.removeprefix(".") for path in _paths(data, "", KEYED_BY_DATA.get(command))}
    return {path for path in paths if command != "schema" or path.count(".") < SCHEMA_DEPTH}


def _paths(data, path, keyed_by_data):
    if isinstance(data, list):
        for item in data:
            yield from _paths(item, f"{path}[]", keyed_by_data)
    elif isinstance(data, dict):
        is_data = keyed_by_data and re.search(f"({keyed_by_data})$", path)
        for key, value in data.items():
            inner = f"{path}.*" if is_data else f"{path}.{key}"
            if not is_data:
                yield inner
            yield from _paths(value, inner, keyed_by_data)
