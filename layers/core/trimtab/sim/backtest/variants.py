"""Copies of a fleet with some settings changed, from words such as `scale_down.window=5m,15m`."""

import json
import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import field_name
from trimtab.model.config.signals import Signal
from trimtab.sim.queueing.queues import BacktestError

MOST_VARIANTS = 64


def variants(fleet: Fleet, sweeps: Sequence[str]) -> dict[str, Fleet]:
    """Every combination of the values, each under its name."""
    axes = [_choices(sweep) for sweep in sweeps]
    if (count := prod(map(len, axes))) > MOST_VARIANTS:
        raise BacktestError(f"--try makes {count} combinations; keep to {MOST_VARIANTS}")
    named = {" ".join(map("=".join, changes)): changes for changes in product(*axes) if changes}
    return {name: _changed(fleet, name, changes) for name, changes in named.items()}


def _choices(sweep: str) -> list[tuple[str, str]]:
    key, _, values = sweep.partition("=")
    choices = [(key.strip(), value.strip()) for value in values.split(",")]
    if not all(key and value for key, value in choices):
        raise BacktestError(f"--try {sweep}: write it like scale_down.window=5m,15m")
    return choices


def _changed(fleet: Fleet, name: str, changes: Sequence[tuple[str, str]]) -> Fleet:
    document = fleet.model_dump(mode="json", by_alias=True, exclude_unset=True)
    for key, value in changes:
        path = re.findall(r"[^.\[\]]+", key) or [key]
        try:
            _put(document, ["signals", "0", *path] if path[0] in Signal.model_fields else path, value)
        except (LookupError, TypeError, ValueError):
            raise BacktestError(f"--try {name}: the fleet has no setting {key}") from None
    try:
        return parse_fleet(json.dumps(document))
    except FleetFileError as error:
        problem = error.problems[0]
        raise BacktestError(f"--try {name}: {field_name(problem.place) or 'fleet'}: {problem.text}") from None


def _put(node: Any, path: Sequence[str], value: str) -> None:
    key = int(path[0]) if isinstance(node, list) else path[0]
    if len(path) == 1:
        node[key] = value
    else:
        _put(node.setdefault(key, {}) if isinstance(node, dict) else node[key], path[1:], value)
