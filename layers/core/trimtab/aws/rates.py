"""AWS's default API rate limits, for an account and Region, and what a call or a fleet's ticks take from them."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from trimtab.model.config.fleet import Fleet


class Limit(NamedTuple):
    burst: float
    per_s: float
    calls: tuple[str, ...]  # how the names of the calls that draw on it begin
    by_instance: bool = False  # a call takes a token for each of its instances


# By service. A call draws on each limit that it matches.
LIMITS: dict[str, dict[str, Limit]] = {
    "ec2": {
        "ec2_describe": Limit(100, 20, ("Describe",)),
        "ec2_run": Limit(5, 2, ("RunInstances",)),
        "ec2_run_instances": Limit(1000, 2, ("RunInstances",), by_instance=True),
        "ec2_start": Limit(5, 2, ("StartInstances",)),
        "ec2_start_instances": Limit(1000, 2, ("StartInstances",), by_instance=True),
        "ec2_terminate": Limit(100, 5, ("TerminateInstances",)),
        "ec2_terminate_instances": Limit(1000, 20, ("TerminateInstances",), by_instance=True),
        "ec2_other": Limit(50, 5, ("StopInstances", "CreateTags", "DeleteTags", "Modify")),
    },
    "elbv2": {
        "elb": Limit(40, 10, ("",)),
        "elb_register": Limit(20, 4, ("RegisterTargets", "DeregisterTargets")),
    },
    "ecs": {
        "ecs_read": Limit(100, 20, ("ListTasks", "DescribeTasks", "DescribeContainerInstances")),
        "ecs_update": Limit(50, 5, ("UpdateService",)),
        "ecs_run_and_stop": Limit(100, 40, ("RunTask", "StopTask")),
        "ecs_run": Limit(20, 20, ("RunTask",)),  # Fargate's
        "ecs_protection": Limit(200, 80, ("GetTaskProtection", "UpdateTaskProtection")),
    },
    # All of Auto Scaling's calls share one limit. AWS does not publish it, so the load balancer's is assumed.
    "autoscaling": {"autoscaling": Limit(40, 10, ("",))},
}
_TASKS_PER_CALL = 100


def tokens_for(service: str, call: str, params: Mapping[str, Any]) -> dict[str, float]:
    instances = params.get("MaxCount") or len(params.get("InstanceIds", ()))
    limits = LIMITS.get(service, {}).items()
    return {
        name: instances if each.by_instance else 1 for name, each in limits if call.startswith(each.calls)
    }


def tokens_per_tick(fleet: Fleet) -> dict[str, int]:
    """What the listings of one tick take, with the fleet at its `max`."""
    compute, tokens = fleet.compute, {"elb": len(fleet.target_groups) + bool(fleet.traffic.listener_rule)}
    if compute and (compute.ecs_tasks or compute.ecs_service):
        return tokens | {"ecs_read": 1 + 2 * math.ceil(fleet.replicas.max / _TASKS_PER_CALL)}
    return tokens | {"ec2_describe": 1 + fleet.reserves, "autoscaling": int(bool(compute and compute.asg))}
