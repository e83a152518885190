"""Everything that one tick leaves for the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import is_
from statistics import median_high
from typing import Literal, Self

from trimtab.model.cluster import Cluster
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.learned import Learned
from trimtab.model.machine import Launch, Refusal
from trimtab.model.observation import Reading
from trimtab.model.parked import Parked
from trimtab.model.replica import Replica
from trimtab.model.reservation import Reservation
from trimtab.model.shortfall import Shortfall

Points = tuple[tuple[float, int], ...]  # (time, count), oldest first
# "full" lasts for as long as a pool's reservations have no free place. "warm" pauses only the use of the warm pool.
SetbackKind = Refusal | Literal["start", "crash", "interrupted", "advised", "full", "warm"]
Arrivals = tuple[tuple[float, float, float], ...]  # (time, requests, seconds over which they arrived)
Backlog = tuple[float, float]  # when a queue began to stand, and its length then


@dataclass(frozen=True, slots=True)
class History:
    """The counts wanted in the last hour, for the scale-up and scale-down windows.

    A count is dropped as soon as no window could pick it as its maximum or minimum.
    """

    at: float
    sighted_at: float  # the time of the last tick at which every signal could be read
    highs: Points = ()  # candidates for the scale-down window's maximum
    lows: Points = ()  # candidates for the scale-up window's minimum


@dataclass(frozen=True, slots=True)
class Saturation:
    """What the engines' queues have shown, in a fleet whose signals do not count them."""

    backlog: Backlog | None = None
    slots: float = 0.0  # the requests that one unit of capacity ran while a queue last stood
    seen_at: float = 0.0


@dataclass(frozen=True, slots=True)
class Sizing:
    """What the sizing stages remember from one tick to the next."""

    target: int | None = None  # None until the first tick
    wanted: int | None = None
    history: History | None = None
    changes: Points = ()  # signed changes of the target, for rate limits
    # The highest count that guesses about silent replicas (those whose scrape fails) may ask for. It is fixed at the
    # first such guess, so that silence grows the fleet by one step only.
    silence_ceiling: int | None = None
    blind_since: float | None = None  # since when a signal has been unreadable
    active_at: float | None = None  # the time of the last sign of demand, if the fleet may go to zero
    arrivals: Mapping[str, Arrivals] = field(default_factory=dict)  # by source key, for request rates
    refusals: float | None = None  # the load balancer's 503 count at the last tick, while at zero
    buffer: int = 0  # the buffer included in `target`; an edit may since have changed the fleet's
    learned: Mapping[str, Learned] = field(default_factory=dict)  # by source key, for objectives
    unit: float = 0.0  # the capacity that a count of 1 stands for, in the first signal's unit
    mixed: bool = False  # replicas differ in size, so the counts here are units of capacity, not replicas
    relative: bool = False  # capacities are learned weights, and not amounts of the first signal
    saturation: Saturation = Saturation()
    served: Points = ()  # the capacities that have served lately, if a signal is an average or a latency


@dataclass(frozen=True, slots=True)
class Setback:
    """A run of launch or start failures of one kind, and the pause in launches that follows."""

    kind: SetbackKind
    subnet: str  # empty if the setback applies to the whole pool
    code: str
    message: str
    first_at: float
    last_at: float
    count: int
    pause_s: float
    until: float
    offer: str = ""


@dataclass(frozen=True, slots=True)
class Helm:
    """What trimtab has set on the fleet's ECS service or Auto Scaling group, and what others have set there."""

    asked: int | None = None  # the desired count that trimtab last decided on
    confirmed: int | None = None  # the last desired count that is known to have taken effect
    protected: tuple[str, ...] = ()  # replicas whose scale-in protection trimtab set, and must release
    overwritten: Points = ()  # counts that something else set in the last hour


@dataclass(frozen=True, slots=True)
class Rollout:
    """The offers that a fleet runs, and the progress of a change of version. An offer is a pool at one version."""

    current: tuple[Offer, ...] = ()  # the offers in the current spec
    previous: tuple[Offer, ...] = ()  # the last offers that worked, kept until the rollout is complete
    older: tuple[Offer, ...] = ()  # any other offers that still have replicas
    started_at: float = 0.0
    proven: bool = True  # a replica of the new version has served
    switched: bool = True  # the new version takes traffic, and is used when the fleet grows
    halted: str = ""  # why the rollout was halted; empty if it was not
    stalled: bool = False  # it is halted only because it cannot move, and goes on as soon as it can
    moved_at: float | None = None  # when it last made progress; None if the first release started it
    failures: int = 0  # replicas of the new version that failed after they had begun to serve
    settings: str = ""  # while halted: a hash of the settings whose correction lifts the halt
    # After the rollout is complete: the old offers, kept for as long as it may still be halted.
    fallback: tuple[Offer, ...] = ()
    made_room: bool = False  # it has stopped old replicas first, as `rollout.max_unavailable` allows

    @property
    def abandoned(self) -> bool:
        """Whether the new version has failed, so that the fleet has gone back to the previous one."""
        return bool(self.halted) and not self.stalled

    @property
    def offers(self) -> tuple[Offer, ...]:
        """Every known offer, once each, with the current offers last."""
        if not self.previous and not self.older:
            return self.current
        latest = {offer.key: offer for offer in (*self.older, *self.previous, *self.current)}
        current = {offer.key for offer in self.current}
        return tuple(sorted(latest.values(), key=lambda offer: offer.key in current))

    @property
    def usable(self) -> tuple[Offer, ...]:
        """The offers to launch from: the previous ones if the new version has failed, otherwise the current ones."""
        return self.previous if self.abandoned else self.current

    @property
    def fresh(self) -> set[str]:
        """The keys of the offers that the rollout introduces."""
        return {offer.key for offer in self.current} - {offer.key for offer in self.previous}


@dataclass(frozen=True, slots=True)
class State:
    ticked_at: float | None = None
    revision: int = 0  # of the spec that the last tick used
    replicas: tuple[Replica, ...] = ()
    gone: tuple[Replica, ...] = ()  # kept for a while, so that a stale listing cannot revive them
    launches: tuple[Launch, ...] = ()  # launches whose result is not yet known
    setbacks: tuple[Setback, ...] = ()
    launch_after: float = 0.0  # no launch before this time, so that listings can settle after a lost state
    boots_s: tuple[float, ...] = ()  # the latest measured times from request to serving
    sizing: Sizing = Sizing()
    folded: tuple[str, ...] = ()  # the IDs of facts that have been applied, but may not have been deleted yet
    # The last tick's readings of the scrapes that have counters, by scrape key and then by replica ID.
    meters: Mapping[str, Mapping[str, Reading]] = field(default_factory=dict)
    helm: Helm = Helm()
    rollout: Rollout = Rollout()
    cluster: Cluster = field(default_factory=Cluster)
    # Running totals for the fleet's own metrics, by metric name.
    tally: Mapping[str, float] = field(default_factory=dict)
    rebuilt: bool = False  # this state was lost, and has just been rebuilt from the decision log
    watching: bool = False  # the last tick was read-only, so it did not act on its target
    count: int | None = None  # the target in replicas; `sizing.target` may be in units of capacity
    shortfall: Shortfall | None = None
    # By pool: the listener's weights as last seen, and when each recently went to or from zero.
    weights: Mapping[str, int] | None = None
    reweighed_at: Mapping[str, float] = field(default_factory=dict)
    parked: tuple[Parked, ...] = ()
    warm_boots_s: tuple[float, ...] = ()  # like `boots_s`, for instances that were started from the warm pool
    reservations: tuple[Reservation, ...] = ()  # as they were when they could last be read
    refused_at: Mapping[str, float] = field(
        default_factory=dict
    )  # by offer: when EC2 last lacked room for it
    holding_since: float | None = None  # since when spare instances have been kept because they are scarce

    @property
    def closing_blocks(self) -> set[str]:
        """The IDs of the Capacity Blocks that the fleet is leaving."""
        return {block.id for block in self.reservations if block.closing}

    def with_replicas(self, change: Callable[[Replica], Replica]) -> Self:
        """The same state, with `change` applied to each replica that is not gone."""
        changed = tuple(map(change, self.replicas))
        return self if all(map(is_, changed, self.replicas)) else replace(self, replicas=changed)

    def boot_s(self, guess_s: float) -> float:
        """Return the median of the measured boot times, or `guess_s` if none has been measured."""
        return median_high(self.boots_s) if self.boots_s else guess_s

    def warm_boot_s(self, fleet: Fleet) -> float:
        """Like `boot_s`, for a start from the warm pool. With no guess in the file, it is taken to be no quicker."""
        guess_s = fleet.warm_pool and fleet.warm_pool.boot_time
        return (
            median_high(self.warm_boots_s) if self.warm_boots_s else guess_s or self.boot_s(fleet.boot_time)
        )
