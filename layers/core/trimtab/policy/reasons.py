"""The reasons that the stages of one decision leave behind."""

from collections.abc import Sequence

from trimtab.model.decision import Reason

MOST_NAMED = 5


class Trail:
    def __init__(self) -> None:
        self.reasons: list[Reason] = []

    def note(self, stage: str, code: str, text: str, **numbers: float) -> None:
        self.reasons.append(Reason(stage, code, text, numbers))

    def note_replicas(self, stage: str, code: str, text: str, ids: Sequence[str]) -> None:
        """One reason for all the replicas that the same thing happened to, if there are any."""
        if ids:
            self.note(stage, code, f"{text}: {some(ids)}", count=len(ids))


def some(names: Sequence[str]) -> str:
    """A list short enough to store at every tick, however large the fleet."""
    rest = len(names) - MOST_NAMED
    return ", ".join(names[:MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
