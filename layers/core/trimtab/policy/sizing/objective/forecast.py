"""Forecast the level one boot time ahead, with a regression that learns from the outcomes of its own forecasts.

The regression's inputs, called *clues*, are the gaps between moving averages over ever longer times, and the usual
daily and weekly change. Positive weights on the gaps extend a trend, and negative weights expect a spike to pass. The
weights are learned from the traffic. A *guess* is a stored forecast that is waiting for its outcome.
"""

import math
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from trimtab.model.learned import Fit, Forecaster, Guess, Vector
from trimtab.policy.sizing.objective.cycles import DAY, WEEK, usual_change, with_level

AVERAGES_S = tuple(20 * 4.5**n for n in range(6))  # 20 s to 10 h
CLUES = len(AVERAGES_S) + 1
GUESS_EVERY_S = 60
MOST_GUESSES = 10  # bounds the size of the state when boots are long

FIT_MEMORY_S = 7 * 86400
RIDGE = 5  # keeps the weights near zero, which is "no change", until there is evidence
LEVERAGE = 0.5  # keeps a few wild hours from deciding the weights
LARGEST_MISS = 8  # in spreads; larger misses are clipped to this

RECENT_S, USUAL_S, RECENT_SHARE = 2800, 4 * 86400, 0.17
# The weights of misses in the spread. Forecasts that were too high count most. Forecasts that were too low include rare
# surges, which would widen the spread just after they had passed. The margin (`margin.py`) covers those instead.
TOO_HIGH, TOO_LOW = 1.75, 0.25
FIRST_SPREAD = 0.03  # as a share of the level; used until misses have been measured
FIRST_SPREAD_WORTH_S = 600
# With random arrivals, the level varies by about this much even when its mean is known exactly.
LEAST_SPREAD = 0.35


class Forecast(NamedTuple):
    level: float
    spread: float  # the typical size of a miss
    present: float
    usual: float  # the average level over the last several hours


def first_forecaster(level: float) -> Forecaster:
    miss = FIRST_SPREAD * level + LEAST_SPREAD
    fit = Fit((0.0,) * CLUES, ((0.0,) * (CLUES + 1),) * CLUES, miss, miss)
    return Forecaster((level,) * len(AVERAGES_S), fit)


def forecast(
    old: Forecaster, now: float, elapsed_s: float, level: float, horizon_s: float, learn: bool
) -> tuple[Forecast, Forecaster]:
    """Returns the forecast for `horizon_s` from now, and the forecaster updated with this tick's level."""
    seen_s = old.seen_s + elapsed_s
    at_least = elapsed_s / seen_s  # each average is a plain mean until it has enough history
    averages = tuple(
        [
            a + max(at_least, 1 - math.exp(-elapsed_s / s)) * (level - a)
            for a, s in zip(old.averages, AVERAGES_S, strict=True)
        ]
    )
    day, week = (
        with_level(old.day, DAY, now, level, elapsed_s),
        with_level(old.week, WEEK, now, level, elapsed_s),
    )

    fit, guesses, every_s = old.fit, old.guesses, max(GUESS_EVERY_S, horizon_s / MOST_GUESSES)
    if guesses and guesses[-1].due > now + 2 * horizon_s:  # the clock went back, or boots got much shorter
        guesses = ()
    while guesses and guesses[0].due <= now:
        # If a guess was due much earlier, no level was measured at that time, so the guess cannot be scored.
        if learn and now - guesses[0].due <= GUESS_EVERY_S:
            fit = _checked(fit, guesses[0], level, every_s)
        guesses = guesses[1:]

    gaps = (a - b for a, b in pairwise(averages))
    clues = (*gaps, usual_change(day, DAY, now, horizon_s), usual_change(week, WEEK, now, horizon_s))
    expected = max(0.0, averages[0] + sum(map(mul, fit.weights, clues)))
    if not guesses or now + horizon_s - guesses[-1].due >= every_s:
        guesses = (*guesses, Guess(now + horizon_s, averages[0], expected, tuple(round(c, 3) for c in clues)))
    return Forecast(expected, _spread(fit), averages[0], averages[-1]), Forecaster(
        averages, fit, day, week, guesses, seen_s
    )


def _spread(fit: Fit) -> float:
    return max(LEAST_SPREAD, RECENT_SHARE * fit.recent_miss + (1 - RECENT_SHARE) * fit.usual_miss)


def _checked(fit: Fit, guess: Guess, level: float, span_s: float) -> Fit:
    """Update the spread and the regression with the outcome of one guess."""
    spread, error, checked_s = _spread(fit), level - guess.level, fit.checked_s + span_s
    miss = min(abs(error), LARGEST_MISS * spread) * (TOO_LOW if error > 0 else TOO_HIGH)
    at_least = span_s / (checked_s + FIRST_SPREAD_WORTH_S)
    recent = fit.recent_miss + min(1.0, max(at_least, span_s / RECENT_S)) * (miss - fit.recent_miss)
    # Clip the miss again, relative to the long-term average, so that one very bad hour does not widen the headroom for
    # days.
    miss = min(miss, LARGEST_MISS * max(fit.usual_miss, LEAST_SPREAD))
    usual = fit.usual_miss + max(at_least, span_s / USUAL_S) * (miss - fit.usual_miss)

    gaps = guess.clues[: len(AVERAGES_S) - 1]
    trust = 1 / (max(spread, abs(error) / LARGEST_MISS) ** 2 + LEVERAGE * sum(map(mul, gaps, gaps)))
    sample, kept = (*guess.clues, level - guess.base), 1 - span_s / FIT_MEMORY_S
    moments = tuple(
        tuple([kept * moment + trust * clue * other for moment, other in zip(row, sample, strict=True)])
        for row, clue in zip(fit.moments, guess.clues, strict=True)
    )
    return Fit(_refined(fit.weights, moments), moments, recent, usual, checked_s)


def _refined(weights: Vector, moments: tuple[Vector, ...]) -> Vector:
    """Improve the regression's weights by one Gauss-Seidel sweep.

    The equations change slowly, so one sweep per sample keeps up with them.
    """
    refined = list(weights)
    for n, row in enumerate(moments):
        refined[n] = 0.0
        refined[n] = (row[-1] - sum(map(mul, row, refined))) / (row[n] + RIDGE)
    return tuple(refined)
