"""EC2's vCPU quotas, each of which covers a family of instance types in every zone."""

import re
from collections.abc import Iterable
from typing import Any

from moto.ec2.models.instance_types import INSTANCE_TYPES

from trimtab.local.shims.reservations import Booking, Need

_FAMILIES = {"g": "G", "gr": "G", "vt": "G", "p": "P", "inf": "Inf", "trn": "Trn"}


def family(instance_type: str) -> str:
    return _FAMILIES.get(re.split(r"\d", instance_type)[0], "Standard")


def fitting(need: Need, quota: int, running: Iterable[Any], bookings: Iterable[Booking], now: float) -> int:
    """How many more instances fit. The free places of the account's own reservations count as on-demand instances."""
    used = [(each.instance_type, 1) for each in running if (each.lifecycle or "") == need.market]
    if not need.market:
        own = (each for each in bookings if not each.market and not each.owners_zone)
        used += [(each.instance_type, each.free_at(now)) for each in own]
    vcpus = sum(_vcpus(name) * count for name, count in used if family(name) == family(need.instance_type))
    return max(0, quota - vcpus) // _vcpus(need.instance_type)


def _vcpus(instance_type: str) -> int:
    return int(INSTANCE_TYPES[instance_type]["VCpuInfo"]["DefaultVCpus"])
