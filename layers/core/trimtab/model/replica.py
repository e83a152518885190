"""trimtab's record of one server, and of its drain."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from trimtab.model.config.fleet import Fleet
from trimtab.model.lifecycle import LIFECYCLE, LISTING_LAG_S, Phase
from trimtab.model.machine import Machine, Power, Target

# Causes of a drain or an eviction that a later tick reads back. They are stored, so their text must not change.
UNNEEDED = "no longer needed"
OVER_A_LIMIT = "over a limit"
DELETING = "the fleet is being deleted"
OUTDATED = "a newer version took its place"
BLOCK_ENDS = "its Capacity Block is ending"
FILLS_WARM_POOL = "it was launched for the warm pool"
START_FELL_BACK = "its start fell back to stopped"
NO_ANSWER = "gave no answer"

# Why a replica is superseded. Such a replica keeps serving, outside the target, until its replacement takes over.
# One that is launched to fill the warm pool is outside the target from the start, and has no replacement.
Superseded = Literal[
    "rollout", "swap", "upsize", "rebalance", "resize", "health", "unrouted", "late", "ending", "fill"
]


@dataclass(frozen=True, slots=True)
class Drain:
    started_at: float  # together with the replica's ID, this identifies the drain
    timeout_s: float  # fixed when the drain starts, so that editing the fleet cannot shorten it
    postponed_s: float = 0.0  # time that the replica stayed in routing, which extends the deadline
    attempt: int = 0  # goes up by one each time the drain's execution dies
    stopping_since: float | None = None  # when the wait ended; the drain can no longer be called off
    cut: int | None = None  # requests in flight when the wait ended; None if unknown
    stop_error: str = ""
    recalled: bool = False  # trimtab is trying to call the drain off
    unwatched_s: float = 0.0  # time in which no tick ran, or none could take it out of routing
    # The instance is to be stopped and kept in the warm pool, instead of being terminated.
    parks: bool = False
    # Drains that begin together share an execution. This is the ID of the replica that it is named after, if that is
    # another one.
    batch: str = ""
    # Until when ticks take its execution to be running, without asking. None if they must start it, or ask.
    trusted_until: float | None = None
    # The requests that the last tick read, or None if the replica gave it no reading. 0 if it did not ask.
    busy: int | None = 0

    @property
    def deadline(self) -> float:
        return self.started_at + self.postponed_s + self.timeout_s


@dataclass(frozen=True, slots=True)
class Replica:
    id: str  # the machine's ID, or a placeholder while the replica is only requested
    phase: Phase
    since: float
    zone: str = ""
    address: str = ""
    port: int | None = None
    token: str = ""  # its launch's token, kept until it has a machine
    requested_at: float | None = None  # kept until it carries, to time its boot; None if unknown
    served: bool = False  # it may have been given requests
    failing_since: float | None = None  # when it began to fail health checks, or to hang
    # When its progress counters stopped moving although it had requests in flight.
    flat_since: float | None = None
    # EC2 advised replacing it, so it leaves once its replacement carries. Any notice during a drain also sets this,
    # so that the drain is not called off.
    at_risk: bool = False
    offer: str = ""  # the key of its pool and version
    superseded: Superseded | None = None  # set while it serves outside the target, waiting to be replaced
    protected: bool = False  # its tag or its pool says that it must never be drained
    idle_since: float | None = None  # with a demand signal: since when it has had no work
    roomy_since: float | None = None  # like `idle_since`, but set only for a task that was enlarged
    resizable: bool = True  # False once an attempt to resize it has failed
    replaces: str = ""  # in a swap, or with a demand signal: the ID of a replica that this one will replace
    held_back: bool = False  # healthy, but kept out of routing until a blue-green switch
    returning: bool = False  # its drain was just called off, so its group may still have it withdrawn
    missing_since: float | None = None  # when AWS stopped listing its machine
    cause: str = ""  # why it is unhealthy, draining or gone
    failed: bool = False  # it left because of a fault, not for lack of load
    drain: Drain | None = None
    receives: bool = False  # the router sends it requests, whether or not it can answer them
    exposed: bool = False  # it was registered while starting, so it may have been sent requests
    unused_since: float | None = None  # since when it has been serving without carrying
    joined_at: float | None = None  # when it began to carry; cleared once it has lasted a few minutes
    # For a replica that ended without a finished drain: its loss has yet to be counted, and how many requests it held
    # at the last reading, if that is known.
    cut_uncounted: bool = False
    last_in_flight: int | None = None
    froze: bool = False  # it stopped answering, although its last reading showed no overload
    restarted_at: float | None = None  # when it was started from the warm pool; None if it was launched
    reservation: str = ""  # the ID of the reservation that it runs in, if one of the fleet's pools named that

    @property
    def carries(self) -> bool:
        """Whether it is capacity: its router sends it requests, and it is not known to be failing them.

        `policy/lifecycle/routing.py` works this out at each tick.
        """
        return self.phase is Phase.SERVING and self.unused_since is None and not self.held_back

    @property
    def billed(self) -> bool:
        """Whether it adds to the hourly bill. A reserved place is paid for anyway, and a stopped instance is not."""
        return not (self.reservation or self.cause.startswith(START_FELL_BACK))

    @property
    def joining(self) -> bool:
        """Whether it passes its health check, and has been waiting ever since for the router to start using it."""
        waiting = self.unused_since is not None and self.unused_since <= self.since
        return waiting and self.phase is Phase.SERVING and self.failing_since is None

    @property
    def may_hold_requests(self) -> bool:
        """A group registers a replica before it has passed a check, and a router that fails open then uses it."""
        return self.served or self.exposed

    @property
    def leaves_at_leisure(self) -> bool:
        """Whether it drains although it works, and nothing is about to end it."""
        return self.phase is Phase.DRAINING and not (self.failed or self.at_risk or self.cause == BLOCK_ENDS)

    @property
    def may_be_called_back(self) -> bool:
        """Whether it worked when its drain began, and the drain can still be called off."""
        drain = self.drain
        if drain is None or drain.recalled or drain.stopping_since is not None or self.at_risk:
            return False
        return self.served and self.cause in (UNNEEDED, OVER_A_LIMIT, DELETING, OUTDATED)

    def is_misreported(self, machine: Machine, now: float) -> bool:
        """Whether AWS's description of the machine may date from before it was started from the warm pool."""
        recent = self.restarted_at is not None and now - self.restarted_at <= LISTING_LAG_S
        return recent and machine.parked and machine.power is Power.STOPPED

    def to(self, phase: Phase, now: float, **changes: Any) -> Self:
        if phase not in LIFECYCLE[self.phase].leads_to:
            raise ValueError(f"{self.id} cannot go from {self.phase} to {phase}")
        if phase is Phase.SERVING:
            changes["unused_since"] = now  # until the router is seen to use it
        return replace(self, phase=phase, since=now, **changes)

    def to_draining(self, fleet: Fleet, now: float, cause: str, *, failed: bool = False) -> Self:
        # Every removal goes through this method, so a protected replica is never drained, whatever the cause.
        if self.protected:
            return self
        drain = Drain(started_at=now, timeout_s=fleet.drain.timeout)
        return self.to(
            Phase.DRAINING, now, cause=cause, failed=failed, drain=drain, superseded=None, held_back=False
        )

    def overdue(self, fleet: Fleet, now: float) -> bool:
        """Whether the replica has been in its current phase for as long as that phase allows."""
        deadline_s = LIFECYCLE[self.phase].deadline_s
        return deadline_s is not None and now - self.since >= deadline_s(fleet)

    def drain_overdue(self, fleet: Fleet, now: float) -> bool:
        """Whether the drain should have stopped the replica by now. Time spent still in routing does not count."""
        drain = self.drain
        return drain is not None and now >= drain.deadline and self.overdue(fleet, now - drain.postponed_s)

    def is_member(self, fleet: Fleet, now: float) -> bool:
        """Whether the replica counts towards the target."""
        return not self.superseded and self.in_use(fleet, now)

    holds_place = is_member  # its name in the first release

    def in_use(self, fleet: Fleet, now: float) -> bool:
        """Whether the replica is staying: it is not draining, and has not been unhealthy for too long.

        A replica whose drain is being called off counts as staying.
        """
        if self.phase is Phase.UNHEALTHY:
            # Do not replace a protected replica: its replacement would be protected too, and both would stay.
            return self.protected or not self.overdue(fleet, now)
        return self.drain is None or self.drain.recalled

    def target(self, fleet: Fleet) -> Target:
        return Target(self.id, self.address, self.port or fleet.endpoint.port, self.offer)
