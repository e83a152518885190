"""What the state machine passes from one step of a drain to the next."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.model.decision import DrainOrder


class Step(StrEnum):
    DEREGISTER = "deregister"
    POLL = "poll"
    STOP = "stop"
    CONFIRM = "confirm"
    DONE = "done"


@dataclass(frozen=True, slots=True)
class Progress:
    """The input and output of every step of an execution.

    Executions keep running across an upgrade, so the next release must be able to read these fields.
    """

    order: DrainOrder
    step: Step = Step.DEREGISTER
    wait_s: int = 0  # the wait before `step`, in whole seconds as a Wait state requires
    cut: int | None = 0  # requests in flight at the last poll, which a stop would cut off; None if unknown
    stops: int = 0
    outcome: str = ""
    polled: bool = False  # `cut` comes from a poll that this execution made
    # The earliest deadline, if the replica got requests for longer than the tick could know.
    not_before: float = 0.0
    extended: bool = False  # the replica was found back in routing, and the timeout has begun again
    tokens: float | None = None  # the engine's progress counter at the last poll, if that read no requests
    # Each replica's own progress, if the execution drains a batch. `step` and `wait_s` are then the earliest's.
    members: tuple["Progress", ...] = ()
    due_at: float = 0.0  # of a member: when its wait ends

    def then(self, step: Step, wait_s: float = 0) -> "Progress":
        return replace(self, step=step, wait_s=max(0, math.ceil(wait_s)))

    def end(self, outcome: str) -> "Progress":
        return replace(self, step=Step.DONE, wait_s=0, outcome=outcome)
