"""Checks that a pool can launch into the capacity reservations that it names."""

import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.clients import port_errors
from trimtab.aws.compute.reservation_match import mismatch
from trimtab.aws.compute.reservations import described, group_members, read_reservations, zone_of
from trimtab.model.config.compute import Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place
from trimtab.model.config.units import format_duration
from trimtab.model.observation import Observation
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.policy.capacity.places import leaving_at
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Trail

Described = Mapping[str, Any]

# A reservation in one of these states has yet to begin. One in any other, except `active`, never will or is over.
_COMING = ("scheduled", "pending", "payment-pending", "assessing", "delayed")


def check_reservations(found: Findings, fleet: Fleet) -> None:
    """`fleet` has its templates pinned. A reservation that is only early or over refuses no file."""
    with port_errors("looking up the capacity reservations"):
        for offer in fleet.offers:
            # A pool whose template was not found has been refused already.
            if (
                offer.reserved
                and isinstance(offer.settings, Ec2)
                and ("pools", offer.pool) in found.templates
            ):
                _check_template(found, fleet, offer.pool)
                check = _check_listed if fleet.pools[offer.pool].reservations else _check_group
                check(found, fleet, offer.pool, offer.settings)
    _note_targeted_templates(found, fleet)
    if not found.problems:
        found.warnings += _blocks_ending_too_soon(found, fleet)


def _check_template(found: Findings, fleet: Fleet, pool: str) -> None:
    template = found.templates["pools", pool]
    place = ("pools", pool, "reservations" if fleet.pools[pool].reservations else "reservation_group")
    if template.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        text = "the launch template asks for Spot instances, which cannot run in a reservation"
        found.refuse(place, f"{text}; take that out of the template")
    if target := _target_in(template):
        found.warnings.append(
            f"pool {pool} names its reservations in the fleet file, so the launch template's own target "
            f"({target}) is not used for it"
        )


def _note_targeted_templates(found: Findings, fleet: Fleet) -> None:
    """The other pools launch as their template says, which may defeat the purpose of falling back on them."""
    for pool in (offer.pool for offer in fleet.offers if not offer.reserved):
        template = found.templates.get(("pools", pool), {})
        only = template.get("CapacityReservationSpecification", {}).get("CapacityReservationPreference")
        market = template.get("InstanceMarketOptions", {}).get("MarketType", "")
        bound = only == "capacity-reservations-only" or market.startswith(("capacity-block", "interruptible"))
        if bound or _target_in(template):
            found.warnings.append(
                f"the launch template of pool {pool} asks for a reservation, so the pool's launches may fail when "
                "that is full; take it out of the template, and name it only in the fleet file"
            )


def _target_in(template: Described) -> str:
    target = template.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    return str(next(iter(target.values()), ""))


def _check_listed(found: Findings, fleet: Fleet, pool: str, settings: Ec2) -> None:
    ids = fleet.pools[pool].reservations or ()
    known = described(found.clients, ids)
    for index, name in enumerate(ids):
        place: Place = ("pools", pool, "reservations", index)
        if name not in known and _was_named(found.earlier, name):
            # EC2 forgets a reservation some time after it ends, and that must not block an edit or an undo.
            found.warnings.append(f"EC2 no longer lists {name}, so pool {pool} cannot use it; remove it")
        elif name not in known:
            fix = "correct it, or check the region and that it is shared with this account"
            found.refuse(place, f"{name} was not found in {found.region}; {fix}")
        elif not _is_over(known[name]) and (why := _why_unusable(found, known[name], settings)):
            found.refuse(place, why)
        else:
            found.warnings += _state_notes(known[name], pool)


def _check_group(found: Findings, fleet: Fleet, pool: str, settings: Ec2) -> None:
    """A group may hold reservations for other pools and fleets too, so one that does not suit is no fault."""
    arn, place = fleet.pools[pool].reservation_group or "", ("pools", pool, "reservation_group")
    in_region = arn.split(":")[3] == found.region
    if (members := group_members(found.clients, arn) if in_region else None) is None:
        found.refuse(place, f"the group was not found in {found.region}; correct it, or check the region")
        return
    alive = [each for each in described(found.clients, members).values() if not _is_over(each)]
    reasons = [_why_unusable(found, each, settings) for each in alive]
    suited = [each for each, why in zip(alive, reasons, strict=True) if not why]
    if not suited:
        example = f": {reasons[0]}" if reasons else ""
        found.warnings.append(f"the group of pool {pool} has no reservation that the pool can use{example}")
    for each in suited:
        found.warnings += _state_notes(each, pool)


def _was_named(spec: Spec | None, name: str) -> bool:
    fleets = (spec.fleet, spec.before_rollout) if spec else ()
    return any(
        name in (pool.reservations or ()) for fleet in fleets if fleet for pool in fleet.pools.values()
    )


def _is_over(reservation: Described) -> bool:
    return reservation["State"] not in ("active", *_COMING)


def _why_unusable(found: Findings, reservation: Described, settings: Ec2) -> str:
    name, zone = reservation["CapacityReservationId"], zone_of(found.clients, reservation)
    if difference := mismatch(found.clients, reservation, settings):
        return f"{name} {difference}; name it in a pool that matches it"
    if zone not in (found.zones.get(subnet) for subnet in settings.subnets):
        zone_id = f" ({zone_id})" if (zone_id := reservation.get("AvailabilityZoneId")) else ""
        return f"{name} is in {zone}{zone_id}, where the pool has no subnet; add one to its `subnets`"
    return ""


def _state_notes(reservation: Described, pool: str) -> Iterator[str]:
    name, state = reservation["CapacityReservationId"], reservation["State"]
    if state in _COMING:
        start = reservation.get("StartDate") if state == "scheduled" else None
        begins = f" to begin at {_utc(start)}" if start else ""
        yield f"{name} is {state}{begins}, so pool {pool} will use it only once it is active"
    elif state != "active":
        yield f"{name} is {state}, so pool {pool} cannot use it; remove it"


def _utc(moment: datetime) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(moment.timestamp()))


def _blocks_ending_too_soon(found: Findings, fleet: Fleet) -> Iterator[str]:
    turn = Turn(Spec(fleet), fleet, found.now, Observation(found.now), Trail())
    for block in read_reservations(found.clients, fleet):
        if not (block.active and block.pools and block.reclaimed_at):
            continue
        if found.now + fleet.boot_time >= (leave_at := leaving_at(turn, State(), block)):
            left_s, needed_s = (
                max(0, block.reclaimed_at - found.now),
                block.reclaimed_at - leave_at + fleet.boot_time,
            )
            yield (
                f"EC2 begins to terminate the instances of {block.id} in {format_duration(left_s // 60 * 60)}, but "
                f"to boot a replica, replace it and drain it takes {format_duration(needed_s)}, so nothing more is "
                "launched into it; extend the block, or shorten drain.timeout"
            )
