"""What a warm pool saves at the same objective, with boots of 480 s cold and 150 s warm. Takes about 9 minutes.

It exits with 1 if the mean saving on bursty traffic is below 15%.
"""

import argparse
import sys
from statistics import fmean

from tests.benchmarks.traffic import FIRST_REPORT_SEED, shaped
from tests.sim.traffic import fleet, rates
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.results import OURS
from trimtab.sim.backtest.run import backtest

COLD_S, WARM_S = 480, 150
DAYS, DAY_S = 3, 86400  # the first day is not scored
PER_S, SERVICE_S = 64, 10
OBJECTIVE = {"slots": 32, "max_queued": 0.01}
SHAPES = {"bursty": "bursts", "smooth": "wave"}
# The policy may be tuned on the second set. The first is run only to report its results.
SEEDS = {"report": tuple(FIRST_REPORT_SEED + n for n in (101, 102, 103)), "tuning": (1, 2, 3, 4, 5)}
LEAST_BURSTY_SAVING = 0.15


def play(shape, seed):
    """The comparison that `trimtab backtest` makes for a fleet that has no warm pool."""
    the_fleet = fleet({"scrape": "vllm", "objective": OBJECTIVE}, most=400, boot_time=COLD_S)
    trace = rates([PER_S * level for level in shaped(shape, DAYS, seed)])
    options = Options(
        seed=seed,
        warm_up_s=DAY_S,
        policies=(OURS,),
        service_s=SERVICE_S,
        warm_boot_s=WARM_S,
        compare_warm=True,
    )
    return backtest(the_fleet, trace, options).warm_pool


def change(shape, seed):
    """How far the load moves in one cold boot, on average, as a share of the mean load."""
    levels = shaped(shape, DAYS, seed)
    return fmean(abs(after - before) for before, after in zip(levels, levels[COLD_S // 60 :], strict=False))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SEEDS, default="report")
    parser.add_argument("--traffic", nargs="+", choices=SHAPES, default=SHAPES)
    given = parser.parse_args()
    print(
        "| Traffic | Seed | Change | Dollars without | Queued | Dollars with | Of which disks | Queued | Saving |"
    )
    means = {}
    for name in given.traffic:
        savings = []
        for seed in SEEDS[given.set]:
            found = play(SHAPES[name], seed)
            cold, warm = found.without, found.with_pool
            savings.append(found.saving)
            print(
                f"| {name} | {seed} | {change(SHAPES[name], seed):.0%} | {cold.dollars:,.0f} | {cold.late:.2%} "
                f"| {warm.dollars:,.0f} | {warm.stopped_dollars:,.0f} | {warm.late:.2%} | {found.saving:.1%} |",
                flush=True,
            )
        means[name] = fmean(savings)
    for name, mean in means.items():
        print(f"{name}: a mean saving of {mean:.1%}")
    missed = means.get("bursty", 1) < LEAST_BURSTY_SAVING
    return f"Missed: the saving on bursty traffic is below {LEAST_BURSTY_SAVING:.0%}" if missed else 0


if __name__ == "__main__":
    sys.exit(main())
