"""Whether a machine or a group that has a fleet's tag belongs to that fleet, and not to a namesake elsewhere."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trimtab.aws.clients import Clients
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.config.fleet import Fleet

Described = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Owner:
    """A fleet of EC2 instances in one stack."""

    clients: Clients
    stack: str  # empty if it is not known, and then only the VPC decides
    fleet: str
    subnets: tuple[str, ...] = ()

    def owns(self, instance: Described) -> bool:
        """An instance that was tagged by hand names no stack, and is adopted only in the fleet's own VPC."""
        tags = ec2_tags(instance)
        if tags.get(FLEET_TAG) != self.fleet:
            return False
        if self.stack and STACK_TAG in tags:
            return tags[STACK_TAG] == self.stack
        if not self.subnets or instance.get("SubnetId") in self.subnets:
            return True
        if vpc := instance.get("VpcId"):
            return vpc in self.clients.remember(("vpcs", self.subnets), self._vpcs)
        # EC2 stops naming the VPC of an instance as it ends. Its fleet must still see that it has ended.
        return instance["State"]["Name"] in ("shutting-down", "terminated")

    def _vpcs(self) -> frozenset[str]:
        # A filter, unlike a list of IDs, does not fail over one subnet that has been deleted.
        answer = self.clients.ec2.describe_subnets(Filters=[{"Name": "subnet-id", "Values": self.subnets}])
        return frozenset(subnet["VpcId"] for subnet in answer["Subnets"])


def subnets_of(fleet: Fleet) -> tuple[str, ...]:
    """Return every subnet that the fleet launches replicas in."""
    settings = (offer.settings for offer in fleet.offers)
    return tuple(sorted({subnet for each in settings if each for subnet in each.subnets}))


def other_stack(tags: Mapping[str, str], stack: str) -> str:
    """Return the stack that the tags name, unless it is `stack` or `stack` is not known."""
    named = tags.get(STACK_TAG, stack)
    return named if stack and named != stack else ""


def ec2_tags(resource: Described) -> dict[str, str]:
    """Return the tags of an instance or an Auto Scaling group."""
    return {tag["Key"]: tag.get("Value", "") for tag in resource.get("Tags", ())}
