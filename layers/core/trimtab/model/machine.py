"""Machines as the cloud reports them, and the requests that create them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from trimtab.model.config.compute import Ec2, EcsTasks
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.reservation import Reservation


class Power(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"  # stopping or stopped, but not terminated
    TERMINATED = "terminated"  # terminated, or irreversibly shutting down


class Target(NamedTuple):
    """The address and port at which one replica is reached.

    It is stored by position, so it must stay a NamedTuple with its fields in this order.
    """

    id: str
    address: str
    port: int
    offer: str = ""  # pool/version, for a router with a target group per pool


class Machine(NamedTuple):
    """An EC2 instance or ECS task, as AWS lists it.

    It is stored by position, so it must stay a NamedTuple with its fields in this order.
    """

    id: str
    power: Power
    address: str = ""
    zone: str = ""
    token: str = ""  # the idempotency token of the launch that created it
    port: int | None = None  # set only if it differs from the fleet's port
    # The machine is still up, but is in standby or has been told to stop, so no group counts it.
    withdrawn: bool = False
    offer: str = ""  # its pool/version tag
    protected: bool = False  # it has the tag that forbids trimtab to remove it
    scale_in_protected: bool = False  # its group protects it from scale-in, so others should go first
    # False while it cannot be put back in service, because it is still entering standby or still stopping.
    returnable: bool = True
    reason: str = ""  # AWS's own words on why it stopped or ended
    parked: bool = False  # it has the tag that trimtab puts on an instance that it stops for the warm pool
    reservation: str = ""  # the ID of the capacity reservation that it runs in

    def target(self, endpoint: Endpoint) -> Target:
        return Target(self.id, self.address, self.port or endpoint.port, self.offer)


@dataclass(frozen=True, slots=True)
class Launch:
    """One launch call to AWS. It is stored before the call is made, so that a retry repeats the call exactly."""

    token: str
    count: int
    subnet: str
    settings: Ec2 | EcsTasks
    requested_at: float
    attempt: int = 0
    refusals: int = 0  # how many attempts AWS has refused
    # When an attempt was first refused. No more are made, and the launch waits for the results of the others.
    refused_at: float | None = None
    offer: str = ""  # the pool/version tag to put on the machines
    instance: str = ""  # the ID of a parked instance to start, in place of launching a new one
    reservation: Reservation | None = None  # the reservation to launch into


@dataclass(frozen=True, slots=True)
class Steering:
    """The desired state of a group. Each replica in the group is listed as either staying or leaving."""

    count: int  # the desired count, which normally excludes the replicas that are leaving
    staying: tuple[str, ...] = ()
    leaving: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()  # replicas to which an earlier call gave scale-in protection


class Refusal(StrEnum):
    CAPACITY = "capacity"  # this subnet or zone has no room
    QUOTA = "quota"
    PERMISSION = "permission"
    INVALID = "invalid"  # the launch settings are wrong
