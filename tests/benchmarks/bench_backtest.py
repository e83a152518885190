"""CPU time and peak memory to backtest a week on about 20 replicas, for each policy, and a tenth of it.

Then the CPU time for one day on the token-level engine, which goes with the number of requests.
"""

import multiprocessing
import resource
import sys
import time

from tests.sim.traffic import LATENCY, OBJECTIVE, daily_rates, fleet, rates, run
from trimtab.sim.backtest.run import POLICIES
from trimtab.sim.queueing.profiles import PROFILES
from trimtab.sim.queueing.routing import Routing

WEEK_MINUTES = 7 * 1440
PER_SECOND = 66  # 40 million requests a week
SERVICE_S = 7
TOKEN_PER_SECOND = 10
TOKEN_POLICIES = ("trimtab", "hpa")
TOKENS = {"engine": PROFILES["8b-l4"], "prompt_tokens": 1000, "output_tokens": 200}


def one(policy, parts):
    """The week in so many equal traces. Averaging over them keeps the hour of the day out of the comparison."""
    week, minutes = daily_rates(PER_SECOND, WEEK_MINUTES), WEEK_MINUTES // parts
    traces = [rates(week[first : first + minutes]) for first in range(0, WEEK_MINUTES, minutes)]
    began = time.process_time()
    hours = sum(run(policy, fleet(OBJECTIVE), each, service_s=SERVICE_S).replica_hours for each in traces)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return round((time.process_time() - began) / parts, 2), round(peak), round(hours * 60 / WEEK_MINUTES, 1)


def token_day(policy):
    trace, began = rates(daily_rates(TOKEN_PER_SECOND, 1440)), time.process_time()
    run(policy, fleet(LATENCY, most=30), trace, routing=Routing.LEAST_OUTSTANDING, **TOKENS)
    return round(time.process_time() - began, 2)


def measure():
    cases = {"trimtab_tenth": ("trimtab", 10)} | {f"{policy}_week": (policy, 1) for policy in POLICIES}
    figures = {}
    for name, case in cases.items():
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # a fresh process has its own peak
            figures[f"{name}_cpu_s"], figures[f"{name}_mb"], replicas = pool.apply(one, case)
        if name == "trimtab_week":
            figures["trimtab_mean_replicas"] = replicas
    return figures | {f"{policy}_token_day_cpu_s": token_day(policy) for policy in TOKEN_POLICIES}


def misses(figures):
    for policy in POLICIES:
        if figures[f"{policy}_week_cpu_s"] > 30:
            yield f"a week of {policy} takes more than 30 s"
        if figures[f"{policy}_week_mb"] > 500:
            yield f"a week of {policy} takes more than 500 MB"
    for policy in TOKEN_POLICIES:
        if figures[f"{policy}_token_day_cpu_s"] > 30:
            yield f"a day of {policy} on the token-level engine takes more than 30 s"
    if figures["trimtab_week_cpu_s"] > 12 * figures["trimtab_tenth_cpu_s"]:
        yield "ten times the trace takes more than 12 times as long"
