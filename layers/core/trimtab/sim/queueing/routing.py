"""Which replica gets each request."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from heapq import heapify, heapreplace
from typing import Protocol, TypeVar

from trimtab.sim.queueing.queues import S


class Routing(StrEnum):
    ROUND_ROBIN = "round-robin"
    LEAST_OUTSTANDING = "least-outstanding"


class Counted(Protocol):
    """A station whose unanswered requests can be counted at any instant."""

    outstanding: int
    due: float  # `outstanding` cannot fall before this

    def advance(self, until: float) -> None: ...


C = TypeVar("C", bound=Counted)


class Balancer:
    """As on an ALB, weights choose the pool, and the routing chooses among that pool's replicas."""

    def __init__(self, routing: Routing, weighted: bool) -> None:
        self._routing, self._weighted, self._turn = routing, weighted, 0

    def deal(self, routed: Sequence[S], size: int) -> Iterable[tuple[Sequence[S], Sequence[int]]]:
        """Split a batch into hands. Each goes to one station, or to the `least_outstanding` of several."""
        count, turn = len(routed), self._turn
        self._turn += size
        if self._weighted and len({station.weight for station in routed}) > 1:
            order = [station for station in routed if station.weight]
            hands = _deal_by_weight(order, size)
        else:
            order = [routed[(turn + first) % count] for first in range(count)]
            hands = [range(first, size, count) for first in range(count)]
        if self._routing is Routing.ROUND_ROBIN:
            return [([station], hand) for station, hand in zip(order, hands, strict=True) if hand]
        pools: dict[str, tuple[list[S], list[int]]] = {}
        for station, hand in zip(order, hands, strict=True):
            stations, requests = pools.setdefault(station.pool if self._weighted else "", ([], []))
            stations.append(station)
            requests += hand
        return [(stations, sorted(requests)) for stations, requests in pools.values()]


def least_outstanding(
    stations: Sequence[C], times: Sequence[float], hand: Sequence[int]
) -> Iterator[tuple[C, int]]:
    """Each request and its station, which must take it before the next is chosen. Ties go round in turn."""
    ring = list(stations)
    for request in hand:
        at, best, fewest = times[request], ring[0], 1 << 60
        for station in ring:
            if station.due <= at:
                station.advance(at)
            if station.outstanding < fewest:
                best, fewest = station, station.outstanding
        yield best, request
        ring.append(ring.pop(0))


def _deal_by_weight(routed: Sequence[S], size: int) -> Sequence[Sequence[int]]:
    """Each station's requests, as evenly spaced as round robin's (stride scheduling)."""
    hands: list[list[int]] = [[] for _ in routed]
    turns = [(station.turn, place, 1 / station.weight) for place, station in enumerate(routed)]
    heapify(turns)
    for request in range(size):
        turn, place, stride = turns[0]
        hands[place].append(request)
        heapreplace(turns, (turn + stride, place, stride))
    # Counted from the next, so that a newcomer has nothing to catch up on.
    for turn, place, _ in turns:
        routed[place].turn = turn - turns[0][0]
    return hands
