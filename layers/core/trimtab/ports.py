"""What the control loop needs from the world. Adapters and fakes pass one contract suite."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, runtime_checkable

from trimtab.model.config.demand import Demand, Posted
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Scrape
from trimtab.model.config.sources import Total
from trimtab.model.decision import DrainOrder, Record
from trimtab.model.digest import Digest as Digest
from trimtab.model.digest import digest_of as digest_of  # the first release defined these here
from trimtab.model.facts import Fact
from trimtab.model.machine import Launch, Machine, Refusal, Steering, Target
from trimtab.model.observation import Listing, Reading, Route, Survey
from trimtab.model.spec import Spec
from trimtab.model.state import State


class PortError(Exception):
    """A call failed, and may or may not have taken effect. Its text is fit to show to a user."""


class LaunchRefusedError(PortError):
    """The cloud said no, and this call made nothing. Throttling and time-outs are plain PortErrors."""

    def __init__(self, refusal: Refusal, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.refusal, self.code, self.message = refusal, code, message


@dataclass(frozen=True, slots=True)
class Snapshot:
    spec: Spec
    state: State | None  # None if missing or corrupt
    version: int  # of the state item; 0 if there is none
    facts: Mapping[str, Fact]
    demand: Posted | None = None

    def unread_facts(self) -> list[Fact]:
        """Those that no committed tick has taken in."""
        folded = self.state.folded if self.state else ()
        return [fact for name, fact in self.facts.items() if name not in folded]


class Revision(NamedTuple):
    spec: Spec
    until: float  # when it was replaced, or its fleet last ticked before removal; infinite while current


class Verdict(StrEnum):
    STOP = "stop"
    CALL_OFF = "call_off"


class Store(Protocol):
    def fleets(self) -> Mapping[str, float]:
        """Every fleet's name, and its interval."""

    def load(self, fleet: str) -> Snapshot | None:
        """A consistent read; None if there is no such fleet. Raises NewerFormatError rather than guess."""

    def put_spec(self, spec: Spec) -> bool:
        """Store it only if it is the next revision. Revision 1 comes with an empty State, in one write."""

    def remove(self, fleet: str, revision: int | None = None) -> None:
        """Forget the spec, state and facts. The decision log is left to expire.

        With `revision`, do nothing unless the spec is still at it, so that a later `apply` survives.
        """

    def commit(self, fleet: str, version: int, state: State, record: Record) -> bool:
        """Write both or neither, only if the fleet exists and its state is still at `version`."""

    def records(self, fleet: str, since: float, until: float, limit: int | None = None) -> Sequence[Record]:
        """The decision log between two times, both included, newest first."""

    def digests(self, fleet: str, since: float, until: float) -> Iterator[Digest]:
        """The same log in brief, oldest first, and read only as far as it is consumed."""

    def revisions(self, fleet: str, revision: int) -> Sequence[Revision]:
        """Each spec that had this number, kept for as long as the decisions that name it.

        There are several if the fleet was removed and made again.
        """

    def put_demand(self, fleet: str, posted: Posted) -> None:
        """Replace the fleet's demand. `load` returns it, expired or not."""

    def add_fact(self, fleet: str, fact: Fact) -> None: ...

    def drop_facts(self, fleet: str, ids: Collection[str]) -> None: ...

    def settle(self, order: DrainOrder, verdict: Verdict) -> Verdict:
        """The first verdict on a drain, over all its attempts, stands and is returned."""


class Compute(Protocol):
    """One fleet's machines."""

    def listing(self) -> Listing:
        """All that belong to the fleet, the lately terminated included. It may lag, but is never partial."""

    def find(self, machine_id: str) -> Machine | None:
        """None if it is not listed, or not the fleet's."""

    def stop(self, machine_id: str) -> None:
        """Terminate it. Safe to repeat; raises for a machine that is unknown or not the fleet's.

        For a group that does not keep its leavers this does nothing: steering is what stops them.
        """


@runtime_checkable
class OwnedCompute(Compute, Protocol):
    """We launch and stop each replica."""

    def launch(self, launch: Launch) -> Sequence[Machine]:
        """Between one and `count` tagged machines. The same token gives the same machines."""


@runtime_checkable
class GroupCompute(Compute, Protocol):
    """AWS launches. We set the count, and steer which members go."""

    def steer(self, steering: Steering) -> Sequence[str]:
        """Set the count so that the leaving go and no other member does, or raise. Safe to repeat.

        Staying members that were withdrawn come back, where the group allows it. Returns the members whose
        scale-in protection is now ours; with none leaving, all of ours is released.
        """


class Traffic(Protocol):
    """One fleet's router. Both changes are safe to repeat."""

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        """By replica ID, for those of `targets` that the router knows."""

    def register(self, targets: Sequence[Target]) -> None: ...

    def deregister(self, targets: Sequence[Target]) -> None: ...


@runtime_checkable
class WeightedTraffic(Traffic, Protocol):
    """A target group per pool, behind one listener."""

    def weights(self) -> Mapping[str, int]:
        """By pool."""

    def weigh(self, weights: Mapping[str, int]) -> None: ...


class Metrics(Protocol):
    def survey(self, endpoint: Endpoint, targets: Sequence[Target], scrapes: Sequence[Scrape]) -> Survey:
        """Check each target's health and take each reading. One bad replica spoils only its own answers."""


class Outside(Protocol):
    def total(self, source: Total) -> Reading:
        """An empty, stale or ambiguous answer is a Reading with no value, and says why."""

    def demand(self, url: str) -> Demand:
        """What a scheduler serves. Raises PortError if it cannot be had or read."""


class Drainer(Protocol):
    def ensure(self, order: DrainOrder) -> bool:
        """Start this execution unless it exists. False if it exists and has ended."""


@dataclass(frozen=True, slots=True)
class Ports:
    store: Store
    compute: Callable[[Spec], Compute]
    traffic: Callable[[Fleet], Traffic | None]  # None for a fleet with no router
    metrics: Metrics
    drainer: Drainer
    clock: Callable[[], float]
    outside: Outside
