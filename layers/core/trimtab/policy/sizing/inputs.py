"""The fleet, as the sizing stages see it."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, Group, Reading, usable
from trimtab.model.overrides import Overrides
from trimtab.model.state import Sizing, State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.unit import PLAIN, Scale
from trimtab.policy.context import Turn
from trimtab.policy.sizing.throughput import Flow, measure_flow

NO_OVERRIDES = Overrides()


@dataclass(frozen=True, slots=True)
class View:
    now: float
    current: int  # the count being held, buffer included
    serving: int
    coming: int  # members that do not serve yet, or not just now
    boot_s: float
    readings: Mapping[str, Mapping[str, Reading]]  # scrape key -> each serving replica -> its reading
    flows: Mapping[str, Flow | None] = field(default_factory=dict)  # by scrape key
    totals: Mapping[str, Reading] = field(default_factory=dict)
    stalled: Collection[str] = ()
    group: Group | None = None
    mostly_unhealthy: bool = False  # most fail their checks, and a fleet that serves nobody reads as idle
    scale: Scale = PLAIN  # `current` and `coming` are in its unit
    sizes: Mapping[str, int] = field(default_factory=dict)  # of the serving replicas, where they differ
    overrides: Overrides = NO_OVERRIDES
    watching: bool = False  # the fleet that runs is not the one that we asked for
    leaving: Mapping[str, float] = field(default_factory=dict)  # by scrape key, the load on draining replicas


def view_of(turn: Turn, state: State, memory: Sizing, catalog: Catalog) -> View:
    fleet, observation = turn.fleet, turn.observation
    serving = [r for r in state.replicas if r.phase is Phase.SERVING and not r.held_back]
    waiting = [r for r in turn.members(state) if r.phase is not Phase.SERVING and not r.held_back]
    # One that began to serve at this very tick has had no requests to count.
    counted = [replica.id for replica in serving if replica.since < turn.now]
    elapsed_s = 0.0 if state.ticked_at is None else turn.now - state.ticked_at
    draining = [replica.id for replica in state.replicas if replica.drain]
    readings, flows, leaving = {}, {}, {}
    for scrape in fleet.scrapes:
        found = observation.survey.readings.get(scrape.key, {})
        readings[scrape.key] = {replica.id: found.get(replica.id, UNREAD) for replica in serving}
        values = (found.get(name, UNREAD).value for name in draining)
        leaving[scrape.key] = math.fsum(value for value in values if value and usable(value))
        if scrape.key in fleet.metered:
            before, counter = state.meters.get(scrape.key, {}), scrape.key in fleet.counters
            flows[scrape.key] = measure_flow(before, found, counted, elapsed_s, counter)
    group = observation.listing.group
    # Holding means holding the target: a replica that dies while we are blind is still replaced.
    current = memory.target
    if current is None:
        current = group.desired if group else catalog.capacity(turn.members(state))
    stalled = {replica.id for replica in serving if replica.flat_since is not None}
    mostly_unhealthy = 2 * sum(replica.failing_since is not None for replica in serving) > len(serving)
    boot_s, coming = state.boot_s(fleet.boot_time), catalog.capacity(waiting)
    return View(
        now=turn.now,
        current=current,
        serving=len(serving),
        coming=coming,
        boot_s=boot_s,
        readings=readings,
        flows=flows,
        totals=observation.totals,
        stalled=stalled,
        group=group,
        mostly_unhealthy=mostly_unhealthy,
        scale=catalog.scale,
        sizes={replica.id: catalog.sizes[replica.offer] for replica in serving}
        if catalog.scale.mixed
        else {},
        overrides=turn.overrides,
        watching=turn.read_only,
        leaving=leaving,
    )
