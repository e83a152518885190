"""How much capacity one signal asks for.

`held` is the current target without the buffer. A signal that asks for no change returns `held`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Signal
from trimtab.model.observation import Reading, usable
from trimtab.policy.capacity.exact import exact
from trimtab.policy.capacity.unit import Scale
from trimtab.policy.reasons import Code, Trail, figure, some
from trimtab.policy.sizing.inputs import View

# With `silent_replicas: overloaded`, a silent replica is assumed to carry this multiple of the load that triggers a
# scale-out. The figure is the one that Modal Flash uses.
OVERLOAD = Fraction(3, 2)
# A queue counts once it holds this share of the requests in flight. A large fleet nearly always has a few waiting.
QUEUE_SHARE = 0.01


@dataclass(frozen=True, slots=True)
class Need:
    wanted: int
    evidenced: int  # the part of `wanted` that the readings support, as opposed to guesses about silence
    failed: bool = False  # too few readings arrived to justify shrinking
    silent: bool = False
    active: bool = False  # there is any load at all


def need_from_replicas(fleet: Fleet, signal: Signal, view: View, held: int, trail: Trail) -> Need:
    """The need of a signal that is scraped from each serving replica."""
    readings = view.readings[signal.source.key]
    values = [
        # Requests that are stuck on a hung server say nothing about demand, so cap its reading at the target. One that
        # reads zero still takes its share of them.
        min(value or math.inf, signal.per_replica) if name in view.stalled else value
        for name, reading in readings.items()
        if (value := reading.value) is not None and usable(value)
    ]
    silent, total = len(readings) - len(values), math.fsum(values)
    per_unit = view.scale.per_unit(signal)
    load = exact(total) / per_unit
    silent_capacity = (
        sum(view.sizes.get(name, 1) for name, r in readings.items() if not usable(r.value)) if silent else 0
    )

    # With a buffer or a rollout's surge, each replica of a correctly sized fleet runs below its target load. Assume
    # that a silent replica runs at that same share, so that silence does not look like growth. For example, 12 silent
    # replicas with a buffer of 2 count as a load of 10, not 12.
    share = Fraction(held, max(view.current, held, view.capacity)) if silent else 0
    margin = 1 + exact(fleet.scale_up.tolerance)
    # The callers of a draining replica will move to the other replicas. So its load can prevent a scale-in, but it
    # never causes a scale-out.
    leaving = view.leaving.get(signal.source.key, 0.0)
    if load + silent_capacity * share > held * margin:
        wanted = evidenced = math.ceil(load + silent_capacity)
    else:
        wanted = evidenced = shrunk(
            fleet, load + exact(leaving) / per_unit + silent_capacity + view.coming, held
        )
    if silent and fleet.silent_replicas == "overloaded":
        if_overloaded = load + silent_capacity * OVERLOAD * margin
        wanted = math.ceil(if_overloaded) if if_overloaded > held * margin else wanted

    if values:
        why = _why_not_the_quotient(load, evidenced, held, silent_capacity + view.coming, leaving)
        _note_load(signal, view.scale, total, f" on {len(values)} serving", evidenced, why, trail)
    if silent:
        note_silent(signal, readings, trail)
    if silent > len(values):
        # Most replicas are silent, so growth would rest on guesses about them, and each new replica that is also silent
        # would add to the need.
        evidenced = min(evidenced, max(held, math.ceil(load)))
    flow = view.flows.get(signal.source.key)
    active = total > 0 or bool(flow and flow.arrived)  # short requests can come and go between two scrapes
    return Need(
        wanted, evidenced, failed=silent > len(values) or not values, silent=silent > 0, active=active
    )


def need_from_total(
    fleet: Fleet, signal: Signal, scale: Scale, total: Reading, held: int, trail: Trail, unmeasured: int = 0
) -> Need:
    """The need of a signal that gives one total for the whole fleet, less the share of the capacity `unmeasured`."""
    if total.value is None or not usable(total.value):
        return unknown_total(signal, total, held, trail)
    load = exact(total.value) / scale.per_unit(signal)
    grows = load > held * (1 + exact(fleet.scale_up.tolerance))
    wanted = math.ceil(load) if grows else shrunk(fleet, load + unmeasured, held)
    _note_load(
        signal, scale, total.value, "", wanted, _why_not_the_quotient(load, wanted, held, unmeasured), trail
    )
    return Need(wanted, wanted, active=total.value > 0)


def unknown_total(signal: Signal, total: Reading, held: int, trail: Trail) -> Need:
    trail.note("demand", Code.SILENT, f"{signal.key} is unknown: {total.problem or total.value}")
    return Need(held, held, failed=True)


def queue_stands(fleet: Fleet, view: View) -> bool:
    """Whether requests are waiting on the replicas, which rules out shrinking whatever the signals say."""
    for scrape in fleet.in_flight:
        # Some servers publish only their queue. If the fleet is sized on that, a queue up to the target is intended.
        intended = (
            next((signal.target for signal in fleet.signals if signal.source.key == scrape.key), None) or 0
        )
        found = [reading for reading in view.readings.get(scrape.key, {}).values() if usable(reading.value)]
        waiting = sum(
            r.waiting for r in found if r.waiting and (r.waiting != r.value or r.waiting > intended)
        )
        if waiting > QUEUE_SHARE * sum(r.value or 0 for r in found):
            return True
    return False


def note_silent(signal: Signal, readings: Mapping[str, Reading], trail: Trail) -> None:
    unknown = [f"{name} ({r.problem or r.value})" for name, r in readings.items() if not usable(r.value)]
    text = f"{signal.key} is unknown on {len(unknown)} of {len(readings)}: {some(unknown)}"
    trail.note("demand", Code.SILENT, text, silent=len(unknown), serving=len(readings))


def _note_load(
    signal: Signal, scale: Scale, total: float, where: str, wanted: int, why: str, trail: Trail
) -> None:
    text = f"{signal.key} reads {figure(total)}{where}, which {scale.wants(signal, wanted)}{why}"
    trail.note("demand", "load", text, load=total, target=signal.per_replica, wanted=wanted)


def shrunk(fleet: Fleet, load: Fraction, held: int) -> int:
    """The count that `load` needs if it is below the scale-down tolerance, and otherwise `held`."""
    if load < held * (1 - exact(fleet.scale_down.tolerance)):
        return max(1, math.ceil(load))
    return held


def _why_not_the_quotient(
    load: Fraction, wanted: int, held: int, silent_capacity: int, leaving: float = 0
) -> str:
    """Words for the reason, which explain why `wanted` is not simply the load divided by the target."""
    if wanted == max(1, math.ceil(load)):
        return ""
    if silent_capacity and wanted > load:
        return ", counting the starting and the silent as on target"
    if leaving and wanted > load:
        return f", counting {figure(leaving)} more on draining replicas"
    return " (within tolerance)" if wanted == held else ""
