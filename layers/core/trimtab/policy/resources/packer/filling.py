"""Choose the work to put on one node, or on each node of a list. The work on one node is its *load*."""

import math
from collections.abc import Sequence
from operator import le, mul
from typing import NamedTuple

from trimtab.policy.resources.packer.problem import Blank, Shape, Vector, Work

MOST_MIXES = 200  # if a node can be filled in at most this many ways, all of them are tried

Load = tuple[tuple[int, int], ...]  # the work on one node, as (shape, count) pairs


class Lot(NamedTuple):
    """A batch of nodes that started with the same blank and have each been given the same load."""

    blank: Blank
    nodes: int
    room: Vector
    load: Load = ()

    def given(self, shapes: Sequence[Shape], load: Load, nodes: int) -> "Lot":
        room = self.room
        for at, count in load:
            room = _less(room, shapes[at].need, count)
        return Lot(self.blank, nodes, room, self.load + load)


def empty(blank: Blank, nodes: int = 1) -> Lot:
    return Lot(blank, nodes, blank.room)


def _less(room: Vector, need: Vector, count: int) -> Vector:
    return tuple([has - amount * count for has, amount in zip(room, need, strict=True)])


def _how_many(shape: Shape, room: Vector, most: int) -> int:
    fits = [has // amount for has, amount in zip(room, shape.need, strict=True) if amount]
    return min([1 if shape.apart else most, *fits])


def worth(shapes: Sequence[Shape], load: Load) -> float:
    return sum([shapes[at].worth * count for at, count in load])


def fill(shapes: Sequence[Shape], work: Work, lot: Lot, balanced: bool) -> Load:
    """The load to add to one node of `lot`.

    Shapes are taken greedily in the order of `work`, which is hardest first. With `balanced`, other mixes are tried
    too, and the one that is worth most is chosen, counting GPU work first.
    """
    room, site, load = lot.room, lot.blank.site, []
    held = {shapes[at].apart for at, _ in lot.load} - {0}
    fitting = [
        at
        for at in work
        if all(map(le, (shape := shapes[at]).need, room))
        if (shape.sites is None or site in shape.sites) and shape.apart not in held
    ]
    for at in fitting:
        shape = shapes[at]
        if all(map(le, shape.need, room)) and not (shape.apart and shape.apart in held):
            count = _how_many(shape, room, work[at])
            room = _less(room, shape.need, count)
            load.append((at, count))
            held.add(shape.apart)
    if not balanced or len(fitting) < 2:
        return tuple(load)
    most = {at: _how_many(shapes[at], lot.room, work[at]) for at in fitting}
    if math.prod(count + 1 for count in most.values()) <= MOST_MIXES:
        others = _every_mix(shapes, most, lot.room)
    else:
        others = [_in_proportion(shapes, most, lot.room)]

    def merit(each: Load) -> tuple[float, float]:
        return worth(shapes, tuple(pair for pair in each if shapes[pair[0]].gpu)), worth(shapes, each)

    return max(tuple(load), *others, key=merit)


def _every_mix(shapes: Sequence[Shape], most: Work, room: Vector) -> list[Load]:
    """Every load that fits and includes the hardest shape, which would otherwise be left until the end."""
    mixes: list[tuple[Load, Vector]] = [((), room)]
    for at, limit in most.items():
        shape = shapes[at]
        mixes = [
            ((*load, (at, count)), _less(rest, shape.need, count)) if count else (load, rest)
            for load, rest in mixes
            for barred in [shape.apart and any(shapes[other].apart == shape.apart for other, _ in load)]
            for count in range(0 if barred else _how_many(shape, rest, limit), -1 if load else 0, -1)
        ]
    return [load for load, _ in mixes]


def _in_proportion(shapes: Sequence[Shape], left: dict[int, int], room: Vector) -> Load:
    """Build a load by repeatedly taking the shape whose proportions best match the remaining room.

    This keeps any one resource from running out early.
    """
    scale, taken = [1 / amount if amount else 0.0 for amount in room], dict[int, int]()
    directions = {}
    for at in left:
        shares = list(map(mul, shapes[at].need, scale))
        length = math.hypot(*shares) or 1.0
        directions[at] = [share * each / length for share, each in zip(shares, scale, strict=True)]
    while left:
        at = max(left, key=lambda at: (shapes[at].gpu, sum(map(mul, directions[at], room))))
        shape = shapes[at]
        count = (_how_many(shape, room, left[at]) + 1) // 2
        room, taken[at] = _less(room, shape.need, count), taken.get(at, 0) + count
        left[at] -= count
        left = {
            at: count
            for at, count in left.items()
            if count and all(map(le, shapes[at].need, room))
            if not (shape.apart and shape.apart == shapes[at].apart)
        }
    return tuple(sorted(taken.items()))


def repeats(work: Work, load: Load) -> int:
    """How many nodes could each be given `load` out of `work`."""
    return min([work.get(at, 0) // count for at, count in load])


def deduct(work: dict[int, int], load: Load, times: int) -> None:
    for at, count in load:
        work[at] -= count * times
        if not work[at]:
            del work[at]


def fill_lots(
    shapes: Sequence[Shape], work: Work, lots: Sequence[Lot], balanced: bool = False
) -> tuple[list[Lot], Work]:
    """Fill the lots in order. Returns the filled lots and the work that is left.

    A lot is split when its nodes get different loads.
    """
    left, filled = dict(work), []
    smallest = [min(column) for column in zip(*(shapes[at].need for at in work), strict=True)]
    for lot in lots:
        nodes = lot.nodes
        while nodes and left and all(map(le, smallest, lot.room)):
            if not (load := fill(shapes, left, lot, balanced)):
                break
            times = min(nodes, repeats(left, load))
            filled.append(lot.given(shapes, load, times))
            deduct(left, load, times)
            nodes -= times
        if nodes:
            filled.append(lot if nodes == lot.nodes else lot._replace(nodes=nodes))
    return filled, left
