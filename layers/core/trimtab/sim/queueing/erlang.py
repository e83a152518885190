"""A replica's queue in its steady state, at each level of use."""

import math
from functools import lru_cache
from typing import NamedTuple

LEVELS = 200
NEVER = 1e-20


class Level(NamedTuple):
    in_flight: float
    busy: float
    chance: float  # that a request must wait


def erlang_c(slots: int, load: float) -> float:
    """The chance of a wait, with Poisson arrivals and exponential service. `load` is below `slots`."""
    # The recurrence forgets where it began, so the slots far below the load can be skipped.
    skipped = max(0, int(load - 10 * math.sqrt(load)))
    blocked = 1 - skipped / load if skipped else 1.0
    for slot in range(skipped + 1, slots + 1):
        blocked = load * blocked / (slot + load * blocked)
        if blocked < NEVER:
            return 0.0
    return blocked / (1 - load / slots * (1 - blocked))


@lru_cache(maxsize=256)
def steady_levels(slots: int, peakedness: float, sharing: int = 1) -> tuple[Level, ...]:
    """From idle to an endless backlog. Peakedness is the load's variance over its mean: 1 for Poisson.

    Smoother traffic queues as Poisson traffic would on more and smaller slots (Hayward's approximation).
    If several replicas are `sharing` one queue, this is one replica's part.
    """
    equivalent = round((sharing * slots + 1 - peakedness) / peakedness)
    levels = []
    for level in range(LEVELS):
        use = 1 - (1 - level / LEVELS) ** 2  # closer together near saturation, where the curve bends
        chance = erlang_c(equivalent, use * equivalent)
        levels.append(
            Level(use * slots + peakedness * chance * use / (1 - use) / sharing, use * slots, chance)
        )
    return (*levels, Level(1e18, slots, 1.0))
