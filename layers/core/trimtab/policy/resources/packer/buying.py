"""Choose empty nodes for some work, by repeatedly taking the kind that carries the most work for its price."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from trimtab.policy.resources.packer.filling import Load, deduct, empty, fill, repeats, worth
from trimtab.policy.resources.packer.problem import Problem, Work
from trimtab.policy.resources.packer.shapes import Kind, Limits


class Style(NamedTuple):
    """One variant of the greedy heuristic. The packer tries several and keeps the best result."""

    balanced: bool
    hardest_first: bool  # prefer the kinds that take the hardest remaining shape, whatever their value
    # This multiple of the highest price is added to every node's price. It favours fewer and larger nodes, which
    # helps when the number of nodes is limited.
    toll: float = 0


STYLES = (
    Style(balanced=False, hardest_first=True),
    Style(balanced=True, hardest_first=False),
    Style(balanced=True, hardest_first=True),
    Style(balanced=False, hardest_first=False),
    Style(balanced=False, hardest_first=False, toll=0.25),
    Style(balanced=True, hardest_first=False, toll=100),
)


class Stock(NamedTuple):
    """The nodes that can still be launched, within the fleet's limits and each pool's."""

    kinds: Sequence[Kind]
    limits: Limits
    taken: Mapping[str, int]  # the nodes already chosen, by pool

    def allows(self, at: int) -> int:
        kind, (room, budget) = self.kinds[at], self.limits
        affordable = room if budget is None or not kind.price else budget // kind.price
        return max(0, min(kind.most - self.taken.get(kind.pool, 0), room, affordable))

    def without(self, counts: Iterable[tuple[int, int]]) -> "Stock":
        (room, budget), taken = self.limits, dict(self.taken)
        for at, count in counts:
            kind = self.kinds[at]
            taken[kind.pool] = taken.get(kind.pool, 0) + count
            room, budget = room - count, None if budget is None else budget - count * kind.price
        return Stock(self.kinds, Limits(room, budget), taken)

    def limit_on(self, able: Sequence[int]) -> str:
        """The name of the limit that keeps the kinds in `able` from being launched, or "" if `able` is empty."""
        kinds = sorted((self.kinds[at] for at in able), key=lambda kind: kind.price)
        if any(kind.most > self.taken.get(kind.pool, 0) for kind in kinds):
            return "replicas.max" if self.limits.room <= 0 else "max_hourly_cost"
        return (kinds[0].limit or f"the max of pool {kinds[0].pool}") if kinds else ""


class Pick(NamedTuple):
    kind: int
    load: Load
    nodes: int


def choose(problem: Problem, work: Work, stock: Stock, style: Style) -> tuple[list[Pick], Work]:
    """Choose nodes for `work`. Returns the picks, and the work that is left.

    GPU nodes are chosen for GPU work first, so that other work can use their spare room. They are chosen for other work
    only when no other kind is available.
    """
    left, picks = dict(work), list[Pick]()
    # Plans whose last node takes all the remaining work. One of these can cost less than the best value at each step.
    endings: list[list[Pick]] = []
    for gpu, for_any in ((True, False), (False, True), (True, True)):
        loads: dict[int, Load | None] = {
            at: None for at, blank in enumerate(problem.blanks) if blank.site.gpu == gpu
        }
        while left and (offered := _refill(problem, left, stock, style, loads, for_any)):
            endings += [
                [*picks, Pick(at, load, 1)]
                for at, load in offered.items()
                if len(load) == len(left) and dict(load) == left
            ]
            at = _best_value(problem, offered, style)
            # Leave the last such node to the next iteration, where another kind may finish the work for less.
            nodes = max(1, min(stock.allows(at), repeats(left, offered[at])) - 1)
            picks.append(Pick(at, offered[at], nodes))
            deduct(left, offered[at], nodes)
            stock = stock.without([(at, nodes)])
    if not endings:
        return picks, left
    return min(endings, key=lambda each: sum(problem.kinds[at].price * n for at, _, n in each)), {}


def _refill(
    problem: Problem, left: Work, stock: Stock, style: Style, loads: dict[int, Load | None], for_any: bool
) -> dict[int, Load]:
    """The load that an empty node of each available kind would carry.

    `loads` is a cache. An entry is reused for as long as enough work is left to make up that load.
    """
    offered = {}
    for at, known in loads.items():
        if known == () or not stock.allows(at):
            continue
        stale = known is None or not repeats(left, known)
        load = fill(problem.shapes, left, empty(problem.blanks[at]), style.balanced) if stale else known
        loads[at] = load if load and (for_any or problem.shapes[load[0][0]].gpu) else ()
        if kept := loads[at]:
            offered[at] = kept
    return offered


def _best_value(problem: Problem, offered: Mapping[int, Load], style: Style) -> int:
    toll = 1 + (style.toll and style.toll * max(kind.price + 1 for kind in problem.kinds))

    def merit(at: int) -> tuple[int, float, float]:
        carried, hardest = worth(problem.shapes, offered[at]), offered[at][0][0]
        value = round(carried / (problem.kinds[at].price + toll), 5)
        return -hardest if style.hardest_first else 0, value, carried

    return max(offered, key=merit)
