"""Gather what one tick needs to know."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from trimtab.control.recheck import recheck
from trimtab.model.config.demand import Demand
from trimtab.model.config.fleet import Fleet
from trimtab.model.machine import Machine, Power, Target
from trimtab.model.observation import Observation, Reading, Route, Survey
from trimtab.model.reservation import Reservation
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import (
    InstanceCompute,
    PortError,
    Ports,
    ProtectingCompute,
    ReplicatedTraffic,
    Snapshot,
    WeightedTraffic,
)

# No further PromQL or CloudWatch query starts after this long, so that the tick has time to commit and act.
TOTALS_BUDGET_S = 20


def observe(ports: Ports, snapshot: Snapshot) -> Observation:
    """Read the fleet's machines, routes, metrics and demand.

    If the machines cannot be listed, this raises and the tick ends. Anything else that fails is recorded as unknown.
    """
    fleet, now = snapshot.spec.fleet, ports.clock()
    listing = ports.compute(snapshot.spec).listing()
    # Use only the addresses that AWS reports now. A stored address may have passed to someone else's machine.
    running = [m.target(fleet.endpoint) for m in listing.machines if m.power is Power.RUNNING and m.address]
    state = snapshot.state or State()
    routes, partly_routed, routing_problem = _routes(ports, fleet, running, state)
    survey, rechecked = recheck(ports.metrics, fleet, state, running, _survey(ports, fleet, running), now)
    totals, weights = _totals(ports, fleet, state), _weights(ports, fleet)
    demand, demand_problem = _demand(ports, snapshot, now)
    reservations, reservation_problem = _reservations(ports, snapshot.spec, state, listing.machines)
    return Observation(
        now=now,
        listing=listing,
        routes=routes,
        survey=survey,
        facts=snapshot.facts,
        routing_problem=routing_problem,
        totals=totals,
        weights=weights,
        demand=demand,
        demand_problem=demand_problem,
        partly_routed=partly_routed,
        rechecked=rechecked,
        reservations=reservations,
        reservation_problem=reservation_problem,
    )


def with_protection(ports: Ports, snapshot: Snapshot, observation: Observation) -> Observation:
    """Add the scale-in protection that the listing left out. If there is none, return the same observation."""
    compute, listing = ports.compute(snapshot.spec), observation.listing
    if not isinstance(compute, ProtectingCompute):
        return observation
    running = [machine.id for machine in listing.machines if machine.power is Power.RUNNING]
    try:
        protected = compute.scale_in_protected(running, (snapshot.state or State()).helm.protected)
    except PortError:
        return observation  # the service itself still refuses to stop a protected task
    machines = tuple(
        machine._replace(scale_in_protected=machine.id in protected) for machine in listing.machines
    )
    return replace(observation, listing=replace(listing, machines=machines)) if protected else observation


def _reservations(
    ports: Ports, spec: Spec, state: State, machines: Sequence[Machine]
) -> tuple[tuple[Reservation, ...] | None, str]:
    # A Capacity Block ends its instances even if it has since been taken out of the fleet's file.
    # After a lost state, only the listing says which instances are in one.
    known = {replica.id: replica.reservation for replica in state.replicas}
    running = {m.id: m.reservation for m in machines if m.power is Power.RUNNING}
    occupied = set(filter(None, (running | known).values()))
    if not (spec.fleet.reserves or occupied) or not isinstance(
        compute := ports.compute(spec), InstanceCompute
    ):
        return (), ""
    try:
        return tuple(compute.reservations(occupied)), ""
    except PortError as error:
        return None, str(error)


def _demand(ports: Ports, snapshot: Snapshot, now: float) -> tuple[Demand | None, str]:
    source, posted = snapshot.spec.fleet.demand, snapshot.demand
    if source and source.url:
        try:
            return ports.outside.demand(source.url), ""
        except PortError as error:
            return None, str(error)
    if not source or not posted:
        return None, "none has been set" if source else ""
    return (posted.demand, "") if posted.until is None or now < posted.until else (None, "it has expired")


def _totals(ports: Ports, fleet: Fleet, state: State) -> Mapping[str, Reading]:
    unserved = not state.sizing.target or not any(replica.carries for replica in state.replicas)
    wake_metrics = [fleet.wake_metric] if fleet.wake_metric and unserved else []
    totals, began = {}, ports.clock()
    for source in (*fleet.totals, *wake_metrics):
        try:
            late = ports.clock() - began > TOTALS_BUDGET_S
            totals[source.key] = Reading(None, "no time left to ask") if late else ports.outside.total(source)
        except PortError as error:
            totals[source.key] = Reading(None, str(error))
    return totals


def _weights(ports: Ports, fleet: Fleet) -> Mapping[str, int] | None:
    traffic = ports.traffic(fleet) if fleet.traffic.listener_rule else None
    try:
        return traffic.weights() if traffic and isinstance(traffic, WeightedTraffic) else None
    except PortError:
        return None  # the tick then sets the weights again, and reports it if that fails


def _survey(ports: Ports, fleet: Fleet, targets: list[Target]) -> Survey:
    try:
        return ports.metrics.survey(fleet.endpoint, targets, fleet.scrapes) if targets else Survey()
    except PortError as error:
        return Survey(problem=f"the probe failed: {error}")


def _routes(
    ports: Ports, fleet: Fleet, running: list[Target], state: State
) -> tuple[Mapping[str, Route] | None, tuple[str, ...], str]:
    traffic = ports.traffic(fleet)
    if traffic is None:
        return None, (), ""
    # Also ask about replicas that are no longer running, since a router keeps an address until it is deregistered.
    targets = {(target.address, target.port): target for target in running}
    asked = {target.id for target in running}
    for replica in (*state.replicas, *state.gone):
        if replica.address and replica.id not in asked:
            target = replica.target(fleet)
            targets.setdefault((target.address, target.port), target)
    try:
        if fleet.traffic.model_router and isinstance(traffic, ReplicatedTraffic):
            return traffic.copies(list(targets.values()))
        return traffic.routes(list(targets.values())), (), ""
    except PortError as error:
        return None, (), str(error)
