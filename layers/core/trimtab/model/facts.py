"""Facts: events that are recorded between ticks. Each is stored beside the state until a tick applies it."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PlainSerializer

from trimtab.model.machine import Machine, Refusal

# A client of the first release deletes a fact that it cannot read. A machine that was just launched needs none of the
# fields that were added since, so they are not stored.
_NewMachine = Annotated[Machine, PlainSerializer(lambda machine: machine[:9])]


@dataclass(frozen=True, slots=True)
class Launched:
    at: float
    token: str
    machines: tuple[_NewMachine, ...]  # may be fewer than were asked for
    kind: Literal["launched"] = "launched"


@dataclass(frozen=True, slots=True)
class LaunchRefused:
    at: float
    token: str
    attempt: int
    refusal: Refusal
    code: str
    message: str
    kind: Literal["launch_refused"] = "launch_refused"


@dataclass(frozen=True, slots=True)
class DrainEnded:
    """A drain has finished waiting, and will stop its replica next."""

    at: float
    replica: str
    cut: int | None  # requests still in flight; None if the deadline passed with no reading
    kind: Literal["drain_ended"] = "drain_ended"


@dataclass(frozen=True, slots=True)
class DrainDied:
    """A drain's execution has ended while the state still shows the replica as draining."""

    at: float
    replica: str
    attempt: int
    kind: Literal["drain_died"] = "drain_died"


@dataclass(frozen=True, slots=True)
class DrainsRunning:
    """The execution of these replicas' drains has been started, or was found running."""

    at: float
    replicas: tuple[str, ...]
    started_at: float  # of the drains
    attempt: int
    kind: Literal["drains_running"] = "drains_running"


@dataclass(frozen=True, slots=True)
class Throttled:
    """An action was not carried out, because of AWS's rate limits or the stack's share of them."""

    at: float
    action: str
    message: str
    tokens: tuple[str, ...] = ()  # of the launches that were not made
    kind: Literal["throttled"] = "throttled"


@dataclass(frozen=True, slots=True)
class ActionFailed:
    at: float
    action: str
    message: str
    replica: str = ""
    kind: Literal["action_failed"] = "action_failed"


@dataclass(frozen=True, slots=True)
class CallOffSettled:
    """The result of an attempt to cancel a drain."""

    at: float
    replica: str
    started_at: float  # of the drain
    won: bool  # True if the drain was cancelled, False if its stop was decided first
    kind: Literal["call_off_settled"] = "call_off_settled"


@dataclass(frozen=True, slots=True)
class Steered:
    """A group's count was set."""

    at: float
    count: int
    protected: tuple[str, ...]  # replicas whose scale-in protection trimtab set, and must release
    kind: Literal["steered"] = "steered"


@dataclass(frozen=True, slots=True)
class Notice:
    """A warning that a replica is about to end or, by EC2's advice, may end; or an operator's request to drain it."""

    at: float
    replica: str
    what: Literal["interruption", "rebalance", "stopping", "operator"]
    detail: str = ""
    kind: Literal["notice"] = "notice"


@dataclass(frozen=True, slots=True)
class Woken:
    """An alarm or a command asked for the fleet to be woken from zero."""

    at: float
    by: str
    kind: Literal["woken"] = "woken"


@dataclass(frozen=True, slots=True)
class TickFailed:
    """A tick failed. Only a successful tick applies these facts, so the unapplied ones count consecutive failures."""

    at: float
    message: str
    kind: Literal["tick_failed"] = "tick_failed"


LaunchFact = Launched | LaunchRefused
DrainFact = DrainEnded | DrainDied | DrainsRunning | CallOffSettled
Fact = Annotated[
    LaunchFact | DrainFact | Steered | Notice | Woken | Throttled | ActionFailed | TickFailed,
    Field(discriminator="kind"),
]
