"""What a tick concluded, and why."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from trimtab.model.machine import Launch, Steering, Target
from trimtab.model.observation import Observation
from trimtab.model.state import State


@dataclass(frozen=True, slots=True)
class Reason:
    stage: str
    code: str  # stable, for programs
    text: str
    numbers: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class DrainOrder:
    """Names one execution of one drain. Everything else is read from the state."""

    fleet: str
    replica: str
    started_at: float
    attempt: int = 0


@dataclass(frozen=True, slots=True)
class StartMachines:
    launch: Launch
    kind: Literal["launch"] = "launch"


@dataclass(frozen=True, slots=True)
class Register:
    targets: tuple[Target, ...]
    kind: Literal["register"] = "register"


@dataclass(frozen=True, slots=True)
class Deregister:
    targets: tuple[Target, ...]
    kind: Literal["deregister"] = "deregister"


@dataclass(frozen=True, slots=True)
class Weigh:
    weights: Mapping[str, int]  # by pool
    kind: Literal["weigh"] = "weigh"


@dataclass(frozen=True, slots=True)
class RunDrain:
    order: DrainOrder
    kind: Literal["drain"] = "drain"


@dataclass(frozen=True, slots=True)
class Stop:
    """The tick itself finishes a drain that is overdue, or whose stop has not taken."""

    order: DrainOrder
    kind: Literal["stop"] = "stop"


@dataclass(frozen=True, slots=True)
class CallOff:
    order: DrainOrder
    kind: Literal["call_off"] = "call_off"


@dataclass(frozen=True, slots=True)
class Steer:
    steering: Steering
    kind: Literal["steer"] = "steer"


@dataclass(frozen=True, slots=True)
class Forget:
    """The last replica of a retiring fleet has gone."""

    kind: Literal["forget"] = "forget"


Action = Annotated[
    StartMachines | Register | Deregister | Weigh | RunDrain | Stop | CallOff | Steer | Forget,
    Field(discriminator="kind"),
]


@dataclass(frozen=True, slots=True)
class Decision:
    state: State
    wanted: int
    target: int
    summary: str  # the one reason that best explains the target
    reasons: tuple[Reason, ...]
    actions: tuple[Action, ...]


@dataclass(frozen=True, slots=True)
class Record:
    """An entry in the decision log: enough to explain a tick, and to decide it again."""

    trigger: str
    revision: int
    before: State | None  # None if the state had been lost
    observation: Observation
    wanted: int
    target: int
    summary: str
    reasons: tuple[Reason, ...]
    actions: tuple[Action, ...]
    duration_s: float = 0.0  # from the start of the tick to its commit
