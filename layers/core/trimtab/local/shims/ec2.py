"""RunInstances with tokens, partial results and refusals, and listings that hide managed instances."""

import copy
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError
from moto.ec2.responses import EC2Response
from moto.ec2.responses.instances import InstanceResponse
from moto.ec2.utils import filter_dict_attribute_mapping

from trimtab.local.shims.patching import around, serialized


class Launches:
    """Set the attributes to make launches fall short or fail."""

    def __init__(self, lock: "threading.RLock") -> None:
        self.room: dict[str, int] = {}  # subnet -> how many more instances fit; no limit if absent
        self.quota: int | None = None  # the most instances that may run at once
        self.refusal: str | None = None  # an error code for every new launch, such as UnauthorizedOperation
        self.spot_sold_out = False
        self.managed: set[str] = set()  # instances that a listing shows only with IncludeManagedResources
        self._lock = lock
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
        self._grant(backend, subnet, 1, 1)
        if subnet in self.room:
            self.room[subnet] -= 1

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
        count = self._grant(call.ec2_backend, subnet, int(asked["MinCount"]), int(asked["MaxCount"]))
        call.params["MinCount"] = count  # the number that moto launches
        result = original(call)
        if subnet in self.room:
            self.room[subnet] -= count
        if "ClientToken" in asked:
            self._made[key] = (asked, result)
        return result

    def _grant(self, backend: Any, subnet: str, least: int, most: int) -> int:
        if self.refusal:
            raise EC2ClientError(self.refusal, "The local cloud was told to refuse launches.")
        allowed = most if self.quota is None else self.quota - len(backend.all_running_instances())
        if allowed < least:
            raise EC2ClientError("InstanceLimitExceeded", f"The quota is {self.quota} running instances.")
        room = self.room.get(subnet, most)
        if room < least:
            raise EC2ClientError("InsufficientInstanceCapacity", f"There is no room in {subnet}.")
        return min(most, allowed, room)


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
