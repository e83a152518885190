"""Find the cheapest mix of replicas that covers a need, by branch and bound in whole numbers.

The search starts from the *relaxation*: the same problem with fractions of a replica allowed. Solving that gives two
shadow prices, one for a unit of capacity and one for a *place*, which is one replica's share of the limits on the total
count. An option's *reduced price* is its price less the shadow prices of its capacity and its place.

The search fixes the options' counts one by one, starting with the reduced price that is furthest from zero. It
therefore stays near the relaxed answer, and its running time depends little on how large the need is.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import add, mul
from typing import NamedTuple

# The problem is NP-hard, and a tick must finish. The search is limited by steps and not by time, so that it gives the
# same answer on every machine.
MOST_STEPS = 60_000
RESERVE_STEPS = 3_000  # granted to each further search once MOST_STEPS are used up
FINE = 1 << 20  # a place is priced in steps of 1/FINE of a unit of price

Counts = tuple[int, ...]


class Option(NamedTuple):
    """One kind of replica that the mix may use: its capacity, its price, and the most that may be used."""

    size: int
    price: int
    most: int


class Mix(NamedTuple):
    counts: Counts
    # False if the steps ran out. The mix still keeps to every limit, but a better one may exist.
    proven: bool


class _Goal(NamedTuple):
    """The capacity to cover, and the least and the most replicas to do it with."""

    need: int
    least: int
    most: int


class _Dual(NamedTuple):
    """Weights that sum the constraints on cost, capacity and count into one inequality.

    Every valid mix satisfies the inequality, whichever weights are chosen, so each `_Dual` gives a safe bound.
    """

    price: int  # 0 ignores cost, and so bounds what is possible at any price
    size: int
    place: int  # a positive weight applies to the goal's `least`, and a negative one to its `most`

    def reduced(self, option: Option) -> int:
        return self.price * option.price - self.size * option.size - self.place


@dataclass(slots=True)
class _Effort:
    steps: int = MOST_STEPS
    proven: bool = True


def best_mix(options: tuple[Option, ...], need: int, least: int, most: int, budget: int | None) -> Counts:
    """The count of each option in the cheapest mix that covers `need` with `least` to `most` replicas, in `budget`.

    If the need cannot be covered, the mix covers as much as it can. Ties tend to go to larger options, and then to
    earlier ones.
    """
    return search_mix(options, need, least, most, budget).counts


def best_mix_from_stock(
    options: tuple[Option, ...], stock: Sequence[int], need: int, least: int, most: int, budget: int | None
) -> Counts:
    """Like `best_mix`, but first uses up to `stock` of each option, unless the limits would then let it cover less."""
    plain = best_mix(options, need, least, most, budget)
    if not any(stock):
        return plain
    stocked = tuple(
        option._replace(most=min(option.most, n)) for option, n in zip(options, stock, strict=True)
    )
    first = best_mix(stocked, need, least, most, budget)
    rest = best_mix(
        tuple(option._replace(most=option.most - n) for option, n in zip(options, first, strict=True)),
        max(0, need - _covered(options, first)),
        max(0, least - sum(first)),
        most - sum(first),
        None if budget is None else budget - _cost(options, first),
    )
    both = tuple(map(add, first, rest))
    as_good = _covered(options, both) >= min(need, _covered(options, plain)) and sum(both) >= min(
        least, sum(plain)
    )
    if not as_good:
        return plain
    # A large new replica can make a small one from the stock needless.
    return _trimmed(options, both, _Goal(min(need, _covered(options, both)), min(least, sum(both)), most))


@lru_cache(maxsize=256)
def search_mix(options: tuple[Option, ...], need: int, least: int, most: int, budget: int | None) -> Mix:
    """Like `best_mix`, but also says whether the mix is proven to be the best."""
    most, effort = max(0, most), _Effort()
    options = tuple(Option(size, price, max(0, min(limit, most))) for size, price, limit in options)
    fullest = _largest_first(options, most)
    goal = _Goal(max(0, min(need, _covered(options, fullest))), max(0, min(least, sum(fullest))), most)
    counts = _cheapest(options, goal, budget, effort)
    if counts is None:
        counts = _most_for(options, goal, max(0, budget or 0), effort)
    return Mix(counts, effort.proven)


def _covered(options: Sequence[Option], counts: Counts) -> int:
    return sum(map(mul, counts, [option.size for option in options]))


def _cost(options: Sequence[Option], counts: Counts) -> int:
    return sum(map(mul, counts, [option.price for option in options]))


def _largest_first(options: Sequence[Option], room: int) -> Counts:
    counts = [0] * len(options)
    for at in sorted(range(len(options)), key=lambda at: -options[at].size):
        counts[at] = min(room, options[at].most)
        room -= counts[at]
    return tuple(counts)


def _trimmed(options: Sequence[Option], counts: Counts, goal: _Goal) -> Counts:
    """Remove the replicas that the goal does not need. Minimising cost alone would keep any whose price is 0."""
    kept, spare, extra = list(counts), _covered(options, counts) - goal.need, sum(counts) - goal.least
    for at, (size, _, _) in reversed(list(enumerate(options))):
        drop = min(kept[at], extra, spare // size if size else extra)
        kept[at], spare, extra = kept[at] - drop, spare - drop * size, extra - drop
    return tuple(kept)


def _most_for(options: Sequence[Option], goal: _Goal, budget: int, effort: _Effort) -> Counts:
    """The best mix when the budget cannot meet the goal.

    It has the most capacity that the budget buys, then a count as near to `least` as possible, then the lowest cost.
    """
    # Choosing what to leave out is the same problem, with size and price exchanged.
    everything = tuple(option.most for option in options)
    mirror = [Option(price, size, most) for size, price, most in options]
    excess = _Goal(_cost(options, everything) - budget, max(0, sum(everything) - goal.most), sum(everything))
    left_out = _cheapest(mirror, excess, None, effort) or everything
    counts = tuple(most - n for most, n in zip(everything, left_out, strict=True))

    need = min(goal.need, _covered(options, counts))
    low, high = min(goal.least, sum(counts)), goal.least
    while low < high:
        middle = (low + high + 1) // 2
        found = _cheapest(options, _Goal(need, middle, goal.most), budget, effort)
        counts, low, high = (found, middle, high) if found else (counts, low, middle - 1)
    goal = _Goal(need, low, goal.most)
    return _cheapest(options, goal, _cost(options, counts) - 1, effort) or _trimmed(options, counts, goal)


def _cheapest(options: Sequence[Option], goal: _Goal, budget: int | None, effort: _Effort) -> Counts | None:
    """The cheapest mix that meets the goal, or None if that exceeds the budget. The goal must be achievable."""
    best = _trimmed(options, _largest_first(options, goal.most), goal)
    cost = _cost(options, best)
    if cost and sum(option.most > 0 for option in options) > 1:
        search = _Search(options, goal, cost - 1 if budget is None else min(budget, cost - 1), effort)
        if found := search.run():
            return _trimmed(options, found, goal)
    return best if budget is None or cost <= budget else None


def _relaxed(options: Sequence[Option], need: int, place: int) -> tuple[_Dual, float]:
    """Solve the relaxation with `place` taken off each price. Returns its dual, and the replicas that it uses.

    The need is filled greedily, starting with the lowest price per unit of capacity.
    """
    dual, count = _Dual(FINE, 0, place), 0.0
    priced = [(price * FINE - place, size, most) for size, price, most in options]
    for price, size, most in sorted(priced, key=lambda o: o[0] / o[1] if o[1] else math.inf):
        if price < 0 or (need > 0 and size and most * size < need):
            need, count = need - most * size, count + most
        elif need > 0 and size:
            return _Dual(FINE * size, price, place * size), count + need / size
    return dual, count


def _place_price(options: Sequence[Option], goal: _Goal) -> int:
    """The shadow price of a place: the one at which the relaxed answer has from `least` to `most` replicas."""
    count = _relaxed(options, goal.need, 0)[1]
    if goal.least <= count <= goal.most:
        return 0
    dearest = FINE * (max(option.price for option in options) + 1)
    low, high, wanted = 0, dearest, goal.least
    if count > goal.most:
        low, high, wanted = -dearest * max(option.size for option in options), 0, goal.most
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (
            (middle, high) if _relaxed(options, goal.need, middle)[1] < wanted - 1e-9 else (low, middle)
        )
    return high


class _Search:
    """A depth-first search, in which each level fixes the count of one option.

    `limit` is the most that a mix may cost and still improve on the best one so far.
    """

    def __init__(self, options: Sequence[Option], goal: _Goal, limit: int, effort: _Effort) -> None:
        self.goal, self.effort, self.width = goal, effort, len(options)
        self.place = _place_price(options, goal)
        self.root = root = _relaxed(options, goal.need, self.place)[0]
        self.order = sorted(
            (at for at, option in enumerate(options) if option.most),
            key=lambda at: (-abs(root.reduced(options[at])), options[at].size, -at),
        )
        self.options = [options[at] for at in self.order]
        self.reduced = [root.reduced(option) for option in self.options]
        self.floor = self._rebate(root, 0) + root.size * goal.need
        self.floor += root.place * (goal.least if root.place > 0 else goal.most)
        # Rounding the relaxed answer adds one replica at most.
        self.limit = min(limit, self.floor // root.price + 2 * max(option.price for option in options))
        self.levels: dict[int, tuple[int, int, list[tuple[int, int, int, int, int]]]] = {}
        self.seen: dict[tuple[int, int, int], int] = {}
        self.counts = [0] * len(self.options)
        self.best: list[int] = []

    def run(self) -> Counts | None:
        self.effort.steps = max(self.effort.steps, RESERVE_STEPS)
        if self.limit * self.root.price >= self.floor:
            self._visit(0, self.goal.need, 0, 0, self.floor)
        found = dict(zip(self.order, self.best, strict=False))
        return tuple(found.get(at, 0) for at in range(self.width)) if found else None

    def _rebate(self, dual: _Dual, level: int) -> int:
        """How far the options from `level` on can lower a bound, if all with a negative reduced price are used."""
        return sum([reduced * o.most for o in self.options[level:] if (reduced := dual.reduced(o)) < 0])

    def _level(self, level: int) -> tuple[int, int, list[tuple[int, int, int, int, int]]]:
        """Compute and cache what `_range` needs at this level.

        That is the greatest common divisors of the remaining sizes and of the remaining prices, and the inequalities
        that bound this option's count.
        """
        rest = self.options[level + 1 :]
        duals = {self.root, _Dual(0, 1, 0), _Dual(0, 0, 1), _Dual(0, 0, -1), _Dual(1, 0, 0)}
        # The last options have the reduced prices nearest zero, and give the tightest bounds.
        for size, price, _ in rest[-4:]:
            duals |= {_Dual(0, 1, -size)} | ({_Dual(1, 0, price)} if self.goal.least else set())
            for place in {0, self.place}:
                if size and price * FINE > place:
                    duals.add(_Dual(FINE * size, price * FINE - place, place * size))
        duals.add(_Dual(0, 1, -max(option.size for option in rest)))
        cuts = [(*d, d.reduced(self.options[level]), self._rebate(d, level + 1)) for d in duals]
        sizes, prices, _ = zip(*self.options[level:], strict=True)
        self.levels[level] = math.gcd(*sizes) or 1, math.gcd(*prices) or 1, cuts
        return self.levels[level]

    def _range(self, level: int, need: int, count: int, cost: int) -> tuple[int, int]:
        """The lowest and highest count of this level's option that no bound rules out."""
        size_step, price_step, cuts = self.levels.get(level) or self._level(level)
        self.effort.steps -= len(cuts)
        need, money = need + -need % size_step, (self.limit - cost) // price_step * price_step
        lacking, room = self.goal.least - count, self.goal.most - count
        low, high = 0, self.options[level].most
        for price, size, place, reduced, rebate in cuts:
            slack = price * money - size * need - place * (lacking if place > 0 else room) - rebate
            if reduced * high > slack:
                if reduced * low > slack:
                    return 1, 0
                high = slack // reduced
            elif reduced * low > slack:
                low = -(slack // -reduced)
        return low, high

    def _visit(self, level: int, need: int, count: int, cost: int, floor: int) -> None:
        """Try each possible count of this level's option, and search the levels below it.

        `floor` is a lower bound on the cost of any mix found from here, multiplied by the root dual's price weight.
        """
        gap, last = self.limit * self.root.price - floor, len(self.options) - 2
        # These options keep their counts from the relaxation, because any other count would exceed the cost limit.
        while level < last and abs(self.reduced[level]) > gap:
            size, price, most = self.options[level]
            self.counts[level] = 0 if self.reduced[level] > 0 else most
            if self.counts[level]:
                need, count, cost = need - most * size, count + most, cost + most * price
            level += 1
        self.effort.steps -= 5
        if self.seen.get((level, need, count), cost + 1) <= cost:
            return
        self.seen[level, need, count] = cost
        low, high = self._range(level, need, count, cost)
        if level == last:
            self._finish(low, high, need, count, cost)
            return
        (size, price, most), reduced = self.options[level], self.reduced[level]
        # When options are equally good value, starting from the lowest count of this one would put all the others at
        # their maximum, which leaves no freedom to fit the need exactly. So start from the highest.
        downward = reduced < 0 or (reduced == 0 and low > 0 and high == most)
        while low <= high:
            if self.effort.steps <= 0:
                self.effort.proven = False
                return
            limit, n = self.limit, high if downward else low
            self.counts[level], penalty = n, reduced * (n - most if reduced < 0 else n)
            self._visit(level + 1, need - n * size, count + n, cost + n * price, floor + penalty)
            low, high = (low, n - 1) if downward else (n + 1, high)
            if self.limit < limit:
                lowest, highest = self._range(level, need, count, cost)
                low, high = max(low, lowest), min(high, highest)

    def _finish(self, low: int, high: int, need: int, count: int, cost: int) -> None:
        """Try each count of the second-to-last option. Each one determines the count of the last option."""
        (size, price, _), (last_size, last_price, last_most) = self.options[-2:]
        lacking, room = self.goal.least - count, self.goal.most - count
        if high - low > MOST_STEPS:
            high, self.effort.proven = low + MOST_STEPS, False
        self.effort.steps -= max(0, high - low)
        for n in range(low, high + 1):
            rest = -((n * size - need) // last_size) if last_size else 0
            if cost + n * price + rest * last_price > self.limit:
                continue
            rest = max(rest, lacking - n, 0)
            total = cost + n * price + rest * last_price
            if total <= self.limit and rest <= min(last_most, room - n):
                self.limit, self.best = total - 1, [*self.counts[:-2], n, rest]
