"""The packer's inputs and its result."""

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
    """A kind of node that can be launched. Each corresponds to one offer."""

    key: str
    pool: str  # kinds of the same pool share that pool's maximum
    resources: Amounts
    labels: dict[str, str]
    price: int  # millionths of a dollar an hour
    most: int  # how many more nodes its pool may have
    limit: str = ""  # the name of the limit that sets `most`, for messages


class Limits(NamedTuple):
    room: int  # how many more nodes the fleet may have
    budget: int | None = None


@dataclass(frozen=True, slots=True)
class Packing:
    launch: Mapping[str, int] = field(default_factory=dict)  # how many nodes to launch, by kind
    # The pending work that was placed on each node. A new node is named `key#n`, after its kind.
    assigned: Mapping[str, Amounts] = field(default_factory=dict)
    floor_nodes: frozenset[str] = frozenset()  # existing nodes that the floor needs
    unmet: tuple[Unmet, ...] = ()
    left: Demand = field(default_factory=Demand)  # the bundles and groups that were not placed
