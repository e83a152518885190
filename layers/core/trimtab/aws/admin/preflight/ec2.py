"""Checks of a fleet that launches EC2 instances."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from trimtab.aws.admin.preflight.findings import Findings, check_subnets
from trimtab.aws.compute.ec2 import Ec2Compute
from trimtab.aws.compute.ownership import subnets_of
from trimtab.model.config.compute import FLEET_TAG, Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place
from trimtab.ports import PortError

if TYPE_CHECKING:
    from mypy_boto3_ec2.type_defs import LaunchTemplateVersionTypeDef, ResponseLaunchTemplateDataTypeDef


def resolve_ec2(found: Findings, ec2: Ec2, place: Place) -> Ec2:
    check_subnets(found, ec2.subnets, (*place, "subnets"))
    version = _template_version(found, ec2, (*place, "launch_template"))
    if version is None:
        return ec2
    data = found.templates[place] = version.get("LaunchTemplateData", {})
    _check_template(found, ec2, data, (*place, "launch_template"))
    if instance_type := ec2.instance_type or data.get("InstanceType"):
        _describe_type(
            found, instance_type, place, "instance_type" if ec2.instance_type else "launch_template"
        )
    pins = {"launch_template": version["LaunchTemplateId"], "version": str(version["VersionNumber"])}
    return ec2.model_copy(update=pins)


def note_foreign_instances(found: Findings, fleet: Fleet) -> None:
    compute = Ec2Compute(found.clients, found.stack, fleet.name, subnets_of(fleet))
    with suppress(PortError):  # a caller who may not list instances may still apply a file
        if foreign := compute.listing().foreign:
            found.warnings.append(
                f"instances with the tag {FLEET_TAG}={fleet.name} that belong to another stack or VPC are left "
                f"alone: {len(foreign)} now, such as {foreign[0]}"
            )


def instance_resources(described: Mapping[str, Any]) -> dict[str, float]:
    return {
        "CPU": float(described.get("VCpuInfo", {}).get("DefaultVCpus", 0)),
        "GPU": float(sum(gpu.get("Count", 0) for gpu in described.get("GpuInfo", {}).get("Gpus", ()))),
        "memory": float(described.get("MemoryInfo", {}).get("SizeInMiB", 0)),
    }


def _describe_type(found: Findings, name: Any, place: Place, key: str) -> None:
    with found.looking_up((*place, key), f"instance type {name}"):
        if types := found.clients.ec2.describe_instance_types(InstanceTypes=[name])["InstanceTypes"]:
            found.instance_types[place] = types[0]
            found.resources[place] = instance_resources(types[0])
        else:
            found.refuse((*place, key), f"instance type {name} is not offered in {found.region}; correct it")


def _template_version(found: Findings, ec2: Ec2, place: Place) -> "LaunchTemplateVersionTypeDef | None":
    client, name = found.clients.ec2, ec2.launch_template
    with found.looking_up(place, f"launch template {name} (version {ec2.version})"):
        if re.fullmatch(r"lt-[0-9a-f]+", name):
            reply = client.describe_launch_template_versions(LaunchTemplateId=name, Versions=[ec2.version])
        else:
            reply = client.describe_launch_template_versions(LaunchTemplateName=name, Versions=[ec2.version])
        if reply["LaunchTemplateVersions"]:
            return reply["LaunchTemplateVersions"][0]
        found.refuse(place, f"{name} has no version {ec2.version}; name one that it has, or $Default")
    return None


def _check_template(
    found: Findings, ec2: Ec2, data: "ResponseLaunchTemplateDataTypeDef", place: Place
) -> None:
    name = ec2.launch_template
    if not data.get("ImageId"):
        found.refuse(place, f"{name} names no image; add an AMI to the template")
    if not (ec2.instance_type or data.get("InstanceType")):
        found.refuse(place, f"{name} names no instance type; set `instance_type` here, or in the template")
    if data.get("DisableApiTermination"):
        found.refuse(place, f"{name} turns on termination protection, so no drain could end; turn it off")
    if ec2.market != "spot" and data.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        found.warnings.append(
            f"{name} asks for spot, but its replicas count as on-demand; "
            "set `market: spot` in the fleet file, and not in the template"
        )
    if profile := data.get("IamInstanceProfile"):
        found.warnings.append(
            f"{name} uses the instance profile {profile.get('Name') or profile.get('Arn')}; "
            "launches fail unless its role is among those that the stack may pass"
        )
    found.security_groups += data.get("SecurityGroupIds", [])
    for interface in data.get("NetworkInterfaces", []):
        found.security_groups += interface.get("Groups", [])
