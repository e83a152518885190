"""Whether a fleet's limits leave room for a pin."""

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place
from trimtab.model.observation import Group
from trimtab.policy.capacity.catalog import MICRO, micros


def pin_conflict(fleet: Fleet, count: int, group: Group | None = None) -> tuple[Place, str] | None:
    """Return the setting that prevents running exactly `count` replicas, and an explanation. None if nothing does."""
    most = fleet.replicas.max
    if count > most:
        return ("replicas", "max"), f"replicas.max is {most}"
    if count > (room := sum(offer.most(most) for offer in fleet.offers)):
        return ("pools",), f"the pools' maximums add up to {room}"
    if count < (floor := sum(offer.min for offer in fleet.offers)):
        return ("pools",), f"the pools' minimums add up to {floor}"
    if (cap := fleet.max_hourly_cost) and (cost := _least_cost(fleet, count)) > micros(cap):
        return (
            "max_hourly_cost",
        ), f"that costs at least ${cost / MICRO:g} an hour, over max_hourly_cost of ${cap:g}"
    if group and group.max is not None and count > group.max:
        return ("compute",), f"the group's own maximum is {group.max}"
    if group and count < group.min:
        return ("compute",), f"the group's own minimum is {group.min}"
    return None


def _least_cost(fleet: Fleet, count: int) -> int:
    """Return the lowest hourly cost of `count` replicas within the pools' bounds, in millionths of a dollar."""
    left, cost = count - sum(offer.min for offer in fleet.offers), 0
    for offer in sorted(fleet.offers, key=lambda offer: offer.price):
        extra = left if offer.max is None else min(left, offer.max - offer.min)
        left, cost = left - extra, cost + (offer.min + extra) * micros(offer.price)
    return cost
