"""Decide how much headroom to add to the forecast, from how much of the objective's allowance is being used.

The objective works like an error budget. Its *allowance* is the share of requests that may be late, or may queue. The
headroom follows the recent use of the allowance at once, and also drifts for as long as that use is above or below the
aim. The drift is stored as a logarithm, called the *lean*.
"""

import math
from functools import lru_cache
from statistics import NormalDist

from trimtab.model.learned import Margin

DAY_S = 86400
# Aim for this share of the allowance. A fleet that met the objective only on average would miss it half the time.
AIM = 0.85
# The starting headroom in spreads, as a multiple of the normal distribution's quantile for the allowance.
FIRST_HEADROOM = 1.1
USE_MEMORY_S = 36 * 3600
# No headroom covers a shock, so about half an hour can be charged at most one day's allowance.
LARGEST_BURST, BURST_S = 1.0, 1800
# The headroom is proportional to this power of the use over the aim. LEAST_USE is added to both, so that a use of zero
# does not remove all of it.
RESPONSE, LEAST_USE = 0.5, 0.15
DRIFT = 0.25  # the lean's change in a day, for each factor of e between the use and the aim
# One shock cannot lift the use far above this. If it is higher, shocks are this traffic's habit, and each further
# day's allowance that is overspent raises the lean by up to PUSH.
HABIT, PUSH = 1.45, 0.6
LEAST_LEAN, MOST_LEAN = -2.5, 3.0


def first_margin(allowance: float) -> Margin:
    return Margin(queued=AIM * allowance)


def caution(allowance: float, margin: Margin) -> float:
    """The factor by which the use of the allowance has changed the starting headroom."""
    return math.exp(margin.lean + RESPONSE * _off_aim(margin.queued / allowance))


def headroom(allowance: float, margin: Margin) -> float:
    """The headroom to add to the forecast, in spreads."""
    return _first_headroom(allowance) * caution(allowance, margin)


@lru_cache(maxsize=16)
def _first_headroom(allowance: float) -> float:
    return FIRST_HEADROOM * max(0.5, NormalDist().inv_cdf(1 - max(allowance, 1e-9)))


def _off_aim(used: float) -> float:
    # An edit of the allowance can leave the use at any multiple of it.
    return math.log((min(10.0, max(0.0, used)) + LEAST_USE) / (AIM + LEAST_USE))


def steered(allowance: float, old: Margin, elapsed_s: float, demand: float, late: float) -> Margin:
    """Update the margin for one tick, in which a share `late` of requests were late, or had to queue."""
    seen_s, days = old.seen_s + elapsed_s, elapsed_s / DAY_S
    mean_demand = old.mean_demand + max(elapsed_s / seen_s, days) * (demand - old.mean_demand)
    weight = demand / mean_demand if mean_demand > 0 else 0.0
    overspent = weight * (late / allowance - AIM) * days
    burst = old.burst * math.exp(-elapsed_s / BURST_S)
    if overspent > 0:
        overspent = min(overspent, max(0.0, LARGEST_BURST - burst))
        burst += overspent

    used = old.queued / allowance
    used += (overspent - (used - AIM) * days) * DAY_S / USE_MEMORY_S
    lean = (
        old.lean
        + DRIFT * _off_aim(used) * days
        + PUSH * max(0.0, overspent) * min(1.0, max(0.0, used - HABIT))
    )
    return Margin(min(MOST_LEAN, max(LEAST_LEAN, lean)), mean_demand, used * allowance, burst, seen_s)
