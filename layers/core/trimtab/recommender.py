"""The tick's sizing stages, for use from Python. Their state is kept in memory, in the Recommender."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from trimtab.files.fleet_file import parse_fleet
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Scrape
from trimtab.model.decision import Reason
from trimtab.model.observation import Reading, usable
from trimtab.model.state import Sizing
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.stage import size
from trimtab.policy.sizing.throughput import Flow, measure_flow

Readings = Sequence[float | None]


@dataclass(frozen=True, slots=True)
class Answer:
    wanted: int  # this tick's need, before windows, rate limits, buffer and bounds
    target: int  # the count to run
    reasons: tuple[Reason, ...]


class Recommender:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._memory = Sizing()
        self._meters: dict[str, dict[str, Reading]] = {}

    @classmethod
    def from_yaml(cls, text: str) -> Self:
        return cls(parse_fleet(text))

    def observe(
        self,
        time: float,
        readings: Readings,
        starting: int = 0,
        waiting: float | None = None,
        finished: float | None = None,
        signals: Mapping[str, Readings | float | None] | None = None,
    ) -> Answer:
        """Take one tick's readings, and return the number of replicas to run.

        `readings` is for the fleet's first signal. It has one value per serving replica, or None where the scrape
        failed. `waiting` is the queued part of their sum, and `finished` is the number of requests that ended since
        the last call.

        `signals` gives the other signals by their keys: a list for a scrape, or one total for a PromQL or CloudWatch
        signal. A signal that is left out is treated as unreadable.
        """
        if not math.isfinite(time) or starting < 0:
            raise ValueError(f"time must be finite and starting at least 0, not {time} and {starting}")
        by_replica, totals = self._sort(readings, waiting, signals or {})
        flows = {scrape.key: self._flow(scrape, by_replica, time, finished) for scrape in self.fleet.scrapes}
        serving = len(readings)
        view = View(
            now=time,
            current=serving + starting,
            serving=serving,
            coming=starting,
            boot_s=self.fleet.boot_time,
            readings=by_replica,
            flows=flows,
            totals=totals,
        )
        trail = Trail()
        sized = size(self.fleet, self._memory, view, trail)
        self._memory, self._meters = sized.memory, by_replica
        return Answer(sized.wanted, sized.target, tuple(trail.reasons))

    def wake(self, time: float) -> None:
        """Make the next call to `observe` bring the fleet back from zero."""
        self._memory = replace(self._memory, active_at=time)

    def _sort(
        self, readings: Readings, waiting: float | None, signals: Mapping[str, Readings | float | None]
    ) -> tuple[dict[str, dict[str, Reading]], dict[str, Reading]]:
        """Split the caller's values into per-replica readings and fleet-wide totals, each by its source's key."""
        sources = {signal.key: signal.source for signal in self.fleet.signals}
        if unknown := signals.keys() - sources.keys():
            raise ValueError(
                f"no such signal: {', '.join(sorted(unknown))}; the fleet has {', '.join(sources)}"
            )
        by_replica, totals = {}, {}
        for key, given in {self.fleet.signals[0].key: readings, **signals}.items():
            values = given if isinstance(given, Sequence) else [given]
            if isinstance(source := sources[key], Scrape):
                by_replica[source.key] = _named(values, waiting if given is readings else None)
            else:
                totals[source.key] = Reading(_sum(values), "not given")
        for scrape in self.fleet.scrapes:
            if scrape.key not in by_replica:
                by_replica[scrape.key] = _named([None] * len(readings))
        return by_replica, totals

    def _flow(
        self, scrape: Scrape, by_replica: dict[str, dict[str, Reading]], time: float, finished: float | None
    ) -> Flow | None:
        before, after = self._meters.get(scrape.key), by_replica[scrape.key]
        if before is None or self._memory.history is None:
            return None
        elapsed_s = time - self._memory.history.at
        if finished is not None and scrape.key == self.fleet.signals[0].source.key:
            # `finished` is a count for the whole fleet, so treat the fleet as a single replica.
            before = {"all": Reading(_sum([each.value for each in before.values()]), finished=0.0)}
            after = {"all": Reading(_sum([each.value for each in after.values()]), finished=finished)}
            return measure_flow(before, after, ["all"], elapsed_s)
        if scrape.key not in self.fleet.counters:
            return None
        return measure_flow(before, after, list(before.keys() & after.keys()), elapsed_s, counter=True)


def _named(readings: Readings, waiting: float | None = None) -> dict[str, Reading]:
    """Turn values into Readings under placeholder replica IDs, dividing `waiting` in proportion to their load."""
    total = sum(value for value in readings if value is not None and usable(value))
    share = None if waiting is None else waiting / total if total else 0.0
    return {
        f"#{n}": Reading(None, "silent")
        if value is None
        else Reading(value, "", None if share is None else share * value)
        for n, value in enumerate(readings)
    }


def _sum(values: Readings) -> float | None:
    """Sum the values, counting each missing one as the average of the rest. None if more than half are missing."""
    known = [value for value in values if value is not None and usable(value)]
    return math.fsum(known) * len(values) / len(known) if known and 2 * len(known) >= len(values) else None
