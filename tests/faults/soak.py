"""Play many histories, each on a generated fleet file: `python -m tests.faults.soak [--seed N] [--histories N]`."""

import argparse
import gc
import secrets
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor

from trimtab.sim.drill.fleets import fleet_for
from trimtab.sim.drill.script import Finding, history_for, play, shortened

SHOWN_OF_EACH = 2
# A history makes many short-lived objects. Collecting them less often makes a soak quicker.
COLLECT_AFTER_OBJECTS = 100_000


def broken_by(seed):
    fleet = fleet_for(seed)
    error = play(fleet, history_for(fleet, seed))
    return error and error.guarantee


def show(seed):
    fleet = fleet_for(seed)
    events = tuple(history_for(fleet, seed))
    finding = shortened(fleet, Finding(seed, play(fleet, events), events))
    print(f"\nSEED={seed} HISTORIES=1: {finding.error}")
    print(f"  fleet: {fleet.model_dump_json(exclude_unset=True)}")
    print(f"  events: {', '.join(map(str, finding.events)) or 'none'}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**12), help="of the first history")
    parser.add_argument("--histories", type=int, default=20_000)
    options, began, broken = parser.parse_args(), time.monotonic(), defaultdict(list)
    print(f"Seed {options.seed}, {options.histories:,} histories", flush=True)
    seeds = range(options.seed, options.seed + options.histories)
    with ProcessPoolExecutor(initializer=gc.set_threshold, initargs=[COLLECT_AFTER_OBJECTS]) as workers:
        for seed, guarantee in zip(seeds, workers.map(broken_by, seeds, chunksize=20), strict=True):
            if guarantee:
                broken[guarantee].append(seed)
                if len(broken[guarantee]) <= SHOWN_OF_EACH:
                    show(seed)
                else:
                    print(f"\nSEED={seed} HISTORIES=1: {guarantee}", flush=True)
    for guarantee, found in broken.items():
        print(f"{len(found)} broke: {guarantee} (seeds {', '.join(map(str, found))})")
    minutes, total = (time.monotonic() - began) / 60, sum(map(len, broken.values()))
    print(f"Seed {options.seed}: {total} of {len(seeds):,} histories broke a guarantee, in {minutes:.1f} min")
    return bool(broken)


if __name__ == "__main__":
    sys.exit(main())
