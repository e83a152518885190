"""Say by how much a fleet carries less than it needs, and why."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.shortfall import Cause, Shortfall
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.timing import JOINING_S, boot_allowance_s, is_coming
from trimtab.policy.context import LONGEST_GAP_INTERVALS, Turn
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.stage import Sized

Why = tuple[Cause, str]


def note_shortfall(turn: Turn, state: State, catalog: Catalog, sized: Sized) -> State:
    def amount(replicas: list[Replica]) -> int:
        return len(replicas) if turn.fleet.demand else catalog.capacity(replicas)

    needed = sized.need if sized.need <= sized.target else max(sized.need, sized.wanted)
    if turn.overrides.pin or turn.spec.retiring:
        needed = min(needed, sized.target)
    else:
        needed = max(needed, turn.fleet.replicas.min * (1 if turn.fleet.demand else catalog.scale.smallest))
    carrying = amount([replica for replica in state.replicas if replica.carries])
    if carrying >= needed or turn.fleet.mode == "shadow":
        return replace(state, shortfall=None) if state.shortfall else state
    old = state.shortfall
    since, coming = (
        old.since if old else turn.now,
        [r for r in state.replicas if _is_on_its_way(turn, state, r)],
    )
    covered = carrying + amount(coming) >= needed
    # Boots that are on time explain a shortfall, unless others have already failed during it.
    found = (
        _launch_failures(turn, state, since, covered)
        if covered
        else _causes(turn, state, catalog, since, sized, needed)
    )
    waiting = (
        f"{len(coming)} {'is' if len(coming) == 1 else 'are'} on the way"
        if coming
        else "more are being requested"
    )
    cause, detail = next(found, (Cause.STARTING, waiting))
    elapsed_s = min(
        max(0.0, turn.now - (state.ticked_at or turn.now)), LONGEST_GAP_INTERVALS * turn.fleet.interval
    )
    # Replicas that are lost and replaced in turn can each be on time, while the shortfall never ends.
    overdue = turn.now - since > boot_allowance_s(turn, state) + JOINING_S
    stuck = cause is not Cause.STARTING or not covered or overdue
    stuck_s = old.stuck_s + elapsed_s * stuck if old else 0.0
    unit = catalog.scale.unit if sized.memory.mixed else 1
    shortfall = Shortfall(
        since, needed * unit, carrying * unit, cause, detail, not sized.memory.mixed, stuck_s
    )
    turn.trail.note("place", Code.SHORT, str(shortfall), needed=shortfall.needed, carrying=shortfall.carrying)
    return replace(state, shortfall=shortfall)


def _is_on_its_way(turn: Turn, state: State, replica: Replica) -> bool:
    """One that trimtab registered, and that the router then found unhealthy, is not just waiting for the router."""
    rejected = replica.joining and turn.route(replica) is Route.UNHEALTHY
    if replica.joining and turn.observation.routing_problem:
        return False
    return is_coming(turn, state, replica) and (turn.fleet.traffic.group_routes or not rejected)


def _causes(
    turn: Turn, state: State, catalog: Catalog, since: float, sized: Sized, needed: int
) -> Iterator[Why]:
    """Yield each thing that keeps the fleet short, starting with the one that most needs attention."""
    codes, group, fleet = {reason.code for reason in turn.trail.reasons}, turn.group, turn.fleet
    if turn.read_only:
        yield Cause.READ_ONLY, "trimtab may not change the fleet"
    if problem := turn.observation.routing_problem:
        yield Cause.ROUTING, f"the router cannot be read: {problem}"
    if Code.SETTLING in codes:
        yield Cause.SETTLING, "launches wait for listings to settle"
    if group and group.problem:
        yield Cause.GROUP, f"the group cannot launch: {group.problem}"
    failures = list(_launch_failures(turn, state, since, covered=False))
    yield from (each for each in failures if each[0] is not Cause.STARTS_FAILING)
    if Code.COST_CAP in codes or any("cost" in unmet.limit for unmet in state.cluster.unmet):
        yield Cause.COST_CAP, f"the cost cap of ${fleet.max_hourly_cost:g} an hour allows no more"
    if group and group.max is not None and group.max <= len(state.replicas) > len(turn.members(state)):
        yield Cause.MAX, f"the group's own maximum of {group.max} leaves no room for a replacement"
    # The target of a demand fleet is only a count of what it has, so launches that fail or wait also hold it down.
    explained = fleet.demand and Code.MAX not in codes and (failures or Code.LAUNCH_LIMIT in codes)
    at_max = needed > sized.target and not explained
    if at_max and any(replica.receives for replica in state.replicas):
        yield Cause.MAX, "a maximum allows no more"
    yield from _full_reservations(turn, state, catalog, Code.NO_ROOM in codes)
    yield from failures
    if group and (size := sum(replica.drain is None for replica in state.replicas)) < min(
        group.desired, state.helm.asked or 0
    ):
        yield Cause.GROUP, f"the group has {size} of the {group.desired} machines that it was asked for"
    yield from _idle_replicas(turn, state)
    if at_max or Code.NO_ROOM in codes:
        yield Cause.MAX, "a maximum allows no more"


def _full_reservations(turn: Turn, state: State, catalog: Catalog, no_room: bool) -> Iterator[Why]:
    """Full reservations hold a fleet back only if each of its other pools is at its own `max`, or below the level."""
    running = Counter(pool_of(replica.offer) for replica in turn.members(state))
    others = (
        offer for offer in catalog.strong_enough(turn.fleet, state.rollout.usable) if not offer.reserved
    )
    if all(no_room and offer.max is not None and running[offer.pool] >= offer.max for offer in others):
        yield from ((Cause.RESERVATION, s.message) for s in state.setbacks if s.kind == "full")


def _launch_failures(turn: Turn, state: State, since: float, covered: bool) -> Iterator[Why]:
    """Yield the setbacks behind a shortfall, latest first. A refusal that was made up for elsewhere is not one."""
    usable = {offer.key for offer in (*state.rollout.usable, *state.rollout.previous)}
    for setback in sorted(state.setbacks, key=lambda setback: -setback.last_at):
        kind, words = setback.kind, f"{setback.code}: {setback.message}"
        if setback.offer.partition("@")[0] not in usable or max(setback.until, setback.last_at) < since:
            continue
        if kind in ("start", "crash"):
            if setback.last_at > since or not covered:
                yield Cause.STARTS_FAILING, f"new replicas fail: {setback.message}"
        elif isinstance(kind, Refusal):
            # A retry that has yet to be answered does not cover anything.
            if not covered or any(launch.offer == setback.offer for launch in state.launches):
                yield Cause(kind.value), f"AWS refuses launches: {words}"
        elif kind in ("interrupted", "advised") and not covered and setback.until > turn.now:
            yield Cause.INTERRUPTED, f"launches of Spot are paused: {words}"
    if covered:
        yield from _idle_replicas(turn, state)


def _idle_replicas(turn: Turn, state: State) -> Iterator[Why]:
    """Yield what is wrong with the replicas that exist, but neither carry nor are on their way."""
    idle = [
        r
        for r in state.replicas
        if not (r.carries or r.drain or r.held_back or _is_on_its_way(turn, state, r))
    ]
    if failing := [r for r in idle if r.failing_since is not None or r.phase is Phase.UNHEALTHY]:
        yield Cause.UNHEALTHY, f"health checks fail, or nothing moves, on {len(failing)}"
    if unused := [replica for replica in idle if replica.phase is Phase.SERVING]:
        unhealthy = sum(turn.route(replica) is Route.UNHEALTHY for replica in unused)
        yield (
            Cause.ROUTING,
            f"the router finds {unhealthy} unhealthy"
            if unhealthy
            else f"the router does not use {len(unused)}",
        )
    if idle:
        yield Cause.LATE, f"{len(idle)} {'is' if len(idle) == 1 else 'are'} taking too long to start"
