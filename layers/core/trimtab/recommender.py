"""The tick's sizing stages, for use from Python. Their state is kept in memory, in the Recommender."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from trimtab.files.fleet_file import parse_fleet
from trimtab.metrics.readings import read_page
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Scrape
from trimtab.model.decision import Reason
from trimtab.model.observation import Reading, meters_in, usable
from trimtab.model.state import Sizing
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.inputs import View, worked_unseen
from trimtab.policy.sizing.stage import size
from trimtab.policy.sizing.throughput import Flow, measure_flow

Readings = Sequence[float | None]
ByReplica = dict[str, dict[str, Reading]]  # by scrape key, and then by replica ID

SILENT = Reading(None, "silent")


@dataclass(frozen=True, slots=True)
class Answer:
    wanted: int  # this tick's need, before windows, rate limits, buffer and bounds
    target: int  # the count to run
    reasons: tuple[Reason, ...]


class Recommender:
    def __init__(self, fleet: Fleet) -> None:
        self.fleet = fleet
        self._memory = Sizing()
        self._meters: ByReplica = {}
        self._serving: frozenset[str] | None = None  # the IDs in the last call to `observe_pages`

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
        if any(signal.objective and signal.objective.is_latency for signal in self.fleet.signals):
            raise ValueError(
                "a latency objective learns from each engine's counters and histograms, which readings lack; "
                "call observe_pages with the replicas' metrics pages"
            )
        by_replica, totals = self._sort(readings, waiting, signals or {})
        view = self._view(time, len(readings), starting, by_replica, totals)
        flows = {scrape.key: self._flow(scrape, view, finished) for scrape in self.fleet.scrapes}
        return self._answer(replace(view, flows=flows), by_replica)

    def observe_pages(
        self,
        time: float,
        pages: Mapping[str, str | bytes | None],
        starting: int = 0,
        signals: Mapping[str, float | None] | None = None,
    ) -> Answer:
        """Take one tick's metrics pages, read them as a tick does, and return the number of replicas to run.

        `pages` has each serving replica's page by the replica's ID, or None where the scrape failed. An ID must stay
        the same from call to call. `signals` gives the total of each PromQL or CloudWatch signal, by its key.
        """
        by_replica, totals = self._read(pages), self._totals(signals or {})
        view = self._view(time, len(pages), starting, by_replica, totals)
        # A replica that has just joined got requests for only a part of the time since the last call.
        counted = pages.keys() if self._serving is None else pages.keys() & self._serving
        flows = {
            key: measure_flow(
                view.before.get(key, {}), by_replica[key], counted, view.elapsed_s, key in self.fleet.counters
            )
            for key in self.fleet.metered
        }
        joined, worked = len(pages) - len(counted), worked_unseen(self.fleet, view.before, by_replica)
        self._serving = frozenset(pages)
        view = replace(view, flows=flows, coming=starting + joined, unmeasured=joined, worked=worked)
        return self._answer(view, meters_in(by_replica, self.fleet.metered))

    def wake(self, time: float) -> None:
        """Make the next observation bring the fleet back from zero."""
        self._memory = replace(self._memory, active_at=time)

    def _view(
        self, time: float, serving: int, starting: int, readings: ByReplica, totals: dict[str, Reading]
    ) -> View:
        if not math.isfinite(time) or starting < 0:
            raise ValueError(f"time must be finite and starting at least 0, not {time} and {starting}")
        return View(
            now=time,
            current=serving + starting,
            serving=serving,
            coming=starting,
            boot_s=self.fleet.boot_time,
            readings=readings,
            totals=totals,
            before=self._meters,
            elapsed_s=time - self._memory.history.at if self._memory.history else 0.0,
        )

    def _answer(self, view: View, meters: ByReplica) -> Answer:
        trail = Trail()
        sized = size(self.fleet, self._memory, view, trail)
        self._memory, self._meters = sized.memory, meters
        return Answer(sized.wanted, sized.target, tuple(trail.reasons))

    def _read(self, pages: Mapping[str, str | bytes | None]) -> ByReplica:
        if not isinstance(pages, Mapping) or not all(
            isinstance(page, str | bytes | None) for page in pages.values()
        ):
            raise TypeError("pages must map each replica's ID to the text of its metrics page, or to None")
        scrapes = self.fleet.scrapes
        by_replica = {scrape.key: dict.fromkeys(pages, SILENT) for scrape in scrapes}
        for name, page in pages.items():
            if page is not None and scrapes:
                body = page.encode(errors="replace") if isinstance(page, str) else page
                for key, reading in read_page(body, scrapes).items():
                    by_replica[key][name] = reading
        return by_replica

    def _totals(self, signals: Mapping[str, float | None]) -> dict[str, Reading]:
        outside = [source.key for source in self.fleet.totals]
        if unknown := signals.keys() - outside:
            raise ValueError(
                f"no such PromQL or CloudWatch signal: {', '.join(sorted(unknown))}; "
                f"the fleet has {', '.join(outside) or 'none'}, and its scrapes are read from the pages"
            )
        return {key: Reading(_sum([total]), "not given") for key, total in signals.items()}

    def _sort(
        self, readings: Readings, waiting: float | None, signals: Mapping[str, Readings | float | None]
    ) -> tuple[ByReplica, dict[str, Reading]]:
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

    def _flow(self, scrape: Scrape, view: View, finished: float | None) -> Flow | None:
        before, after, elapsed_s = view.before.get(scrape.key), view.readings[scrape.key], view.elapsed_s
        if before is None:
            return None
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
        f"#{n}": SILENT if value is None else Reading(value, "", None if share is None else share * value)
        for n, value in enumerate(readings)
    }


def _sum(values: Readings) -> float | None:
    """Sum the values, counting each missing one as the average of the rest. None if more than half are missing."""
    known = [value for value in values if value is not None and usable(value)]
    return math.fsum(known) * len(values) / len(known) if known and 2 * len(known) >= len(values) else None
