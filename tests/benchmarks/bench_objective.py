"""CPU time of one sizing decision for about 20 replicas, and the size of what an objective learns in 8 days."""

import random
import time
from unittest.mock import patch

from tests.benchmarks.traffic import DAY, plain_wave
from tests.sim.traffic import LATENCY, OBJECTIVE, fleet, rates, run
from trimtab import Recommender
from trimtab.model.codec import encode
from trimtab.model.learned import Learned
from trimtab.policy.sizing.stage import size
from trimtab.sim.queueing.profiles import PROFILES

DAYS = 8  # fills the weekly cycle
TICK_S, SERVICE_S = 15, 10
SLOTS = OBJECTIVE["objective"]["slots"]
MEAN_LOAD = 500  # requests at once, which takes about 20 replicas
# Few but long requests, which take about 20 replicas and are quick to simulate.
LATENCY_PER_S, LONG_REQUESTS = 1.4, {"prompt_tokens": 2000, "output_tokens": 2500}


def loads():
    noise = random.Random(0)
    for level in plain_wave(DAYS * DAY, noise):
        for _ in range(60 // TICK_S):
            yield noise.gauss(MEAN_LOAD * level, (MEAN_LOAD * level) ** 0.5)


def drive(recommender):
    """Mean milliseconds and mean replicas. The fleet is at once the size that was asked for."""
    ticks, count, spent, replicas = list(loads()), 20, 0.0, 0
    for tick, load in enumerate(ticks):
        readings, waiting = [load / count] * count, max(0.0, load - count * SLOTS)
        finished = (load - waiting) * TICK_S / SERVICE_S
        began = time.process_time()
        count = recommender.observe(tick * TICK_S, readings, waiting=waiting, finished=finished).target
        spent, replicas = spent + time.process_time() - began, replicas + count
    return round(1000 * spent / len(ticks), 3), round(replicas / len(ticks), 1)


def on_latency():
    """The sizing stages are timed within a backtest, because only its engines give the counters that they need."""
    spent, replicas, last = [], [], {}

    def timed(the_fleet, memory, view, trail):
        began = time.process_time()
        last["sized"] = size(the_fleet, memory, view, trail)
        spent.append(time.process_time() - began)
        replicas.append(view.serving)
        return last["sized"]

    trace = rates([LATENCY_PER_S * level for level in plain_wave(DAYS * DAY, random.Random(0))])
    with patch("trimtab.policy.sizing.stage.size", timed):
        run("trimtab", fleet(LATENCY), trace, engine=PROFILES["8b-l4"], **LONG_REQUESTS)
    return {
        "latency_decision_ms": round(1000 * sum(spent) / len(spent), 3),
        "latency_mean_replicas": round(sum(replicas) / len(replicas), 1),
        "latency_learned_bytes": len(encode(Learned, last["sized"].memory.learned["vllm"])),
    }


def measure():
    figures, objective = {}, Recommender(fleet(OBJECTIVE))
    target = Recommender(fleet({"scrape": "vllm", "target": 27}))
    for name, recommender in (("objective", objective), ("target", target)):
        figures[f"{name}_decision_ms"], figures[f"{name}_mean_replicas"] = drive(recommender)
    (learned,) = objective._memory.learned.values()
    return figures | {"learned_bytes": len(encode(Learned, learned))} | on_latency()


def misses(figures):
    if max(figures["objective_decision_ms"], figures["latency_decision_ms"]) > 1:
        yield "an objective's decision takes more than 1 ms"
    if max(figures["learned_bytes"], figures["latency_learned_bytes"]) > 8000:
        yield "an objective's learned state takes more than 8 kB"
