"""Mixed pools and spot against one on-demand pool, at the same share of queued requests. Takes a few minutes."""

import argparse
import random
from typing import NamedTuple

from tests.benchmarks.traffic import plain_wave
from tests.sim.traffic import fleet, rates, run

# Slots, and dollars an hour. The prices are made up, with spot at 40% of on-demand.
POOLS = {"large": (50, 1.90), "small": (20, 1.00), "large-spot": (50, 0.76), "small-spot": (20, 0.40)}
SERVICE_S = 10
LOWEST_USE, HIGHEST_USE = 62, 94  # percent


class Case(NamedTuple):
    pools: tuple[str, ...]
    interruptions: float = 0.0
    together: bool = False


CASES = {
    "large": Case(("large",)),
    "small": Case(("small",)),
    "mixed": Case(("large", "small")),
    "spot": Case(tuple(POOLS), 0.05),
    "spot-harsh": Case(tuple(POOLS), 0.2, together=True),
}


def play(case, use, trace, seed):
    """`use` is the percentage of each replica's slots that the fleet aims to fill."""
    pools = {
        name: {
            "capacity": POOLS[name][0] * use / 100,
            "price": POOLS[name][1],
            "market": "spot" if name.endswith("spot") else "on_demand",
        }
        for name in case.pools
    }
    the_fleet = fleet(
        {"scrape": "vllm", "target": use}, most=50, interval=30, pools=pools, spot={"on_demand_base": 1}
    )
    options = {"interruptions": case.interruptions, "together": case.together, "seed": seed}
    return run("trimtab", the_fleet, trace, slots=100, service_s=SERVICE_S, **options)


def closest(case, goal, trace, seed):
    """The use at which the queued share comes nearest to the goal, by bisection."""
    low, high, runs = LOWEST_USE, HIGHEST_USE, {}
    while high - low > 1:
        use = (low + high) // 2
        runs[use] = play(case, use, trace, seed)
        low, high = (use, high) if runs[use].late <= goal else (low, use)
    return min(runs.items(), key=lambda each: abs(each[1].late - goal))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--cases", nargs="+", choices=CASES, default=CASES, help="savings are against the first"
    )
    parser.add_argument("--hours", type=int, default=24)
    parser.add_argument("--load", type=float, default=200, help="busy slots, on average")
    parser.add_argument("--queued", type=float, default=0.01)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    levels = plain_wave(given.hours * 60, random.Random(given.seed))
    trace, baseline = rates([level * given.load / SERVICE_S for level in levels]), None
    print("| Fleet | Use | Queued | Failed | Dollars | Saving | Launches | Interruptions | Replica-hours |")
    for name in given.cases:
        use, row = closest(CASES[name], given.queued, trace, given.seed)
        baseline = baseline or row.dollars
        hours = ", ".join(f"{pool} {each:.0f}" for pool, each in row.pool_hours.items())
        print(
            f"| {name} | {use}% | {row.late:.2%} | {row.failed:.3%} | {row.dollars:.0f} "
            f"| {1 - row.dollars / baseline:.1%} | {row.launches} | {row.interruptions} | {hours} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
