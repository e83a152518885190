"""Place work on the existing nodes, and choose new nodes for the rest. The order of the nodes has no effect."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from trimtab.policy.resources.packer.buying import STYLES, Pick, Stock, Style, choose
from trimtab.policy.resources.packer.filling import Lot, empty, fill_lots, worth
from trimtab.policy.resources.packer.problem import Blank, Problem, Work, tally
from trimtab.policy.resources.packer.shapes import Limits

# If there are more shapes than this, they are placed in batches of this size and in only one style. That bounds the
# computation for each node.
BATCH = 48


class Placed(NamedTuple):
    """A packing so far: the nodes with their loads, what can still be launched, and the work that did not fit."""

    lots: Sequence[Lot]
    stock: Stock
    bought: Counter[int]  # the new nodes, by kind
    left: Work


def unplaced(blanks: Mapping[Blank, int], stock: Stock) -> Placed:
    return Placed([empty(*each) for each in sorted(blanks.items())], stock, Counter(), {})


def place(problem: Problem, before: Placed, work: Work, styles: Sequence[Style] = STYLES) -> Placed:
    ordered, placed, left = sorted(work.items()), before._replace(left={}), dict[int, int]()
    styles = styles if len(ordered) <= BATCH else styles[:1]
    for start in range(0, len(ordered), BATCH):
        placed = _fit(problem, placed, dict(ordered[start : start + BATCH]), styles)
        placed = _buy(problem, placed, styles)
        left |= placed.left
    return placed._replace(left=left)


def _best(problem: Problem, tries: Iterable[Placed], enough: Callable[[Placed], bool]) -> Placed:
    def rank(placed: Placed) -> tuple[float, int, int]:
        return (
            worth(problem.shapes, tuple(placed.left.items())),
            cost(problem, placed.bought),
            placed.bought.total(),
        )

    seen = []
    for placed in tries:
        seen.append(placed)
        if enough(placed):
            break
    return min(seen, key=rank)


def cost(problem: Problem, counts: Mapping[int, int]) -> int:
    return sum(problem.kinds[at].price * count for at, count in counts.items())


def _fit(problem: Problem, before: Placed, work: Work, styles: Sequence[Style]) -> Placed:
    """Place work on the nodes in `before`, without adding any.

    Empty nodes are chosen by the same method as new ones. A tick therefore tends to find the same packing as the
    earlier tick that launched them.
    """
    by_price = sorted(range(len(problem.kinds)), key=lambda at: -problem.kinds[at].price)
    kind_of = {problem.blanks[at]: at for at in by_price}
    used = [lot for lot in before.lots if lot.load or lot.blank not in kind_of]
    whole = tally(
        (kind_of[lot.blank], lot.nodes) for lot in before.lots if not lot.load and lot.blank in kind_of
    )
    kinds = [kind._replace(pool=str(at), most=whole[at]) for at, kind in enumerate(problem.kinds)]
    owned = Stock(kinds, Limits(whole.total()), {})
    filled: dict[bool, tuple[list[Lot], Work]] = {}

    def fitted(style: Style) -> Placed:
        if style.balanced not in filled:
            filled[style.balanced] = fill_lots(problem.shapes, work, used, style.balanced)
        lots, left = filled[style.balanced]
        picks, left = choose(problem, left, owned, style)
        spare = [empty(problem.blanks[at], count) for at, count in (whole - _counts(picks)).items()]
        return before._replace(lots=[*lots, *_lots(problem, picks), *spare], left=left)

    def tries() -> Iterator[Placed]:
        yield from map(fitted, styles)
        # The smallest nodes can hold the fewest shapes, so filling them first sometimes places more.
        if styles[1:]:
            by_room = sorted(before.lots, key=lambda lot: (lot.blank.site.gpu, lot.room))
            lots, left = fill_lots(problem.shapes, work, by_room, balanced=True)
            yield before._replace(lots=lots, left=left)

    return _best(problem, tries(), lambda placed: not placed.left)


def _buy(problem: Problem, before: Placed, styles: Sequence[Style]) -> Placed:
    if not any(before.stock.allows(kind) for at in before.left for kind in problem.shapes[at].able):
        return before

    def bought(style: Style) -> Placed:
        picks, left = choose(problem, before.left, before.stock, style)
        counts = _counts(picks)
        lots = [*before.lots, *_lots(problem, picks)]
        return Placed(lots, before.stock.without(counts.items()), before.bought + counts, left)

    return _best(problem, map(bought, styles), lambda _: False)


def _counts(picks: Sequence[Pick]) -> Counter[int]:
    return tally((pick.kind, pick.nodes) for pick in picks)


def _lots(problem: Problem, picks: Sequence[Pick]) -> list[Lot]:
    return [empty(problem.blanks[at]).given(problem.shapes, load, nodes) for at, load, nodes in picks]


def place_with_gangs(problem: Problem, before: Placed, bundles: Work) -> tuple[Placed, Mapping[int, str]]:
    """Place the gangs and the plain bundles. Also returns the gangs that were left out, each with its limit.

    A gang is placed whole or not at all, so the work that is `left` in the result consists only of plain bundles.
    """
    refused = {
        at: "" for at, gang in enumerate(problem.gangs) if any(_is_hopeless(problem, before, s) for s in gang)
    }
    if together := _together(problem, before, bundles, refused):
        return together, refused
    # Not everything fits, so gangs are admitted one by one in the order given, ahead of the plain bundles.
    placed, styles = before, STYLES if len(problem.gangs) <= BATCH else STYLES[:1]
    for at, gang in enumerate(problem.gangs):
        if at not in refused:
            tried = place(problem, placed, gang, styles)
            if tried.left:
                refused[at] = tried.stock.limit_on(min((problem.shapes[s].able for s in tried.left), key=len))
            else:
                placed = tried
    return _together(problem, before, bundles, refused) or place(problem, placed, bundles), refused


def _is_hopeless(problem: Problem, before: Placed, shape: int) -> bool:
    return not problem.shapes[shape].able and bool(fill_lots(problem.shapes, {shape: 1}, before.lots)[1])


def _together(problem: Problem, before: Placed, bundles: Work, refused: Mapping[int, str]) -> Placed | None:
    """Place the bundles and all gangs not in `refused` in one pass. Returns None if part of a gang does not fit."""
    members = (each for at, gang in enumerate(problem.gangs) if at not in refused for each in gang.items())
    placed = place(problem, before, tally((*bundles.items(), *members)))
    return placed if all(count <= bundles.get(at, 0) for at, count in placed.left.items()) else None
