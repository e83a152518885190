"""This release's version, and the settings that the first release cannot read."""

import re
from collections.abc import Iterator

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.presets import find_preset
from trimtab.model.config.rejection import Place

VERSION = "0.2.0"
FIRST = "0.1.0"  # its stack has no output that gives its version

# These keys are stored only when a file sets them.
_NEWER_KEYS = frozenset(
    {
        *("endpoint.bearer", "endpoint.headers", "traffic.sglang_gateway", "traffic.vllm_router"),
        *("pools.reservation_group", "pools.reservations", "warm_pool", "alert_topic"),
        *("rollout.max_unavailable", "scale_down.when_scarce", "signals.measures"),
    }
)
_NEWER_ENGINES = ("lmdeploy", "nim", "ray-vllm", "trtllm")


def in_order(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def unknown_to(version: str, fleet: Fleet) -> Iterator[tuple[Place, str]]:
    """Each setting that a stack of this version cannot read, with what to call it."""
    if in_order(version) > in_order(FIRST):
        return
    for place, value in _values(fleet.model_dump(mode="json")):
        named = place[:1] + place[2:] if place[0] in ("pools", "signals") else place
        if ".".join(map(str, named)) in _NEWER_KEYS:
            yield place, "this key"
        elif isinstance(value, str) and _names_preset(named) and _is_newer_preset(value):
            yield place, f"the preset {value}"
    for index, signal in enumerate(fleet.signals):
        if signal.objective and signal.objective.learns:
            yield ("signals", index, "objective"), "an objective with no `slots`"
    for offer in fleet.offers if len(fleet.pools) > 1 else ():
        if not (offer.spot or offer.price):
            yield ("pools", offer.pool), "one of several pools that has no price"


def _is_newer_preset(scrape: str) -> bool:
    preset = find_preset(scrape)
    return any(preset and preset is find_preset(name + end) for name in _NEWER_ENGINES for end in ("", "-kv"))


def _names_preset(place: Place) -> bool:
    return place[-1] in ("scrape", "in_flight")


def _values(value: object, place: Place = ()) -> Iterator[tuple[Place, object]]:
    if place:
        yield place, value
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, each in items:
        yield from _values(each, (*place, key))
