"""What happens between commits. Each fact is stored beside the state until a tick folds it in."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from trimtab.model.machine import Machine, Refusal


@dataclass(frozen=True, slots=True)
class Launched:
    at: float
    token: str
    machines: tuple[Machine, ...]  # may be fewer than were asked for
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
    """The wait is over and the stop comes next."""

    at: float
    replica: str
    cut: int | None  # None: the deadline passed with no reading
    kind: Literal["drain_ended"] = "drain_ended"


@dataclass(frozen=True, slots=True)
class DrainDied:
    at: float
    replica: str
    attempt: int
    kind: Literal["drain_died"] = "drain_died"


@dataclass(frozen=True, slots=True)
class ActionFailed:
    at: float
    action: str
    message: str
    replica: str = ""
    kind: Literal["action_failed"] = "action_failed"


@dataclass(frozen=True, slots=True)
class CallOffSettled:
    at: float
    replica: str
    started_at: float  # of the drain
    won: bool  # False: the stop came first
    kind: Literal["call_off_settled"] = "call_off_settled"


@dataclass(frozen=True, slots=True)
class Steered:
    at: float
    count: int
    protected: tuple[str, ...]  # members whose scale-in protection is ours to release
    kind: Literal["steered"] = "steered"


@dataclass(frozen=True, slots=True)
class Notice:
    """Word that a replica is about to end, that EC2 thinks it may, or that an operator wants it drained."""

    at: float
    replica: str
    what: Literal["interruption", "rebalance", "stopping", "operator"]
    detail: str = ""
    kind: Literal["notice"] = "notice"


@dataclass(frozen=True, slots=True)
class Woken:
    at: float
    by: str
    kind: Literal["woken"] = "woken"


@dataclass(frozen=True, slots=True)
class TickFailed:
    """Only a tick that succeeds folds these in, so those in the store are the failures in a row."""

    at: float
    message: str
    kind: Literal["tick_failed"] = "tick_failed"


LaunchFact = Launched | LaunchRefused
DrainFact = DrainEnded | DrainDied | CallOffSettled
Fact = Annotated[
    LaunchFact | DrainFact | Steered | Notice | Woken | ActionFailed | TickFailed, Field(discriminator="kind")
]
