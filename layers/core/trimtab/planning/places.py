"""The places in a fleet's reservations, for the commands that do not ask EC2 how many there are."""

from collections.abc import Mapping, Sequence

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.reservation import Reservation

Places = Mapping[str, int]  # by the name of a pool that has reservations


class PlacesError(ValueError):
    """The places that were given do not fit the fleet."""


def places_of(fleet: Fleet, given: Places | None = None) -> dict[str, int]:
    """The places of every reserved pool. One that is not in `given` has as many as its `max`."""
    reserved = {name: pool.max for name, pool in fleet.pools.items() if pool.reserved}
    if unknown := [name for name in given or () if name not in reserved]:
        advice = f"choose from {', '.join(reserved)}" if reserved else f"{fleet.name} has none, so remove it"
        raise PlacesError(f"--places names {unknown[0]!r}, which is not a pool with reservations; {advice}")
    places = {}
    for name, most in reserved.items():
        if (count := (given or {}).get(name, most)) is None:
            raise PlacesError(
                f"the pool {name} has reservations, and this command does not ask EC2 how large they are; "
                f"give --places {name}=N, or set pools.{name}.max"
            )
        places[name] = count
    return places


def within_places(fleet: Fleet, places: Places) -> Fleet:
    """The fleet, with each reserved pool's `max` lowered to its places."""
    lowered = {
        name: pool.model_copy(update={"max": places[name]})
        for name, pool in fleet.pools.items()
        if name in places and (pool.max is None or places[name] < pool.max)
    }
    return fleet.model_copy(update={"pools": fleet.pools | lowered}) if lowered else fleet


def empty_reservations(offers: Sequence[Offer], places: Places) -> tuple[Reservation, ...]:
    """One reservation for each reserved pool. It is taken to be in the zone of the pool's first subnet."""
    return tuple(
        Reservation(f"cr-{offer.pool}", (offer.pool,), zone, places[offer.pool], places[offer.pool])
        for offer in offers
        if offer.reserved
        for zone in (offer.settings.subnets[:1] if offer.settings else ("",))
    )
