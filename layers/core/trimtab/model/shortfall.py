"""A fleet that carries less than it needs."""

from dataclasses import dataclass
from enum import StrEnum

# A shortfall raises the `short` gauge once boots that are on time have failed to cover it for this long.
STUCK_AFTER_S = 120


class Cause(StrEnum):
    """What keeps a fleet short. Programs read these values, so do not change them."""

    STARTING = "starting"  # replicas that are on their way cover the gap
    READ_ONLY = "read_only"
    SETTLING = "settling"  # launches wait after a lost state
    CAPACITY = "capacity"  # this and the next three are AWS's refusals of a launch
    QUOTA = "quota"
    PERMISSION = "permission"
    INVALID = "invalid"
    # The fleet's reservations have no free place, and no other pool makes up for it.
    RESERVATION = "reservation"
    INTERRUPTED = "interrupted"
    GROUP = "group"  # a group has fewer machines than it was asked for
    STARTS_FAILING = "starts_failing"
    LATE = "late"
    COST_CAP = "cost_cap"
    MAX = "max"
    ROUTING = "routing"
    UNHEALTHY = "unhealthy"


@dataclass(frozen=True, slots=True)
class Shortfall:
    since: float
    needed: float
    carrying: float
    cause: Cause
    detail: str  # the cause in words, with AWS's own where there are any
    # False if the replicas differ in size. The amounts are then in the first signal's unit.
    in_replicas: bool = True
    stuck_s: float = 0.0  # for how much of the time boots that were on time did not cover the gap

    @property
    def missing(self) -> float:
        return self.needed - self.carrying

    @property
    def stuck(self) -> bool:
        return self.stuck_s >= STUCK_AFTER_S

    def __str__(self) -> str:
        unit = "" if self.in_replicas else "a capacity of "
        return f"short by {unit}{self.missing:g} of {self.needed:g}, since {self.detail}"
