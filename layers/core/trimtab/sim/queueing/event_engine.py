"""Queues played request by request: a balancer chooses a replica, and there it is first come, first served."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace

from trimtab.sim.queueing.queues import Batch, Station, Tally
from trimtab.sim.queueing.routing import Balancer, Routing, least_outstanding


@dataclass(slots=True)
class EventStation(Station):
    admitted: int = 0
    # A heap: when each taken slot has worked off its queue.
    free_at: list[float] = field(default_factory=list)
    starts: deque[float] = field(default_factory=deque)  # of queued requests that will be served
    give_ups: deque[float] = field(default_factory=deque)  # of those that will not
    # Kept only for a balancer that counts. `ends` is a heap of the times at which requests leave.
    ends: list[float] = field(default_factory=lambda: [math.inf])
    outstanding: int = 0
    due: float = math.inf

    def advance(self, until: float) -> None:
        ends = self.ends
        while ends[0] <= until:
            heappop(ends)
        self.outstanding, self.due = len(ends) - 1, ends[0]


class EventEngine:
    def __init__(self, weighted: bool = False, routing: Routing = Routing.ROUND_ROBIN) -> None:
        self._balancer, self._counts = Balancer(routing, weighted), routing is Routing.LEAST_OUTSTANDING

    def open(self, slots: int, pool: str = "") -> EventStation:
        return EventStation(slots, pool=pool, weight=slots)

    def play(
        self, batch: Batch, routed: Sequence[EventStation], unrouted: Sequence[EventStation], tally: Tally
    ) -> None:
        for stations, hand in self._balancer.deal(routed, batch.size):
            if not self._counts:
                _admit(stations[0], batch, hand, tally)
                continue
            for station, request in least_outstanding(stations, batch.times, hand):
                heappush(station.ends, _admit(station, batch, (request,), tally))
                station.advance(batch.times[request])
        for station in (*routed, *unrouted):
            _settle(station, batch.end)


def _admit(station: EventStation, batch: Batch, hand: Sequence[int], tally: Tally) -> float:
    """Nothing overtakes in a queue, so a request's whole fate is known as it arrives. Returns when the last leaves."""
    free_at, slots, times, services, end = station.free_at, station.slots, batch.times, batch.services, 0.0
    station.admitted += len(hand)
    for request in hand:
        at = times[request]
        if len(free_at) < slots:
            heappush(free_at, end := at + services[request])
        elif (start := free_at[0]) <= at:
            heapreplace(free_at, end := at + services[request])
        elif start - at <= tally.patience_s:
            heapreplace(free_at, end := start + services[request])
            station.starts.append(start)
            tally.wait(start - at)
        else:
            station.admitted -= 1
            station.give_ups.append(end := at + tally.patience_s)
            tally.fail()
    return end


def _settle(station: EventStation, now: float) -> None:
    free_at, starts, give_ups = station.free_at, station.starts, station.give_ups
    while free_at and free_at[0] <= now:
        heappop(free_at)
    while starts and starts[0] <= now:
        starts.popleft()
    while give_ups and give_ups[0] <= now:
        give_ups.popleft()
    finished = station.admitted - len(free_at) - len(starts)
    station.progress += len(free_at) + finished - station.finished
    station.running, station.waiting, station.finished = len(free_at), len(starts) + len(give_ups), finished
