"""Objectives against peers tuned in hindsight, on seeded made-up traffic. Tuning the peers takes 90 CPU minutes."""

import argparse
import hashlib
import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, geometric_mean

from tests.benchmarks.sizing_cases import SETS
from tests.benchmarks.traffic import shaped
from tests.sim.traffic import fleet, rates
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.page import timeline_svg
from trimtab.sim.backtest.results import OURS
from trimtab.sim.backtest.run import backtest
from trimtab.sim.queueing.lengths import Lengths, lognormal
from trimtab.sim.queueing.profiles import PROFILES
from trimtab.sim.queueing.routing import Routing

DAYS, DAY_S = 3, 86400  # the first day is not scored
SERVICE_S = 10
PEERS = ("hpa", "knative")
CHARTED = "latency-wave"


def play(case, policy):
    the_fleet = fleet({"scrape": "vllm", "objective": case.objective}, most=400, boot_time=case.boot)
    trace = rates([case.per_s * level for level in shaped(case.shape, DAYS, case.seed)])
    options = Options(
        seed=case.seed, warm_up_s=DAY_S, policies=(policy,), tune=True, routing=Routing(case.routing)
    )
    if case.engine:
        prompts, outputs = (lognormal(mean, seed=n) for n, mean in enumerate(case.tokens))
        lengths = Lengths(prompts, outputs, lambda at_s: (1 + case.lengthening * at_s / DAY_S, 1))
        options = replace(options, engine=PROFILES[case.engine], lengths=lengths)
    else:
        options = replace(options, service_s=SERVICE_S, itemised=False)  # quick enough to tune with
    return backtest(the_fleet, trace, options)


def tuned(case, peer, kept):
    """A peer's results do not depend on trimtab's policy, so they are kept for the next run."""
    file = kept / f"{case.name}-{peer}-{hashlib.sha256(repr(case).encode()).hexdigest()[:8]}.json"
    if not file.exists():
        found = play(case, peer).policies[peer]
        kept.mkdir(parents=True, exist_ok=True)
        file.write_text(
            json.dumps([found.replica_hours, found.late, found.launches, f"`{peer}`, {found.setting}"])
        )
    return json.loads(file.read_text())


def study(case, args):
    """Cost over the best peer's, the share of the allowance used, and a row of the table."""
    results = play(case, OURS)
    if args.chart and case.name == CHARTED:
        args.chart.write_text(timeline_svg(results), "utf-8")
    ours, allowance = results.policies[OURS], results.allowance
    peers = [tuned(case, peer, args.keep) for peer in PEERS]
    hours, late, launches, setting = min(peers, key=lambda each: (max(each[1], allowance), each[0]))
    cost, replicas = ours.replica_hours / hours, ours.replica_hours / (DAYS - 1) / 24
    cells = [case.name, case.engine or f"{case.objective['slots']} slots", case.boot, f"{replicas:.0f}"]
    cells += [
        f"{allowance:.1%}",
        f"{ours.late:.2%}",
        f"{cost:.2f}",
        ours.launches,
        setting,
        f"{late:.2%}",
        launches,
    ]
    return cost, ours.late / allowance, f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, default="report")
    parser.add_argument(
        "--cases", nargs="+", default=[""], help="run those whose names begin so, such as queue"
    )
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--keep", type=Path, default=Path("build/tuned-peers"), help="delete it to tune them again"
    )
    parser.add_argument("--chart", type=Path, help=f"write the timeline of {CHARTED} to this SVG file")
    args = parser.parse_args()
    cases = [case for case in SETS[args.set] if case.name.startswith(tuple(args.cases))]
    print(
        "| Case | Engine | Boot | Replicas | Allowed | Late | Cost | Launches | Best peer | Late | Launches |"
    )
    found = {"queue": [], "latency": []}
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (cost, used, row) in zip(cases, pool.map(partial(study, args=args), cases), strict=True):
            found[case.name.partition("-")[0]].append((cost, used))
            print(row, flush=True)
    for kind, figures in found.items():
        if figures:
            costs, uses = zip(*figures, strict=True)
            print(
                f"{kind}: cost {geometric_mean(costs):.3f}, allowance used {fmean(uses):.2f}, at most {max(uses):.2f}"
            )


if __name__ == "__main__":
    main()
