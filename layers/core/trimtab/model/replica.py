"""Our record of one replica."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from trimtab.model.config.fleet import Fleet
from trimtab.model.lifecycle import LIFECYCLE, Phase
from trimtab.model.machine import Target

UNNEEDED = "no longer needed"  # the cause of a drain that may be called off if load returns

Superseded = Literal["rollout", "swap", "upsize", "rebalance", "resize"]


@dataclass(frozen=True, slots=True)
class Drain:
    started_at: float  # with the replica's ID, this names the drain
    timeout_s: float  # fixed at the start, so that an edit cannot shorten it
    postponed_s: float = 0.0  # how long it stayed in routing, which does not count
    attempt: int = 0  # one more for each execution that died
    stopping_since: float | None = None  # the wait is over, and the stop is certain
    cut: int | None = None  # requests in flight when the wait ended; None if unknown
    stop_error: str = ""
    recalled: bool = False  # we are trying to call it off

    @property
    def deadline(self) -> float:
        return self.started_at + self.postponed_s + self.timeout_s


@dataclass(frozen=True, slots=True)
class Replica:
    id: str  # the machine's; a placeholder while requested
    phase: Phase
    since: float
    zone: str = ""
    address: str = ""
    port: int | None = None
    token: str = ""  # of its launch, kept while requested
    requested_at: float | None = None  # kept until it serves; None if adopted
    served: bool = False  # it may have been given requests
    failing_since: float | None = None
    flat_since: float | None = None  # it has had requests, and made no progress
    at_risk: bool = False  # EC2 advised replacing it, and it leaves once it can be spared
    offer: str = ""  # the key of its pool and version
    superseded: Superseded | None = None  # why it serves on, outside the target, until it can be spared
    protected: bool = False
    idle_since: float | None = None
    roomy_since: float | None = None  # it was enlarged, and has had nothing to do
    resizable: bool = True  # until a resize of it fails
    replaces: str = ""  # the replica that it is a new size of
    held_back: bool = False  # healthy, but kept out of routing until a blue-green switch
    returning: bool = False  # its drain was called off, and its group has yet to take it back
    missing_since: float | None = None
    cause: str = ""  # why it is unhealthy, draining or gone
    failed: bool = False  # it left for a fault, not for lack of load
    drain: Drain | None = None

    def to(self, phase: Phase, now: float, **changes: Any) -> Self:
        if phase not in LIFECYCLE[self.phase].leads_to:
            raise ValueError(f"{self.id} cannot go from {self.phase} to {phase}")
        return replace(self, phase=phase, since=now, **changes)

    def to_draining(self, fleet: Fleet, now: float, cause: str, *, failed: bool = False) -> Self:
        if self.protected:  # whatever the cause: every removal passes through here
            return self
        drain = Drain(started_at=now, timeout_s=fleet.drain.timeout)
        return self.to(
            Phase.DRAINING, now, cause=cause, failed=failed, drain=drain, superseded=None, held_back=False
        )

    def overdue(self, fleet: Fleet, now: float) -> bool:
        deadline_s = LIFECYCLE[self.phase].deadline_s
        return deadline_s is not None and now - self.since >= deadline_s(fleet)

    def drain_overdue(self, fleet: Fleet, now: float) -> bool:
        """Whether its drain should have stopped it by now. Time that it stayed in routing does not count."""
        drain = self.drain
        return drain is not None and now >= drain.deadline and self.overdue(fleet, now - drain.postponed_s)

    def is_member(self, fleet: Fleet, now: float) -> bool:
        """Whether it counts towards the target."""
        return not self.superseded and self.in_use(fleet, now)

    holds_place = is_member  # its name in the first release

    def in_use(self, fleet: Fleet, now: float) -> bool:
        """Neither on its way out, nor unhealthy past its time to recover."""
        if self.phase is Phase.UNHEALTHY:
            return self.protected or not self.overdue(fleet, now)  # a second head could never be removed
        return self.drain is None or self.drain.recalled

    def target(self, fleet: Fleet) -> Target:
        return Target(self.id, self.address, self.port or fleet.endpoint.port, self.offer)
