"""The CPU and memory sizes that an ECS task may have."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.model.config.compute import EcsTasks


class Size(NamedTuple):
    """A task's vCPUs and memory. It is stored by position, so it must stay a NamedTuple with its fields in order."""

    cpu: float
    memory: float  # MiB

    def holds(self, other: "Size") -> bool:
        return self.cpu >= other.cpu and self.memory >= other.memory

    def __str__(self) -> str:
        return f"{self.cpu:g} vCPU and {self.memory / 1024:g} GiB"


_GIB = 1024
# Each row is (vCPUs, least memory, most memory, memory step), with memory in GiB.
_FARGATE = ((0.5, 1, 4, 1), (1, 2, 8, 1), (2, 4, 16, 1), (4, 8, 30, 1), (8, 16, 60, 4), (16, 32, 120, 8))
FARGATE_SIZES = (
    *(Size(0.25, gib * _GIB) for gib in (0.5, 1, 2)),
    *(Size(cpu, gib * _GIB) for cpu, least, most, step in _FARGATE for gib in range(least, most + 1, step)),
    *(Size(32, gib * _GIB) for gib in (60, 120, 244)),
)


def sizes_holding(settings: EcsTasks, need: Size, most: Size) -> Iterator[Size]:
    """The valid sizes from `need` to `most`, smallest first."""
    if settings.capacity_provider.startswith("FARGATE"):
        candidates: tuple[Size, ...] = FARGATE_SIZES
    else:
        candidates = (Size(math.ceil(need.cpu * 8) / 8, math.ceil(need.memory)),)
    return (size for size in candidates if size.holds(need) and most.holds(size))
