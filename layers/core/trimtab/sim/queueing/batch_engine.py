"""Queues played a step at a time, at a cost that does not depend on the number of requests.

Each replica's mean load follows a fluid model that works as fast as a steady queue of that length would
(the pointwise stationary fluid flow approximation). Waits are scored from the mean; gauges scatter around it.

Under least outstanding requests, a request waits only if every replica is full, so a pool's replicas are taken to share
one queue. A request that does wait is stuck behind one replica's slots, so it waits longer than it would there.
"""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from random import Random
from statistics import NormalDist
from typing import NamedTuple

from trimtab.sim.queueing.arrivals import Service
from trimtab.sim.queueing.erlang import Level, steady_levels
from trimtab.sim.queueing.queues import Batch, Station, Tally
from trimtab.sim.queueing.routing import Routing

NORMAL = NormalDist()
RARE = 1e-4
# An exponential distribution of mean 1 in slices: each one's share, and its mean.
EXPONENTIAL = ((0.3, 0.168), (0.3, 0.620), (0.2, 1.223), (0.12, 1.999), (0.06, 3.064), (0.02, 4.912))


@dataclass(slots=True)
class BatchStation(Station):
    mean: float = 0.0  # in flight, without those that will give up
    luck: float = 0.0  # standard normal: how far its gauge is from the mean
    admitted: float = 0.0
    give_ups: deque[tuple[float, float]] = field(default_factory=deque)  # when, and how many


class Scatter(NamedTuple):
    """Load as a function of `luck`, a z-score: two straight lines that meet at `load`."""

    luck: float
    load: float
    below: float
    above: float


class BatchEngine:
    def __init__(
        self, service: Service, seed: int, weighted: bool = False, routing: Routing = Routing.ROUND_ROBIN
    ) -> None:
        self._weighted, self._pooled = weighted, routing is Routing.LEAST_OUTSTANDING
        self._spread, self._service_s = service.spread, service.mean_s
        self._rng = Random(f"luck {seed}")
        self._in_flight = 0.0

    def open(self, slots: int, pool: str = "") -> BatchStation:
        return BatchStation(slots, pool=pool)

    def play(
        self, batch: Batch, routed: Sequence[BatchStation], unrouted: Sequence[BatchStation], tally: Tally
    ) -> None:
        if batch.size:
            self._service_s = (self._in_flight * self._service_s + batch.work_s) / (
                self._in_flight + batch.size
            )
        # Replicas in the same state move alike, and most are in the same state.
        cohorts: dict[tuple[int, float, float, int], list[BatchStation]] = {}
        sharing = _even_out(routed) if self._pooled else {}
        weighted = self._weighted
        whole = sum([station.slots for station in routed]) if weighted else len(routed)
        for stations, part, shared in ((routed, batch.size / max(1, whole), sharing), (unrouted, 0.0, {})):
            for station in stations:
                share = part * station.slots if weighted else part
                state = (station.slots, station.mean, share, shared.get(station.slots, 1))
                cohorts.setdefault(state, []).append(station)
        turns = (batch.end - batch.start) / self._service_s
        dealt = self._peakedness(turns, len(routed))
        self._in_flight = 0.0
        for (slots, mean, share, together), cohort in cohorts.items():
            # A shared queue meets all of the arrivals' noise, as a lone replica does.
            peakedness = self._peakedness(turns, 1) if together > 1 else dealt
            levels = steady_levels(slots, peakedness, together)
            level = _advance(levels, mean, share, turns)
            longest = slots * (1 + tally.patience_s / self._service_s)
            doomed = min(share, max(0.0, level.in_flight - longest))
            level = level._replace(in_flight=level.in_flight - doomed)
            # Far from its steady state, a queue is a backlog that every request meets alike.
            backlog = level.chance > 0.5 and abs(share / turns - level.busy) > slots - level.busy
            if doomed:
                tally.fail(doomed * len(cohort))
            self._score(level, backlog, (share - doomed) * len(cohort), tally, together > 1)
            scatter = _scatter(level, slots, peakedness / together, backlog)
            self._show(cohort, level, scatter, share - doomed, turns, alike=together > 1)
            _give_up(cohort, doomed, batch.end, tally.patience_s)
            self._in_flight += level.in_flight * len(cohort)

    def _peakedness(self, turns: float, replicas: int) -> float:
        """Round robin leaves the spread of service times, and a share of the arrivals' noise within a step."""
        unseen = 1 - 2 / turns * math.tanh(turns / 2)
        return max(0.1, round(20 * (self._spread + (1 - self._spread) * unseen / max(1, replicas))) / 20)

    def _score(self, level: Level, backlog: bool, count: float, tally: Tally, shared: bool) -> None:
        queued = level.in_flight - level.busy
        if not count or level.chance < RARE or queued <= 0:
            return
        if shared:
            # The requests ahead on its own replica are the whole part of its share of the queue, and one must end.
            queued = level.chance / -math.expm1(-level.chance / queued)
        wait_s = queued / level.busy * self._service_s / level.chance
        for share, length in ((1.0, 1.0),) if backlog else EXPONENTIAL:
            tally.wait(min(tally.patience_s, wait_s * length), count * level.chance * share)

    def _show(
        self,
        cohort: Sequence[BatchStation],
        level: Level,
        scatter: Scatter,
        admitted: float,
        turns: float,
        alike: bool,
    ) -> None:
        gauss, random, mean = self._rng.gauss, self._rng.random, round(level.in_flight, 2)
        memory = math.exp(-turns)
        fresh, (pivot, centre, below, above) = math.sqrt(1 - memory**2), scatter
        for station in cohort:
            station.mean = mean
            station.admitted += admitted
            follows = alike and station is not cohort[0]
            station.luck = luck = cohort[0].luck if follows else memory * station.luck + gauss(0.0, fresh)
            load = int(centre + (luck - pivot) * (above if luck > pivot else below) + random())
            # Counters never fall, and what came in is either finished or in flight.
            unfinished = int(station.admitted) - station.finished
            load = 0 if load < 0 else unfinished if load > unfinished else load
            station.finished += unfinished - load
            station.progress += unfinished
            station.running = load if load < station.slots else station.slots
            station.waiting = load - station.running


def _even_out(routed: Sequence[BatchStation]) -> dict[int, int]:
    """Level the load on replicas of one size, as the balancer soon would. Returns how many there are of each size."""
    alike: dict[int, list[BatchStation]] = {}
    for station in routed:
        alike.setdefault(station.slots, []).append(station)
    for stations in alike.values():
        mean = sum([station.mean for station in stations]) / len(stations)
        for station in stations:
            # What it has counted as finished stays its own, or that counter would fall.
            station.admitted = max(station.finished, station.admitted + mean - station.mean)
            station.mean = mean
    return {slots: len(stations) for slots, stations in alike.items()}


def _advance(levels: Sequence[Level], mean: float, arrived: float, turns: float) -> Level:
    """One step of `turns` service times. It is implicit, so stable at any length, and exact with no queue."""
    weight = 1 / -math.expm1(-turns) - 1 / turns
    left = mean + arrived - turns * (1 - weight) * _solve(levels, mean, 0.0).busy
    return _solve(levels, max(0.0, left), turns * weight)


def _solve(levels: Sequence[Level], total: float, factor: float) -> Level:
    """The level at which in_flight + factor * busy comes to `total`."""
    index = bisect_right(levels, total, key=lambda level: level[0] + factor * level[1])
    low, high = levels[index - 1], levels[index]
    load, busy = high.in_flight - low.in_flight, high.busy - low.busy
    part = (total - low.in_flight - factor * low.busy) / (load + factor * busy)
    return Level(
        low.in_flight + part * load, low.busy + part * busy, low.chance + part * (high.chance - low.chance)
    )


def _scatter(level: Level, slots: int, peakedness: float, backlog: bool) -> Scatter:
    if backlog or not RARE < level.chance < 1 - RARE:
        deviation = math.sqrt(peakedness * level.busy)
        return Scatter(0.0, level.in_flight, deviation, deviation)
    # Full as often as a request must wait, with slopes that keep the means of idle slots and of the queue.
    pivot = NORMAL.inv_cdf(1 - level.chance)
    excess = NORMAL.pdf(pivot) - pivot * level.chance
    return Scatter(
        pivot, slots, (slots - level.busy) / (excess + pivot), (level.in_flight - level.busy) / excess
    )


def _give_up(cohort: Sequence[BatchStation], doomed: float, now: float, patience_s: float) -> None:
    """Those that will time out take no slot, but show in the queue until they do."""
    for station in cohort:
        if doomed:
            station.give_ups.append((now + patience_s, doomed))
        while station.give_ups and station.give_ups[0][0] <= now:
            station.give_ups.popleft()
        if station.give_ups:
            station.waiting += round(sum(count for _, count in station.give_ups))
