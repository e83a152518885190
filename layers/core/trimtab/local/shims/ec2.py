"""RunInstances with tokens, partial results and refusals, and listings that hide managed instances."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, cast
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response
from moto.ec2.responses.instances import InstanceResponse
from moto.ec2.utils import filter_dict_attribute_mapping

from trimtab.local.shims.patching import around, serialized
from trimtab.local.shims.quotas import family, fitting
from trimtab.local.shims.reservations import Booking, Need, Reservations

_NO_PLACE = (0, "ReservationCapacityExceeded", "No matching reservation has a free place.")


class Launches:
    """Set the attributes to make launches fall short or fail. They hold for starts of stopped instances too."""

    def __init__(self, lock: "threading.RLock", reservations: Reservations | None = None) -> None:
        self.room: dict[str, int] = {}  # subnet -> how many more instances fit; no limit if absent
        self.quota: int | None = None  # the most instances that may run at once
        self.vcpu_quota: dict[str, int] = {}  # on-demand, by family: G, P, Inf, Trn or Standard
        self.spot_vcpu_quota: dict[str, int] = {}
        self.refusal: str | None = None  # an error code for every new launch, such as UnauthorizedOperation
        self.spot_sold_out = False
        self.managed: set[str] = set()  # instances that a listing shows only with IncludeManagedResources
        self._lock, self._reservations = lock, reservations
        self._made: dict[tuple[str, str], tuple[dict[str, Any], ActionResult]] = {}

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            serialized(EC2Response, "call_action", self._lock),
            around(InstanceResponse, "run_instances", self._run_instances),
            around(InstanceResponse, "describe_instances", self._describe_instances),
            patch.dict(filter_dict_attribute_mapping, {"client-token": "client_token"}),
        ):
            yield

    def admit(self, backend: Any, subnet: str) -> None:
        """Take room for one instance that a group launches. Raises EC2ClientError if EC2 would refuse it."""
        self._use_room(subnet, self._grant(backend, subnet, None, 1, 1)[0])

    def readmit(self, instance: Any) -> None:
        """A stopped instance has given up its hardware, so its start needs room or a reserved place like a launch."""
        _, places = self._grant(instance.ec2_backend, instance.subnet_id, Need.of(instance), 1, 1)
        self._occupy([instance], instance.subnet_id, places)

    def _describe_instances(self, original: Callable[[Any], Any], call: Any) -> Any:
        answer = original(call)
        if self.managed and not call.params.get("IncludeManagedResources"):
            answer.result["Reservations"] = [
                each for each in answer.result["Reservations"] if not self._is_managed(each)
            ]
        return answer

    def _is_managed(self, reservation: Any) -> bool:
        return any(instance.id in self.managed for instance in reservation.instances)

    def _run_instances(self, original: Callable[[Any], ActionResult], call: Any) -> ActionResult:
        asked, subnet = copy.deepcopy(dict(call.params)), _place(call)
        zone = call.ec2_backend.get_subnet(subnet).availability_zone if subnet else ""
        key = (asked.get("ClientToken", ""), zone)  # as on AWS, a token holds within one zone
        if key in self._made:
            first_asked, result = self._made[key]
            if asked != first_asked:
                raise EC2ClientError(
                    "IdempotentParameterMismatch", "The token was used with other arguments."
                )
            return result
        if self.spot_sold_out and asked.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
            raise EC2ClientError("InsufficientInstanceCapacity", "There is no Spot capacity.")
        need = _need(call, zone)
        count, places = self._grant(
            call.ec2_backend, subnet, need, int(asked["MinCount"]), int(asked["MaxCount"])
        )
        call.params["MinCount"] = count  # the number that moto launches
        result = original(call)
        instances = cast("Any", result.result).instances
        for instance in instances:
            instance.lifecycle = need.market or None  # moto takes every market for Spot
            instance.placement.tenancy = need.tenancy
            instance.capacity_reservation_specification = need.specification
        self._occupy(instances, subnet, places)
        if "ClientToken" in asked:
            self._made[key] = (asked, result)
        return result

    def _grant(
        self, backend: Any, subnet: str, need: Need | None, least: int, most: int
    ) -> tuple[int, list[Booking]]:
        """Return how many instances EC2 allows, and the reservation of each that gets a place in one."""
        if self.refusal:
            raise EC2ClientError(self.refusal, "The local cloud was told to refuse launches.")
        places, may_overflow = (
            self._reservations.places(need, most) if need and self._reservations else ([], True)
        )
        # A reserved place has its hardware and its share of the quotas already.
        limits = self._limits(backend, subnet, need) if may_overflow else [_NO_PLACE]
        for more, code, message in limits:
            most = min(most, len(places) + max(0, more))
            if most < least:
                raise EC2ClientError(code, message)
        return most, places

    def _limits(self, backend: Any, subnet: str, need: Need | None) -> Iterator[tuple[int, str, str]]:
        """Yield how many more instances each limit allows, with the error that EC2 gives beyond that."""
        if self.quota is not None:
            more = self.quota - len(backend.all_running_instances())
            yield more, "InstanceLimitExceeded", f"The quota is {self.quota} running instances."
        quotas = self.spot_vcpu_quota if need and need.market == "spot" else self.vcpu_quota
        if need and self._reservations and (quota := quotas.get(family(need.instance_type))) is not None:
            bookings, now = self._reservations.booked.values(), self._reservations.now()
            more = fitting(need, quota, backend.all_running_instances(), bookings, now)
            code = "MaxSpotInstanceCountExceeded" if need.market == "spot" else "VcpuLimitExceeded"
            yield more, code, f"The quota is {quota} vCPUs for the family of {need.instance_type}."
        if subnet in self.room:
            yield self.room[subnet], "InsufficientInstanceCapacity", f"There is no room in {subnet}."

    def _occupy(self, instances: list[Any], subnet: str, places: list[Booking]) -> None:
        self._use_room(subnet, len(instances) - len(places))
        if self._reservations:
            self._reservations.seat(instances, places)

    def _use_room(self, subnet: str, count: int) -> None:
        if subnet in self.room:
            self.room[subnet] -= count


def _need(call: Any, zone: str) -> Need:
    template = call.params.get("LaunchTemplate")
    asked = (call.ec2_backend._get_template_from_args(template).data if template else {}) | dict(call.params)
    market = asked.get("InstanceMarketOptions", {}).get("MarketType", "")
    return Need(
        asked.get("InstanceType", "m1.small"),
        zone,
        market,
        asked.get("Placement", {}).get("Tenancy", "default"),
        asked.get("CapacityReservationSpecification", {"CapacityReservationPreference": "open"}),
    )


def _place(call: Any) -> str:
    """The launch's subnet. moto overlooks a template's interfaces, and would invent a 10.x address."""
    params = call.params
    if params.get("LaunchTemplate") and not params.get("NetworkInterfaces"):
        template = call.ec2_backend._get_template_from_args(params["LaunchTemplate"])
        if interfaces := template.data.get("NetworkInterfaces"):
            params["NetworkInterfaces"] = copy.deepcopy(interfaces)
    subnets = (
        each["SubnetId"] for each in (params, *params.get("NetworkInterfaces", ())) if "SubnetId" in each
    )
    return str(next(subnets, ""))
