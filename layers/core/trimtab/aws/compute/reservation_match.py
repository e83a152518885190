"""Whether EC2 would put a pool's instances in a capacity reservation, leaving aside its zone and its free places."""

from collections.abc import Mapping
from typing import Any

from botocore.exceptions import ClientError

from trimtab.aws.clients import Clients, error_code
from trimtab.aws.compute.launch_templates import template_data
from trimtab.model.config.compute import Ec2


def mismatch(clients: Clients, reservation: Mapping[str, Any], settings: Ec2) -> str:
    """Return how the two differ, in words that follow the reservation's ID, or nothing if they match."""
    try:
        launched = _launched(clients, settings)
    except ClientError as error:
        # One deleted template must not hide the fleet's other reservations, or when its blocks end.
        if not error_code(error).startswith("InvalidLaunchTemplate"):
            raise
        return f"cannot be used, because EC2 does not know {settings.launch_template} (version {settings.version})"
    reserved = {
        "instance type": reservation["InstanceType"],
        "platform": reservation.get("InstancePlatform"),
        "tenancy": reservation.get("Tenancy"),
        "placement group": reservation.get("PlacementGroupArn", "").rpartition("/")[2],
    }
    for what, theirs in reserved.items():
        if theirs and (ours := launched[what]) and theirs != ours:
            return f"is for the {what} {theirs}, but the pool's is {ours}"
    return ""


def _launched(clients: Clients, settings: Ec2) -> dict[str, str]:
    """What a pool's instances are. A value is empty if it cannot be told, and EC2 then decides at the launch."""

    def ask() -> dict[str, str]:
        data = template_data(clients, settings)
        placement = data.get("Placement", {})
        return {
            "instance type": settings.instance_type or data.get("InstanceType", ""),
            "platform": _platform(clients, data.get("ImageId", "")),
            "tenancy": placement.get("Tenancy", "default"),
            "placement group": "" if "GroupId" in placement else placement.get("GroupName") or "none",
        }

    # A numbered version of a template never changes.
    key = ("launched", settings.launch_template, settings.version, settings.instance_type)
    return clients.remember(key, ask) if settings.version.isdecimal() else ask()


def _platform(clients: Clients, image: str) -> str:
    if not image.startswith("ami-"):  # an alias, which EC2 resolves at each launch
        return ""
    # A filter, unlike a list of IDs, does not fail over an image that has been deregistered.
    answer = clients.ec2.describe_images(
        Filters=[{"Name": "image-id", "Values": [image]}], IncludeDeprecated=True
    )
    details = next((each.get("PlatformDetails", "") for each in answer["Images"]), "")
    # Images and reservations spell some platforms differently, so only those that they spell alike are compared.
    platforms: Any = clients.ec2.meta.service_model.shape_for("CapacityReservationInstancePlatform")
    return details if details in platforms.enum else ""
