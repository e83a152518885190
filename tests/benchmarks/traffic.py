"""Seeded generators of traffic. Each gives one rate a minute, and `shaped` scales those to a mean of 1."""

import math
import random
from statistics import fmean

DAY = 1440
# The policy's constants are chosen on seeds below this. Seeds from here up are run only to report.
FIRST_REPORT_SEED = 1000


def _drift(minutes, noise, size, memory):
    """Factors that wander around 1 by about `size`, and forget their past in about `memory` minutes."""
    kept, drift = math.exp(-1 / memory), 0.0
    for _ in range(minutes):
        drift = kept * drift + noise.gauss(0, size * math.sqrt(1 - kept**2))
        yield math.exp(drift)


def _times(*series):
    return [math.prod(factors) for factors in zip(*series, strict=True)]


def plain_wave(minutes, noise):
    """A daily wave of half the mean either way, with 10% of drift."""
    return _times(
        (1 + math.sin(math.tau * minute / DAY) / 2 for minute in range(minutes)),
        _drift(minutes, noise, 0.1, 30),
    )


def wave(minutes, noise):
    """A daily wave with a second harmonic, slow drift and quick jitter."""
    depth, phase, second = noise.uniform(0.3, 0.7), noise.uniform(0, math.tau), noise.uniform(0, 0.2)
    angles = (math.tau * minute / DAY for minute in range(minutes))
    return _times(
        [1 + depth * math.sin(angle + phase) + second * math.sin(2 * angle) for angle in angles],
        _drift(minutes, noise, noise.uniform(0.04, 0.12), noise.uniform(20, 120)),
        _drift(minutes, noise, noise.uniform(0.01, 0.04), 2),
    )


def weekly(minutes, noise):
    """Office hours, which begin within half an hour on five days of seven, over a quiet base."""
    first_day, ramp, height = noise.randrange(7), noise.uniform(10, 30), noise.uniform(2, 5)

    def level(minute):
        day, at = divmod(minute, DAY)
        is_open = min(1, max(0, min(at - 8 * 60, 18 * 60 - at) / ramp))
        return 1 + height * is_open * ((first_day + day) % 7 < 5)

    return _times(map(level, range(minutes)), _drift(minutes, noise, 0.07, 30))


def growth(minutes, noise):
    """The wave, growing by 15 to 40% a day."""
    daily = noise.uniform(1.15, 1.4)
    return _times(wave(minutes, noise), (daily ** (minute / DAY) for minute in range(minutes)))


def steps(minutes, noise):
    """Every one to four hours, a jump to anywhere within half the mean either way."""
    levels = []
    while len(levels) < minutes:
        levels += [noise.uniform(0.5, 1.5)] * noise.randint(60, 240)
    return levels[:minutes]


def _raise(factors, start, height, rise, stay):
    for minute in range(start, min(len(factors), start + 2 * rise + stay)):
        share = min(1, (minute - start + 1) / rise, (start + 2 * rise + stay - minute) / rise)
        factors[minute] += (height - 1) * share


def surges(minutes, noise):
    """The wave, with a surge every day or so that builds to 2 to 6 times the load over 20 to 90 minutes."""
    factors, start = [1.0] * minutes, 0
    while (start := start + noise.randint(DAY // 2, 2 * DAY)) < minutes:
        _raise(factors, start, noise.uniform(2, 6), noise.randint(20, 90), noise.randint(20, 150))
    return _times(wave(minutes, noise), factors)


def shock(minutes, noise):
    """The wave, with one jump to 2 to 4 times the load, which comes without warning and lasts under an hour."""
    factors, start = [1.0] * minutes, noise.randint(minutes // 8, minutes // 2)
    _raise(factors, start, noise.uniform(2, 4), noise.randint(1, 4), noise.randint(10, 50))
    return _times(wave(minutes, noise), factors)


def bursts(minutes, noise):
    """The wave, under noise of 15 to 35% that changes within minutes."""
    return _times(
        wave(minutes, noise), _drift(minutes, noise, noise.uniform(0.15, 0.35), noise.uniform(3, 15))
    )


SHAPES = {shape.__name__: shape for shape in (wave, weekly, growth, steps, surges, shock, bursts)}


def shaped(name, days, seed):
    rates = SHAPES[name](days * DAY, random.Random(f"{name} {seed}"))
    mean = fmean(rates)
    return [rate / mean for rate in rates]
