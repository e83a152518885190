"""A fleet of EC2 instances that we launch, stop, start and terminate ourselves."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.batches import batches, in_halves, named
from trimtab.aws.clients import Clients, error_code, is_rejection, port_error, port_errors
from trimtab.aws.compute.launch_templates import reference, template_data
from trimtab.aws.compute.ownership import Owner, ec2_tags
from trimtab.aws.compute.reasons import instance_reason
from trimtab.aws.compute.refusals import launch_errors
from trimtab.aws.compute.reservations import market_options, read_reservations, specification
from trimtab.model.config.compute import FLEET_TAG, OFFER_TAG, PROTECTED_TAG, STACK_TAG, WARM_TAG, Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.machine import Launch, Machine, Power, Refusal
from trimtab.model.observation import Listing
from trimtab.model.reservation import Reservation
from trimtab.ports import LaunchRefusedError, PortError, after_a_change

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
    config: Fleet | None = None  # says which reservations the fleet's pools name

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
        instance = self._describe(machine_id)
        return machine_of(instance) if instance else None

    def stop(self, machine_id: str) -> None:
        if self._own(machine_id, "terminated").power is not Power.TERMINATED:
            with port_errors(f"terminating {machine_id}"):
                self.clients.ec2.terminate_instances(InstanceIds=[machine_id])

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        with port_errors(f"looking up {named(machine_ids)}"):
            found = filter(self._owner.owns, instances_where(self.clients, "instance-id", machine_ids))
            return {each["InstanceId"]: machine_of(each) for each in found}

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        found = self.find_all(machine_ids)
        running = [name for name, machine in found.items() if machine.power is not Power.TERMINATED]
        with port_errors(f"terminating {named(running)}"):
            rejected = in_halves(
                lambda ids: self.clients.ec2.terminate_instances(InstanceIds=ids), running, is_rejection
            )
        errors = {
            name: PortError(self._not_ours(name, "terminated")) for name in machine_ids if name not in found
        }
        return errors | {name: port_error(f"terminating {name}", error) for name, error in rejected}

    def park(self, machine_id: str) -> None:
        if self._own(machine_id, "stopped").power is Power.RUNNING:
            with port_errors(f"stopping {machine_id}"):
                self.clients.ec2.create_tags(
                    Resources=[machine_id], Tags=[{"Key": WARM_TAG, "Value": "true"}]
                )
                self.clients.ec2.stop_instances(InstanceIds=[machine_id])

    def reservations(self, also: Collection[str]) -> Sequence[Reservation]:
        return read_reservations(self.clients, self.config, also)

    def launch(self, launch: Launch) -> Sequence[Machine]:
        if not isinstance(launch.settings, Ec2):
            raise LaunchRefusedError(Refusal.INVALID, "ComputeChanged", "the fleet now runs on EC2")
        made = (
            [self._start(launch, launch.settings)] if launch.instance else self._run(launch, launch.settings)
        )
        # EC2's answer need not name the reservation, but the call would have failed without a place.
        place = launch.reservation.id if launch.reservation else ""
        return tuple(machine._replace(reservation=machine.reservation or place) for machine in made)

    def _run(self, launch: Launch, settings: Ec2) -> list[Machine]:
        with launch_errors(f"launching in {launch.subnet}"):
            answer = self.clients.ec2.run_instances(**self._request(launch, settings))
        made = map(machine_of, answer["Instances"])
        return [machine._replace(token=launch.token, offer=launch.offer) for machine in made]

    def _start(self, launch: Launch, settings: Ec2) -> Machine:
        """StartInstances takes no token. A repeat is safe because only a stopped instance with the mark is started."""
        name, instance = launch.instance, self._describe(launch.instance)
        if instance is None:
            raise LaunchRefusedError(
                Refusal.INVALID, "InvalidInstanceID.NotFound", self._not_ours(name, "started")
            )
        machine = machine_of(instance)
        if machine.power not in (Power.PENDING, Power.RUNNING):
            if (state := instance["State"]["Name"]) != "stopped":
                raise LaunchRefusedError(Refusal.INVALID, "IncorrectInstanceState", f"{name} is {state}")
            if not machine.parked:
                why = f"{name} is stopped and lacks the tag {WARM_TAG}: {machine.reason}"
                raise LaunchRefusedError(Refusal.INVALID, "StartFellBack", why)
            with launch_errors(f"starting {name}"):
                self._retarget(instance, launch.reservation, settings)
                self.clients.ec2.start_instances(InstanceIds=[name])
            machine = machine._replace(power=Power.PENDING, reason="")
        with after_a_change(), port_errors(f"removing the tag {WARM_TAG} from {name}"):
            self.clients.ec2.delete_tags(Resources=[name], Tags=[{"Key": WARM_TAG}])
        return machine._replace(parked=False)

    def _retarget(self, instance: Mapping[str, Any], reservation: Reservation | None, settings: Ec2) -> None:
        """An instance keeps the target that it was launched with, though its pool may name other reservations now."""
        current = instance.get("CapacityReservationSpecification", {})
        if reservation:
            wanted: Any = specification(reservation)
        elif current.get("CapacityReservationTarget"):
            own = template_data(self.clients, settings).get("CapacityReservationSpecification")
            wanted = own or {"CapacityReservationPreference": "open"}
        else:
            return
        if any(current.get(key) != value for key, value in wanted.items()):
            self.clients.ec2.modify_instance_capacity_reservation_attributes(
                InstanceId=instance["InstanceId"], CapacityReservationSpecification=wanted
            )

    def _describe(self, machine_id: str) -> Mapping[str, Any] | None:
        with port_errors(f"looking up {machine_id}"):
            try:
                return next(
                    filter(self._owner.owns, _instances(self.clients, InstanceIds=[machine_id])), None
                )
            except ClientError as error:
                if error_code(error).startswith("InvalidInstanceID."):
                    return None
                raise

    def _own(self, machine_id: str, done: str) -> Machine:
        # IAM only knows that it carries some fleet's tag.
        if machine := self.find(machine_id):
            return machine
        raise PortError(self._not_ours(machine_id, done))

    def _not_ours(self, machine_id: str, done: str) -> str:
        return f"{machine_id} was not {done}: EC2 does not list it as part of {self.fleet}"

    def _request(self, launch: Launch, settings: Ec2) -> dict[str, Any]:
        # EC2 adds these to the template's own tags.
        tags = [{"Key": FLEET_TAG, "Value": self.fleet}, {"Key": STACK_TAG, "Value": self.stack}]
        tags += [{"Key": OFFER_TAG, "Value": launch.offer}] if launch.offer else []
        reservation = launch.reservation
        market = _SPOT if settings.market == "spot" else reservation and market_options(reservation)
        return {
            "LaunchTemplate": reference(settings) | {"Version": settings.version},
            "MinCount": 1,
            "MaxCount": launch.count,
            "ClientToken": launch.token,
            "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
            **({"InstanceType": settings.instance_type} if settings.instance_type else {}),
            **({"InstanceMarketOptions": market} if market else {}),
            **({"CapacityReservationSpecification": specification(reservation)} if reservation else {}),
            **self._network(settings, launch.subnet),
        }

    def _network(self, settings: Ec2, subnet: str) -> dict[str, Any]:
        """EC2 refuses a top-level subnet beside network interfaces, so those are restated with it."""
        interfaces = template_data(self.clients, settings).get("NetworkInterfaces")
        if not interfaces:
            return {"SubnetId": subnet}
        shape: Any = self.clients.ec2.meta.service_model.shape_for("InstanceNetworkInterfaceSpecification")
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
    down = power in (Power.STOPPED, Power.TERMINATED)
    return Machine(
        id=instance["InstanceId"],
        power=power,
        address=instance.get("PrivateIpAddress", ""),
        zone=instance.get("Placement", {}).get("AvailabilityZone", ""),
        token=instance.get("ClientToken", ""),
        offer=tags.get(OFFER_TAG, ""),
        protected=is_protected(tags),
        returnable=instance["State"]["Name"] != "stopping",
        reason=instance_reason(instance) if down else "",
        parked=WARM_TAG in tags,
        reservation="" if down else instance.get("CapacityReservationId", ""),
    )
