"""What the generator adds to a fleet file for GPUs that boot slowly and are hard to get."""

from copy import deepcopy
from random import Random
from typing import Any

RESERVATION_GROUP = "arn:aws:resource-groups:us-east-1:123456789012:group/gpus"
WARM_POOLS = (
    {"max": 8},
    {"max": 8},
    {"max": 2},
    {"max": 0},
    {"min": 1, "max": 1},
    {"min": 2, "max": 4},
    {"min": 4, "max": 8, "boot_time": "20s"},
)


def with_instance_features(chance: Random, plain: dict[str, Any]) -> dict[str, Any]:
    file, pick = deepcopy(plain), chance.choice
    if chance.random() < 0.4:
        file["rollout"] = file.get("rollout", {}) | {"max_unavailable": pick([1, 1, 2])}
    if "ec2" not in file["compute"]:
        return file
    if chance.random() < 0.3:
        file["scale_down"] = file.get("scale_down", {}) | {"when_scarce": pick([0, "3m", "30m"])}
    if chance.random() < 0.5:
        file["warm_pool"] = pick(WARM_POOLS)
    if "pools" not in file and chance.random() < 0.3:
        file["instance_types"] = ["g6.2xlarge", "g5.2xlarge", "p5.4xlarge"][: pick([1, 2, 3])]
    if chance.random() < 0.5:
        _reserve(chance, file)
    if "max_hourly_cost" not in file and chance.random() < 0.2:
        for pool in file.get("pools", {}).values():
            if chance.random() < 0.7:
                pool.pop("price", None)
    return file


def _reserve(chance: Random, file: dict[str, Any]) -> None:
    """Reserve one or two of the pools. The fleet may be left with no other to fall back on."""
    if "pools" not in file:
        names = file.get("instance_types") or ["pool0", "pool1"][: chance.choice([1, 2, 2])]
        file["pools"] = {name: {"price": 1} for name in names}
        if chance.random() < 0.3:
            file["max_hourly_cost"] = chance.choice([1, 2, 4])
    pools = list(file["pools"].values())
    for number, pool in enumerate(chance.sample(pools, min(len(pools), chance.choice([1, 1, 1, 2])))):
        pool.pop("market", None)
        if chance.random() < 0.3:
            pool["reservation_group"] = f"{RESERVATION_GROUP}{number}"
        else:
            pool["reservations"] = [f"cr-{number}a", f"cr-{number}b"][: chance.choice([1, 1, 2])]
