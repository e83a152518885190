"""Restate the demand, nodes and kinds in whole numbers, with identical bundles counted together.

Identical bundles share one *shape*, and *work* is a count for each shape. A node's *room* is its free resources. Shapes
and kinds are referred to by their index in the `Problem`, which is usually called `at`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import le
from typing import NamedTuple

from trimtab.model.config.demand import Bundle, Demand, Gang
from trimtab.policy.capacity.exact import exact
from trimtab.policy.resources.packer.shapes import Amounts, Kind, Node

UNIT = 10**12

Vector = tuple[int, ...]  # an amount of each resource that the demand names
Work = Mapping[int, int]  # the number of bundles of each shape


class Site(NamedTuple):
    """The properties of a node, other than its room, that decide which work may go on it."""

    gpu: bool
    labels: tuple[tuple[str, str], ...]


class Blank(NamedTuple):
    """A node before any pending work is put on it. Nodes with equal blanks are interchangeable."""

    site: Site
    room: Vector


class Shape(NamedTuple):
    """What one bundle requires. Identical bundles share a shape."""

    need: Vector
    sites: frozenset[Site] | None  # the sites whose labels it accepts; None if it accepts any
    apart: int  # the number, from 1, of the strict_spread gang that it belongs to; otherwise 0
    able: tuple[int, ...]  # the kinds whose empty node can hold one such bundle
    gpu: bool  # it needs a GPU, or fits only on kinds that have one
    # The price of the share of a node that it takes up, on the kind where that is lowest. GPU kinds count only if no
    # other kind can hold it.
    worth: float


@dataclass(frozen=True, slots=True)
class Problem:
    resources: tuple[str, ...]
    kinds: Sequence[Kind]
    blanks: Sequence[Blank]  # an empty node of each kind
    shapes: Sequence[Shape]  # the hardest to place first
    bundles: Sequence[int]  # the shape of each bundle in the demand
    gangs: Sequence[Work]
    floor: Sequence[int]


@lru_cache(maxsize=4096)
def _units(amount: float, up: bool) -> int:
    return (math.ceil if up else math.floor)(exact(amount) * UNIT)


def blank_of(resources: Sequence[str], total: Amounts, room: Amounts, labels: Mapping[str, str]) -> Blank:
    amounts = tuple(_units(max(0.0, room.get(name, 0.0)), up=False) for name in resources)
    return Blank(_site(total, labels), amounts)


def _site(total: Amounts, labels: Mapping[str, str]) -> Site:
    return Site(total.get("GPU", 0) > 0, tuple(sorted(labels.items())))


def tally(counts: Iterable[tuple[int, int]]) -> Counter[int]:
    total: Counter[int] = Counter()
    for key, count in counts:
        total[key] += count
    return +total


class _Ask(NamedTuple):
    need: Vector
    sites: frozenset[Site] | None
    apart: int = 0


def problem_of(demand: Demand, nodes: Sequence[Node], kinds: Sequence[Kind]) -> Problem:
    """Build the problem, with its shapes sorted from the hardest to place to the easiest.

    The order does not depend on the existing nodes, so it is the same at the next tick.
    """
    every = [*demand.bundles, *demand.floor, *(bundle for gang in demand.groups for bundle in gang.bundles)]
    resources = tuple(sorted({name for bundle in every for name in bundle.resources}))
    blanks = [blank_of(resources, kind.resources, kind.resources, kind.labels) for kind in kinds]
    sites = {_site(node.total, node.labels) for node in nodes} | {blank.site for blank in blanks}

    def ask(bundle: Bundle) -> _Ask:
        need = tuple(_units(bundle.resources.get(name, 0.0), up=True) for name in resources)
        if not bundle.labels:
            return _Ask(need, None)
        return _Ask(need, frozenset(site for site in sites if bundle.accepts(dict(site.labels))))

    bundles, floor = [*map(ask, demand.bundles)], [*map(ask, demand.floor)]
    gangs = [_members(gang, [*map(ask, gang.bundles)], n) for n, gang in enumerate(demand.groups, 1)]
    asks = [*bundles, *floor, *(each for gang in gangs for each, _ in gang)]
    shapes = [_shape(each, resources, kinds, blanks) for each in asks]
    largest = [max(column) or 1 for column in zip(*(each.need for each in asks), strict=True)]

    def ease(at: int) -> tuple[bool, bool, bool, bool, float, float]:
        shape = shapes[at]
        size = sum(amount / most for amount, most in zip(shape.need, largest, strict=True))
        return not shape.gpu, bool(shape.able), shape.sites is None, not shape.apart, -shape.worth, -size

    ordered = {asks[at]: shapes[at] for at in sorted(range(len(asks)), key=ease)}
    index = {each: at for at, each in enumerate(ordered)}
    return Problem(
        resources,
        kinds,
        blanks,
        list(ordered.values()),
        [index[each] for each in bundles],
        [tally((index[each], count) for each, count in gang) for gang in gangs],
        [index[each] for each in floor],
    )


def _members(gang: Gang, asks: Sequence[_Ask], number: int) -> list[tuple[_Ask, int]]:
    """A gang's bundles, with their counts. A strict_pack gang becomes one bundle that is the sum of them all."""
    members = [(each, bundle.count) for each, bundle in zip(asks, gang.bundles, strict=True) if bundle.count]
    if gang.strategy == "strict_spread":
        return [(each._replace(apart=number), count) for each, count in members]
    if gang.strategy != "strict_pack" or not members:
        return members
    needs = ([amount * count for amount in each.need] for each, count in members)
    selected = [each.sites for each, _ in members if each.sites is not None]
    sites = frozenset.intersection(*selected) if selected else None
    return [(_Ask(tuple(map(sum, zip(*needs, strict=True))), sites), 1)]


def _shape(ask: _Ask, resources: Sequence[str], kinds: Sequence[Kind], blanks: Sequence[Blank]) -> Shape:
    able = tuple(
        at
        for at, (site, room) in enumerate(blanks)
        if (ask.sites is None or site in ask.sites) and all(map(le, ask.need, room))
    )
    plain = [at for at in able if not blanks[at].site.gpu]

    def cost(at: int) -> float:
        shares = (need / room for need, room in zip(ask.need, blanks[at].room, strict=True) if need)
        return (kinds[at].price + 1) * max(shares, default=1e-9)

    gpu = bool(dict(zip(resources, ask.need, strict=True)).get("GPU") or (able and not plain))
    return Shape(*ask, able, gpu, min(map(cost, plain or able), default=1e9))
