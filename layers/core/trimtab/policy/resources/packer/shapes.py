"""What the packer is given, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.model.config.demand import Demand, Unmet

Amounts = Mapping[str, float]


class Node(NamedTuple):
    id: str
    total: Amounts
    free: Amounts
    labels: dict[str, str]


class Kind(NamedTuple):
    """Something that can be launched."""

    key: str
    pool: str  # kinds of one pool share its room
    resources: Amounts
    labels: dict[str, str]
    price: int  # millionths of a dollar an hour
    most: int  # more that its pool has room for
    limit: str = ""  # names what keeps `most` so low


class Limits(NamedTuple):
    room: int  # more nodes that the fleet may have
    budget: int | None = None


@dataclass(frozen=True, slots=True)
class Packing:
    launch: Mapping[str, int] = field(default_factory=dict)  # by kind
    assigned: Mapping[str, Amounts] = field(default_factory=dict)  # pending work, by node; new ones are key#n
    floor_nodes: frozenset[str] = frozenset()  # existing nodes that the floor needs
    unmet: tuple[Unmet, ...] = ()
    left: Demand = field(default_factory=Demand)  # the bundles and groups that were not placed
