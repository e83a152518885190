"""The unit that the sizing stages count in."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

from trimtab.model.config.signals import Signal
from trimtab.model.state import Points, Sizing
from trimtab.policy.capacity.exact import exact
from trimtab.policy.reasons import figure


@dataclass(frozen=True, slots=True)
class Scale:
    """The unit of capacity, and the fleet's sizes and limits in that unit. By default a unit is one replica."""

    share: Fraction = Fraction(1)  # one unit, as a share of a signal's per-replica target
    unit: float = 0.0  # one unit, in the first signal's terms; 0 if no pool has a capacity
    mixed: bool = False  # replicas differ in size, so a unit is not a replica
    smallest: int = 1  # the smallest and largest size among the offers that can be launched
    largest: int = 1
    spare: int = 1  # the size of a replica in the buffer
    reach: int | None = None  # the most capacity that `max` and the pools' own bounds allow
    affordable: int | None = None  # the most capacity that the cost cap allows

    def per_unit(self, signal: Signal) -> Fraction:
        return exact(signal.per_replica) if self is PLAIN else exact(signal.per_replica) * self.share

    def say(self, units: int) -> str:
        return f"a capacity of {figure(units * self.unit)}" if self.mixed else str(units)

    def wants(self, signal: Signal, units: int) -> str:
        each = "" if self.mixed else f"at {figure(signal.per_replica * self.share)} each "
        return f"{each}wants {self.say(units)}"


PLAIN = Scale()


def rescaled(memory: Sizing, ratio: Fraction) -> Sizing:
    """Convert the stored sizing counts to a new unit, of which `ratio` make one of the old."""
    if ratio == 1:
        return memory

    def units(count: int) -> int:
        return math.ceil(count * ratio)

    def points(old: Points) -> Points:
        return tuple((at, units(count)) for at, count in old)

    history = memory.history
    return replace(
        memory,
        target=None if memory.target is None else units(memory.target),
        history=history and replace(history, highs=points(history.highs), lows=points(history.lows)),
        changes=points(memory.changes),
        silence_ceiling=None,
        served=points(memory.served),
        saturation=replace(memory.saturation, slots=float(memory.saturation.slots / ratio)),
        buffer=units(memory.buffer),
        learned={
            key: replace(each, wanted=units(each.wanted), removal=None)
            for key, each in memory.learned.items()
        },
    )
