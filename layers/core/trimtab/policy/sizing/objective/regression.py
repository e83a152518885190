"""Least squares on decaying sums, for regressions that learn a sample at a time.

The *moments* are the normal equations. Each input has a row: its products with every input, and then with the outcome.
"""

import math
from collections.abc import Sequence
from operator import mul

from trimtab.model.learned import Vector

Moments = tuple[Vector, ...]


def no_moments(inputs: int) -> Moments:
    return ((0.0,) * (inputs + 1),) * inputs


def with_samples(
    moments: Moments, kept: float, samples: Sequence[Vector], trusts: Sequence[float]
) -> Moments:
    """Scale the old sums by `kept`, and add the samples. Each is its inputs followed by its outcome."""
    columns = list(zip(*samples, strict=True))
    trusted = [list(map(mul, trusts, column)) for column in columns[:-1]]
    return tuple(
        tuple([kept * old + sum(map(mul, left, right)) for old, right in zip(row, columns, strict=True)])
        for row, left in zip(moments, trusted, strict=True)
    )


def refined(
    weights: Vector, moments: Moments, ridge: float = 0, least: float = -math.inf, sweeps: int = 1
) -> Vector:
    """Improve the weights by Gauss-Seidel sweeps. The equations change slowly, so a few sweeps keep up with them.

    Where the samples cannot tell two inputs apart, their weights stay as they were.
    """
    found = list(weights)
    for _ in range(sweeps):
        for n, row in enumerate(moments):
            if row[n] + ridge > 0:
                found[n] = 0.0
                found[n] = max(least, (row[-1] - sum(map(mul, row, found))) / (row[n] + ridge))
    return tuple(found)
