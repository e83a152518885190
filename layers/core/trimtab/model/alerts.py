"""What ticks remember of a fleet's troubles, so that each is announced once."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Trouble:
    since: float
    announced: bool = False
    gone_since: float | None = None


Troubles = Mapping[str, Trouble]  # by the name of the trouble
