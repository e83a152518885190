"""What one tick saw."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from pydantic import GetCoreSchemaHandler, SerializerFunctionWrapHandler, WrapSerializer
from pydantic_core import CoreSchema

from trimtab.model.config.demand import Demand
from trimtab.model.config.signals import Scrape
from trimtab.model.facts import Fact
from trimtab.model.machine import Machine
from trimtab.model.reservation import Reservation


class Tail(NamedTuple):
    """A cumulative latency histogram, cut down to the bucket edges around an objective's limit."""

    count: float  # type: ignore[assignment]  # it hides tuple.count
    total_s: float
    lower_s: float  # the highest edge at or below the limit; 0 if there is none
    upper_s: float | None  # the lowest edge at or above the limit; None above the last finite edge
    over_lower: float  # observations above lower_s
    over_upper: float  # observations above upper_s; 0 if that is None


class Work(NamedTuple):
    """What an engine has done since it started. A field is None if the page lacks its series."""

    prompt_tokens: float | None = None  # less prefix-cache hits, where the engine counts those in tokens
    output_tokens: float | None = None  # from the counter that moves most promptly
    # The change in `paced_s` over the change in `paced` is the mean time per output token.
    paced: float | None = None
    paced_s: float | None = None
    kv_use: float | None = None  # a gauge from 0 to 1; the mean over data-parallel engines
    ttft: Tail | None = None  # only if the objective has ttft
    # Only if the objective has tpot, and the engine has a histogram of each request's mean time per token. One of
    # single gaps between tokens does not say how many requests were late.
    tpot: Tail | None = None


class Reading(NamedTuple):
    """One replica's answer to one scrape.

    A preset for requests in flight also fills in `waiting`, `finished` and `progress`, where the server has them. A
    reading is stored by position, so it must stay a NamedTuple with its fields in this order.
    """

    value: float | None  # None means missing, and must never be treated as zero
    problem: str = ""  # why it is missing
    waiting: float | None = None  # the queued part of the value
    finished: float | None = None  # a counter of requests that have ended
    progress: float | None = None  # a counter that moves while the engine works, such as tokens
    work: Work | None = None  # only for the scrape of an objective that learns

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        return WrapSerializer(_without_absent_work).__get_pydantic_core_schema__(source, handler)


def _without_absent_work(reading: Reading, dump: SerializerFunctionWrapHandler) -> Any:
    """Earlier releases refuse a reading with a sixth field, so it is stored and sent only if it is used."""
    fields = dump(reading)
    return fields[:-1] if reading.work is None else fields


UNREAD = Reading(None, "not scraped")
# The problem of a reading from a port on which nothing listens. Unlike a time-out, overload does not cause it.
CONNECTION_REFUSED = "connection refused"
# How the problem of a request that timed out begins.
TIMED_OUT = "no full answer"
# How a survey's problem begins if a replica answered its health check with 401 or 403.
CHECK_DENIED = "a health check got"
# No real reading is this large, and a sum of smaller readings cannot overflow.
LARGEST_READING = 1e18


def usable(value: float | None) -> bool:
    return value is not None and 0 <= value < LARGEST_READING  # NaN fails both comparisons


def meters_in(
    readings: Mapping[str, Mapping[str, Reading]], metered: Collection[str]
) -> dict[str, dict[str, Reading]]:
    """The readings to keep, so that the next tick can tell how far each counter has moved."""
    return {
        key: {name: each for name, each in found.items() if usable(each.value) or usable(each.finished)}
        for key, found in readings.items()
        if key in metered
    }


@dataclass(frozen=True, slots=True)
class Survey:
    """The results of the probe's health checks and scrapes. A replica that it could not try is in neither mapping."""

    healthy: Mapping[str, bool] = field(default_factory=dict)
    # By scrape key, and then by replica ID.
    readings: Mapping[str, Mapping[str, Reading]] = field(default_factory=dict)
    problem: str = ""  # why some replicas were not tried
    refused: tuple[str, ...] = ()  # the replicas on whose port the health check found nothing listening
    unsupported: tuple[
        str, ...
    ] = ()  # those that answered it with an error other than 503, as for an unknown path

    @property
    def waiting(self) -> float | None:
        """The requests in the replicas' queues, by the scrape that shows the most. None if none shows a queue."""
        queues = (
            [each.waiting for each in found.values() if each.waiting is not None]
            for found in self.readings.values()
        )
        return max((sum(each) for each in queues if each), default=None)

    def in_flight(self, replica: str, scrapes: Sequence[Scrape]) -> float | None:
        """Return the largest of the replica's readings for `scrapes`, or None if any of them is missing."""
        values = [self.readings.get(scrape.key, {}).get(replica, UNREAD).value for scrape in scrapes]
        known = [value for value in values if value is not None]
        return max(known) if known and len(known) == len(values) else None

    def progress(self, replica: str) -> float | None:
        """The replica's progress counter, if any scrape gave one."""
        found = (readings.get(replica, UNREAD).progress for readings in self.readings.values())
        return next((each for each in found if each is not None), None)


class Route(StrEnum):
    """A registered replica, as its router sees it."""

    HEALTHY = "healthy"
    UNHEALTHY = "unhealthy"
    UNCHECKED = "unchecked"  # the router does not check health, or has no result yet
    LEAVING = "leaving"  # deregistered, and getting no new requests


@dataclass(frozen=True, slots=True)
class Group:
    """An ECS service or an Auto Scaling group."""

    desired: int
    tagged: bool  # the group has the fleet's tag; without it, trimtab changes nothing
    # True if a replica that leaves the group's count runs on until trimtab stops it, as one in standby does.
    keeps_leavers: bool
    min: int = 0
    max: int | None = None
    deploying: bool = False
    problem: str = ""  # AWS's own words on why the group has fewer machines than it wants
    # Why trimtab must leave the group alone although it is tagged: it belongs to another stack, or is set up in a way
    # that trimtab does not support.
    obstacle: str = ""


@dataclass(frozen=True, slots=True)
class Listing:
    machines: tuple[Machine, ...] = ()
    group: Group | None = None
    # The IDs of running machines that have the fleet's tag, but belong to another stack or VPC.
    foreign: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Observation:
    now: float
    listing: Listing = Listing()
    routes: Mapping[str, Route] | None = None  # None if there is no router, or it did not answer
    survey: Survey = Survey()
    facts: Mapping[str, Fact] = field(default_factory=dict)  # by their IDs in the store
    routing_problem: str = ""  # why the router, or some copy of it, did not answer
    # Fleet-wide readings from PromQL and CloudWatch, by the key of each source.
    totals: Mapping[str, Reading] = field(default_factory=dict)
    weights: Mapping[str, int] | None = None  # by pool; None if the router has no weights, or did not answer
    demand: Demand | None = None  # None means unknown, and must never be treated as no demand
    demand_problem: str = ""
    partly_routed: tuple[str, ...] = ()  # the replicas in `routes` that some copy of the router does not list
    # The results of a second health check, made only where a hang is possible. See `control/recheck.py`.
    rechecked: Mapping[str, bool] = field(default_factory=dict)
    reservations: tuple[Reservation, ...] | None = ()  # None if they could not be read
    reservation_problem: str = ""
