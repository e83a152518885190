"""The extra state of a fleet that scales on resource demand: its resizes, and the totals that it reports."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from trimtab.model.config.demand import Unmet
from trimtab.model.config.task_sizes import Size


@dataclass(frozen=True, slots=True)
class Resize:
    """The replacement of one ECS task by a task of another size."""

    replica: str  # the ID of the task that is being replaced
    size: Size
    offer: str  # the key of the pool's offer at the new size
    status: Literal["queued", "in_progress", "done", "timed_out", "failed"]
    since: float
    why: str = ""

    @property
    def open(self) -> bool:
        return self.status in ("queued", "in_progress")


@dataclass(frozen=True, slots=True)
class Cluster:
    """The fleet's resources and demand at the last tick. A node is a replica of such a fleet."""

    used: Mapping[str, float] = field(default_factory=dict)  # by resource, over the serving nodes
    total: Mapping[str, float] = field(default_factory=dict)  # what the serving nodes offer
    # The size of the demand: how many "bundles", "groups" and "floor" bundles it has.
    asked: Mapping[str, int] = field(default_factory=dict)
    unmet: tuple[Unmet, ...] = ()
    resizes: tuple[Resize, ...] = ()
    # The (pool, size, time) of each recent resize that AWS refused. Nothing as large is tried in that pool.
    refused_sizes: tuple[tuple[str, Size, float], ...] = ()
