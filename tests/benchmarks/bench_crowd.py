"""100 fleets of 100 replicas that grow and shrink together, with the real handlers under AWS's rate limits."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from tests.benchmarks.crowd.cases import drain_nearly_all, least_launch_s, move_together

INTERVAL_S = 15


def measure():
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        cases = {
            "crowd": pool.submit(move_together, "ec2"),
            "crowd_asg": pool.submit(move_together, "asg"),
            # At 15 s, the listings of so many tasks alone would exceed ECS's rate.
            "crowd_ecs_service": pool.submit(move_together, "ecs_service", interval_s=2 * INTERVAL_S),
            "crowd_ecs_tasks": pool.submit(move_together, "ecs_tasks", interval_s=2 * INTERVAL_S),
            "drain_990": pool.submit(drain_nearly_all),
            "drain_990_no_ticks": pool.submit(drain_nearly_all, ticking=False),
        }
        figures = {
            f"{name}_{key}": value for name, case in cases.items() for key, value in case.result().items()
        }
    # The measured time has its tick of delay in it already.
    slowdown = figures["crowd_launch_s"] / (least_launch_s() + INTERVAL_S)
    return figures | {"crowd_launch_slowdown": round(slowdown, 3)}


def misses(figures):
    for key, value in figures.items():
        if key.endswith(("_failed_ticks", "_busy_stopped")) and value:
            yield f"{key} is {value}, and should be 0"
        if key.endswith("_calls_per_replica") and value > 10:
            yield f"{key} is over 10"
    if figures["crowd_launch_slowdown"] > 1.25:
        yield "the crowd's launches take over 1.25 times as long as the stack's share of AWS's rates requires"
