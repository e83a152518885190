"""Grow a fleet whose replicas are full and queueing, although its signals do not show that.

A request rate misses the callers who hang up in the queue, and a gauge of the KV cache or the CPU stops rising when the
replicas are full.
"""

import math
from collections.abc import Sequence

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.presets import Preset, find_preset
from trimtab.model.config.signals import Signal
from trimtab.model.observation import usable
from trimtab.model.state import Backlog, Saturation
from trimtab.policy.reasons import Trail, figure
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need

STANDING_S = 60
# A queue is draining by itself once it has lost this share of its first length, or of the running requests.
DRAINED_SHARE, DRAINED_SHARE_OF_RUNNING = 0.1, 0.25
# The queue must be this long, as a share of the running requests. Shorter ones come and go in a well-sized fleet.
LONG_SHARE = 0.1
# Once the replicas have been seen full, the fleet keeps enough of them to be at most this full, for this long.
# Otherwise the signal that missed the queue would remove them again.
FULLEST, REMEMBERED_S = 0.9, 6 * 3600


def follow_backlog(old: Backlog | None, view: View, running: float, waiting: float) -> Backlog | None:
    """Time a queue for as long as it does not drain, and no new replica is on its way."""
    if view.coming > view.recovering:
        return None
    if old and old[1] - waiting <= min(DRAINED_SHARE * old[1], DRAINED_SHARE_OF_RUNNING * running):
        return old
    return view.now, waiting


def may_hide_queue(view: View, silent: bool = False) -> bool:
    """Overload silences replicas and moves them out of routing, which hides a queue and does not end it."""
    return bool(view.recovering or silent) and view.coming == view.recovering


def stands(backlog: Backlog | None, now: float) -> bool:
    return backlog is not None and now - backlog[0] >= STANDING_S


def with_queue(running: float, waiting: float) -> float:
    """The requests to make room for. A queue's length depends on its age, so it counts for at most a doubling."""
    return running + min(waiting, running)


def need_from_queue(
    fleet: Fleet, view: View, needs: Sequence[Need], old: Saturation, held: int, trail: Trail
) -> tuple[Need, Saturation]:
    """What the engines' own gauges ask for, which is nothing until a queue has stood."""
    engine = fleet.engine
    read = [
        signal
        for signal, need in zip(fleet.signals, needs, strict=True)
        if not need.failed or signal.objective
    ]
    if engine is None or any(_sees_queue(signal, engine) for signal in read):
        return Need(0, 0), Saturation()
    found = view.readings.get(fleet.in_flight[0].key, {})
    loads = {
        name: (r.value - (r.waiting or 0), r.waiting or 0)
        for name, r in found.items()
        if r.value is not None and usable(r.value) and name not in view.stalled
    }
    running, waiting = sum(each for each, _ in loads.values()), sum(each for _, each in loads.values())
    # A queue on a few replicas comes from the router, and more replicas would not shorten it.
    full = {name: each for name, (each, queued) in loads.items() if queued and each > 0}
    # A selector may count only one of the engine's queues.
    selected = (view.readings[s.source.key] for s in fleet.signals if s.scrape and _names_queue(s, engine))
    counted = sum(reading.value or 0 for each in selected for reading in each.values())
    queueing = counted < waiting / 2 and 2 * sum(full.values()) > running and waiting > LONG_SHARE * running
    backlog = follow_backlog(old.backlog, view, running, waiting) if queueing else None
    if old.backlog and may_hide_queue(view, silent=not loads):
        backlog = old.backlog
    if queueing and stands(backlog, view.now):
        slots = sum(full.values()) / sum(view.sizes.get(name, 1) for name in full)
        # Replicas that overload has pushed out of routing cannot be relied on to take a share.
        wanted = math.ceil(round(with_queue(running, waiting) / slots, 6)) + view.recovering
        text = f"{figure(waiting)} requests keep waiting behind {figure(running)}, which wants {view.scale.say(wanted)}"
        trail.note("demand", "backlog", text, wanted=wanted)
        return Need(wanted, wanted), Saturation(backlog, slots, view.now)
    if view.now - old.seen_at > REMEMBERED_S or not old.slots:
        return Need(0, 0), Saturation(backlog)
    kept = min(held, math.ceil(running / (FULLEST * old.slots)))
    return Need(kept, kept), Saturation(backlog, old.slots, old.seen_at)


def _sees_queue(signal: Signal, engine: Preset) -> bool:
    """Whether the signal counts all waiting requests, so that its target says how long a queue the user wants."""
    if signal.objective or (signal.cloudwatch and signal.cloudwatch.sqs_backlog):
        return True
    if signal.scrape:
        return bool(signal.target) and find_preset(signal.scrape) is engine
    return _names_queue(signal, engine)


def _names_queue(signal: Signal, engine: Preset) -> bool:
    return any(selector.name in signal.key for term in engine.waiting for selector in term.selectors)
