"""Figures over time, with one point for each of a fixed number of stretches of the trace."""

import math
from collections.abc import Sequence

from trimtab.sim.queueing.arrivals import Arrivals

MOST_POINTS = 720


def _stretches(arrivals: Arrivals) -> tuple[int, float]:
    """How many there are, and how long each is."""
    steps_each = math.ceil(arrivals.steps / MOST_POINTS)
    return math.ceil(arrivals.steps / steps_each), steps_each * arrivals.step_s


class Curve:
    """A weighted mean for each stretch."""

    def __init__(self, arrivals: Arrivals) -> None:
        points, self.width_s = _stretches(arrivals)
        self._sums, self._weights = [0.0] * points, [0.0] * points

    def add(self, offset: float, total: float, weight: float) -> None:
        point = int(offset / self.width_s)
        self._sums[point] += total
        self._weights[point] += weight

    def means(self) -> tuple[float | None, ...]:
        pairs = zip(self._sums, self._weights, strict=True)
        return tuple(total / weight if weight else None for total, weight in pairs)


class PercentileCurve:
    """One percentile for each stretch. Stretches come in order, and only the present one's values are kept."""

    def __init__(self, arrivals: Arrivals, share: float) -> None:
        points, self._width_s = _stretches(arrivals)
        self._points: list[float | None] = [None] * points
        self._share, self._point, self._values = share, 0, list[float]()

    def add(self, offset: float, values: Sequence[float]) -> None:
        if (point := int(offset / self._width_s)) != self._point:
            self._close()
            self._point = point
        self._values += values

    def points(self) -> tuple[float | None, ...]:
        self._close()
        return tuple(self._points)

    def _close(self) -> None:
        if values := sorted(self._values):
            self._points[self._point] = values[math.ceil(self._share * len(values)) - 1]
        self._values = []
