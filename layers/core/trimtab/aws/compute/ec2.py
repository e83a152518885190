"""A fleet of EC2 instances that we launch and terminate ourselves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.batches import batches
from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.aws.compute.refusals import launch_errors
from trimtab.model.config.compute import FLEET_TAG, OFFER_TAG, PROTECTED_TAG, STACK_TAG, Ec2
from trimtab.model.machine import Launch, Machine, Power, Refusal
from trimtab.model.observation import Listing
from trimtab.ports import LaunchRefusedError, PortError

# Of the 200 filter values that a call may carry, some are left for other filters.
_VALUES_PER_CALL = 190
# A persistent request would launch again behind our back, and a stopped instance would linger.
_SPOT = {
    "MarketType": "spot",
    "SpotOptions": {"SpotInstanceType": "one-time", "InstanceInterruptionBehavior": "terminate"},
}
_POWER = {
    "pending": Power.PENDING,
    "running": Power.RUNNING,
    "stopping": Power.STOPPED,
    "stopped": Power.STOPPED,
    "shutting-down": Power.TERMINATED,
    "terminated": Power.TERMINATED,
}


@dataclass(frozen=True, slots=True)
class Ec2Compute:
    clients: Clients
    stack: str
    fleet: str

    def listing(self) -> Listing:
        tagged = [{"Name": f"tag:{FLEET_TAG}", "Values": [self.fleet]}]
        with port_errors(f"listing the instances of {self.fleet}"):
            return Listing(self._describe(Filters=tagged, PaginationConfig={"PageSize": 1000}))

    def find(self, machine_id: str) -> Machine | None:
        with port_errors(f"looking up {machine_id}"):
            try:
                return next(iter(self._describe(InstanceIds=[machine_id])), None)
            except ClientError as error:
                if error_code(error).startswith("InvalidInstanceID."):
                    return None
                raise

    def stop(self, machine_id: str) -> None:
        # IAM only knows that it carries some fleet's tag.
        machine = self.find(machine_id)
        if machine is None:
            raise PortError(f"{machine_id} was not terminated: EC2 does not list it as part of {self.fleet}")
        if machine.power is not Power.TERMINATED:
            with port_errors(f"terminating {machine_id}"):
                self.clients.ec2.terminate_instances(InstanceIds=[machine_id])

    def launch(self, launch: Launch) -> Sequence[Machine]:
        if not isinstance(launch.settings, Ec2):
            raise LaunchRefusedError(Refusal.INVALID, "ComputeChanged", "the fleet now runs on EC2")
        with launch_errors(f"launching in {launch.subnet}"):
            answer = self.clients.ec2.run_instances(**self._request(launch, launch.settings))
        made = map(machine_of, answer["Instances"])
        return tuple(machine._replace(token=launch.token, offer=launch.offer) for machine in made)

    def _request(self, launch: Launch, settings: Ec2) -> dict[str, Any]:
        by = "LaunchTemplateId" if settings.launch_template.startswith("lt-") else "LaunchTemplateName"
        template = {by: settings.launch_template}
        # EC2 adds these to the template's own tags.
        tags = [{"Key": FLEET_TAG, "Value": self.fleet}, {"Key": STACK_TAG, "Value": self.stack}]
        tags += [{"Key": OFFER_TAG, "Value": launch.offer}] if launch.offer else []
        return {
            "LaunchTemplate": template | {"Version": settings.version},
            "MinCount": 1,
            "MaxCount": launch.count,
            "ClientToken": launch.token,
            "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
            **({"InstanceType": settings.instance_type} if settings.instance_type else {}),
            **({"InstanceMarketOptions": _SPOT} if settings.market == "spot" else {}),
            **self._network(template, settings.version, launch.subnet),
        }

    def _network(self, template: Mapping[str, Any], version: str, subnet: str) -> dict[str, Any]:
        """EC2 refuses a top-level subnet beside network interfaces, so those are restated with it."""
        ec2 = self.clients.ec2
        versions = ec2.describe_launch_template_versions(**template, Versions=[version])[
            "LaunchTemplateVersions"
        ]
        interfaces = versions[0]["LaunchTemplateData"].get("NetworkInterfaces") if versions else None
        if not interfaces:
            return {"SubnetId": subnet}
        shape: Any = ec2.meta.service_model.shape_for("InstanceNetworkInterfaceSpecification")
        restated = [
            {name: value for name, value in each.items() if name in shape.members} for each in interfaces
        ]
        return {"NetworkInterfaces": [{"DeviceIndex": 0, **each, "SubnetId": subnet} for each in restated]}

    def _describe(self, **query: Any) -> tuple[Machine, ...]:
        return tuple(machine_of(each) for each in _instances(self.clients, **query) if self._owns(each))

    def _owns(self, instance: Mapping[str, Any]) -> bool:
        """One that was tagged by hand names no stack, and is ours to adopt."""
        tags = _tags(instance)
        return tags.get(FLEET_TAG) == self.fleet and tags.get(STACK_TAG, self.stack) == self.stack


def instances_where(
    clients: Clients, name: str, values: Iterable[str], also: Mapping[str, str] | None = None
) -> Iterator[Mapping[str, Any]]:
    """By filter, which unlike a list of IDs does not fail over one instance that EC2 has yet to show."""
    fixed = [{"Name": key, "Values": [value]} for key, value in (also or {}).items()]
    for batch in batches(sorted(set(values)), _VALUES_PER_CALL):
        filters = [{"Name": name, "Values": batch}, *fixed]
        yield from _instances(clients, Filters=filters, PaginationConfig={"PageSize": 1000})


def _instances(clients: Clients, **query: Any) -> Iterator[Mapping[str, Any]]:
    pages = clients.ec2.get_paginator("describe_instances").paginate(**query)
    return (each for page in pages for group in page["Reservations"] for each in group["Instances"])


def _tags(instance: Mapping[str, Any]) -> Mapping[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in instance.get("Tags", ())}


def is_protected(tags: Mapping[str, str]) -> bool:
    """Any value but false, so that a slip of the pen keeps the machine."""
    return tags.get(PROTECTED_TAG, "false").strip().lower() != "false"


def machine_of(instance: Mapping[str, Any]) -> Machine:
    return Machine(
        id=instance["InstanceId"],
        power=_POWER[instance["State"]["Name"]],
        address=instance.get("PrivateIpAddress", ""),
        zone=instance.get("Placement", {}).get("AvailabilityZone", ""),
        token=instance.get("ClientToken", ""),
        offer=_tags(instance).get(OFFER_TAG, ""),
        protected=is_protected(_tags(instance)),
    )
