"""Find a set of launches that the next tick will agree is enough, and then search for a cheaper set.

The packer is a heuristic, so at the next tick it may not find the same packing, and may launch more. To prevent that,
it *rehearses* the next tick: it packs again with the new nodes in place, until a packing adds no nodes. The launches
are then *settled*.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from operator import le
from typing import NamedTuple

from trimtab.policy.resources.packer.buying import Stock
from trimtab.policy.resources.packer.filling import worth
from trimtab.policy.resources.packer.placing import Placed, cost, place, place_with_gangs, unplaced
from trimtab.policy.resources.packer.problem import Blank, Problem, Work

# The search is limited by counts and not by time, so that it gives the same answer on every machine.
MOST_ROUNDS = 12
MOST_TRIALS = 40
EFFORT = 1500  # a cap on the number of trials times the square of the number of shapes
FEW_KINDS = 8  # with more kinds than this, an exchange removes at most two nodes and adds at most one


@dataclass(frozen=True, slots=True)
class Scene:
    """The fixed inputs of the search. Pending work goes in the nodes' `free` room, and the floor in their `total`."""

    problem: Problem
    free: Counter[Blank]
    total: Counter[Blank]
    stock: Stock
    bundles: Work
    floor: Work

    def start(self, blanks: Counter[Blank], launch: Counter[int]) -> Placed:
        blanks = blanks.copy()
        for at, count in launch.items():
            blanks[self.problem.blanks[at]] += count
        return unplaced(blanks, self.stock.without(launch.items()))


class Outcome(NamedTuple):
    launch: Counter[int]  # how many nodes to launch, by kind
    pending: Placed
    refused: Mapping[int, str]  # the gangs that were left out, each with the limit that blocks it
    floor: Placed

    @property
    def settled(self) -> bool:
        return not self.pending.bought and not self.floor.bought


def solve(scene: Scene) -> Outcome:
    outcome = _settle(scene, Counter())
    if not outcome.launch:
        return outcome
    if scene.floor and (scene.bundles or scene.problem.gangs):
        # The floor's nodes may hold the pending work too.
        floor = place(scene.problem, scene.start(scene.total, Counter()), scene.floor)
        outcome = min(outcome, _settle(scene, floor.bought), key=lambda each: _rank(scene, each))
    return _improve(scene, outcome)


def _rehearse(scene: Scene, launch: Counter[int]) -> Outcome:
    pending, refused = place_with_gangs(scene.problem, scene.start(scene.free, launch), scene.bundles)
    floor = place(scene.problem, scene.start(scene.total, launch + pending.bought), scene.floor)
    return Outcome(launch + pending.bought + floor.bought, pending, refused, floor)


def _settle(scene: Scene, launch: Counter[int]) -> Outcome:
    outcome = _rehearse(scene, launch)
    for _ in range(MOST_ROUNDS):
        if outcome.settled:
            break
        outcome = _rehearse(scene, outcome.launch)
    return outcome


def _rank(scene: Scene, outcome: Outcome) -> tuple[float, ...]:
    shapes = scene.problem.shapes
    left = [worth(shapes, tuple(placed.left.items())) for placed in (outcome.pending, outcome.floor)]
    price = cost(scene.problem, outcome.launch)
    return len(outcome.refused), *left, _spare_gpu_nodes(scene, outcome), price, outcome.launch.total()


def _spare_gpu_nodes(scene: Scene, outcome: Outcome) -> int:
    """How many of the new GPU nodes hold no GPU work."""
    problem = scene.problem
    new = {problem.blanks[at]: n for at, n in outcome.launch.items() if problem.blanks[at].site.gpu}

    def holding(placed: Placed, blank: Blank) -> int:
        lots = (lot for lot in placed.lots if lot.blank == blank)
        return sum(lot.nodes for lot in lots if any(problem.shapes[at].gpu for at, _ in lot.load))

    return sum(
        max(
            0,
            count
            - max(0, holding(outcome.pending, b) - scene.free[b], holding(outcome.floor, b) - scene.total[b]),
        )
        for b, count in new.items()
    )


def _improve(scene: Scene, best: Outcome) -> Outcome:
    """Repeatedly exchange a few of the new nodes for cheaper ones, or drop them, as long as the work still fits."""
    size = len(scene.problem.shapes) ** 2 + len(scene.free) + len(scene.problem.gangs)
    trials, tried = min(MOST_TRIALS, EFFORT // size), set[frozenset[tuple[int, int]]]()
    while len(tried) < trials:
        for launch in _exchanges(scene, best):
            if len(tried) >= trials:
                return best
            if frozenset(launch.items()) not in tried:
                tried.add(frozenset(launch.items()))
                outcome = _rehearse(scene, launch)
                if outcome.settled and _rank(scene, outcome) < _rank(scene, best):
                    best = outcome
                    break
        else:
            break
    return best


def _exchanges(scene: Scene, best: Outcome) -> Iterator[Counter[int]]:
    """Yield the launch counts that differ from the best so far by one small exchange, largest saving first."""
    problem, few = scene.problem, len(scene.problem.kinds) <= FEW_KINDS
    outs = _combinations(problem, sorted(best.launch), range(1, 4 if few else 3))
    ins = _combinations(problem, range(len(problem.kinds)), range(3 if few else 2))
    placings = [placed for placed in (best.pending, best.floor) if placed.lots]
    slack = [_slack(scene, placed) for placed in placings]
    moves = [
        (in_price - out_price, into.total(), out, into)
        for out, out_price, out_room in outs
        if out <= best.launch
        for short in [[amount - min(spare) for amount, *spare in zip(out_room, *slack, strict=True)]]
        for into, in_price, in_room in ins
        if (in_price, into.total()) < (out_price, out.total()) and all(map(le, short, in_room))
        if into.keys().isdisjoint(out)
    ]
    for _, _, out, into in sorted(moves, key=lambda move: move[:2]):
        stock = scene.stock.without((best.launch - out).items())
        for at, count in into.items():
            if stock.allows(at) < count:
                break
            stock = stock.without([(at, count)])
        else:
            yield best.launch - out + into


def _slack(scene: Scene, placed: Placed) -> list[int]:
    """The total unused room, by resource. An exchange that gives up more room than this cannot fit the work."""
    return [
        sum(lot.room[at] * lot.nodes for lot in placed.lots) for at in range(len(scene.problem.resources))
    ]


def _combinations(
    problem: Problem, kinds: Sequence[int], sizes: range
) -> list[tuple[Counter[int], int, list[int]]]:
    """Every combination of `kinds` whose number of nodes is in `sizes`, each with its total price and room."""
    axes = range(len(problem.resources))
    return [
        (
            Counter(each),
            cost(problem, Counter(each)),
            [sum(problem.blanks[at].room[axis] for at in each) for axis in axes],
        )
        for size in sizes
        for each in combinations_with_replacement(kinds, size)
    ]
