"""Reads the capacity reservations that a fleet's pools name, and says how to launch into one."""

from collections.abc import Collection, Mapping
from typing import Any

from trimtab.aws.clients import Clients, ignoring, port_errors
from trimtab.aws.compute.reservation_match import mismatch
from trimtab.model.config.compute import Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.reservation import BLOCK_RECLAIMED_S, ULTRASERVER_RECLAIMED_S, Reservation, ReservationKind

_MARKETS = {"block": "capacity-block", "interruptible": "interruptible-capacity-reservation"}
_ULTRASERVER_TYPES = ("p6e-", "trn2u.", "trn3u.", "u-p6e", "u-trn")

Described = Mapping[str, Any]


def read_reservations(clients: Clients, fleet: Fleet | None, also: Collection[str] = ()) -> list[Reservation]:
    """Any failure raises PortError, since a partial answer would read as reservations that are full or gone."""
    pools = {name: pool for name, pool in fleet.pools.items() if pool.reserved} if fleet else {}
    settings = {offer.pool: offer.settings for offer in fleet.offers} if fleet else {}
    with port_errors("describing capacity reservations"):
        groups = {pool.reservation_group for pool in pools.values()}
        members = {arn: group_members(clients, arn) or () for arn in groups if arn}
        named = {
            name: pool.reservations or members[pool.reservation_group or ""] for name, pool in pools.items()
        }
        found = []
        for name, each in described(clients, set(also).union(*named.values())).items():
            users = tuple(
                pool
                for pool, ids in named.items()
                if name in ids and isinstance(own := settings[pool], Ec2) and not mismatch(clients, each, own)
            )
            # A launch by ID suits every pool. One by group suits only the pools that name that group.
            ways = {pools[pool].reservation_group or "" for pool in users}
            found.append(
                _reservation(each, users, zone_of(clients, each), ways.pop() if len(ways) == 1 else "")
            )
    return found


def described(clients: Clients, ids: Collection[str]) -> dict[str, Described]:
    """Return those that EC2 knows, by ID.

    One unknown ID fails a call that names it, and there is no filter on IDs. So this lists all, and picks.
    """
    if not ids:
        return {}
    pages = clients.ec2.get_paginator("describe_capacity_reservations").paginate(
        PaginationConfig={"PageSize": 1000}
    )
    listed = {each["CapacityReservationId"]: each for page in pages for each in page["CapacityReservations"]}
    return {name: listed[name] for name in sorted(ids) if name in listed}


def group_members(clients: Clients, arn: str) -> tuple[str, ...] | None:
    """Return the IDs of the reservations in a resource group, or None if there is no such group."""
    with ignoring("NotFoundException"):
        pages = clients.resource_groups.get_paginator("list_group_resources").paginate(Group=arn)
        arns = (each["Identifier"]["ResourceArn"] for page in pages for each in page.get("Resources", ()))
        return tuple(each.rpartition("/")[2] for each in arns if ":capacity-reservation/" in each)
    return None


def zone_of(clients: Clients, reservation: Described) -> str:
    """Return this account's name for the zone. Accounts shuffle the names, so a shared reservation goes by the ID."""

    def names() -> dict[str, str]:
        zones = clients.ec2.describe_availability_zones(AllAvailabilityZones=True)["AvailabilityZones"]
        return {zone["ZoneId"]: zone["ZoneName"] for zone in zones}

    if zone_id := reservation.get("AvailabilityZoneId"):
        return clients.remember("zone names", names).get(zone_id, str(zone_id))
    return str(reservation["AvailabilityZone"])


def specification(reservation: Reservation) -> dict[str, Any]:
    """Return the CapacityReservationSpecification that takes a place in the reservation, or else fails.

    If an instance names a group, EC2 moves it to another member when its own reservation ends.
    """
    if reservation.group and reservation.kind == "ordinary":
        target = {"CapacityReservationResourceGroupArn": reservation.group}
    else:
        target = {"CapacityReservationId": reservation.id}
    return {
        "CapacityReservationPreference": "capacity-reservations-only",
        "CapacityReservationTarget": target,
    }


def market_options(reservation: Reservation) -> dict[str, Any]:
    return {"MarketType": _MARKETS[reservation.kind]} if reservation.kind in _MARKETS else {}


def _reservation(each: Described, pools: tuple[str, ...], zone: str, group: str) -> Reservation:
    kind: ReservationKind = "interruptible" if each.get("Interruptible") else "ordinary"
    reclaimed_at = None
    if each.get("ReservationType") == "capacity-block":
        kind = "block"
        # Only an UltraServer has a launch status, but an older boto3 drops that field.
        ultraserver = "LaunchStatus" in each or each["InstanceType"].startswith(_ULTRASERVER_TYPES)
        if end := each.get("EndDate"):
            reclaimed_at = end.timestamp() - (ULTRASERVER_RECLAIMED_S if ultraserver else BLOCK_RECLAIMED_S)
    active = each["State"] == "active"
    usable = active and each.get("LaunchStatus") != "unlaunchable"
    return Reservation(
        id=each["CapacityReservationId"],
        pools=pools,
        zone=zone,
        total=each.get("TotalInstanceCount", 0),
        free=each.get("AvailableInstanceCount", 0) if usable else 0,
        active=active,
        kind=kind,
        group=group,
        reclaimed_at=reclaimed_at,
    )
