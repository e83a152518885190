"""Everything that one tick leaves for the next."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from trimtab.model.cluster import Cluster
from trimtab.model.config.offer import Offer
from trimtab.model.learned import Learned
from trimtab.model.machine import Launch, Refusal
from trimtab.model.observation import Reading
from trimtab.model.replica import Replica

Points = tuple[tuple[float, int], ...]  # (time, count), oldest first
SetbackKind = Refusal | Literal["start", "interrupted"]
Arrivals = tuple[tuple[float, float, float], ...]  # (time, requests, seconds that they came over)


@dataclass(frozen=True, slots=True)
class History:
    """An hour of wanted counts, less those that no window could pick as its maximum or minimum."""

    at: float
    sighted_at: float  # the last tick at which every signal could be read
    highs: Points = ()
    lows: Points = ()


@dataclass(frozen=True, slots=True)
class Sizing:
    """The sizing stages' memory."""

    target: int | None = None  # None until the first tick
    wanted: int | None = None
    history: History | None = None
    changes: Points = ()  # signed changes of the target, for rate limits
    silence_ceiling: int | None = None  # the one step that silence has been granted
    blind_since: float | None = None
    active_at: float | None = None  # the last sign of demand, for a fleet that may go to zero
    arrivals: Mapping[str, Arrivals] = field(default_factory=dict)  # by signal key, for request rates
    refusals: float | None = None  # the balancer's count of them at the last tick, while at zero
    buffer: int = 0  # the one that is in the target, which an edit may since have changed
    learned: Mapping[str, Learned] = field(default_factory=dict)  # by signal key, for objectives
    unit: float = 0.0  # what one of these counts stands for, in the first signal's unit
    mixed: bool = False  # replicas differ in size, so the counts are of capacity


@dataclass(frozen=True, slots=True)
class Setback:
    """A run of like failures, and the pause in launches that it has earned."""

    kind: SetbackKind
    subnet: str  # empty if it holds for the whole pool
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
    """Our dealings with a group."""

    asked: int | None = None  # the count that we last decided on
    confirmed: int | None = None  # the last count that we know took effect
    protected: tuple[str, ...] = ()
    overwritten: Points = ()  # counts that something else set in the last hour


@dataclass(frozen=True, slots=True)
class Rollout:
    current: tuple[Offer, ...] = ()
    previous: tuple[Offer, ...] = ()  # the last that worked, kept until the change from it is complete
    older: tuple[Offer, ...] = ()  # any that still have replicas
    started_at: float = 0.0
    proven: bool = True  # a replica of the new version has served
    switched: bool = True  # the new version takes traffic and growth
    halted: str = ""  # why

    @property
    def offers(self) -> tuple[Offer, ...]:
        """Each once, oldest first."""
        if not self.previous and not self.older:
            return self.current
        latest = {offer.key: offer for offer in (*self.older, *self.previous, *self.current)}
        current = {offer.key for offer in self.current}
        return tuple(sorted(latest.values(), key=lambda offer: offer.key in current))

    @property
    def usable(self) -> tuple[Offer, ...]:
        return self.previous if self.halted else self.current

    @property
    def fresh(self) -> set[str]:
        return {offer.key for offer in self.current} - {offer.key for offer in self.previous}


@dataclass(frozen=True, slots=True)
class State:
    ticked_at: float | None = None
    revision: int = 0  # of the spec that the last tick used
    replicas: tuple[Replica, ...] = ()
    gone: tuple[Replica, ...] = ()  # kept a while, so that a stale listing cannot bring one back
    launches: tuple[Launch, ...] = ()  # those whose result is not yet known
    setbacks: tuple[Setback, ...] = ()
    launch_after: float = 0.0  # set when the records were lost, to let listings settle
    boots_s: tuple[float, ...] = ()  # the latest measured times from request to serving
    sizing: Sizing = Sizing()
    folded: tuple[str, ...] = ()  # facts already taken in, which may not have been deleted yet
    meters: Mapping[str, Mapping[str, Reading]] = field(default_factory=dict)  # the last tick's counters
    helm: Helm = Helm()
    rollout: Rollout = Rollout()
    cluster: Cluster = field(default_factory=Cluster)
    tally: Mapping[str, float] = field(default_factory=dict)  # running totals, by name
    rebuilt: bool = False  # from the decision log, after it was lost
    watching: bool = False  # the last tick could change nothing, so its target was only an opinion
    count: int | None = None  # the target in replicas

    def with_replicas(self, change: Callable[[Replica], Replica]) -> Self:
        """The same state, with `change` applied to each replica that is not gone."""
        return replace(self, replicas=tuple(map(change, self.replicas)))

    def boot_s(self, guess_s: float) -> float:
        return sorted(self.boots_s)[len(self.boots_s) // 2] if self.boots_s else guess_s
