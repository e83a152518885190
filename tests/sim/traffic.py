"""Made-up traffic and fleets for the backtest's tests and benchmark."""

import math

from trimtab.model.config.fleet import Fleet
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.run import backtest
from trimtab.sim.trace import Series, Trace

OBJECTIVE = {"scrape": "vllm", "objective": {"slots": 32}}
LATENCY = {"scrape": "vllm", "objective": {"ttft": "2s", "tpot": "100ms"}}


def fleet(signal=None, least=1, most=100, **settings):
    signals = [signal or {"scrape": "vllm", "target": 22}]
    return Fleet.model_validate(
        {"name": "chat", "replicas": {"min": least, "max": most}, "signals": signals} | settings
    )


def rates(per_second, width_s=60):
    """A bin for each rate. None leaves a gap."""
    known = [(n * width_s, rate * width_s) for n, rate in enumerate(per_second) if rate is not None]
    gaps = tuple((n * width_s, (n + 1) * width_s) for n, rate in enumerate(per_second) if rate is None)
    starts, counts = zip(*known, strict=True)
    return Trace(
        "made up", 0, len(per_second) * width_s, Series(starts, [width_s] * len(known), counts), gaps
    )


def daily_rates(mean, minutes, day_minutes=1440):
    return [mean * (1 + 0.5 * math.sin(2 * math.pi * n / day_minutes)) for n in range(minutes)]


def waves(mean, minutes, period_minutes=1440):
    return rates(daily_rates(mean, minutes, period_minutes))


def run(policy, the_fleet, trace, **options):
    return backtest(the_fleet, trace, Options(policies=(policy,), **options)).policies[policy]
