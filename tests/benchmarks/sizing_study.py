"""The objective against peers tuned in hindsight, on seeded made-up traffic. Takes several minutes."""

import argparse
import math
import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests.sim.traffic import OBJECTIVE, daily_rates, fleet, rates
from trimtab.sim.backtest.assumptions import Options, objective_of
from trimtab.sim.backtest.page import timeline_svg
from trimtab.sim.backtest.peers import PEERS
from trimtab.sim.backtest.results import OURS
from trimtab.sim.backtest.run import backtest

DAY_MINUTES = 1440
SERVICE_S = 10
DRIFT, DRIFT_MINUTES = 0.1, 30  # the noise's usual size, and how long it takes to forget itself


def wave(minutes, noise):
    """A daily wave of half the mean either way, with drifting noise."""
    kept, drift = math.exp(-1 / DRIFT_MINUTES), 0.0
    for level in daily_rates(1, minutes):
        drift = kept * drift + noise.gauss(0, DRIFT * math.sqrt(1 - kept**2))
        yield level * math.exp(drift)


def steps(minutes, noise):
    """Every one to four hours, a jump to anywhere within half the mean either way."""
    levels = []
    while len(levels) < minutes:
        levels += [noise.uniform(0.5, 1.5)] * noise.randint(60, 240)
    return levels[:minutes]


class Case(NamedTuple):
    busy_replicas: int = 20  # on average
    boot: str = "5m"
    shape: Callable = wave


CASES = {
    "base": Case(),
    "boot-1m": Case(boot="1m"),
    "boot-10m": Case(boot="10m"),
    "fleet-3": Case(busy_replicas=3),
    "steps": Case(shape=steps),
    "fleet-200": Case(busy_replicas=200),
}


def study(case, peers, days, seed):
    """Only the last day is scored."""
    the_fleet = fleet(OBJECTIVE, most=10 * case.busy_replicas, boot_time=case.boot)
    per_s = case.busy_replicas * objective_of(the_fleet).slots / SERVICE_S
    trace = rates([per_s * level for level in case.shape(days * DAY_MINUTES, random.Random(seed))])
    options = Options(
        seed=seed,
        warm_up_s=(days - 1) * DAY_MINUTES * 60,
        service_s=SERVICE_S,
        policies=(OURS, *peers, "limit"),
        tune=True,
        itemised=False,  # one engine for every case, and quick enough to tune with
    )
    return backtest(the_fleet, trace, options)


def rows(name, results):
    peers = [each for each in results.policies.values() if each.kind == "peer"]
    best = min(peers, key=lambda each: (max(each.late, results.max_queued), each.replica_hours))
    yield f"{name:<12}{'hours':>8}{'/ limit':>9}{'/ best':>8}{'late':>8}{'launches':>10}"
    for each in (results.policies[OURS], *peers):
        hours = each.replica_hours
        yield (
            f"  {each.name:<10}{hours:8.1f}{hours / results.policies['limit'].replica_hours:9.3f}"
            f"{hours / best.replica_hours:8.3f}{each.late:8.2%}{each.launches:10}  {each.setting}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["hpa", "knative"])
    parser.add_argument("--days", type=int, choices=range(1, 15), default=2, metavar="1-14")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--chart", type=Path, help="write the first case's timeline to this SVG file")
    args = parser.parse_args()
    for name in args.cases:
        results = study(CASES[name], args.peers, args.days, args.seed)
        print(*rows(name, results), sep="\n", flush=True)
        if args.chart and name == args.cases[0]:
            args.chart.write_text(timeline_svg(results), "utf-8")


if __name__ == "__main__":
    main()
