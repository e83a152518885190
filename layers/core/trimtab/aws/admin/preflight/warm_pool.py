"""Checks that a fleet's instances can be stopped, and will serve again once they are started."""

import re
from base64 import b64decode
from collections.abc import Iterator
from contextlib import suppress

from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.clients import port_errors
from trimtab.model.config.fleet import Fleet
from trimtab.ports import PortError

# The usual ways in which user data makes something run on every boot. Enabling Docker alone starts no container.
_ON_EVERY_BOOT = re.compile(
    r"systemctl[ ,]+(--now[ ,]+)?enable[ ,]+(--now[ ,]+)?(?!--now|docker\b|containerd\b)\w"
    r"|--restart[ =](always|unless-stopped)|scripts[-_]user, *always|per-boot|cloud-boothook|bootcmd:|@reboot"
    r"|<persist>true"
)


def check_warm_pool(found: Findings, fleet: Fleet) -> None:
    pools = [offer.pool for offer in fleet.offers if not offer.spot]
    for pool in pools:
        for obstacle in _obstacles(found, pool):
            found.refuse(
                ("warm_pool",), f"the launch template of pool {pool} {obstacle}, or remove warm_pool"
            )
    if any(_runs_only_once(found.templates.get(("pools", pool), {}).get("UserData", "")) for pool in pools):
        found.warnings.append(
            "user data runs only on an instance's first boot, and the launch template's seems to enable nothing for "
            "later boots; unless the image does, run the server as an enabled systemd service"
        )
    described = (found.instance_types.get(("pools", pool), {}) for pool in pools)
    if types := sorted({each["InstanceType"] for each in described if each.get("InstanceStorageSupported")}):
        found.warnings.append(
            f"a stop erases the instance store (the local NVMe disks) of {', '.join(types)}; "
            "keep the weights and the container image on EBS, or fetch them on every boot"
        )


def _obstacles(found: Findings, pool: str) -> Iterator[str]:
    template = found.templates.get(("pools", pool), {})
    if template.get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        yield "asks for Spot instances, which cannot be stopped; take that out of the template"
    if template.get("DisableApiStop"):
        yield "turns on stop protection; turn it off"
    if _root_device(found, template.get("ImageId", "")) == "instance-store":
        yield "has an image whose root device is instance store, which cannot be stopped; use an image on EBS"


def _root_device(found: Findings, image: str) -> str:
    """The kind of the image's root device, or "" if that cannot be read, which refuses no file."""
    if not image.startswith("ami-"):  # an alias, which EC2 resolves at each launch
        return ""
    try:
        with port_errors(f"reading image {image}"):
            answer = found.clients.ec2.describe_images(
                Filters=[{"Name": "image-id", "Values": [image]}], IncludeDeprecated=True
            )
    except PortError as error:
        found.warnings.append(f"only an instance whose root is on EBS can be stopped, and {error}")
        return ""
    return next((each.get("RootDeviceType", "") for each in answer["Images"]), "")


def _runs_only_once(user_data: str) -> bool:
    with suppress(ValueError):  # compressed user data cannot be judged
        script = b64decode(user_data).decode()
        return bool(script.strip()) and not _ON_EVERY_BOOT.search(script)
    return False
