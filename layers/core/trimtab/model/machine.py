"""Machines as the cloud reports them, and the requests that create them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from trimtab.model.config.compute import Ec2, EcsTasks
from trimtab.model.config.endpoint import Endpoint


class Power(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    STOPPED = "stopped"  # switched off by someone else, and still there
    TERMINATED = "terminated"  # or irreversibly on its way there


class Target(NamedTuple):
    """Where one replica is reached."""

    id: str
    address: str
    port: int
    offer: str = ""  # pool/version, for a router with a target group per pool


class Machine(NamedTuple):
    id: str
    power: Power
    address: str = ""
    zone: str = ""
    token: str = ""  # of the launch that made it
    port: int | None = None  # only where it differs from the fleet's
    withdrawn: bool = False  # still up, but in standby or told to stop, and so outside any group's count
    offer: str = ""  # its pool/version tag
    protected: bool = False  # it carries the tag that says never to remove it

    def target(self, endpoint: Endpoint) -> Target:
        return Target(self.id, self.address, self.port or endpoint.port, self.offer)


@dataclass(frozen=True, slots=True)
class Launch:
    """One call to the cloud. Stored before it is made, so that a repeat is the very same call."""

    token: str
    count: int
    subnet: str
    settings: Ec2 | EcsTasks
    requested_at: float
    attempt: int = 0
    refusals: int = 0
    refused_at: float | None = None  # an attempt was refused, and we wait to hear of the others
    offer: str = ""  # to tag the machines with


@dataclass(frozen=True, slots=True)
class Steering:
    """What a group should be. Every member that we know of is staying or leaving."""

    count: int  # the desired count, which leaves out the leaving
    staying: tuple[str, ...] = ()
    leaving: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()  # those that an earlier call protected


class Refusal(StrEnum):
    CAPACITY = "capacity"  # this subnet or zone has no room
    QUOTA = "quota"
    PERMISSION = "permission"
    INVALID = "invalid"  # the launch settings are wrong
