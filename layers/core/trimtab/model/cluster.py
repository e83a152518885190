"""What a fleet that scales on demand remembers, and shows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from trimtab.model.config.demand import Unmet
from trimtab.model.config.task_sizes import Size


@dataclass(frozen=True, slots=True)
class Resize:
    replica: str
    size: Size
    offer: str  # the key of the pool at that size
    status: Literal["queued", "in_progress", "done", "timed_out", "failed"]
    since: float
    why: str = ""

    @property
    def open(self) -> bool:
        return self.status in ("queued", "in_progress")


@dataclass(frozen=True, slots=True)
class Cluster:
    used: Mapping[str, float] = field(default_factory=dict)
    total: Mapping[str, float] = field(default_factory=dict)  # of the serving nodes
    asked: Mapping[str, int] = field(default_factory=dict)  # bundles, groups and floor bundles
    unmet: tuple[Unmet, ...] = ()
    resizes: tuple[Resize, ...] = ()
    refused_sizes: tuple[tuple[str, Size, float], ...] = ()  # pool, size and time; nothing as large is tried
