"""Letting go of a fleet: waiting for its drains, ending its warm pool, and naming what is left behind."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from time import sleep

from trimtab.cli.connection import Connection
from trimtab.cli.fleet_argument import group_name
from trimtab.cli.output import Failure, console, warn
from trimtab.model.config.compute import PROTECTED_TAG
from trimtab.model.lifecycle import DRAIN_SLACK_S, LISTING_LAG_S, Phase
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.operate.stopped import close_warm_pool
from trimtab.ports import PortError, Snapshot

POLL_S = 2


def machines(snapshot: Snapshot | None) -> list[Replica]:
    replicas = snapshot.state.replicas if snapshot and snapshot.state else ()
    return [each for each in replicas if each.phase.has_machine]


def without(snapshot: Snapshot, ended: Collection[str]) -> Snapshot:
    """The snapshot without the replicas that have just been terminated."""
    if snapshot.state is None:
        return snapshot
    replicas = tuple(each for each in snapshot.state.replicas if each.id not in ended)
    return replace(snapshot, state=replace(snapshot.state, replicas=replicas))


def draining(snapshot: Snapshot | None) -> set[str]:
    return {each.id for each in machines(snapshot) if each.drain}


def out_of_routing(snapshot: Snapshot) -> list[Replica]:
    ours = snapshot.spec.fleet.traffic.we_route
    return [
        r for r in machines(snapshot) if r.drain or (ours and (r.held_back or r.phase is not Phase.SERVING))
    ]


def loose_ends(snapshot: Snapshot) -> Iterator[str]:
    fleet = snapshot.spec.fleet
    for replica in out_of_routing(snapshot):
        standby = " and in standby" if replica.drain and fleet.compute and fleet.compute.asg else ""
        yield f"{replica.id} was {replica.phase}, so it may be out of routing{standby}; restore it or stop it"
    if fleet.traffic.model_router:
        yield "the router keeps the replicas that it lists, but nothing will add them again when it restarts"
    if (group := group_name(fleet)) and fleet.traffic.we_route:
        yield f"trimtab did the routing for {group}, so its new members will not be registered"


def end_warm_pool(connection: Connection, snapshot: Snapshot) -> list[str]:
    """Terminate the fleet's stopped instances, which nothing would start again, and return their IDs."""
    name = snapshot.spec.fleet.name
    try:
        emptied = close_warm_pool(connection.ports, snapshot)
    except PortError as error:
        raise Failure(
            f"{name} still has stopped instances, so it stays, in shadow mode: {error}; "
            "repeat this with the right to terminate them, or apply its file to keep the fleet"
        ) from error
    warn_of_protected(name, emptied.protected)
    return list(emptied.terminated)


def warn_of_protected(fleet: str, stopped: Collection[str]) -> None:
    if stopped:
        warn(
            f"{fleet}: these stay stopped, and billed, because of the tag {PROTECTED_TAG}: {', '.join(stopped)}"
        )


def after_drains(connection: Connection, snapshot: Snapshot) -> Snapshot | None:
    """The fleet once the drains now under way have ended, are halted or are overdue. None if it is forgotten."""
    begun, clock = draining(snapshot), connection.ports.clock
    return _await(
        connection, snapshot.spec, lambda now: now.spec.frozen_at(clock()) or not begun & draining(now)
    )


def after_retiring(connection: Connection, spec: Spec) -> Snapshot | None:
    """None once the fleet is forgotten. Otherwise it was applied again, or is overdue."""
    # A launch with no answer yet can hold the fleet for twice the listing lag before its drain starts.
    return _await(connection, spec, lambda now: not now.spec.retiring, extra_s=3 * LISTING_LAG_S)


def _await(
    connection: Connection, spec: Spec, enough: Callable[[Snapshot], bool], extra_s: float = 0
) -> Snapshot | None:
    fleet, clock, shown = spec.fleet, connection.ports.clock, None
    deadline = clock() + fleet.drain.timeout + fleet.drain.grace_period + DRAIN_SLACK_S + extra_s
    while (latest := connection.ports.store.load(fleet.name)) and not enough(latest) and clock() < deadline:
        if (count := len(draining(latest))) != shown:
            console(stderr=True).print(f"{fleet.name}: {count} draining")
            shown = count
        sleep(POLL_S)
    return latest
