import random
from collections import Counter

import pytest

from trimtab.model.config.demand import Demand
from trimtab.policy.resources.packer.pack import pack
from trimtab.policy.resources.packer.shapes import Kind, Limits, Node

SMALL = Kind("small", "small", {"CPU": 4}, {}, 100, 10**6)
LARGE = Kind("large", "large", {"CPU": 16}, {"disk": "ssd"}, 350, 10**6)
GPU = Kind("gpu", "gpu", {"CPU": 16, "GPU": 1}, {}, 90, 10**6)
NO_LIMIT = Limits(10**6)


def cpus(amount, count=1, **more):
    return {"resources": {"CPU": amount}, "count": count, **more}


def node(name, kind, **free):
    return Node(name, kind.resources, kind.resources | free, kind.labels)


def launch(kinds, nodes=(), **demand):
    return pack(Demand(**demand), nodes, kinds, NO_LIMIT).launch


def test_decimals_are_exact():
    assert launch([SMALL._replace(resources={"CPU": 1})], bundles=[cpus(0.1, 10)]) == {"small": 1}


def test_huge_counts_end_on_the_cheapest_tail():
    assert launch([SMALL, LARGE], bundles=[cpus(0.001, 9_604_000)]) == {"large": 600, "small": 1}


def test_earlier_nodes_fill_first_and_gpu_nodes_last():
    nodes = [node("g", GPU), node("a", SMALL, CPU=2), node("b", SMALL), node("c", SMALL)]
    assert pack(Demand(bundles=[cpus(1, 3)]), nodes, [], NO_LIMIT).assigned == {
        "a": {"CPU": 2},
        "b": {"CPU": 1},
    }


def test_a_gpu_node_takes_other_work_only_in_spare_room_or_as_a_last_resort():
    assert launch([SMALL, GPU], bundles=[cpus(4, 2)]) == {"small": 2}
    assert launch([SMALL, GPU], bundles=[cpus(4, 6), {"resources": {"GPU": 1}}]) == {"gpu": 1, "small": 2}
    assert launch([SMALL._replace(most=0), GPU], bundles=[cpus(4)]) == {"gpu": 1}


def test_selectors_choose_the_kind():
    assert launch([SMALL, LARGE], bundles=[cpus(1, labels={"disk": "ssd"})]) == {"large": 1}


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("pack", {"small": 2}), ("strict_pack", {"large": 1}), ("strict_spread", {"small": 3})],
)
def test_a_groups_strategy_decides_its_nodes(strategy, expected):
    assert launch([SMALL, LARGE], groups=[{"strategy": strategy, "bundles": [cpus(2, 3)]}]) == expected


def test_a_group_that_cannot_be_whole_buys_nothing_and_holds_up_nothing():
    demand = Demand(groups=[{"bundles": [cpus(4, 4)]}, {"bundles": [cpus(4)]}], bundles=[cpus(4), cpus(5)])
    packing = pack(demand, [], [SMALL], Limits(3))
    assert (packing.launch, packing.left.groups) == ({"small": 2}, demand.groups[:1])
    assert [(each.kind, each.limit) for each in packing.unmet] == [("bundle", ""), ("group", "replicas.max")]


def test_the_floor_counts_total_resources_and_adds_to_nothing():
    busy = [node(name, SMALL, CPU=0) for name in "abc"]
    packing = pack(Demand(floor=[cpus(1, 8)]), busy, [SMALL], NO_LIMIT)
    assert (packing.launch, packing.floor_nodes) == ({}, {"a", "b"})
    assert launch([SMALL, LARGE], floor=[cpus(16)], bundles=[cpus(4)]) == {"large": 1}


@pytest.mark.parametrize(
    ("most", "limits", "named"),
    [(2, NO_LIMIT, "its max"), (9, Limits(2), "replicas.max"), (9, Limits(9, 299), "max_hourly_cost")],
)
def test_the_limit_that_blocks_is_named(most, limits, named):
    packing = pack(Demand(bundles=[cpus(4, 5)]), [], [SMALL._replace(most=most, limit="its max")], limits)
    assert [(each.count, each.limit) for each in packing.unmet] == [(3, named)]


def test_few_places_go_to_larger_nodes():
    packing = pack(Demand(bundles=[cpus(4, 8)]), [], [SMALL, LARGE._replace(price=900)], Limits(2))
    assert (packing.launch, packing.unmet) == ({"large": 2}, ())


def any_case(seed):
    draw = random.Random(seed)

    def bundles(least, most):
        return [
            {
                "resources": {
                    "CPU": draw.randint(1, 24) / 4,
                    "memory": draw.randint(0, 12),
                    "GPU": draw.choice([0, 0, 1]),
                },
                "count": draw.choice([1, 2, 3, 7]),
                "labels": draw.choice([{}, {}, {}, {"zone": "a"}, {"zone": "!a"}]),
            }
            for _ in range(draw.randint(least, most))
        ]

    most, kinds = [draw.choice([1, 4, 99, 99]) for _ in range(3)], []
    for n in range(draw.randint(1, 4)):
        has = {
            "CPU": draw.choice([4, 8, 16]),
            "memory": draw.choice([8, 16, 40]),
            "GPU": draw.choice([0, 0, 1, 4]),
        }
        kinds.append(
            Kind(f"k{n}", f"p{n % 3}", has, {"zone": draw.choice("ab")}, draw.randint(1, 30), most[n % 3])
        )
    nodes = [node(f"n{n}", draw.choice(kinds), CPU=draw.randint(0, 4)) for n in range(draw.randint(0, 4))]
    strategies = draw.choices(["pack", "strict_pack", "strict_spread"], k=draw.choice([0, 0, 1, 3]))
    groups = [{"strategy": each, "bundles": bundles(1, 2)} for each in strategies]
    demand = Demand(bundles=bundles(0, 4), groups=groups, floor=bundles(0, draw.choice([0, 2])))
    return demand, nodes, kinds, Limits(draw.choice([3, 8, 99, 99]), draw.choice([None, None, 60]))


def asked(demand):
    total = Counter()
    for bundle in (*demand.bundles, *(bundle for gang in demand.groups for bundle in gang.bundles)):
        total.update({name: amount * bundle.count for name, amount in bundle.resources.items()})
    return total


@pytest.fixture(scope="module")
def packed():
    cases = []
    for demand, nodes, kinds, limits in map(any_case, range(200)):
        packing = pack(demand, nodes, kinds, limits)
        new = [(f"{kind.key}#{n}", kind) for kind in kinds for n in range(packing.launch.get(kind.key, 0))]
        taken, spent = Counter(kind.pool for _, kind in new), sum(kind.price for _, kind in new)
        after = (
            [*nodes, *(node(*each) for each in new)],
            [kind._replace(most=kind.most - taken[kind.pool]) for kind in kinds],
            Limits(limits.room - len(new), limits.budget and limits.budget - spent),
        )
        cases.append((demand, packing, *after))
    return cases


def test_no_node_is_over_committed_no_limit_is_broken_and_no_work_is_lost(packed):
    for demand, packing, nodes, kinds, limits in packed:
        free, placed = {each.id: each.free for each in nodes}, Counter()
        for name, amounts in packing.assigned.items():
            assert all(amount <= free[name][resource] for resource, amount in amounts.items())
            placed.update(amounts)
        assert placed + asked(packing.left) == +asked(demand)
        assert min(limits.room, limits.budget or 0, *(kind.most for kind in kinds)) >= 0


def test_the_next_tick_launches_nothing_more_in_whatever_order_the_nodes_come(packed):
    for demand, packing, nodes, kinds, limits in packed:
        again = pack(demand, random.Random(0).sample(nodes, len(nodes)), kinds, limits)
        assert not again.launch
        assert again.unmet in (packing.unmet, ())
