"""Seeded fleet files that mix the features of the decision. A new feature must be added here."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any

from pydantic import ValidationError

from trimtab.model.config.fleet import Fleet
from trimtab.sim.drill.instance_features import with_instance_features

ARN = "arn:aws:elasticloadbalancing:us-east-1:123456789012"
TARGET_GROUP, LISTENER = f"{ARN}:targetgroup/chat/0123456789abcdef", f"{ARN}:listener/app/chat/1/2"
RUNNING_ONLY = "vllm:num_requests_running"  # a signal that does not see the queue
MODEL_ROUTER = {"urls": ["http://router.internal:30000"]}
CPU = {"namespace": "AWS/ECS", "metric": "CPUUtilization"}
LATENCY = {"namespace": "AWS/ApplicationELB", "metric": "TargetResponseTime", "stat": "p95"}
BACKLOG = {"cloudwatch": {"sqs_backlog": "jobs"}, "target": 40}
# The drill's engine meets these at 60 to 100% of its throughput, except the last, which it misses even when idle.
OBJECTIVES: dict[str, dict[str, Any]] = {
    "queueing": {"max_queued": "1%"},
    "both": {"ttft": "2s", "tpot": "50ms"},
    "ttft": {"ttft": "1s"},
    "tpot": {"tpot": "45ms", "max_late": "5%"},
    "out_of_reach": {"ttft": "250ms"},
}
SIGNALS: tuple[list[dict[str, Any]], ...] = (
    *[[{"scrape": "vllm", "target": 25}]] * 5,
    [{"scrape": "vllm", "target_rate": 25}],
    [{"scrape": "vllm", "objective": {"slots": 25}}],
    [{"scrape": "jobs_running", "target": 25}],
    [{"cloudwatch": {"sqs_backlog": "jobs"}, "target": 25}],
    [{"scrape": "vllm", "target": 25}, BACKLOG],
    [{"scrape": "llamacpp", "target": 25}],
    [{"scrape": "sglang", "target": 25}],
    [{"scrape": RUNNING_ONLY, "target": 25}],
    [{"cloudwatch": CPU, "target": 25}],
    [{"scrape": "vllm", "target": 25}, {"cloudwatch": LATENCY, "target": 2}],
)
LEARNING_SHARE = 0.25
# For each optional section, the values that it may take. Each is left out of some files.
SECTIONS: dict[str, tuple[Any, ...]] = {
    "scale_up": (
        {"limits": []},
        {"window": "1m"},
        {"limits": [{"replicas": 2, "period": "1m"}]},
        {"tolerance": 0},
    ),
    "scale_down": (
        {"window": "1m"},
        {"window": 0},
        {"window": "1m", "limits": [{"replicas": 1, "period": "1m"}]},
    ),
    "rollout": ({"strategy": "blue_green"}, {"surge": 1}, {"surge": 4, "max_failures": 2}),
    "health": (
        {"hung_after": 0},
        {"unhealthy_after": "10s", "replace_after": "30s"},
        {"replace_after": "5m"},
    ),
    "launch": ({"batch": 2}, {"in_flight": 3}),
    "silent_replicas": ("overloaded",),
    "swap": ({"payback": 0}, {"payback": "10h"}),
}
TRAFFIC: tuple[dict[str, Any], ...] = (
    *[{"target_group": TARGET_GROUP}] * 4,
    {"cloud_map": "srv-1"},
    {"vllm_router": MODEL_ROUTER},
    {"sglang_gateway": MODEL_ROUTER},
    {},
)
DRAINS = (
    *[{"timeout": "4m", "settle": "10s", "poll": "10s"}] * 3,
    {"timeout": "1m", "grace_period": "20s"},
    {},
    {"timeout": "90m", "poll": "1m"},
)


def fleet_for(seed: int) -> Fleet:
    plain = _first_valid(partial(_file, Random(f"fleet {seed}")))
    return Fleet.model_validate(
        _first_valid(partial(with_instance_features, Random(f"instances {seed}"), plain))
    )


def _first_valid(draw: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    while True:
        try:
            Fleet.model_validate(file := draw())
            return file
        except ValidationError:
            continue  # the features that were drawn do not go together


def _file(chance: Random) -> dict[str, Any]:
    pick, kind = chance.choice, chance.choice(["ec2"] * 5 + ["ecs_tasks", "ecs_tasks", "asg", "ecs_service"])
    boot_s, most = pick([30, 60, 60, 120, 300]), pick([1, 2, 4, 6, 8, 8, 12])
    file: dict[str, Any] = {
        "name": "chat",
        "replicas": {
            "min": min(most, pick([0, 1, 1, 1, 2, 4])),
            "max": most,
            "buffer": pick([0, 0, 0, 1, 2]),
        },
        "compute": {kind: _compute(chance, kind)},
        "traffic": pick(TRAFFIC),
        "signals": _learning_signals(chance) if chance.random() < LEARNING_SHARE else pick(SIGNALS),
        "interval": pick([15, 30, 30, 60]),
        "boot_time": boot_s,
        "startup_timeout": boot_s * pick([4, 6]),
        "drain": pick(DRAINS),
        "zero": {"idle": pick(["2m", "10m"]), "wake_on": [pick(["alb_503", "command"])]},
    }
    file |= {name: pick(values) for name, values in SECTIONS.items() if chance.random() < 0.4}
    if chance.random() < 0.15:  # a drill starts at 08:00 UTC
        start = {pick(["start", "ready_by"]): pick(["08:10", "08:40"])}
        file["schedules"] = [
            start | {"min": pick([2, 4]), "end": pick(["09:00", "20:00"]), "time_zone": "UTC"}
        ]
    if kind in ("asg", "ecs_service"):
        if "target_group" in file["traffic"] and chance.random() < 0.6:
            file["traffic"] = file["traffic"] | {"registered_by": "group"}
    elif chance.random() < 0.65:
        _add_pools(chance, file, kind)
    return file


def _learning_signals(chance: Random) -> list[dict[str, Any]]:
    engine = chance.choice(["vllm", "vllm", "sglang", "llamacpp"])
    name = "queueing" if engine == "llamacpp" else chance.choice(["both", *OBJECTIVES])
    signal = {"scrape": engine, "objective": OBJECTIVES[name]}
    latency = {"cloudwatch": LATENCY, "target": 2}
    return chance.choice([*[[signal]] * 4, [signal, BACKLOG], [signal, latency], [BACKLOG, signal]])


def _compute(chance: Random, kind: str) -> dict[str, Any]:
    subnets = [f"subnet-{zone}" for zone in chance.choice(["ab", "ab", "abc", "a"])]
    kinds: dict[str, dict[str, Any]] = {
        "ec2": {"launch_template": "lt-0123", "version": 1, "subnets": subnets},
        "ecs_tasks": {"cluster": "main", "task_definition": "chat:1", "subnets": subnets},
        "asg": {"name": "chat"},
        "ecs_service": {"cluster": "main", "service": "chat"},
    }
    return kinds[kind]


def _add_pools(chance: Random, file: dict[str, Any], kind: str) -> None:
    pick, unequal, on_demand_signal = chance.choice, chance.random() < 0.5, chance.random() < 0.15
    is_learned = file["signals"][0].get("objective") in OBJECTIVES.values()
    pools: dict[str, dict[str, Any]] = {}
    for number in range(pick([1, 2, 2, 3])):
        pool: dict[str, Any] = {
            "price": pick([0.5, 0.8, 1, 1.9]),
            "min": pick([0] * 5 + [1]),
            "max": pick([None] * 3 + [2, 5]),
        }
        pool |= (
            {"instance_type": f"g6.{number + 2}xlarge"}
            if kind == "ec2"
            else {"cpu": 2**number, "memory": "8Gi"}
        )
        pool |= {"market": "spot"} if chance.random() < 0.35 else {}
        if on_demand_signal:
            pool["resources"] = {"CPU": pick([4, 8])} if kind == "ec2" else {}
        elif unequal and not is_learned:
            pool["capacity"] = pick([16, 25, 40, 50])
        pools[f"pool{number}"] = pool
    file["pools"] = pools
    file["spot"] = {"on_demand_base": pick([0, 0, 1, 2]), "cover": chance.random() < 0.7}
    if chance.random() < 0.3:
        file["max_hourly_cost"] = pick([4, 6, 9])
    if on_demand_signal:
        file |= {"signals": [{"demand": {}}], "traffic": {}, "idle_timeout": "1m"}
    elif chance.random() < 0.35:
        file["traffic"] = {"listener_rule": LISTENER}
        for number, pool in enumerate(pools.values()):
            pool["target_group"] = f"{TARGET_GROUP}{number}"
