"""The inputs of the sizing stages, gathered from the state and the observation."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import median_high

from trimtab.model.config.fleet import Fleet
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import UNREAD, Group, Reading, usable
from trimtab.model.overrides import Overrides
from trimtab.model.replica import Replica
from trimtab.model.state import Sizing, State
from trimtab.policy.capacity.backoff import START_FAILURES_ALLOWED, keeps_crashing
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.silence import mute_among
from trimtab.policy.capacity.timing import any_steady, is_coming, is_late
from trimtab.policy.capacity.unit import PLAIN, Scale
from trimtab.policy.capacity.warm import warm_capacity
from trimtab.policy.context import Turn
from trimtab.policy.sizing.throughput import Flow, measure_flow

NO_OVERRIDES = Overrides()


@dataclass(frozen=True, slots=True)
class View:
    now: float
    current: int  # the current target, including the buffer
    serving: int  # the replicas that get requests, or still hold some
    coming: int  # the capacity of members whose readings cannot show low demand, such as those that get no requests
    boot_s: float
    readings: Mapping[str, Mapping[str, Reading]]  # scrape key -> each serving replica -> its reading
    flows: Mapping[str, Flow | None] = field(default_factory=dict)  # by scrape key
    totals: Mapping[str, Reading] = field(default_factory=dict)
    stalled: Collection[str] = ()
    group: Group | None = None
    # Most replicas that have served fail their checks or do not carry. Such a fleet may read as idle only because it
    # serves nobody.
    ailing: bool = False
    scale: Scale = PLAIN  # gives the unit of `current` and `coming`
    # The size of each serving replica. It is empty if all offers are the same size.
    sizes: Mapping[str, int] = field(default_factory=dict)
    overrides: Overrides = NO_OVERRIDES
    watching: bool = False  # the fleet is read-only, so what runs does not follow the target
    # The load on draining replicas, by scrape key.
    leaving: Mapping[str, float] = field(default_factory=dict)
    swamped: bool = False  # most replicas have stopped answering, and no help is on its way
    starts_failing: bool = False  # a new replica has failed since the last sign of demand
    # The capacity of members that have just begun to get requests, which no flow counts yet.
    unmeasured: int = 0
    # No replica serves, but one will soon show whether there is load. It has started, or retries a chance failure.
    about_to_serve: bool = False
    recovering: int = 0  # the part of `coming` that has carried before, and so is no new capacity
    sidelined: int = 0  # the part of `recovering` that is not among the serving replicas
    # How much more load the serving replicas have than an average over them suggests. It is above 1 if they share load
    # evenly and some are stronger than the level that all are sized at.
    dilution: float = 1.0
    router_unread: bool = False  # a model-aware router may be down, and then no replica gets the load
    worked: bool = False  # a replica has worked since the last tick on requests that no gauge or count showed
    # The last tick's readings of the scrapes that have counters, by scrape key and then by replica ID.
    before: Mapping[str, Mapping[str, Reading]] = field(default_factory=dict)
    elapsed_s: float = 0.0  # since the last tick; 0 if there was none
    # If an objective learns: the key of each serving replica's offer, and the size of every known offer, with no cap
    # for a router that shares load evenly.
    offers: Mapping[str, str] = field(default_factory=dict)
    offer_sizes: Mapping[str, int] = field(default_factory=dict)
    warm: int = 0  # the capacity that the warm pool can add, in `warm_boot_s`
    warm_boot_s: float = 0.0
    # The capacity that failed its checks, and passes them now that a replacement shares the load.
    relieved: int = 0

    def boot_s_for(self, growth: float) -> float:
        """How long it takes to add this much capacity, on average over its replicas."""
        return self.boot_s + min(1.0, self.warm / growth) * (self.warm_boot_s - self.boot_s)

    @property
    def capacity(self) -> int:
        """The capacity of the serving replicas."""
        return sum(self.sizes.values()) or self.serving

    @property
    def mostly_unhealthy(self) -> bool:
        """The field keeps its name from the first release, whose programs may pass it by keyword."""
        return self.ailing


def view_of(turn: Turn, state: State, memory: Sizing, catalog: Catalog) -> View:
    fleet, observation = turn.fleet, turn.observation
    up = [r for r in state.replicas if r.phase is Phase.SERVING and not r.held_back]
    serving = [r for r in up if _serves(turn, r)]
    # A reading shows low demand only if the replica got requests for the whole time since the last tick.
    counted = {r.id for r in serving if (r.carries or r.receives) and turn.now not in (r.since, r.joined_at)}
    settled = {r.id for r in serving if (r.carries or r.receives) and r.joined_at != turn.now}
    members = turn.members(state)
    waiting = [r for r in members if r.id not in settled and not r.held_back]
    recovering = [r for r in waiting if not (r.joining or r.phase.is_booting)]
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
    stalled = {replica.id for replica in serving if _is_stalled(turn, state, replica)}
    established = [r for r in state.replicas if r.phase is Phase.UNHEALTHY] + [
        r for r in up if r.receives or not r.joining
    ]
    troubled = [r for r in established if r.failing_since is not None or not r.carries]
    mostly_unhealthy = 2 * len(troubled) > len(established)
    boot_s, coming = state.boot_s(fleet.boot_time), catalog.capacity(waiting)
    failures = [setback for setback in state.setbacks if setback.kind in ("start", "crash")]
    hopeful = members if 0 < sum(setback.count for setback in failures) <= START_FAILURES_ALLOWED else up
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
        unmeasured=catalog.capacity(r for r in members if (r.carries or r.receives) and r.id not in counted),
        about_to_serve=bool(current) and not serving and any(is_coming(turn, state, r) for r in hopeful),
        swamped=mostly_unhealthy and _is_swamped(turn, state, established, catalog, current - memory.buffer),
        recovering=catalog.capacity(recovering),
        sidelined=catalog.capacity(r for r in recovering if not _serves(turn, r)),
        dilution=_dilution(catalog, serving),
        router_unread=turn.router_unread,
        worked=worked_unseen(fleet, state.meters, readings),
        starts_failing=any(setback.last_at > (memory.active_at or 0) for setback in failures),
        before=state.meters,
        offers={replica.id: replica.offer for replica in serving} if fleet.learning else {},
        offer_sizes=catalog.true_sizes,
        elapsed_s=elapsed_s,
        relieved=catalog.capacity(r for r in serving if r.superseded == "health" and r.failing_since is None),
        warm=warm_capacity(turn, state, catalog),
        warm_boot_s=state.warm_boot_s(fleet) if state.parked else boot_s,
    )


def _serves(turn: Turn, replica: Replica) -> bool:
    return replica.phase is Phase.SERVING and bool(
        replica.carries or replica.receives or turn.in_flight(replica)
    )


def _dilution(catalog: Catalog, serving: Sequence[Replica]) -> float:
    if catalog.sizes == catalog.true_sizes or not serving:
        return 1.0
    return len(serving) / sum(catalog.sizes[r.offer] / catalog.true_sizes[r.offer] for r in serving)


def worked_unseen(
    fleet: Fleet, meters: Mapping[str, Mapping[str, Reading]], readings: Mapping[str, Mapping[str, Reading]]
) -> bool:
    """Whether a replica has worked since the last tick, if the engine's gauges and counts can miss a request."""
    if (engine := fleet.engine) is None or (engine.finished and not engine.hides_prefill):
        return False
    before, after = meters.get(fleet.in_flight[0].key, {}), readings[fleet.in_flight[0].key]
    return any(engine.worked(before.get(name, UNREAD).progress, new.progress) for name, new in after.items())


def _is_stalled(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether its requests seem stuck. Those of a replica that was idle at the last tick may only just have arrived."""
    if replica.flat_since != turn.now or not turn.fleet.in_flight:
        return replica.flat_since is not None
    return state.meters.get(turn.fleet.in_flight[0].key, {}).get(replica.id, UNREAD).value != 0


def _is_swamped(
    turn: Turn, state: State, established: Sequence[Replica], catalog: Catalog, needed: int
) -> bool:
    """Whether most replicas answer neither health checks nor scrapes, and the last growth has already arrived.

    `needed` leaves out the buffer, which may never arrive, since on-demand does not cover for Spot there.
    """

    def helps(replica: Replica) -> bool:
        # A group's new replica can be swamped before it has passed a single check.
        swamped_too = replica.receives and is_late(turn, state, replica) and not failed_starts
        return (replica.phase.is_booting or replica.joining) and not swamped_too

    members = turn.members(state)
    failed_starts = any(setback.kind == "start" for setback in state.setbacks)
    if any_steady(turn, state) or any(map(helps, members)):
        return False
    # Where new replicas keep freezing under light load, more of them would not help.
    mute = [
        r for r in mute_among(turn, established) if not (r.froze and keeps_crashing(state.setbacks, r.offer))
    ]
    if 2 * len(mute) <= sum(not turn.refuses(r) for r in established):
        return False
    # Replicas that recover in turn fail only briefly, and a fleet with a buffer may not be short. Either sign will do.
    began_at = median_high(r.failing_since or turn.now for r in mute)
    began_at = min(began_at, state.shortfall.since) if state.shortfall else began_at
    return turn.now - began_at >= turn.fleet.health.unhealthy_after and catalog.capacity(members) >= needed
