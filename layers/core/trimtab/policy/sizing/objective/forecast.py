"""Forecast the level one boot time ahead, with a regression that learns from the outcomes of its own forecasts.

The regression's inputs, called *clues*, are the gaps between moving averages over ever longer times, and the usual
daily and weekly change. Positive weights on the gaps extend a trend, and negative weights expect a spike to pass. The
weights are learned from the traffic. A *guess* is a stored forecast that is waiting for its outcome.

Ordinary noise passes, but a rise that is far beyond it usually goes on. So the regression sees each gap only up to its
ordinary size. Any rise beyond that is a *surge*, which is extrapolated by a factor that is learned separately.
"""

import math
from itertools import pairwise
from operator import mul
from typing import NamedTuple

from trimtab.model.learned import Fit, Forecaster, Guess, Vector
from trimtab.policy.sizing.objective.cycles import DAY, WEEK, usual_change, with_level
from trimtab.policy.sizing.objective.regression import no_moments, refined, with_samples

AVERAGES_S = tuple(20 * 4.5**n for n in range(6))  # 20 s to 10 h
CLUES = len(AVERAGES_S) + 1
GUESS_EVERY_S = 60
MOST_GUESSES = 10  # bounds the size of the state when boots are long

FIT_MEMORY_S = 7 * 86400
RIDGE = 5  # keeps the weights near zero, which is "no change", until there is evidence
LEVERAGE = 0.25  # keeps a few wild hours from deciding the weights
LARGEST_MISS = 8  # in spreads; larger misses are clipped to this

# A gap is ordinary up to this multiple of its mean size over about the last 12 hours.
ORDINARY, GAPS_MEMORY_S, LEAST_GAP = 3.75, 12 * 3600, 0.1
# To the averages, a step looks like a very steep surge. So a surge counts only if the level rose at RISES of the last
# LATEST ticks, and then for at most LARGEST_SURGE of the level.
RISES, LATEST, LARGEST_SURGE = 2, 4, 0.1
SURGE_RIDGE = 10  # until there is evidence, a surge is expected to go on as it began

# The spread is mostly the mean miss of the last day and a half, and partly that of the last hour. A miss adds at most
# USUAL_CLIP times the former to it, so that one very bad hour does not widen the headroom for days.
RECENT_S, USUAL_S, RECENT_SHARE, USUAL_CLIP = 3600, 36 * 3600, 0.2, 3
FIRST_SPREAD = 0.03  # as a share of the level; used until misses have been measured
FIRST_GUESS_WORTH_S = 600
# With random arrivals, the level varies by about this much even when its mean is known exactly.
LEAST_SPREAD = 0.3


class Forecast(NamedTuple):
    level: float
    spread: float  # the typical size of a miss
    present: float
    usual: float  # the average level over the last several hours
    surge: float  # the part of `level` that extrapolates a surge
    horizon_s: float


def first_forecaster(level: float, least_spread: float = LEAST_SPREAD) -> Forecaster:
    miss = FIRST_SPREAD * level + least_spread
    return Forecaster((level,) * len(AVERAGES_S), Fit((0.0,) * CLUES, no_moments(CLUES), miss, miss))


def forecast(
    old: Forecaster,
    now: float,
    elapsed_s: float,
    level: float,
    horizon_s: float,
    learn: bool,
    least_spread: float = LEAST_SPREAD,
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
    day = with_level(old.day, DAY, now, level, elapsed_s)
    week = with_level(old.week, WEEK, now, level, elapsed_s)

    fit, guesses, every_s = old.fit, old.guesses, max(GUESS_EVERY_S, horizon_s / MOST_GUESSES)
    if guesses and guesses[-1].due > now + 2 * horizon_s:  # the clock went back, or boots got much shorter
        guesses = ()
    while guesses and guesses[0].due <= now:
        # If a guess was due much earlier, no level was measured at that time, so the guess cannot be scored.
        if learn and now - guesses[0].due <= GUESS_EVERY_S:
            fit = _checked(fit, guesses[0], level, every_s, least_spread)
        guesses = guesses[1:]

    usual_gaps = old.usual_gaps or (fit.usual_miss,) * (len(AVERAGES_S) - 1)
    gaps, surge = _gaps_and_surge(averages, usual_gaps, horizon_s)
    latest = (*old.latest[-LATEST:], round(level, 2))
    if sum(before < after for before, after in pairwise(latest)) < RISES:
        surge = 0.0
    pace = min(1.0, elapsed_s / min(GAPS_MEMORY_S, seen_s + FIRST_GUESS_WORTH_S))
    usual_gaps = tuple(
        [usual + pace * (abs(gap) - usual) for gap, usual in zip(gaps, usual_gaps, strict=True)]
    )

    clues = (*gaps, usual_change(day, DAY, now, horizon_s), usual_change(week, WEEK, now, horizon_s))
    rise = _followed(fit) * surge
    expected = max(0.0, averages[0] + rise + sum(map(mul, fit.weights, clues)))
    if not guesses or now + horizon_s - guesses[-1].due >= every_s:
        rounded = tuple(round(clue, 3) for clue in clues)
        guesses = (*guesses, Guess(now + horizon_s, averages[0], expected, rounded, round(surge, 3)))
    ahead = Forecast(expected, _spread(fit, least_spread), averages[0], averages[-1], rise, horizon_s)
    return ahead, Forecaster(averages, fit, day, week, guesses, seen_s, usual_gaps, latest)


def _gaps_and_surge(averages: Vector, usual_gaps: Vector, horizon_s: float) -> tuple[list[float], float]:
    """The gaps, cut to their ordinary size, and the rise by the horizon that the rest of the two shortest implies."""
    whole = [a - b for a, b in pairwise(averages)]
    limits = (ORDINARY * max(usual, LEAST_GAP) for usual in usual_gaps)
    gaps = [max(-limit, min(limit, gap)) for gap, limit in zip(whole, limits, strict=True)]
    # On a steady ramp, the gap between two averages is the slope times the difference of their periods. The second gap
    # is slow to close after the ramp has ended, so it counts for half.
    first, second = (max(0.0, whole[n] - gaps[n]) / (AVERAGES_S[n + 1] - AVERAGES_S[n]) for n in (0, 1))
    return gaps, min((first + second / 2) * horizon_s, LARGEST_SURGE * averages[0])


def _followed(fit: Fit) -> float:
    """The rise that has followed a surge in this traffic, as a multiple of the extrapolated rise."""
    squares, products = fit.surges
    return max(0.0, (products + SURGE_RIDGE) / (squares + SURGE_RIDGE))


def _spread(fit: Fit, least: float) -> float:
    return max(least, RECENT_SHARE * fit.recent_miss + (1 - RECENT_SHARE) * fit.usual_miss)


def _checked(fit: Fit, guess: Guess, level: float, span_s: float, least_spread: float) -> Fit:
    """Update the spread and the regression with the outcome of one guess."""
    spread, error, checked_s = _spread(fit, least_spread), level - guess.level, fit.checked_s + span_s
    miss = min(abs(error), LARGEST_MISS * spread)
    at_least = span_s / (checked_s + FIRST_GUESS_WORTH_S)
    recent = fit.recent_miss + min(1.0, max(at_least, span_s / RECENT_S)) * (miss - fit.recent_miss)
    miss = min(miss, USUAL_CLIP * max(fit.usual_miss, least_spread))
    usual = fit.usual_miss + max(at_least, span_s / USUAL_S) * (miss - fit.usual_miss)

    moves = (*guess.clues[: len(AVERAGES_S) - 1], guess.surge)
    trust = 1 / (max(spread, abs(error) / LARGEST_MISS) ** 2 + LEVERAGE * sum(map(mul, moves, moves)))
    kept, rise = 1 - span_s / FIT_MEMORY_S, _followed(fit) * guess.surge
    moments = with_samples(fit.moments, kept, [(*guess.clues, level - guess.base - rise)], [trust])
    squares, products = fit.surges
    surges = kept * squares + trust * guess.surge**2, kept * products + trust * guess.surge * (error + rise)
    return Fit(refined(fit.weights, moments, RIDGE), moments, recent, usual, checked_s, surges)
