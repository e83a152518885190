"""Learn the share of its throughput at which a replica just meets the objective.

Requests arrive at random and differ in size, so some are late well before a replica reaches its throughput. The late
share is modelled as a power of the utilisation. Each tick compares the late requests with the number that this model
expects, and moves the usable share towards what was seen. A lightly loaded fleet expects none, and so learns nothing.
"""

import math
from dataclasses import replace

from trimtab.model.learned import Sustained, Unit
from trimtab.policy.sizing.backlog import LONG_SHARE
from trimtab.policy.sizing.objective.measure import Gauge, is_long

STEEPNESS = 8  # the late share grows as this power of the utilisation
MEMORY_S = 4 * 3600
LEAST_USABLE = 0.15
# Slots are an exact limit. A throughput in requests is an estimate, and falls at once when prompts lengthen.
FIRST_USABLE = {"slots": 1.0, "requests": 0.7}
MOST_USABLE = {"slots": 1.0, "requests": 0.82}
# While a limit is out of reach, it cannot say how full a replica may be, so a replica is filled at most this far.
USABLE_OUT_OF_REACH = 0.6
# One tick counts for at most this many times its allowance of late requests, or for a handful if that is more.
WORST_TICK, HANDFUL = 15, 3
# The first guess is worth the late requests that this long would allow, and FIRST_LATE more. With little traffic, the
# usable share therefore moves slowly.
FIRST_WORTH_S, FIRST_LATE = 300, 10
USE_S, CARRIED_S, MOST_CARRIED_FADES_S = 30, 180, 7 * 86400
# Callers who wait for each answer cannot raise the utilisation above 1. A long queue at this one shows overload too.
FULL = 0.9
CLEARED = 0.25  # a backlog has cleared once the queue is short, or fewer than this share of requests are late


def first_sustained(unit: Unit) -> Sustained:
    return Sustained(usable=FIRST_USABLE[unit])


def with_load(old: Sustained, carried: float, late: float, gauge: Gauge, elapsed_s: float) -> Sustained:
    """Follow the utilisation. `carried` is this tick's demand for each replica of weight 1."""
    use = carried / old.throughput if old.throughput else 0.0
    use = old.use + min(1.0, elapsed_s / USE_S) * (use - old.use)
    mean = (
        old.carried + min(1.0, elapsed_s / CARRIED_S) * (carried - old.carried)
        if old.most_carried
        else carried
    )
    most = old.most_carried * math.exp(-elapsed_s / MOST_CARRIED_FADES_S)
    most = max(most, mean) if not (most and is_long(gauge)) else most
    backlogged = late >= CLEARED and gauge.waiting > LONG_SHARE * gauge.running
    overloaded = use > (FULL if is_long(gauge) else 1) or (old.overloaded and backlogged)
    return replace(old, use=use, overloaded=overloaded, carried=mean, most_carried=most)


def with_outcome(old: Sustained, unit: Unit, allowed: float, late: float, elapsed_s: float) -> Sustained:
    """Learn from a tick whose requests were `allowed` so many late ones, and had `late`."""
    if old.overloaded or not old.throughput:
        return old
    most = max(WORST_TICK * allowed, HANDFUL)
    expected = min(most, allowed * (old.use / old.usable) ** STEEPNESS)
    late = min(most, late)
    if expected == late == most:  # both are capped, so their agreement is no evidence
        return old
    evidence = old.evidence * math.exp(-elapsed_s / MEMORY_S) + (expected + late) / 2
    step = (expected - late) / (evidence + allowed * FIRST_WORTH_S / elapsed_s + FIRST_LATE) / STEEPNESS
    return replace(
        old, usable=min(MOST_USABLE[unit], max(LEAST_USABLE, old.usable * math.exp(step))), evidence=evidence
    )
