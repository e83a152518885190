"""Reconcile the replica records with AWS's listing of machines, which may be minutes out of date."""

from collections.abc import Mapping
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.lifecycle import LISTING_LAG_S, LONGEST_TICK_S, Phase
from trimtab.model.machine import Machine, Power, Refusal
from trimtab.model.observation import Route
from trimtab.model.replica import OUTDATED, START_FELL_BACK, UNNEEDED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import resumed, with_start_failure
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.cuts import with_last_reading
from trimtab.policy.lifecycle.facts import bind_machines, close_launch
from trimtab.policy.lifecycle.parked import follow_parked
from trimtab.policy.reasons import Code

# A gone replica's record is kept for as long as a stale listing could show it as running. The latest few are kept
# longer, for `trimtab status`.
GONE_KEPT_S = 2 * LISTING_LAG_S
GONE_KEPT_COUNT = 10
GONE_KEPT_WHILE_ROUTED = 200  # only a record can get its replica deregistered once the router answers again
# A model-aware router finds a dead worker unhealthy within this time: by default, after three checks a minute apart.
ROUTER_NOTICES_S = 240
# A replica whose drain was called off is drained again if its group has not taken it back within this time.
RETURNING_S = 120


def reconcile(turn: Turn, state: State) -> State:
    machines = {machine.id: machine for machine in turn.observation.listing.machines}
    text = "left alone, as they have this fleet's tag but belong to another stack or VPC"
    turn.trail.note_replicas("lifecycle", "foreign", text, turn.observation.listing.foreign)
    if state.launches:
        state = _settle_launches(turn, bind_machines(turn, state, turn.observation.listing.machines))
    state = _follow_machines(turn, _find_standby_again(turn, state, machines), machines)
    state = _forget_reused(turn, _forget_addresses(turn, state), machines)
    return _adopt(turn, follow_parked(turn, state, machines), machines)


def _forget_reused(turn: Turn, state: State, machines: Mapping[str, Machine]) -> State:
    """Forget the gone replicas that their group has put in its own warm pool, so that each can come back as new."""
    if not (turn.group and state.gone):
        return state
    pooled = {name for name, each in machines.items() if each.parked and each.power is Power.TERMINATED}
    # One that still has its address has yet to be seen out of routing.
    gone = (r for r in state.gone if r.id not in pooled or (r.address and turn.fleet.traffic.we_route))
    return replace(state, gone=tuple(gone))


def _forget_addresses(turn: Turn, state: State) -> State:
    """Forget a gone replica's address once it is out of routing, because AWS may give it to another machine."""
    if turn.observation.routes is None or not any(replica.address for replica in state.gone):
        return state

    def is_released(replica: Replica) -> bool:
        route, gone_s = turn.route(replica), turn.now - replica.since
        if turn.fleet.traffic.model_router and route is Route.HEALTHY:
            return gone_s > ROUTER_NOTICES_S  # what answers there now is someone else's worker
        return route in (None, Route.LEAVING) and gone_s > 0 and not turn.observation.routing_problem

    gone = (replace(r, address="") if is_released(r) else r for r in state.gone)
    return replace(state, gone=tuple(gone))


def _settle_launches(turn: Turn, state: State) -> State:
    """Close each launch whose replicas all have machines, or that has waited too long for an answer."""
    waiting = {replica.token: replica for replica in state.replicas if replica.phase is Phase.REQUESTED}
    for launch in state.launches:
        unanswered = launch.refused_at is not None and turn.now - launch.refused_at > LONGEST_TICK_S
        if launch.token not in waiting or unanswered:
            state = close_launch(state, launch)
        elif waiting[launch.token].overdue(turn.fleet, turn.now):
            text = f"a launch of {launch.count} in {launch.subnet} got no answer, and is given up"
            turn.trail.note("lifecycle", Code.LAUNCH_TIMED_OUT, text, count=launch.count)
            state = close_launch(state, launch)
    return state


def _find_standby_again(turn: Turn, state: State, machines: Mapping[str, Machine]) -> State:
    """Resume the drain of replicas that are recorded as gone, but are still running in their group's standby.

    A replica is recorded as gone when a stale listing omits it. If trimtab put it in standby, nothing else will ever
    stop it.
    """
    if not (turn.group and turn.group.keeps_leavers):
        return state
    in_standby = {name for name, each in machines.items() if each.withdrawn and each.power is Power.RUNNING}
    found = {r.id: r for r in state.gone if r.id in in_standby and _withdrawn_by_us(r) and not r.protected}
    # If a replica was returning from standby, the group has replaced it by now, so it gets a new drain.
    back = (
        replace(r, phase=Phase.DRAINING)
        if r.drain and not r.drain.recalled
        else replace(r, phase=Phase.SERVING, returning=False).to_draining(turn.fleet, turn.now, UNNEEDED)
        for r in found.values()
    )
    gone = tuple(replica for replica in state.gone if replica.id not in found)
    return replace(state, replicas=(*state.replicas, *back), gone=gone) if found else state


def _follow_machines(turn: Turn, state: State, machines: Mapping[str, Machine]) -> State:
    kept: list[Replica] = []
    gone: list[Replica] = []
    setbacks = state.setbacks
    for before in state.replicas:
        if before.drain and _handed_back(turn, machines.get(before.id)):
            continue  # drop the record, so that `_adopt` makes a new one with no drain
        replica = (
            before if before.phase is Phase.REQUESTED else _follow(turn, before, machines.get(before.id))
        )
        if replica.phase is not Phase.GONE:
            kept.append(replica)
        else:
            # A replica that someone put in standby still runs, and cuts nothing.
            parked = (machine := machines.get(replica.id)) and machine.power is Power.RUNNING
            gone.append(
                replica
                if parked and turn.group and turn.group.keeps_leavers
                else with_last_reading(turn, state, replica)
            )
            if _made_room(state, replica):
                setbacks = resumed(setbacks, (Refusal.CAPACITY, Refusal.QUOTA), turn.now)
        if replica.failed and before.phase is not Phase.DRAINING:
            turn.trail.note("lifecycle", Code.LOST, f"{replica.id} was lost: {replica.cause}")
            if not replica.served and (replica.id in machines or not turn.group):
                setbacks = with_start_failure(setbacks, replica, "MachineLost", turn.now)
    turn.trail.note_replicas("lifecycle", "gone", "gone after draining", [r.id for r in gone if r.drain])
    everyone = (*state.gone, *gone)
    still_routed = turn.fleet.traffic.we_route and any(replica.address for replica in state.gone)
    kept_count = GONE_KEPT_WHILE_ROUTED if still_routed else GONE_KEPT_COUNT
    while len(everyone) > kept_count and turn.now - everyone[0].since > GONE_KEPT_S:
        everyone = everyone[1:]
    return replace(state, replicas=tuple(kept), gone=everyone, setbacks=setbacks)


def _made_room(state: State, replica: Replica) -> bool:
    """Whether a replica that has gone may have held the place that launches were waiting for."""
    stopped_first = replica.cause == OUTDATED and state.rollout.made_room
    return replica.drain is not None and (replica.failing_since is not None or stopped_first)


def _handed_back(turn: Turn, machine: Machine | None) -> bool:
    """Whether the machine is live in a group that is no longer trimtab's to change.

    Such a machine gets requests again, so whatever its drain had found is out of date.
    """
    return bool(
        turn.group and (not turn.group.tagged or turn.group.obstacle) and machine and _is_live(machine)
    )


def _follow(turn: Turn, replica: Replica, machine: Machine | None) -> Replica:
    """Update one replica's record from its machine. `machine` is None if the listing omits it."""
    if turn.group and (machine is None or (machine.withdrawn and not _withdrawn_by_us(replica))):
        return _left_group(turn, replica, machine)
    if machine is None or replica.is_misreported(machine, turn.now):
        if replica.missing_since is None:
            return replace(replica, missing_since=turn.now)
        overdue = turn.now - replica.missing_since > LISTING_LAG_S
        return _to_gone(turn, replica, "AWS no longer lists it") if overdue else replica
    address = machine.address or replica.address
    if replica.missing_since is not None or (address, machine.port) != (replica.address, replica.port):
        replica = replace(replica, missing_since=None, address=address, port=machine.port)
    if replica.protected != (protected := _is_protected(turn, machine, replica.offer)):
        drain = replica.drain
        if protected and drain and drain.stopping_since is None:
            drain = replace(drain, recalled=True)
        replica = replace(replica, protected=protected, drain=drain)
    if replica.returning:
        replica = _follow_return(turn, replica, machine)
    return _follow_power(turn, replica, machine)


def _follow_power(turn: Turn, replica: Replica, machine: Machine) -> Replica:
    if machine.power is Power.TERMINATED:
        return _to_gone(turn, replica, _with_reason("something else terminated it", machine))
    stopped = machine.power is Power.STOPPED or (machine.withdrawn and not turn.group)
    if stopped and machine.parked and replica.drain and replica.drain.parks:
        return replica.to(Phase.GONE, turn.now)
    if stopped and replica.phase is not Phase.DRAINING and not turn.read_only:
        fell_back = replica.restarted_at and not replica.served
        cause = START_FELL_BACK if fell_back else "something else stopped it"
        return replica.to_draining(turn.fleet, turn.now, _with_reason(cause, machine), failed=True)
    return replica


def _follow_return(turn: Turn, replica: Replica, machine: Machine) -> Replica:
    """Follow a replica whose drain was called off, and drain it again if its group does not take it back in time."""
    if not machine.withdrawn:
        # A slow tick may yet withdraw it for the drain that was called off.
        return replace(replica, returning=turn.now - replica.since <= LONGEST_TICK_S)
    in_time = machine.returnable and turn.now - replica.since <= RETURNING_S
    if in_time or replica.drain or replica.protected or turn.read_only:
        return replica
    # `at_risk` keeps the new drain from being called off, so the group launches a replacement.
    return replace(replica, returning=False, at_risk=True).to_draining(turn.fleet, turn.now, UNNEEDED)


def _is_protected(turn: Turn, machine: Machine, offer: str) -> bool:
    pool = turn.fleet.pools.get(pool_of(offer)) if turn.fleet.pools else None
    return machine.protected or bool(pool and pool.protected)


def _withdrawn_by_us(replica: Replica) -> bool:
    return replica.drain is not None or replica.returning


def _left_group(turn: Turn, replica: Replica, machine: Machine | None) -> Replica:
    """Record at once that a replica is gone, without waiting to see whether the listing is only stale.

    A group launches a replacement immediately, so the replica cannot go on counting towards the target. trimtab does
    not stop the machine, because someone may have put it in standby on purpose. If it comes back, it is adopted again.
    """
    stopped = replica.drain is not None and replica.drain.stopping_since is not None
    replica = replace(replica, missing_since=None if stopped else turn.now)
    return _to_gone(turn, replica, _with_reason("it left the group", machine))


def _with_reason(cause: str, machine: Machine | None) -> str:
    return f"{cause}: {machine.reason}" if machine and machine.reason else cause


def _to_gone(turn: Turn, replica: Replica, cause: str) -> Replica:
    if replica.phase is Phase.DRAINING:
        return replica.to(Phase.GONE, turn.now)
    return replica.to(Phase.GONE, turn.now, cause=cause, failed=True)


def _adopt(turn: Turn, state: State, machines: Mapping[str, Machine]) -> State:
    """Create replicas for the fleet's live machines that have no record in the state."""
    unrecorded = (
        machines.keys() - {replica.id for replica in state.replicas} - {each.id for each in state.parked}
    )
    if unrecorded:
        # A machine that was seen to terminate cannot come back. A machine that only went missing from a listing can.
        # So can one that is still listed as live when no listing could be so stale.
        recent = (replica for replica in state.gone if turn.now - replica.since <= GONE_KEPT_S)
        unrecorded -= {replica.id for replica in recent if replica.missing_since is None}
    adopted = [name for name in sorted(unrecorded) if _is_live(machines[name])]
    if unrecorded and turn.group and turn.group.keeps_leavers:
        idle = [
            name
            for name in sorted(unrecorded)
            if machines[name].withdrawn and machines[name].power is Power.RUNNING
        ]
        turn.trail.note_replicas(
            "lifecycle", "standby", "in standby or retained with no drain of ours, and left running", idle
        )
    if not adopted:
        return state
    turn.trail.note_replicas(
        "lifecycle", Code.ADOPTED, "joined the group" if turn.group else "adopted", adopted
    )
    replicas = (*state.replicas, *(_adopted(turn, state, machines[name]) for name in adopted))
    gone = tuple(replica for replica in state.gone if replica.id not in adopted)
    return replace(state, replicas=replicas, gone=gone)


def _is_live(machine: Machine) -> bool:
    return machine.power in (Power.PENDING, Power.RUNNING) and not machine.withdrawn


def _adopted(turn: Turn, state: State, machine: Machine) -> Replica:
    route = (turn.observation.routes or {}).get(machine.id, Route.LEAVING)
    # A group that does its own routing registers machines before they are ready, so being registered is not enough.
    group_routes = turn.fleet.traffic.group_routes
    serving = route is Route.HEALTHY if group_routes else route is not Route.LEAVING
    just_launched = (
        bool(turn.group)
        and state.ticked_at is not None
        and not serving
        and not turn.observation.survey.healthy.get(machine.id)
        and not any(replica.id == machine.id and replica.served for replica in state.gone)
    )
    # While the records are complete, an unrecorded machine is new to the router too, however well it looks.
    new = state.ticked_at is not None and not state.rebuilt and not just_launched
    return Replica(
        machine.id,
        Phase.SERVING if serving else Phase.STARTING,
        turn.now,
        machine.zone,
        machine.address,
        machine.port,
        requested_at=state.ticked_at if just_launched else None,
        served=not just_launched,
        joined_at=turn.now if new and turn.group else None,
        unused_since=turn.now if new and serving and route is Route.UNCHECKED else None,
        offer=machine.offer,
        protected=_is_protected(turn, machine, machine.offer),
        restarted_at=turn.now
        if turn.fleet.warm_pool or machine.parked
        else None,  # it may have been, just now
    )
