"""Decide how many spreads of headroom to add to the forecast, based on the queueing that is observed.

The objective works like an error budget. Its *allowance* is the share of requests that may queue, and queueing is
charged in days' worth of that allowance. Overspending widens the margin and underspending narrows it, so over days the
queued share settles just inside the objective. The correction is stored as a logarithm, called the *lean*.
"""

import math
from functools import lru_cache
from statistics import NormalDist

from trimtab.model.config.signals import Objective
from trimtab.model.learned import Margin

DAY_S, HOUR_S = 86400, 3600
# Aim for this share of the allowance. A fleet that met the objective only on average would miss it half the time.
AIM = 0.9
# The starting headroom, as a share of what normally distributed misses would need. It is below 1 because slow scale-in
# and rounding up to whole replicas add headroom of their own.
FIRST_HEADROOM = 0.83
GAIN = 0.26  # the margin grows by about this share for each day's allowance that is overspent
HASTE = 1.5  # makes the margin adapt faster in the first days, while little is known
LARGEST_BURST = 0.73  # the most days of allowance that one hour can be charged
QUEUED_AVERAGE_S = 100_000
# Spending cannot fall far below the allowance, and the hourly cap keeps it from rising far above. So a long period of
# low queueing narrows the margin further (EASE), and a long period of high queueing widens it further (PUSH). Both
# rates are per day.
EASE, EASE_FLOOR = 0.13, 0.16
PUSH, PUSH_FROM = 1.7, 1.2
LEAST_LEAN, MOST_LEAN = -2.0, 4.0


def first_margin(objective: Objective) -> Margin:
    return Margin(queued=objective.max_queued)


def headroom(objective: Objective, margin: Margin) -> float:
    """The headroom to add to the forecast, in spreads."""
    return _base_headroom(objective.max_queued) * math.exp(margin.lean)


@lru_cache(maxsize=16)
def _base_headroom(max_queued: float) -> float:
    return FIRST_HEADROOM * max(0.5, NormalDist().inv_cdf(1 - max(max_queued, 1e-9)))


def steered(objective: Objective, old: Margin, elapsed_s: float, demand: float, queued: float) -> Margin:
    """Update the margin for one tick, in which a share `queued` of requests had to queue."""
    seen_s, days = old.seen_s + elapsed_s, elapsed_s / DAY_S
    mean_demand = old.mean_demand + max(elapsed_s / seen_s, days) * (demand - old.mean_demand)
    weight = demand / mean_demand if mean_demand > 0 else 0.0
    overspent = weight * (queued / objective.max_queued - AIM) * days
    burst = old.burst * math.exp(-elapsed_s / HOUR_S)
    if overspent > 0:
        overspent = min(overspent, max(0.0, LARGEST_BURST - burst))
        burst += overspent

    charged = (overspent / days + AIM * weight) * objective.max_queued
    recent = old.queued + elapsed_s / QUEUED_AVERAGE_S * (charged - weight * old.queued)
    used = max(0.0, recent) / objective.max_queued
    haste = 1 + HASTE / (0.25 + seen_s / DAY_S)
    ease = EASE * min(0.0, math.log(used + EASE_FLOOR)) * weight * days
    push = PUSH * min(1.0, max(0.0, used - PUSH_FROM)) * weight * days
    lean = old.lean + haste * (GAIN * overspent + ease) + push
    return Margin(min(MOST_LEAN, max(LEAST_LEAN, lean)), mean_demand, recent, burst, seen_s)
