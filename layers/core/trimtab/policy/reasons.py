"""The reasons that the stages record to explain a decision."""

from collections.abc import Sequence
from enum import StrEnum

from trimtab.model.decision import Reason
from trimtab.model.machine import Refusal

MOST_NAMED = 5


class Code(StrEnum):
    """The reason codes that other code reads back. They are stored, so their values must not change."""

    ACTION_FAILED = "action_failed"
    ADOPTED = "adopted"
    ALLOWANCE = "allowance"
    BACKING_OFF = "backing_off"
    BLOCK_ENDING = "block_ending"
    BOOTED = "booted"
    CAPACITY = "learned_capacity"
    COST_CAP = "cost_cap"
    COVER = "cover"
    CUT = "cut"
    DISCARD = "discard"
    DOUBT = "doubt"
    DOWN_WINDOW = "down_window"
    DRAIN_DEADLINE = "drain_deadline"
    HALTED = "halted"
    IDLE = "idle"
    INTERRUPTION = "interruption"
    LAUNCH = "launch"
    LAUNCH_LIMIT = "launch_limit"
    LAUNCH_TIMED_OUT = "launch_timed_out"
    LOST = "lost"
    MAX = "max"
    NO_ROOM = "no_room"
    OUT_OF_REACH = "out_of_reach"
    OVERLOADED = "overloaded"
    OVERWRITTEN = "overwritten"
    PARKED = "parked"
    PENDING = "pending"
    PROBE_FAILED = "probe_failed"
    RESERVATIONS_UNREAD = "reservations_unread"
    RESIZE_STARTED = "resize_started"
    ROLLING = "rolling"
    ROUTING_FAILED = "routing_failed"
    SCARCE = "scarce"
    SECOND_WRITER = "second_writer"
    SETTLING = "settling"
    SHORT = "short"
    SILENT = "silent"
    START_FAILED = "start_failed"
    SWAP = "swap"
    THROTTLED = "throttled"
    TICKS_FAILED = "ticks_failed"
    TPOT = "tpot"
    TTFT = "ttft"
    WOKEN = "woken"


def launch_refused(refusal: Refusal) -> str:
    """The code for a launch that AWS refused."""
    return f"launch_refused_{refusal}"


class Trail:
    """The list of reasons for one decision, in the order in which the stages added them."""

    def __init__(self) -> None:
        self.reasons: list[Reason] = []

    def note(self, stage: str, code: str, text: str, **numbers: float) -> None:
        self.reasons.append(Reason(stage, str(code), text, numbers))

    def note_replicas(self, stage: str, code: str, text: str, ids: Sequence[str]) -> None:
        """Add one reason that names the replicas in `ids`. Add nothing if `ids` is empty."""
        if ids:
            self.note(stage, code, f"{text}: {some(ids)}", count=len(ids))


def some(names: Sequence[str], separator: str = ", ") -> str:
    """Join the first few names and count the rest, so that the text stays small however large the fleet is."""
    rest = len(names) - MOST_NAMED
    return separator.join(names[:MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
