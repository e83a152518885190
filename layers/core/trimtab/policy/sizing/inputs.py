"""The inputs of the sizing stages, gathered from the state and the observation."""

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
    current: int  # the current target, including the buffer
    serving: int
    coming: int  # the capacity of members that are not serving: requested, starting or unhealthy
    boot_s: float
    readings: Mapping[str, Mapping[str, Reading]]  # scrape key -> each serving replica -> its reading
    flows: Mapping[str, Flow | None] = field(default_factory=dict)  # by scrape key
    totals: Mapping[str, Reading] = field(default_factory=dict)
    stalled: Collection[str] = ()
    group: Group | None = None
    # Most serving replicas fail their health checks. Such a fleet may read as idle only because it serves nobody.
    ailing: bool = False
    scale: Scale = PLAIN  # gives the unit of `current` and `coming`
    # The size of each serving replica. It is empty if all offers are the same size.
    sizes: Mapping[str, int] = field(default_factory=dict)
    overrides: Overrides = NO_OVERRIDES
    watching: bool = False  # the fleet is read-only, so what runs does not follow the target
    # The load on draining replicas, by scrape key.
    leaving: Mapping[str, float] = field(default_factory=dict)

    @property
    def mostly_unhealthy(self) -> bool:
        """The field keeps its name from the first release, whose programs may pass it by keyword."""
        return self.ailing


def view_of(turn: Turn, state: State, memory: Sizing, catalog: Catalog) -> View:
    fleet, observation = turn.fleet, turn.observation
    serving = [r for r in state.replicas if r.phase is Phase.SERVING and not r.held_back]
    waiting = [r for r in turn.members(state) if r.phase is not Phase.SERVING and not r.held_back]
    # A replica that began to serve at this tick has had no requests yet, so it is left out of the throughput.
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
    # Start from the last target and not from what is running, so that a replica that dies while the fleet is blind is
    # still replaced.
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
        ailing=mostly_unhealthy,
        scale=catalog.scale,
        sizes={replica.id: catalog.sizes[replica.offer] for replica in serving}
        if catalog.scale.mixed
        else {},
        overrides=turn.overrides,
        watching=turn.read_only,
        leaving=leaving,
    )
