"""How many spreads of headroom to hold, steered by the queueing that really happens.

Queueing is kept as an account, in days of the objective's allowance. Overspending widens the margin and
underspending narrows it, so over days the share settles just inside the objective.
"""

import math
from functools import lru_cache
from statistics import NormalDist

from trimtab.model.config.signals import Objective
from trimtab.model.learned import Margin

DAY_S, HOUR_S = 86400, 3600
AIM = 0.9  # of the allowance, since a share that is on target on average is over it half the time
FIRST_HEADROOM = 0.83  # times what normal misses would need, since holding and rounding add to it
GAIN = 0.26  # the margin grows by about this share for each day's allowance that is overspent
HASTE = 1.5  # and faster in the first days, while little is known
LARGEST_BURST = 0.73  # days of allowance that one hour can be charged
QUEUED_AVERAGE_S = 100_000
# Queueing cannot fall far below the allowance, nor a capped hour rise far above it, so a long spell of either
# adds a push of its own, per day.
EASE, EASE_FLOOR = 0.13, 0.16
PUSH, PUSH_FROM = 1.7, 1.2
LEAST_LEAN, MOST_LEAN = -2.0, 4.0


def first_margin(objective: Objective) -> Margin:
    return Margin(queued=objective.max_queued)


def headroom(objective: Objective, margin: Margin) -> float:
    return _textbook(objective.max_queued) * math.exp(margin.lean)


@lru_cache(maxsize=16)
def _textbook(max_queued: float) -> float:
    return FIRST_HEADROOM * max(0.5, NormalDist().inv_cdf(1 - max(max_queued, 1e-9)))


def steered(objective: Objective, old: Margin, elapsed_s: float, demand: float, queued: float) -> Margin:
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
