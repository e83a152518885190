"""Checks that a fleet's warm pool, reservations and `max_unavailable` suit what its replicas run on."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from trimtab.model.config.rejection import Place

if TYPE_CHECKING:
    from trimtab.model.config.fleet import Fleet


def capacity_problems(fleet: "Fleet") -> Iterator[tuple[Place, str]]:
    compute = fleet.compute
    if fleet.warm_pool and compute and not compute.ec2:
        theirs = ", and give the group a warm pool of its own" if compute.asg else ""
        yield ("warm_pool",), f"needs compute.ec2, not {compute.kind}; remove it{theirs}"
    elif fleet.warm_pool and all(offer.spot for offer in fleet.offers):
        text = "needs an on-demand pool, since Spot instances cannot be stopped; add one, or remove warm_pool"
        yield ("warm_pool",), text
    if compute and not compute.owned and fleet.rollout.max_unavailable:
        text = f"has no effect, since {compute.kind} does its own rollouts; remove it"
        yield ("rollout", "max_unavailable"), text
    elif fleet.demand and fleet.rollout.max_unavailable:
        yield ("rollout", "max_unavailable"), "cannot be used with a demand signal; remove it"
    yield from _reservation_problems(fleet)


def _reservation_problems(fleet: "Fleet") -> Iterator[tuple[Place, str]]:
    named_by: dict[str, str] = {}
    for offer in (each for each in fleet.offers if each.reserved):
        ids = fleet.pools[offer.pool].reservations or ()
        place = ("pools", offer.pool, "reservations" if ids else "reservation_group")
        if fleet.compute and not fleet.compute.ec2:
            yield place, f"needs compute.ec2, not {fleet.compute.kind}; remove it"
        elif offer.spot:
            yield place, "Spot instances cannot run in a reservation; give the pool `market: on_demand`"
        for index, name in enumerate(ids):
            if named_by.get(name) == offer.pool:
                yield (*place, index), f"{name} is listed twice; keep one"
            elif named_by.setdefault(name, offer.pool) != offer.pool:
                yield (*place, index), f"pool {named_by[name]} names {name} too; keep it in one of them"
