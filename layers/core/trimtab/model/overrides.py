"""An operator's temporary pins and pauses. They are stored with the spec, and `apply` leaves them in place."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Pin:
    count: int
    until: float
    who: str = ""
    why: str = ""


@dataclass(frozen=True, slots=True)
class Pause:
    scope: Literal["all", "scale_in"]
    until: float
    who: str = ""
    why: str = ""


@dataclass(frozen=True, slots=True)
class Overrides:
    pin: Pin | None = None
    pause: Pause | None = None

    def at(self, now: float) -> "Overrides":
        """Return the overrides that have not expired by `now`."""
        if not self.pin and not self.pause:
            return self
        return Overrides(
            self.pin if self.pin and now < self.pin.until else None,
            self.pause if self.pause and now < self.pause.until else None,
        )


def signed(override: Pin | Pause) -> str:
    """Return " by WHO (WHY)" to append to a message, leaving out any part that is empty."""
    return (f" by {override.who}" if override.who else "") + (f" ({override.why})" if override.why else "")
