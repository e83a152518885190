"""Fit demand onto nodes, and choose new ones for the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from trimtab.model.config.demand import Bundle, Demand, Gang, Unmet
from trimtab.policy.resources.packer.buying import Stock
from trimtab.policy.resources.packer.filling import Load, Lot, empty, fill_lots
from trimtab.policy.resources.packer.placing import BATCH, Placed
from trimtab.policy.resources.packer.problem import UNIT, Blank, Problem, Work, blank_of, problem_of, tally
from trimtab.policy.resources.packer.settling import Scene, solve
from trimtab.policy.resources.packer.shapes import Amounts, Kind, Limits, Node, Packing


def pack(demand: Demand, nodes: Sequence[Node], kinds: Sequence[Kind], limits: Limits) -> Packing:
    """Place the demand on `nodes`, and choose which `kinds` to launch for the rest.

    Earlier nodes are filled first, so that later ones can become idle.
    """
    problem = problem_of(demand, nodes, kinds)
    free = {node.id: blank_of(problem.resources, node.total, node.free, node.labels) for node in nodes}
    total = {node.id: blank_of(problem.resources, node.total, node.total, node.labels) for node in nodes}
    bundles, floor = _work(problem.bundles, demand.bundles), _work(problem.floor, demand.floor)

    everything = tally((*bundles.items(), *(each for gang in problem.gangs for each in gang.items())))
    loads = _in_order(problem, free, everything)
    if loads is not None and (held := _in_order(problem, total, floor, first=loads)) is not None:
        return Packing({}, _amounts(problem, loads), frozenset(held))

    stock = Stock(kinds, limits, {})
    best = solve(Scene(problem, Counter(free.values()), Counter(total.values()), stock, bundles, floor))
    launch = sorted(best.launch.items())
    new = {f"{kinds[at].key}#{n}": problem.blanks[at] for at, count in launch for n in range(count)}
    loads = _by_node(problem, free, new, best.pending.lots, {})
    held = _by_node(problem, total, new, best.floor.lots, loads)
    left = list(_left(problem.bundles, demand.bundles, best.pending.left))
    refused = [(demand.groups[at], limit) for at, limit in sorted(best.refused.items())]
    unmet = (
        *_unmet("bundle", problem, left, best.pending),
        *(Unmet("group", _gang_in_words(gang), 1, limit) for gang, limit in refused),
        *_unmet("floor", problem, list(_left(problem.floor, demand.floor, best.floor.left)), best.floor),
    )
    return Packing(
        {kinds[at].key: count for at, count in launch},
        _amounts(problem, loads),
        frozenset(held.keys() - new.keys()),
        unmet,
        Demand(bundles=tuple(bundle for _, bundle in left), groups=tuple(gang for gang, _ in refused)),
    )


def _work(shapes: Sequence[int], bundles: Sequence[Bundle]) -> Work:
    return tally(zip(shapes, (bundle.count for bundle in bundles), strict=True))


def _in_order(
    problem: Problem, nodes: Mapping[str, Blank], work: Work, first: Mapping[str, Load] | None = None
) -> dict[str, Load] | None:
    """Place all the work by first fit, with GPU nodes last. Returns each node's load, or None if some does not fit.

    The nodes in `first` are being kept anyway, so they are filled before the others.
    """
    names = sorted(nodes, key=lambda name: (name not in (first or ()), nodes[name].site.gpu))
    lots, ordered = [empty(nodes[name]) for name in names], sorted(work.items())
    for start in range(0, len(ordered), BATCH):
        lots, left = fill_lots(problem.shapes, dict(ordered[start : start + BATCH]), lots)
        if left:
            return None
    return {name: lot.load for name, lot in zip(names, lots, strict=True) if lot.load}


def _by_node(
    problem: Problem,
    nodes: Mapping[str, Blank],
    new: Mapping[str, Blank],
    lots: Sequence[Lot],
    first: Mapping[str, Load],
) -> dict[str, Load]:
    """Turn the search's lots into a load for each named node.

    The search ignores the order of the nodes, so the work on existing nodes is placed again by first fit, if it all
    fits that way.
    """
    alike, loads = defaultdict[Blank, list[str]](list), dict[str, Load]()
    for name, blank in reversed([*nodes.items(), *new.items()]):
        alike[blank].append(name)
    for lot in lots:
        if lot.load:
            loads |= {alike[lot.blank].pop(): lot.load for _ in range(lot.nodes)}
    work = tally(each for name in nodes for each in loads.get(name, ()))
    tidy = _in_order(problem, nodes, work, first)
    return loads if tidy is None else tidy | {name: loads[name] for name in new if name in loads}


def _amounts(problem: Problem, loads: Mapping[str, Load]) -> dict[str, Amounts]:
    def amounts(load: Load) -> Amounts:
        needs = ([amount * count for amount in problem.shapes[at].need] for at, count in load)
        sums = map(sum, zip(*needs, strict=True))
        return {name: units / UNIT for name, units in zip(problem.resources, sums, strict=True) if units}

    known = {load: amounts(load) for load in set(loads.values())}
    return {name: known[load] for name, load in loads.items()}


def _left(shapes: Sequence[int], bundles: Sequence[Bundle], left: Work) -> Iterator[tuple[int, Bundle]]:
    owed = Counter(left)
    for at, bundle in zip(shapes, bundles, strict=True):
        if count := min(owed[at], bundle.count):
            owed[at] -= count
            yield at, bundle.model_copy(update={"count": count})


def _unmet(
    kind: Literal["bundle", "floor"], problem: Problem, left: Sequence[tuple[int, Bundle]], placed: Placed
) -> Iterator[Unmet]:
    for at, bundle in left:
        yield Unmet(kind, _in_words(bundle), bundle.count, placed.stock.limit_on(problem.shapes[at].able))


def _in_words(bundle: Bundle) -> str:
    amounts = [f"{name}: {amount:.12g}" for name, amount in bundle.resources.items()]
    labels = [f"{k}={v if isinstance(v, str) else '|'.join(v)}" for k, v in bundle.labels.items()]
    return f"{{{', '.join(amounts + labels)}}}"


def _gang_in_words(gang: Gang) -> str:
    if gang.name:
        return f"group {gang.name}"
    more = f" and {len(gang.bundles) - 1} more" if gang.bundles[1:] else ""
    return f"{gang.strategy} group of {gang.bundles[0].count} x {_in_words(gang.bundles[0])}{more}"
