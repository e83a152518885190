"""The ports: the interfaces through which the control loop reaches the outside world.

The AWS adapters and the simulator's fakes implement them, and both pass the same contract tests.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, Protocol, runtime_checkable

from trimtab.model.alerts import Troubles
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
from trimtab.model.reservation import Reservation
from trimtab.model.spec import Spec
from trimtab.model.state import State


class PortError(Exception):
    """A call failed, and may or may not have taken effect. The message is suitable to show to a user.

    Do not rename this class: `infra/drain.asl.json` matches the error by its name.
    """


class ThrottledError(PortError):
    """A rate limit turned the call away, so it had no effect. The limit is AWS's, or the stack's share of AWS's."""


@contextmanager
def after_a_change() -> Iterator[None]:
    """For a call that follows one that took effect. If it is throttled, the whole cannot be said to have had none."""
    try:
        yield
    except ThrottledError as error:
        raise PortError(str(error)) from error


class LaunchRefusedError(PortError):
    """AWS refused the launch, so this call created nothing. Throttling and time-outs are no refusals."""

    def __init__(self, refusal: Refusal, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.refusal, self.code, self.message = refusal, code, message


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One consistent read of what is stored for a fleet."""

    spec: Spec
    state: State | None  # None if missing or corrupt
    version: int  # of the state item; 0 if there is none
    facts: Mapping[str, Fact]
    demand: Posted | None = None
    troubles: Troubles = field(default_factory=dict)  # as alerts have followed them

    def unread_facts(self) -> list[Fact]:
        """Return the facts that no committed tick has applied yet."""
        folded = self.state.folded if self.state else ()
        return [fact for name, fact in self.facts.items() if name not in folded]


class Revision(NamedTuple):
    spec: Spec
    # When this spec was replaced or, if its fleet was removed, when the fleet last ticked. Infinite for the current
    # spec.
    until: float


class Verdict(StrEnum):
    """How a drain ends: its replica is stopped, or the drain is called off."""

    STOP = "stop"
    CALL_OFF = "call_off"


class Store(Protocol):
    def fleets(self) -> Mapping[str, float]:
        """Return each fleet's tick interval, by the fleet's name."""

    def load(self, fleet: str) -> Snapshot | None:
        """Read a fleet consistently, or return None if there is no such fleet.

        Raises NewerFormatError if a later version of trimtab wrote the data.
        """

    def put_spec(self, spec: Spec) -> bool:
        """Store the spec only if it is the next revision, and return whether it was stored.

        Revision 1 is stored together with an empty State, in one write.
        """

    def remove(self, fleet: str, revision: int | None = None) -> None:
        """Forget the spec, state and facts. The decision log is left to expire.

        With `revision`, do nothing unless the spec is still at it, so that a later `apply` survives.
        """

    def commit(self, fleet: str, version: int, state: State, record: Record) -> bool:
        """Write the state and the record together, and return whether they were written.

        Neither is written unless the fleet exists and its state is still at `version`. A record with no action may
        be left behind by a commit that was cut short, but a state is never stored without its record.
        """

    def records(self, fleet: str, since: float, until: float, limit: int | None = None) -> Sequence[Record]:
        """The decision log between two times, both included, newest first."""

    def digests(self, fleet: str, since: float, until: float) -> Iterator[Digest]:
        """Yield a summary of each record between two times, oldest first. The log is read lazily."""

    def revisions(self, fleet: str, revision: int) -> Sequence[Revision]:
        """Return each spec that had this revision number. A spec is kept as long as the decisions that used it.

        There are several if the fleet was removed and created again.
        """

    def put_demand(self, fleet: str, posted: Posted) -> None:
        """Replace the fleet's demand. `load` returns it, expired or not."""

    def add_fact(self, fleet: str, fact: Fact) -> None: ...

    def drop_facts(self, fleet: str, ids: Collection[str]) -> None: ...

    def settle(self, order: DrainOrder, verdict: Verdict) -> Verdict:
        """Propose a verdict on a drain, and return the verdict that applies.

        The first verdict proposed is final, across all attempts of the drain.
        """


class Compute(Protocol):
    """One fleet's machines."""

    def listing(self) -> Listing:
        """List the fleet's machines, including recently terminated ones. The list may lag, but is never partial."""

    def find(self, machine_id: str) -> Machine | None:
        """Return the machine, or None if AWS does not list it or it does not belong to the fleet."""

    def stop(self, machine_id: str) -> None:
        """Terminate the machine. This is safe to repeat, and raises if the machine is unknown or not the fleet's.

        For a group whose `keeps_leavers` is False this does nothing, because `steer` is what stops its machines.
        """


@runtime_checkable
class BatchCompute(Compute, Protocol):
    """Compute that can find or stop up to 100 machines with about as few calls as one."""

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        """Return, by ID, the machines that `find` would return."""

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        """Do what `stop` does to each machine, and return its errors by ID. One error does not hold up the others."""


@runtime_checkable
class OwnedCompute(Compute, Protocol):
    """Compute where trimtab launches and stops each replica: EC2 instances, or standalone ECS tasks."""

    def launch(self, launch: Launch) -> Sequence[Machine]:
        """Launch between one and `launch.count` tagged machines. Repeating a token returns the same machines.

        With `launch.instance`, start that parked instance instead, and only then take off its mark. So a listing that
        shows it stopped and unmarked means that the start has failed.
        """


@runtime_checkable
class InstanceCompute(OwnedCompute, Protocol):
    """EC2 instances, which can be stopped and started, and can run in capacity reservations."""

    def park(self, machine_id: str) -> None:
        """Mark the instance as parked, and then stop it. This is safe to repeat, and raises as `stop` does.

        An instance that is not running is left as it is, so one that someone else has stopped never gets the mark.
        """

    def reservations(self, also: Collection[str]) -> Sequence[Reservation]:
        """Describe the reservations that the fleet's pools name, and those in `also`. Unknown ones are left out."""


@runtime_checkable
class GroupCompute(Compute, Protocol):
    """An ECS service or Auto Scaling group. AWS launches; trimtab sets the count and chooses which replicas go."""

    def steer(self, steering: Steering) -> Sequence[str]:
        """Set the count so that the replicas in `steering.leaving` go and no others do, or raise. Safe to repeat.

        Replicas in `steering.staying` that were withdrawn are brought back, where the group allows it. Returns the
        replicas whose scale-in protection trimtab now holds. If none is leaving, trimtab releases all that it holds.
        """


@runtime_checkable
class ProtectingCompute(Compute, Protocol):
    """Compute whose listing leaves scale-in protection out, because reading it takes further calls."""

    def scale_in_protected(self, ids: Collection[str], held: Collection[str]) -> frozenset[str]:
        """Return those of `ids` that have protection other than the protection that trimtab has `held`."""


class Traffic(Protocol):
    """One fleet's router. `register` and `deregister` are safe to repeat."""

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        """Return the status of each of `targets` that the router knows, by replica ID."""

    def register(self, targets: Sequence[Target]) -> None: ...

    def deregister(self, targets: Sequence[Target]) -> None: ...


@runtime_checkable
class WeightedTraffic(Traffic, Protocol):
    """A router that has one target group per pool, behind one listener."""

    def weights(self) -> Mapping[str, int]:
        """Return the listener's weights, by pool."""

    def weigh(self, weights: Mapping[str, int]) -> None: ...


@runtime_checkable
class LaggingTraffic(Traffic, Protocol):
    """A router that may go on sending new requests to a target after it reports the target as deregistered."""

    def lag_s(self) -> float:
        """Return how long that may last."""


class Copies(NamedTuple):
    """What the copies of a router that answered say between them."""

    # A replica is here if any copy lists it. It is healthy if any copy finds it healthy.
    routes: Mapping[str, Route]
    partly_routed: tuple[str, ...] = ()  # the replicas in `routes` that some copy does not list
    problem: str = ""  # which copies did not answer, and why


@runtime_checkable
class ReplicatedTraffic(Traffic, Protocol):
    """A router that runs as several copies, each with its own list of replicas.

    `register` and `deregister` change every copy that answers, and then raise if any did not. `routes` raises unless
    every copy answers, since a silent copy may still be sending requests.
    """

    def copies(self, targets: Sequence[Target]) -> Copies:
        """Ask every copy about `targets`. Raises only if no copy answers."""


class Metrics(Protocol):
    def survey(self, endpoint: Endpoint, targets: Sequence[Target], scrapes: Sequence[Scrape]) -> Survey:
        """Check each target's health and take each reading. A faulty replica affects only its own results."""


class Outside(Protocol):
    """The sources of load and demand that are not the fleet's own replicas."""

    def total(self, source: Total) -> Reading:
        """Read a fleet-wide total. An empty, stale or ambiguous answer gives a Reading with a problem and no value."""

    def demand(self, url: str) -> Demand:
        """Fetch demand from a scheduler's URL. Raises PortError if it cannot be fetched or parsed."""


class Drainer(Protocol):
    def ensure(self, order: DrainOrder) -> bool:
        """Start the drain's execution unless it already exists. Return False if it exists and has ended."""


class Priority(StrEnum):
    """A change's place in line for the stack's share of AWS's rates. Listings come before both, and never wait."""

    FIRST = "first"  # growth, and the removal of a replica that is broken or about to be lost
    LATER = "later"


@dataclass(frozen=True, slots=True)
class Ports:
    store: Store
    compute: Callable[[Spec], Compute]
    traffic: Callable[[Fleet], Traffic | None]  # None for a fleet with no router
    metrics: Metrics
    drainer: Drainer
    clock: Callable[[], float]
    outside: Outside
    # The calls made in its context are one change, which may raise ThrottledError before it has changed anything.
    paced: Callable[[Priority], AbstractContextManager[object]] = nullcontext
