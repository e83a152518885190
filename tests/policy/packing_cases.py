"""Seeded packing problems, and what the packer and an exact solver pay for them."""

import math
import random
from functools import cache
from itertools import product

from trimtab.model.config.demand import Bundle, Demand
from trimtab.policy.resources.packer.pack import pack
from trimtab.policy.resources.packer.shapes import Kind, Limits


def draw_kinds(draw, count):
    kinds = []
    for n in range(count):
        cpu = draw.choice([4, 8, 16, 32]) if n else 16
        memory, gpu = cpu * draw.choice([2, 4, 8]), draw.choice([1, 2, 4]) if n % 3 == 2 else 0
        price = round((30_000 * cpu + 4_000 * memory + 700_000 * gpu) * draw.uniform(0.8, 1.25))
        kinds.append(Kind(f"p{n}", f"p{n}", {"CPU": cpu, "memory": memory, "GPU": gpu}, {}, price, 10**5))
    return kinds


def draw_shape(draw, kinds):
    while True:
        need = {"CPU": draw.randint(1, 8), "memory": draw.randint(1, 24), "GPU": int(draw.random() < 0.25)}
        if any(holds(kind, need) for kind in kinds):
            return need


def holds(kind, need):
    return all(kind.resources[name] >= amount for name, amount in need.items())


def small_case(seed):
    draw = random.Random(seed)
    kinds = draw_kinds(draw, draw.randint(2, 5))
    shapes = [draw_shape(draw, kinds) for _ in range(draw.randint(2, 4))]
    return Demand(bundles=[Bundle(resources=need, count=draw.randint(1, 4)) for need in shapes]), kinds


def optimum(demand, kinds):
    """Every way to split the bundles among nodes, each at the cheapest kind that holds its share."""
    prices = {}
    for counts in product(*(range(bundle.count + 1) for bundle in demand.bundles)):
        pairs = list(zip(demand.bundles, counts, strict=True))
        need = {name: sum(b.resources[name] * n for b, n in pairs) for name in ("CPU", "memory", "GPU")}
        if any(counts) and (able := [kind.price for kind in kinds if holds(kind, need)]):
            prices[counts] = min(able)

    @cache
    def cheapest(left):
        if not any(left):
            return 0
        first = next(at for at, count in enumerate(left) if count)
        rests = ((tuple(map(int.__sub__, left, c)), price) for c, price in prices.items() if c[first])
        return min((price + cheapest(rest) for rest, price in rests if min(rest) >= 0), default=math.inf)

    return cheapest(tuple(bundle.count for bundle in demand.bundles))


def packed_cost(demand, kinds):
    packing = pack(demand, [], kinds, Limits(10**5))
    assert not packing.unmet
    return sum(kind.price * packing.launch.get(kind.key, 0) for kind in kinds)
