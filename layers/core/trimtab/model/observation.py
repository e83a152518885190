"""What one tick saw."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from trimtab.model.config.demand import Demand
from trimtab.model.config.signals import Scrape
from trimtab.model.facts import Fact
from trimtab.model.machine import Machine


class Reading(NamedTuple):
    """One replica's answer to one scrape. Presets for requests in flight fill in the other parts they have."""

    value: float | None  # None is missing, which is never zero
    problem: str = ""  # why it is missing
    waiting: float | None = None  # the queued part of the value
    finished: float | None = None  # a counter of requests that have ended
    progress: float | None = None  # a counter that moves while the engine works, such as tokens


UNREAD = Reading(None, "not scraped")
# No real reading is this large, and sums of those below it cannot overflow.
LARGEST_READING = 1e18


def usable(value: float | None) -> bool:
    return value is not None and 0 <= value < LARGEST_READING  # NaN fails both comparisons


@dataclass(frozen=True, slots=True)
class Survey:
    """The probe's findings. A replica that it could not try is in neither mapping."""

    healthy: Mapping[str, bool] = field(default_factory=dict)
    readings: Mapping[str, Mapping[str, Reading]] = field(
        default_factory=dict
    )  # scrape key -> replica -> reading
    problem: str = ""  # why some replicas were not tried

    def in_flight(self, replica: str, scrapes: Sequence[Scrape]) -> float | None:
        """The largest of these readings, or None if any is missing."""
        values = [self.readings.get(scrape.key, {}).get(replica, UNREAD).value for scrape in scrapes]
        known = [value for value in values if value is not None]
        return max(known) if known and len(known) == len(values) else None


class Route(StrEnum):
    """A registered replica, as its router sees it."""

    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    UNCHECKED = "unchecked"  # the router has no opinion, or none yet
    LEAVING = "leaving"  # deregistered, and getting no new requests


@dataclass(frozen=True, slots=True)
class Group:
    """An ECS service or an Auto Scaling group."""

    desired: int
    tagged: bool  # it carries the fleet's tag, without which we change nothing
    keeps_leavers: bool  # a member taken out of the count runs on until we stop it, as in standby
    min: int = 0
    max: int | None = None
    deploying: bool = False


@dataclass(frozen=True, slots=True)
class Listing:
    machines: tuple[Machine, ...] = ()
    group: Group | None = None


@dataclass(frozen=True, slots=True)
class Observation:
    now: float
    listing: Listing = Listing()
    routes: Mapping[str, Route] | None = None  # None: no router, or it did not answer
    survey: Survey = Survey()
    facts: Mapping[str, Fact] = field(default_factory=dict)  # by their IDs in the store
    routing_problem: str = ""  # why the router did not answer
    totals: Mapping[str, Reading] = field(default_factory=dict)  # outside signals, by their sources' keys
    weights: Mapping[str, int] | None = None  # by pool, if the router has them and answered
    demand: Demand | None = None  # None is missing, which is never empty
    demand_problem: str = ""
