"""CPU time of a plan for 12 pools and 1,000 replicas' worth of load, beside filling by best value."""

import random
import time
from itertools import product
from statistics import mean, median

from tests.scenarios.story import fleet
from trimtab.planning.for_load import plan_for_load
from trimtab.policy.capacity.cheapest_mix import Option, search_mix

CASES = 40  # for each kind of price under each limit
LIMITS = ("none", "pool_max", "max", "cost_cap")


def unrelated(draw):
    return [(draw.randint(100, 5000), draw.randint(50, 3000) * 10_000) for _ in range(12)]


def families(draw):
    """Three families of four sizes, each priced in proportion."""
    bases = [(draw.randint(100, 1000), draw.randint(500, 3000) * 1000) for _ in range(3)]
    return [(size * n, price * n) for size, price in bases for n in (1, 2, 4, 8)]


def proportional(draw):
    return [(size, size * 500) for size in draw.sample(range(100, 5000), 12)]


def within_1_percent(draw):
    return [(size, round(price * draw.uniform(0.99, 1.01), -2)) for size, price in proportional(draw)]


def problem(draw, prices, limit, pools=12):
    """Sizes are in hundredths, and prices in millionths of a dollar."""
    options = tuple(
        Option(size, int(price), draw.randint(50, 250) if limit == "pool_max" else 5000)
        for size, price in prices(draw)[:pools]
    )
    need = round(1000 * mean(option.size for option in options)) + draw.randrange(100)
    most = need * 11 // (10 * max(option.size for option in options)) if limit == "max" else 5000
    budget = int(0.8 * need * min(o.price / o.size for o in options)) if limit == "cost_cap" else None
    return options, need, 1, most, budget


def by_best_value(options, need):
    cost = 0
    for size, price, most in sorted(options, key=lambda option: option.price / option.size):
        count = max(0, min(most, -(-need // size)))
        need, cost = need - count * size, cost + count * price
    return cost


def timed(case):
    began = time.process_time()
    found = search_mix.__wrapped__(*case)
    return found, 1000 * (time.process_time() - began)


def plan_ms(case, traffic):
    options, need, _, most, budget = case
    pools = {
        f"p{n}": {"capacity": o.size / 100, "price": o.price / 1e6, "max": o.most}
        for n, o in enumerate(options)
    }
    config = fleet(
        pools=pools, replicas={"max": most}, max_hourly_cost=budget and budget / 1e6, traffic=traffic
    )
    search_mix.cache_clear()
    began = time.process_time()
    plan_for_load(config, need / 100)
    return 1000 * (time.process_time() - began)


def extra_percent(draw, replicas):
    """What filling by best value costs beyond the cheapest mix."""
    options, need, *_ = problem(draw, unrelated, "none")
    need = need * replicas // 1000
    counts = search_mix(options, need, 0, 10**6, None).counts
    return 100 * (
        by_best_value(options, need) / sum(n * o.price for n, o in zip(counts, options, strict=True)) - 1
    )


def spread(name, times):
    return {f"{name}_median_ms": round(median(times), 1), f"{name}_worst_ms": round(max(times), 1)}


def measure():
    draw, kinds = random.Random(0), (unrelated, families, proportional, within_1_percent)
    cases = [problem(draw, prices, limit) for prices, limit in product(kinds, LIMITS) for _ in range(CASES)]
    runs = [timed(case) for case in cases]
    figures = spread("mix", [ms for _, ms in runs])
    figures |= {"mix_cases": len(runs), "mix_unproven": sum(not found.proven for found, _ in runs)}
    figures |= spread("plan", [plan_ms(case, {}) for case in cases[::5]])
    figures |= spread("plan_unweighted", [plan_ms(case, {"cloud_map": "srv-1"}) for case in cases[::10]])
    for pools in (1, 2, 3):
        runs = [timed(problem(draw, unrelated, "none", pools)) for _ in range(200)]
        figures[f"mix_{pools}_pools_us"] = round(1000 * median(ms for _, ms in runs))
    for replicas in (5, 1000):
        figures[f"greedy_extra_percent_{replicas}"] = round(
            mean(extra_percent(draw, replicas) for _ in range(200)), 3
        )
    return figures


def misses(figures):
    slow = [
        key for key in ("mix_worst_ms", "plan_median_ms", "plan_unweighted_median_ms") if figures[key] >= 50
    ]
    return [f"{key} is {figures[key]}, not under 50" for key in slow]
