"""The calls of EC2 and Resource Groups that concern reservations, none of which moto answers."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.models.amis import Ami
from moto.ec2.responses import EC2Response
from moto.resourcegroups import urls
from moto.resourcegroups.responses import ResourceGroupsResponse

from trimtab.local.isolation import REGION
from trimtab.local.shims.patching import stepped
from trimtab.local.shims.reservations import BLOCK, LINUX, Booking, Reservations, unknown
from trimtab.local.shims.spot import INTERRUPTIBLE

OTHER_ACCOUNT = "210987654321"
# Small, so that a caller who reads only the first page is found out.
PAGE_SIZE = 5


@contextmanager
def reservation_calls(reservations: Reservations, lock: "threading.RLock") -> Iterator[None]:
    with (
        stepped(EC2Response, reservations.step, lock),
        patch.multiple(
            EC2Response,
            create=True,
            describe_capacity_reservations=lambda call: _describe(reservations, call),
            modify_instance_capacity_reservation_attributes=_retarget,
        ),
        patch.object(Ami, "platform_details", LINUX, create=True),
        patch.dict(urls.url_paths, {"{0}/list-group-resources$": ResourceGroupsResponse.dispatch}),
        patch.object(ResourceGroupsResponse, "list_group_resources", lambda call: _list(reservations, call)),
    ):
        yield


def _describe(reservations: Reservations, call: Any) -> ActionResult:
    names = call.params.get("CapacityReservationIds") or list(reservations.booked)
    if missing := [name for name in names if name not in reservations.booked]:
        raise unknown(missing[0])
    zone_ids = {zone.name: zone.zone_id for zone in call.ec2_backend.describe_availability_zones()}
    page, token = _page(names, call.params.get("NextToken"))
    found = [_described(reservations.booked[name], zone_ids, reservations.now()) for name in page]
    return ActionResult({"CapacityReservations": found, "NextToken": token})


def _described(booking: Booking, zone_ids: dict[str, str], now: float) -> dict[str, Any]:
    """EC2 leaves out the fields that do not apply, such as `Interruptible` for an ordinary reservation."""
    return {
        "CapacityReservationId": booking.id,
        "CapacityReservationArn": _arn(booking),
        "OwnerId": _owner(booking),
        "InstanceType": booking.instance_type,
        "InstancePlatform": booking.platform,
        "Tenancy": booking.tenancy,
        "AvailabilityZone": booking.owners_zone or booking.zone,
        "AvailabilityZoneId": zone_ids[booking.zone],
        "TotalInstanceCount": booking.total,
        "AvailableInstanceCount": booking.free_at(now),
        "State": booking.state_at(now),
        "InstanceMatchCriteria": "open" if booking.open else "targeted",
        "ReservationType": BLOCK if booking.market == BLOCK else "default",
        "StartDate": _date(booking.starts_at),
        "EndDate": _date(booking.ends_at),
        "EndDateType": "unlimited" if booking.ends_at == math.inf else "limited",
        "Interruptible": booking.market == INTERRUPTIBLE or None,
        "LaunchStatus": "launchable" if booking.ultraserver else None,
    }


def _retarget(call: Any) -> ActionResult:
    instance = call.ec2_backend.get_instance(call.params["InstanceId"])
    if instance.state != "stopped":
        raise EC2ClientError("IncorrectInstanceState", f"{instance.id} is {instance.state}, and not stopped.")
    instance.capacity_reservation_specification = call.params["CapacityReservationSpecification"]
    return ActionResult({"Return": True})


def _list(reservations: Reservations, call: Any) -> Any:
    asked = json.loads(call.body)
    if asked["Group"] not in reservations.groups:
        error = json.dumps({"Message": f"Cannot find group {asked['Group']}."})
        return 404, {"status": 404, "x-amzn-ErrorType": "NotFoundException"}, error
    page, token = _page(reservations.groups[asked["Group"]], asked.get("NextToken"))
    kind = {"ResourceType": "AWS::EC2::CapacityReservation"}
    members = [{"Identifier": {"ResourceArn": _arn(reservations.booked[name]), **kind}} for name in page]
    return json.dumps({"Resources": members, "NextToken": token})


def _page(names: list[str], token: str | None) -> tuple[list[str], str | None]:
    end = int(token or 0) + PAGE_SIZE
    return names[end - PAGE_SIZE : end], str(end) if end < len(names) else None


def _owner(booking: Booking) -> str:
    return OTHER_ACCOUNT if booking.owners_zone else DEFAULT_ACCOUNT_ID


def _arn(booking: Booking) -> str:
    return f"arn:aws:ec2:{REGION}:{_owner(booking)}:capacity-reservation/{booking.id}"


def _date(seconds: float) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if math.isfinite(seconds) else None
