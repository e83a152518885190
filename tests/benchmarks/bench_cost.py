"""A month of one EC2 fleet, at 20 replicas and at 200, from counted calls and bytes at list prices."""

from collections import defaultdict

from tests.benchmarks import prices
from tests.benchmarks.metered import INTERVAL_S, metered
from tests.benchmarks.replicas import vllm_page

DAYS = 30
MINUTES = DAYS * 1440
TICKS = MINUTES * 60 // INTERVAL_S
SAMPLED_TICKS = 4

# Assumed, since only AWS can show them.
SECONDS = {
    20: {"Tick": 1.0, "Probe": 0.3, "Dispatch": 0.2, "Drain": 0.5},
    200: {"Tick": 3.0, "Probe": 0.6, "Dispatch": 0.2, "Drain": 0.5},
}
REPLACED_DAILY = 0.5  # the share of the fleet that is launched and drained, one replica at a time
EMPTY_RECEIVES_A_MINUTE = 15  # Lambda's five pollers, at 20 s each
OTHER_ZONE = 0.5  # the share of replicas that are not in the probe's zone


def total(weighted, seconds):
    found = defaultdict(float)
    for times, run in weighted:
        for service, usd in prices.usd(run, seconds).items():
            found[service] += times * usd
    return found


def month(count):
    with metered("ec2", count) as meter:
        change = [*meter.scale_to(count + 1), *meter.scale_to(count)]
        steady = [meter.tick() for _ in range(SAMPLED_TICKS)]
        meter.invoke("Dispatch", {})
        dispatch = meter.runs[-1]
    changes, seconds = DAYS * REPLACED_DAILY * count, SECONDS[count]
    # The ticks of a change take the place of steady ones.
    ticks = sum(run.function == "Tick" for run in change)
    extra = total([*((1, run) for run in change), *((-ticks / len(steady), run) for run in steady)], seconds)
    extra["step_functions"] += 2 * prices.TRANSITION  # the start and the end
    usd = total([(MINUTES, dispatch), *((TICKS / len(steady), run) for run in steady)], seconds)
    for service, each in extra.items():
        usd[service] += changes * each
    usd["sqs"] += MINUTES * EMPTY_RECEIVES_A_MINUTE * prices.SQS_REQUEST
    usd["scheduler"] = MINUTES * prices.SCHEDULE_FIRING
    usd["metrics"] = len(prices.series(steady)) * prices.SERIES_MONTH
    usd["alarms"] = prices.alarm_metrics() * prices.ALARM_METRIC_MONTH

    whole, last = sum(usd.values()), steady[-1]
    crossing_gb = TICKS * count * OTHER_ZONE * len(vllm_page(1, 1)) / prices.GB
    figures = {f"{service}_usd": each for service, each in usd.items()} | {
        "monthly_usd": whole,
        "half_time_usd": whole - usd["lambda_time"] / 2,
        "double_time_usd": whole + usd["lambda_time"],
        "cross_zone_usd": crossing_gb * prices.CROSS_ZONE_GB,
        "drain_cents": 100 * sum(extra.values()),
        "drain_steps": len(change) - ticks,
        "tick_write_units": sum(map(prices.write_units, last.calls)),
        "tick_read_units": sum(map(prices.read_units, last.calls)),
        "tick_log_bytes": len(last.log),
        "tick_cpu_ms": 1000 * min(run.cpu_s for run in steady),
        "metric_series": len(prices.series(steady)),
    }
    return {key: round(value, 2) for key, value in figures.items()}


def measure():
    dashboards = len(prices.template().resources("AWS::CloudWatch::Dashboard"))
    stack = {"alarm_metrics": prices.alarm_metrics(), "dashboard_usd": dashboards * prices.DASHBOARD_MONTH}
    return month(20) | stack | {f"{key}_200": value for key, value in month(200).items()}


def misses(figures):
    if figures["monthly_usd"] >= 7:
        yield "a fleet of 20 EC2 replicas costs $7 a month or more"
    if figures["monthly_usd_200"] > 15:
        yield "a fleet of 200 EC2 replicas costs over $15 a month"
