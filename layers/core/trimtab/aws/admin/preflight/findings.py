"""What the checks of one fleet have found so far."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code, port_errors
from trimtab.model.config.compute import Traffic
from trimtab.model.config.rejection import Place
from trimtab.model.spec import Spec

_NOT_THERE = "NotFound|Malformed|^ValidationError$|^InvalidParameterValue$|^InvalidInstanceType"


@dataclass(slots=True)
class Findings:
    clients: Clients
    vpc: str | None
    vpc_owner: str = "the stack"
    zones: dict[str, str] = field(default_factory=dict)
    security_groups: list[str] = field(default_factory=list)
    problems: list[tuple[Place, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    target_types: tuple[str, ...] = ("instance", "ip")  # those that can reach the replicas
    attached: list[Traffic] = field(default_factory=list)  # routers that a group registers its members with
    instance_types: dict[Place, Mapping[str, Any]] = field(default_factory=dict)  # as EC2 describes them
    resources: dict[Place, Mapping[str, float]] = field(default_factory=dict)  # of one replica
    stack: str = ""  # empty if it is not known
    meshes: list[str] = field(default_factory=list)  # routers that a service feeds, and trimtab does not read
    templates: dict[Place, Mapping[str, Any]] = field(default_factory=dict)  # their launch data
    port_doubts: list[str] = field(default_factory=list)  # signs of a wrong port, which may yet be right
    earlier: Spec | None = None  # the fleet as it is stored now
    now: float = field(default_factory=time.time)

    def type_of(self, pool: str) -> str:
        """The pool's instance type, or "" if EC2 has not described one."""
        described = self.instance_types.get(("pools", pool)) or self.instance_types.get(
            ("compute", "ec2"), {}
        )
        return str(described.get("InstanceType", ""))

    @property
    def region(self) -> str:
        return self.clients.ec2.meta.region_name

    def refuse(self, place: Place, text: str) -> None:
        self.problems.append((place, text))

    @contextmanager
    def looking_up(self, place: Place, what: str) -> Iterator[None]:
        """A thing that is not there is the file's problem. Any other failure is a PortError."""
        with port_errors(f"looking up {what}"):
            try:
                yield
            except ClientError as error:
                code = error_code(error)
                if not re.search(_NOT_THERE, code):
                    raise
                self.refuse(place, f"{what} was not found in {self.region}; correct it, or check the region")

    def share_vpc(self, place: Place, what: str, vpc: str) -> None:
        if self.vpc is None:
            self.vpc, self.vpc_owner = vpc, what
        elif vpc != self.vpc:
            self.refuse(place, f"{what} is in {vpc}, but {self.vpc_owner} is in {self.vpc}; use one VPC")


def check_subnets(found: Findings, subnets: tuple[str, ...], place: Place) -> None:
    for index, subnet in enumerate(subnets):
        if subnet in subnets[:index]:
            found.refuse((*place, index), f"{subnet} is listed twice; keep one")
            continue
        # One by one, because a call that names several fails at the first unknown one.
        with found.looking_up((*place, index), subnet):
            described = found.clients.ec2.describe_subnets(SubnetIds=[subnet])["Subnets"][0]
            found.zones[subnet] = described["AvailabilityZone"]
            found.share_vpc((*place, index), subnet, described["VpcId"])
