"""Queues played request by request: round robin over replicas, perhaps weighted, then first come, first served."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from heapq import heapify, heappop, heappush, heapreplace

from trimtab.sim.queueing.arrivals import Batch
from trimtab.sim.queueing.queues import Station, Tally


@dataclass(slots=True)
class EventStation(Station):
    admitted: int = 0
    turn: float = 0.0  # under weights, the least goes next
    free_at: list[float] = field(
        default_factory=list
    )  # a heap: when each taken slot has worked off its queue
    starts: deque[float] = field(default_factory=deque)  # of queued requests that will be served
    give_ups: deque[float] = field(default_factory=deque)  # of those that will not


class EventEngine:
    def __init__(self, weighted: bool = False) -> None:
        self._weighted, self._turn = weighted, 0

    def open(self, slots: int) -> EventStation:
        return EventStation(slots)

    def play(
        self, batch: Batch, routed: Sequence[EventStation], unrouted: Sequence[EventStation], tally: Tally
    ) -> None:
        count = len(routed)
        if self._weighted and len({station.slots for station in routed}) > 1:
            for station, hand in zip(routed, _deal_by_slots(routed, batch.size), strict=True):
                _admit(station, [batch.times[n] for n in hand], [batch.services[n] for n in hand], tally)
        else:
            for first in range(min(count, batch.size)):
                station = routed[(self._turn + first) % count]
                _admit(station, batch.times[first::count], batch.services[first::count], tally)
        self._turn += batch.size
        for station in (*routed, *unrouted):
            _settle(station, batch.end)


def _deal_by_slots(routed: Sequence[EventStation], size: int) -> list[list[int]]:
    """Each station's requests, as evenly spaced as round robin's (stride scheduling)."""
    hands: list[list[int]] = [[] for _ in routed]
    turns = [(station.turn, place, 1 / station.slots) for place, station in enumerate(routed)]
    heapify(turns)
    for request in range(size):
        turn, place, stride = turns[0]
        hands[place].append(request)
        heapreplace(turns, (turn + stride, place, stride))
    # Counted from the next, so that a newcomer has nothing to catch up on.
    for turn, place, _ in turns:
        routed[place].turn = turn - turns[0][0]
    return hands


def _admit(station: EventStation, times: Sequence[float], services: Sequence[float], tally: Tally) -> None:
    """Nothing overtakes in a queue, so a request's whole fate is known as it arrives."""
    free_at, slots = station.free_at, station.slots
    station.admitted += len(times)
    for at, service_s in zip(times, services, strict=True):
        if len(free_at) < slots:
            heappush(free_at, at + service_s)
        elif (start := free_at[0]) <= at:
            heapreplace(free_at, at + service_s)
        elif start - at <= tally.patience_s:
            heapreplace(free_at, start + service_s)
            station.starts.append(start)
            tally.wait(start - at)
        else:
            station.admitted -= 1
            station.give_ups.append(at + tally.patience_s)
            tally.fail()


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
