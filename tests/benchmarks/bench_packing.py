"""CPU time and cost of packing 10,000 bundles of 20 shapes on 10 pools, beside first fit."""

import random
import time
from statistics import mean, median

from tests.policy.packing_cases import draw_kinds, draw_shape, holds, optimum, packed_cost, small_case
from trimtab.model.config.demand import Bundle, Demand

LARGE_CASES, SMALL_CASES = 10, 300


def large_case(seed):
    draw = random.Random(seed)
    kinds = draw_kinds(draw, 10)
    return Demand(bundles=[Bundle(resources=draw_shape(draw, kinds), count=500) for _ in range(20)]), kinds


def first_fit_cost(demand, kinds):
    """Each bundle goes on the first node with room, or on a new one of the cheapest kind that holds it."""
    nodes = []
    for bundle in demand.bundles:
        at, need = 0, bundle.resources
        for _ in range(bundle.count):
            while at < len(nodes) and not holds(nodes[at], need):
                at += 1
            if at == len(nodes):
                nodes.append(min((kind for kind in kinds if holds(kind, need)), key=lambda kind: kind.price))
            room = {name: has - need[name] for name, has in nodes[at].resources.items()}
            nodes[at] = nodes[at]._replace(resources=room)
    return sum(node.price for node in nodes)


def timed(solver, case):
    start = time.process_time()
    return solver(*case), time.process_time() - start


def measure():
    large = [large_case(seed) for seed in range(LARGE_CASES)]
    ours, naive = ([timed(solver, case) for case in large] for solver in (packed_cost, first_fit_cost))
    small = [(case, optimum(*case)) for case in map(small_case, range(1000, 1000 + SMALL_CASES))]
    excess = [100 * (packed_cost(*case) / best - 1) for case, best in small]
    figures = {
        "pack_median_s": median(seconds for _, seconds in ours),
        "pack_worst_s": max(seconds for _, seconds in ours),
        "first_fit_median_s": median(seconds for _, seconds in naive),
        "first_fit_dearer_pct": mean(100 * (b[0] / a[0] - 1) for a, b in zip(ours, naive, strict=True)),
        "pack_mean_excess_pct": mean(excess),
        "pack_worst_excess_pct": max(excess),
        "pack_optimal_pct": 100 * excess.count(0) / len(excess),
        "first_fit_mean_excess_pct": mean(100 * (first_fit_cost(*case) / best - 1) for case, best in small),
    }
    return {name: round(value, 3) for name, value in figures.items()}


def misses(figures):
    targets = {"pack_worst_s": 1, "pack_mean_excess_pct": 5}
    return [
        f"{name} is {figures[name]}, over {most}" for name, most in targets.items() if figures[name] > most
    ]
