"""A fleet of EC2 instances that we launch and terminate ourselves."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.batches import batches
from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.aws.compute.ownership import Owner, ec2_tags
from trimtab.aws.compute.reasons import instance_reason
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
    subnets: tuple[str, ...] = ()  # an instance that names no stack is adopted only in their VPC

    def listing(self) -> Listing:
        tagged = [{"Name": f"tag:{FLEET_TAG}", "Values": [self.fleet]}]
        owner, machines, foreign = self._owner, [], []
        with port_errors(f"listing the instances of {self.fleet}"):
            for instance in _instances(self.clients, Filters=tagged, PaginationConfig={"PageSize": 1000}):
                machine = machine_of(instance)
                if owner.owns(instance):
                    machines.append(machine)
                elif machine.power in (Power.PENDING, Power.RUNNING):
                    foreign.append(machine.id)
        return Listing(tuple(machines), foreign=tuple(sorted(foreign)))

    def find(self, machine_id: str) -> Machine | None:
        with port_errors(f"looking up {machine_id}"):
            try:
                found = _instances(self.clients, InstanceIds=[machine_id])
                return next((machine_of(each) for each in found if self._owner.owns(each)), None)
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

    @property
    def _owner(self) -> Owner:
        return Owner(self.clients, self.stack, self.fleet, self.subnets)


def instances_where(
    clients: Clients,
    name: str,
    values: Iterable[str],
    also: Mapping[str, str] | None = None,
    *,
    managed: bool = False,
) -> Iterator[Mapping[str, Any]]:
    """By filter, which unlike a list of IDs does not fail over one instance that EC2 has yet to show.

    With `managed`, this includes the hosts of ECS Managed Instances, which an account can hide from listings.
    """
    fixed = [{"Name": key, "Values": [value]} for key, value in (also or {}).items()]
    for batch in batches(sorted(set(values)), _VALUES_PER_CALL):
        query = {"Filters": [{"Name": name, "Values": batch}, *fixed]}
        hidden = _including_managed(clients) if managed else {}
        yield from _instances(clients, **query, **hidden, PaginationConfig={"PageSize": 1000})


def _including_managed(clients: Clients) -> dict[str, bool]:
    """The stack's boto3 knows this parameter, but the CLI may run with an older one that would reject it."""
    request: Any = clients.ec2.meta.service_model.operation_model("DescribeInstances").input_shape
    return {"IncludeManagedResources": True} if "IncludeManagedResources" in request.members else {}


def _instances(clients: Clients, **query: Any) -> Iterator[Mapping[str, Any]]:
    pages = clients.ec2.get_paginator("describe_instances").paginate(**query)
    return (each for page in pages for group in page["Reservations"] for each in group["Instances"])


def is_protected(tags: Mapping[str, str]) -> bool:
    """Any value but false, so that a slip of the pen keeps the machine."""
    return tags.get(PROTECTED_TAG, "false").strip().lower() != "false"


def machine_of(instance: Mapping[str, Any]) -> Machine:
    power, tags = _POWER[instance["State"]["Name"]], ec2_tags(instance)
    return Machine(
        id=instance["InstanceId"],
        power=power,
        address=instance.get("PrivateIpAddress", ""),
        zone=instance.get("Placement", {}).get("AvailabilityZone", ""),
        token=instance.get("ClientToken", ""),
        offer=tags.get(OFFER_TAG, ""),
        protected=is_protected(tags),
        reason=instance_reason(instance) if power in (Power.STOPPED, Power.TERMINATED) else "",
    )
