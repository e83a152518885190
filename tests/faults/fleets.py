"""A fleet of every kind, with short waits so that a history covers much."""

from tests.scenarios.fleets import DEMAND_POOLS, GROUP_KINDS, LARGE, LISTENER, SMALL, SPOT_POOLS, TASKS
from tests.scenarios.story import TARGET_GROUP, fleet

BRISK = {
    "replicas": {"min": 1, "max": 8},
    "interval": "20s",
    "boot_time": "1m",
    "startup_timeout": "6m",
    "scale_down": {"window": "1m"},
    "drain": {"timeout": "4m", "settle": "10s"},
}
WEIGHTED = {
    "large": LARGE | {"target_group": f"{TARGET_GROUP}a"},
    "small": SMALL | {"target_group": f"{TARGET_GROUP}b"},
}
RESERVED = {"paid": {"price": 1, "reservations": ["cr-1", "cr-2"]}, "extra": {"price": 1}}
KINDS = {
    "ec2": {},
    "ecs-tasks": {"compute": TASKS, "rollout": {"strategy": "blue_green"}},
    **GROUP_KINDS,
    "mixed": {"pools": WEIGHTED, "traffic": LISTENER, "max_hourly_cost": 9},
    "spot": {"pools": SPOT_POOLS, "spot": {"on_demand_base": 1}},
    "demand": {"pools": DEMAND_POOLS, "traffic": {}, "signals": [{"demand": {}}], "idle_timeout": "1m"},
    "rate": {"signals": [{"scrape": "vllm", "target_rate": 25}], "scale_down": {"window": 0}},
    "latency": {"signals": [{"scrape": "vllm", "objective": {"ttft": "1s"}}]},
    "zero": {"replicas": {"min": 0, "max": 8}, "zero": {"idle": "2m", "wake_on": ["alb_503"]}},
    "warm": {"warm_pool": {"min": 1, "max": 3}},
    "reserved": {"pools": RESERVED, "max_hourly_cost": 4, "rollout": {"max_unavailable": 1}},
}
FLEETS = {name: fleet(**BRISK | settings) for name, settings in KINDS.items()}
# Slow boots and room to grow let a rollout, a shortage and a rise in load overlap.
FLEETS["default-timings"] = fleet(replicas={"max": 20})
