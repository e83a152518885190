"""Other autoscalers' sizing rules, re-implemented from their documented behaviour. None is the real system."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

TOLERANCE = 0.1


class Sight(NamedTuple):
    now: float
    load: float  # the whole fleet's, in replicas at their target
    ready: int
    current: int  # the count last asked for


Rule = Callable[[Sight], int]


class Settings(NamedTuple):
    target: float  # requests in flight on each replica
    down_s: float
    reads: Literal["gauge", "rate"]  # a rate is turned into requests in flight by the mean service time


def replicas_for(load: float) -> int:
    return math.ceil(load - 1e-9)


class Mean:
    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._samples: deque[tuple[float, float]] = deque()

    def add(self, now: float, value: float) -> float:
        self._samples.append((now, value))
        while self._samples[0][0] <= now - self._window_s:
            self._samples.popleft()
        return sum([value for _, value in self._samples]) / len(self._samples)


class Highest:
    """The most that was wanted within the window. After a start or a failed reading, that is the fleet as it is."""

    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._falling: deque[tuple[float, int]] = deque()

    def add(self, sight: Sight, wanted: int) -> int:
        falling, oldest = self._falling, sight.now - self._window_s
        if not falling or falling[-1][0] <= oldest:
            falling.append((sight.now, sight.current))
        while falling and falling[0][0] <= oldest:
            falling.popleft()
        while falling and falling[-1][1] <= wanted:
            falling.pop()
        falling.append((sight.now, wanted))
        return falling[0][1]


class Persistence:
    """Adopts the latest wish once wishes have stayed on one side of the count for long enough."""

    def __init__(self, up_s: float, down_s: float) -> None:
        self._delays = {1: up_s, 0: 0.0, -1: down_s}
        self._side, self._since = 0, 0.0

    def add(self, sight: Sight, wanted: int) -> int:
        side = (wanted > sight.current) - (wanted < sight.current)
        if side != self._side:
            self._side, self._since = side, sight.now
        if sight.current and sight.now - self._since < self._delays[side]:
            return sight.current
        self._side = 0
        return wanted


def hpa(down_s: float) -> Rule:
    highest = Highest(down_s)

    def rule(sight: Sight) -> int:
        # Going up, pods that are not ready count as idle.
        grows = sight.load > (1 + TOLERANCE) * max(sight.ready, sight.current)
        shrinks = sight.load < (1 - TOLERANCE) * sight.ready
        wanted = max(1, replicas_for(sight.load) if grows or shrinks else sight.current)
        held = min(sight.current, highest.add(sight, wanted))
        return min(max(wanted, held), max(2 * sight.current, 4))

    return rule


def knative(down_s: float) -> Rule:
    stable, highest = Mean(60), Highest(down_s)
    panic_until: float | None = None

    def rule(sight: Sight) -> int:
        nonlocal panic_until
        ready, urgent = max(1, sight.ready), replicas_for(sight.load)  # one sample spans the 6 s panic window
        wanted = max(replicas_for(stable.add(sight.now, sight.load)), ready // 2)
        if panic_until is None or urgent >= 2 * ready:  # it starts in panic, so thin history cannot shrink it
            panic_until = sight.now + 60
        if sight.now < panic_until:
            wanted = max(wanted, urgent, sight.current)
        return highest.add(sight, wanted)

    return rule


def ray_serve(down_s: float) -> Rule:
    mean, persistence = Mean(30), Persistence(30, down_s)

    def rule(sight: Sight) -> int:
        wanted = replicas_for(mean.add(sight.now, sight.load))
        # It passes through 1, on the way to zero and from it.
        wanted = max(wanted, int(sight.current > 1)) if sight.current else min(wanted, 1)
        return persistence.add(sight, wanted)

    return rule


def skyserve(down_s: float) -> Rule:
    mean, persistence = Mean(60), Persistence(300, down_s)
    return lambda sight: persistence.add(sight, replicas_for(mean.add(sight.now, sight.load)))


def flash(down_s: float) -> Rule:
    highest = Highest(down_s)

    def rule(sight: Sight) -> int:
        count = wanted = max(sight.current, sight.ready, 1)
        cautious = sight.load + count - sight.ready  # going down, containers yet to report count as on target
        if sight.load > (1 + TOLERANCE) * count:
            wanted = replicas_for(sight.load)
        elif cautious < (1 - TOLERANCE) * count:
            wanted = max(1, replicas_for(cautious))
        return max(wanted, min(count, highest.add(sight, wanted)))

    return rule


class TargetTracking:
    """AWS's algorithm is closed. This follows its alarms, on one-minute points that arrive two minutes late."""

    DELAY_POINTS = 2
    COOLDOWN_S = 300

    def __init__(self, down_s: float) -> None:
        self._minute, self._minute_ends = Mean(60), -math.inf
        self._in_transit: deque[tuple[float, float]] = deque()  # the load, and the load on each replica
        self._points_down = max(1, round(down_s / 60))
        self._above = self._below = 0
        self._changed_at = -math.inf

    def __call__(self, sight: Sight) -> int:
        load, current = self._minute.add(sight.now, sight.load), max(1, sight.current)
        if sight.now < self._minute_ends:
            return current
        self._minute_ends = sight.now + 60
        self._in_transit.append((load, load / max(1, sight.ready)))
        if len(self._in_transit) <= self.DELAY_POINTS:
            return current
        load, each = self._in_transit.popleft()
        self._above = self._above + 1 if each > 1 else 0
        self._below = self._below + 1 if each < 1 - TOLERANCE else 0
        wanted = max(1, replicas_for(load))
        cooled = sight.now - self._changed_at >= self.COOLDOWN_S
        grows = self._above >= 3 and wanted > current
        if grows or (self._below >= self._points_down and cooled and wanted < current):
            self._changed_at = sight.now
            return wanted
        return current


@dataclass(frozen=True, slots=True)
class Peer:
    rule: Callable[[float], Rule]  # given the down window
    down_s: float
    reads: Literal["gauge", "rate"] = "gauge"


PEERS = {
    "hpa": Peer(hpa, 300),
    "knative": Peer(knative, 0),
    "ray-serve": Peer(ray_serve, 600),
    "skyserve": Peer(skyserve, 1200, "rate"),
    "flash": Peer(flash, 300),
    "aws": Peer(TargetTracking, 900),
}
