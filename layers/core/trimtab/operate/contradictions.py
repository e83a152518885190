"""Where a fleet's records and the cloud disagree."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from trimtab.model.lifecycle import DRAIN_SLACK_S, LISTING_LAG_S, Phase
from trimtab.model.machine import Power
from trimtab.model.observation import Listing, Route
from trimtab.model.state import State
from trimtab.policy.capacity.warm import spare_parked
from trimtab.ports import PortError, Ports, ReplicatedTraffic, Snapshot

_OFF = (Power.STOPPED, Power.TERMINATED)


class Contradiction(NamedTuple):
    replica: str
    problem: str


def compare(ports: Ports, snapshot: Snapshot) -> tuple[list[Contradiction], str]:
    """Return where the state and AWS disagree now, and a note of anything that could not be checked."""
    fleet, state, now = snapshot.spec.fleet, snapshot.state or State(), ports.clock()
    try:
        listing = ports.compute(snapshot.spec).listing()
    except PortError as error:
        return [], f"machines were not compared with AWS: {error}"
    found = [*_of_machines(state, listing, now), *_of_warm_pool(state, listing, now)]
    running = [m.target(fleet.endpoint) for m in listing.machines if m.power is Power.RUNNING and m.address]
    try:
        if running and (traffic := ports.traffic(fleet)):
            if fleet.traffic.model_router and isinstance(traffic, ReplicatedTraffic):
                routes, partly_routed, _ = traffic.copies(running)  # ticks report a copy that does not answer
            else:
                routes, partly_routed = traffic.routes(running), ()
            found += _of_routes(state, {target.id for target in running}, routes, now)
            found += [
                Contradiction(replica.id, "recorded as serving, but missing from a copy of the router")
                for replica in state.replicas
                if replica.phase is Phase.SERVING and replica.id in partly_routed
            ]
    except PortError as error:
        return found, f"routes were not compared with AWS: {error}"
    return found, ""


def _of_machines(state: State, listing: Listing, now: float) -> Iterator[Contradiction]:
    unmatched = {machine.id: machine for machine in listing.machines}
    for replica in state.replicas:
        machine, recorded = unmatched.pop(replica.id, None), f"recorded as {replica.phase}"
        if not replica.phase.is_checked:
            continue  # a requested or draining replica may or may not have a live machine
        if machine is None and (replica.phase is not Phase.STARTING or now - replica.since > LISTING_LAG_S):
            yield Contradiction(replica.id, f"{recorded}, but not listed by AWS")
        elif machine and machine.power in _OFF and not replica.is_misreported(machine, now):
            yield Contradiction(replica.id, f"{recorded}, but {machine.power} in AWS")
    warm = {*(each.id for each in state.parked), *(launch.instance for launch in state.launches)}
    gone, tokens = {each.id: each for each in state.gone}, {launch.token for launch in state.launches}
    for machine in unmatched.values():
        if machine.power is not Power.RUNNING or machine.token in tokens or machine.id in warm:
            continue
        if machine.id not in gone:
            yield Contradiction(machine.id, "running in AWS, but not recorded")
        elif now - gone[machine.id].since > LISTING_LAG_S:
            yield Contradiction(machine.id, "recorded as gone, but running in AWS")


def _of_warm_pool(state: State, listing: Listing, now: float) -> Iterator[Contradiction]:
    powers = {machine.id: machine.power for machine in listing.machines}
    for parked in spare_parked(state):
        power = powers.get(parked.id, "not listed")
        if power is not Power.STOPPED and now - parked.since > LISTING_LAG_S:
            yield Contradiction(parked.id, f"recorded as stopped for the warm pool, but {power} in AWS")


def _of_routes(
    state: State, running: set[str], routes: Mapping[str, Route], now: float
) -> Iterator[Contradiction]:
    for replica in state.replicas:
        if replica.id not in running or replica.held_back or replica.returning:
            continue  # these two are meant to be out of routing
        route = routes.get(replica.id)
        if replica.phase is Phase.SERVING and route in (None, Route.LEAVING):
            yield Contradiction(replica.id, "recorded as serving, but out of routing")
        elif replica.carries and route is Route.UNHEALTHY:
            yield Contradiction(replica.id, "recorded as serving, but unhealthy to its router")
        elif replica.drain and route is Route.HEALTHY and now - replica.since > DRAIN_SLACK_S:
            yield Contradiction(replica.id, "recorded as draining, but still in routing")
