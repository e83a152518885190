"""`trimtab replicas`."""

from collections.abc import Mapping
from typing import Any

import click

from trimtab.cli.commands.status import is_late
from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import Failure, json_option, print_json, say, say_columns, warn
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.policy.capacity.catalog import capacity_of
from trimtab.policy.capacity.weights import with_learned_capacities

_COLUMNS = {
    "id": "Replica",
    "address": "Address",
    "port": "Port",
    "zone": "Zone",
    "url": "URL",
    "pool": "Pool",
    "weight": "Weight",
}


@click.command("replicas")
@click.argument("fleet")
@stack_options
@json_option
def command(fleet: str, choice: StackChoice, as_json: bool) -> None:
    """List the serving endpoints as of the last tick, for a router of your own.

    FLEET is a name or a fleet file. Poll more often than drain.settle, so that a draining
    replica is out of your router before it is found idle.

    \b
    Example:
      trimtab replicas chat --json
    """
    name = fleet_name(fleet)
    with connect(choice) as connection:
        snapshot, now = connection.load(name), connection.ports.clock()
    # An empty list would make a router drop every replica.
    if snapshot.state is None:
        raise Failure(
            f"the replica records of {name} are lost; keep your last list until a tick rebuilds them"
        )
    # One that was launched for the warm pool is about to be stopped, so it must get no requests.
    meant = (r for r in snapshot.state.replicas if not r.held_back and r.superseded != "fill")
    serving = [replica for replica in meant if replica.phase is Phase.SERVING]
    offers = {
        offer.key: offer
        for offer in with_learned_capacities(snapshot.spec.fleet, snapshot.state).rollout.offers
    }
    endpoints = [_endpoint(snapshot.spec.fleet, r, offers) for r in sorted(serving, key=lambda r: r.id)]
    late = is_late(snapshot, now)
    if as_json:
        print_json({"fleet": name, "as_of": snapshot.state.ticked_at, "late": late, "replicas": endpoints})
    elif endpoints:
        _show(endpoints)
    else:
        say(f"{name} has no serving replica; `trimtab status {name}` shows why")
    if late:
        warn(f"ticks are not completing, so this list may be out of date; see `trimtab status {name}`")


def _endpoint(fleet: Fleet, replica: Replica, offers: Mapping[str, Offer]) -> dict[str, Any]:
    _, address, port, _ = replica.target(fleet)
    host = f"[{address}]" if ":" in address else address
    url = f"{fleet.endpoint.scheme}://{host}:{port}"
    offer = offers.get(replica.offer) or min(fleet.offers, key=lambda each: capacity_of(fleet, each))
    weight = float(capacity_of(fleet, offer))
    return {
        "id": replica.id,
        "address": address,
        "port": port,
        "zone": replica.zone,
        "url": url,
        "pool": offer.pool,
        "weight": int(weight) if weight.is_integer() else weight,
    }


def _show(endpoints: list[dict[str, Any]]) -> None:
    rows = ([str(each[key] or "-") for key in _COLUMNS] for each in endpoints)
    say_columns([list(_COLUMNS.values()), *rows])
