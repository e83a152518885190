"""What a tick decided: its reasons, its actions, and its entry in the decision log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from trimtab.model.machine import Launch, Steering, Target
from trimtab.model.observation import Observation
from trimtab.model.state import State

INPUTS_DROPPED = "inputs_dropped"  # the reason code on a record that was too large to keep its inputs


@dataclass(frozen=True, slots=True)
class Reason:
    stage: str
    code: str  # programs read `stage` and `code`, so do not change their values
    text: str
    numbers: Mapping[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class DrainOrder:
    """Identifies one Step Functions execution of one drain. The execution reads everything else from the state."""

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
    """Set the listener's weight for each pool's target group."""

    weights: Mapping[str, int]  # by pool
    kind: Literal["weigh"] = "weigh"


@dataclass(frozen=True, slots=True)
class RunDrain:
    order: DrainOrder
    kind: Literal["drain"] = "drain"


@dataclass(frozen=True, slots=True)
class Stop:
    """Stop a draining replica from the tick itself, because its drain is overdue or an earlier stop had no effect."""

    order: DrainOrder
    kind: Literal["stop"] = "stop"


@dataclass(frozen=True, slots=True)
class CallOff:
    """Cancel a drain, unless its stop has already been decided."""

    order: DrainOrder
    kind: Literal["call_off"] = "call_off"


@dataclass(frozen=True, slots=True)
class Discard:
    """Terminate an instance of the warm pool."""

    instance: str
    kind: Literal["discard"] = "discard"


@dataclass(frozen=True, slots=True)
class Steer:
    """Set a group's count, and choose which of its replicas leave."""

    steering: Steering
    kind: Literal["steer"] = "steer"


@dataclass(frozen=True, slots=True)
class Forget:
    """Remove a retiring fleet from the store, once it has no replica left that trimtab may drain."""

    kind: Literal["forget"] = "forget"


Action = Annotated[
    StartMachines | Register | Deregister | Weigh | RunDrain | Stop | CallOff | Discard | Steer | Forget,
    Field(discriminator="kind"),
]


@dataclass(frozen=True, slots=True)
class Decision:
    state: State
    wanted: int
    target: int
    summary: str  # the text of the reasons that best explain the target
    reasons: tuple[Reason, ...]
    actions: tuple[Action, ...]


@dataclass(frozen=True, slots=True)
class Record:
    """An entry in the decision log. It holds enough to explain a tick, and to replay its decision."""

    trigger: str
    revision: int
    before: State | None  # the state that the tick started from; None if it was lost and could not be rebuilt
    observation: Observation
    wanted: int
    target: int
    summary: str
    reasons: tuple[Reason, ...]
    actions: tuple[Action, ...]
    duration_s: float = 0.0  # from the start of the tick to its commit
