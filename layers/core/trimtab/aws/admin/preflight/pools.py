"""Checks of what each pool launches, with the pins, resources and prices that its file leaves out."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from trimtab.aws.admin.preflight.ec2 import resolve_ec2
from trimtab.aws.admin.preflight.ecs import check_fargate_size, resolve_tasks
from trimtab.aws.admin.preflight.findings import Findings
from trimtab.aws.admin.preflight.prices import with_on_demand_prices
from trimtab.files.advice import unknown_accelerator
from trimtab.model.config.compute import Compute, Ec2, EcsTasks
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import DEFAULT_POOL, Offer, offer_for, size_of
from trimtab.model.config.pools import Pool, ResizeRules
from trimtab.model.config.rejection import Place
from trimtab.model.config.task_sizes import Size, sizes_holding

# Where DescribeInstanceTypes lists each family of accelerator.
_ACCELERATORS = (
    ("GpuInfo", "Gpus"),
    ("NeuronInfo", "NeuronDevices"),
    ("InferenceAcceleratorInfo", "Accelerators"),
)


def resolve_pools(found: Findings, fleet: Fleet, base: Ec2 | EcsTasks) -> tuple[Compute, dict[str, Pool]]:
    """`compute` is only pinned. Nothing is launched from it alone, so it is checked through the pools."""
    kind = "ec2" if isinstance(base, Ec2) else "ecs_tasks"
    base = _resolve(Findings(found.clients, found.vpc), fleet, base, ("compute", kind))
    pools = {}
    for name, pool in (fleet.pools or {DEFAULT_POOL: Pool()}).items():
        own = replace(found, problems=[])
        pools[name] = _resolve_pool(own, fleet, name, pool, base)
        found.vpc, found.vpc_owner = own.vpc, own.vpc_owner
        found.target_types = tuple(each for each in found.target_types if each in own.target_types)
        found.problems += [(_as_written(place, pool, base, kind), text) for place, text in own.problems]
    if isinstance(base, Ec2):
        pools = with_on_demand_prices(found, fleet, pools)
    return Compute.model_validate({kind: base}), pools


def _resolve(found: Findings, fleet: Fleet, settings: Ec2 | EcsTasks, place: Place) -> Ec2 | EcsTasks:
    if isinstance(settings, Ec2):
        return resolve_ec2(found, settings, place)
    return resolve_tasks(found, fleet, settings, place)


def _as_written(place: Place, pool: Pool, base: Ec2 | EcsTasks, kind: str) -> Place:
    """A problem with a setting that the pool inherits is shown where that setting is."""
    key = str(place[2]) if place[0] == "pools" and len(place) > 2 else ""
    inherited = key in type(base).model_fields and getattr(pool, key, None) is None
    if key == "launch_template" and inherited and pool.version:
        return (*place[:2], "version")
    return ("compute", kind, *place[2:]) if inherited else place


def _resolve_pool(found: Findings, fleet: Fleet, name: str, pool: Pool, base: Ec2 | EcsTasks) -> Pool:
    offer, place = offer_for(name, pool, base, {}), ("pools", name)
    settings = _resolve(found, fleet, offer.settings or base, place)
    filled: dict[str, Any] = {}
    if fleet.demand:
        read = found.resources.get(place, {})
        absent = {key: amount for key, amount in read.items() if amount and key not in offer.resources}
        filled["resources"] = absent | pool.resources
    if isinstance(settings, EcsTasks):
        if pool.resize and settings.capacity_provider.startswith("FARGATE"):
            _check_resize(found, offer, settings, pool.resize)
        filled |= {"task_definition": settings.task_definition} if pool.task_definition else {}
        return pool.model_copy(update=filled)
    if pool.launch_template or pool.version:
        filled |= {"launch_template": settings.launch_template, "version": settings.version}
    if described := found.instance_types.get(place):
        if fleet.capacities and not pool.accelerator:
            filled["accelerator"] = _accelerator(described)
            found.warnings += unknown_accelerator(name, pool.model_copy(update=filled), fleet.capacities)
        if offer.spot and pool.price is None:
            filled["price"] = _spot_price(found, described["InstanceType"], settings.subnets, place)
    return pool.model_copy(update=filled)


def _check_resize(found: Findings, offer: Offer, settings: EcsTasks, rules: ResizeRules) -> None:
    baseline, most = size_of(offer), Size(rules.max_cpu, rules.max_memory)
    if baseline != (settings.cpu, settings.memory):  # which has been checked already
        place = ("pools", offer.pool, "resources")
        check_fargate_size(found, baseline, place, place)
    if all(size == baseline for size in sizes_holding(settings, baseline, most)):
        found.warnings.append(
            f"pool {offer.pool} will never be resized: Fargate has no size above {baseline} "
            f"and within {most}; raise max_cpu or max_memory"
        )


def _accelerator(described: Mapping[str, Any]) -> str | None:
    devices = (device for family, key in _ACCELERATORS for device in described.get(family, {}).get(key, ()))
    return next((f"{device['Name']}:{device.get('Count', 1)}" for device in devices), None)


def _spot_price(found: Findings, instance_type: str, subnets: tuple[str, ...], place: Place) -> float | None:
    """The highest over the pool's zones, so that the cost cap holds wherever a replica lands."""
    zones = sorted({found.zones[subnet] for subnet in subnets if subnet in found.zones})
    with found.looking_up(place, f"the spot price of {instance_type}"):
        if prices := [price for zone in zones if (price := _price_in(found, instance_type, zone))]:
            return max(prices)
        if zones:
            text = f"EC2 has no spot price for {instance_type} in {', '.join(zones)}"
            found.refuse(place, f"{text}; choose another type or other subnets, or set `price`")
    return None


def _price_in(found: Findings, instance_type: Any, zone: str) -> float | None:
    pages = found.clients.ec2.get_paginator("describe_spot_price_history").paginate(
        InstanceTypes=[instance_type],
        AvailabilityZone=zone,
        ProductDescriptions=["Linux/UNIX"],
        StartTime=datetime.now(UTC),  # which gives the price in force
    )
    history = [entry for page in pages for entry in page["SpotPriceHistory"]]
    return float(max(history, key=lambda entry: entry["Timestamp"])["SpotPrice"]) if history else None
