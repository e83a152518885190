"""A continuous-batching engine as a fluid, for the fleets whose objective learns from its counters and histograms.

Its *use* is the load over the most that it can serve. A larger replica runs larger batches at the same use, so latency
depends on the use alone, and on the queue.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import lru_cache

from trimtab.model.config.objective import Limits, Objective
from trimtab.model.observation import Tail, Work

PROMPT_TOKENS, OUTPUT_TOKENS = 200, 20
IDLE_STEP_S, FULL_STEP_S = 0.02, 0.05  # at full use a request takes one second, as in the rest of the drill
IDLE_TTFT_S, FULL_TTFT_S = 0.1, 1.0  # means, without the wait in a queue
TPOT_STEEPNESS = 20  # one request in a hundred is 26% slower than the step
TTFT_EDGES_S = (0.0, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
TPOT_EDGES_S = (0.0, 0.01, 0.025, 0.05, 0.075, 0.2)

# Two histograms in a row, of ttft and of tpot. Each is a total, and then the requests above each edge.
Sums = tuple[float, ...]
TPOT_AT = 1 + len(TTFT_EDGES_S)
NO_SUMS: Sums = (0.0,) * (TPOT_AT + 1 + len(TPOT_EDGES_S))


def _slowed(idle_s: float, full_s: float, use: float) -> float:
    return idle_s / (1 - (1 - idle_s / full_s) * min(1.0, use))


def fullness(use: float) -> float:
    """The running requests and the KV cache in use, as a share of the most. By Little's law it outgrows the use."""
    return min(1.0, use) * _slowed(IDLE_STEP_S, FULL_STEP_S, use) / FULL_STEP_S


def _ttft_above(limit_s: float, use: float, wait_s: float = 0) -> float:
    return math.exp(-max(0.0, limit_s - wait_s) / _slowed(IDLE_TTFT_S, FULL_TTFT_S, use))


def _tpot_above(limit_s: float, use: float) -> float:
    return 1 / (1 + math.pow(limit_s / _slowed(IDLE_STEP_S, FULL_STEP_S, use), TPOT_STEEPNESS))


@lru_cache(maxsize=1024)
def _one_request(use: float, wait_s: float) -> Sums:
    return (
        wait_s + _slowed(IDLE_TTFT_S, FULL_TTFT_S, use),
        *(_ttft_above(edge, use, wait_s) for edge in TTFT_EDGES_S),
        _slowed(IDLE_STEP_S, FULL_STEP_S, use),
        *(_tpot_above(edge, use) for edge in TPOT_EDGES_S),
    )


def with_requests(old: Sums, requests: float, use: float, wait_s: float) -> Sums:
    return tuple([a + requests * b for a, b in zip(old, _one_request(use, wait_s), strict=True)])


def _tail(histogram: Sums, edges: Sequence[float], limit_s: float | None) -> Tail | None:
    if limit_s is None:
        return None
    total_s, *above = histogram
    lower, upper = bisect_right(edges, limit_s) - 1, bisect_left(edges, limit_s)
    if upper == len(edges):
        return Tail(above[0], total_s, edges[lower], None, above[lower], 0.0)
    return Tail(above[0], total_s, edges[lower], edges[upper], above[lower], above[upper])


def work_of(sums: Sums, limits: Limits, kv_use: float | None) -> Work:
    ttft, tpot = sums[:TPOT_AT], sums[TPOT_AT:]
    steps_s, requests = tpot[:2]
    output = requests * OUTPUT_TOKENS
    tails = _tail(ttft, TTFT_EDGES_S, limits.ttft), _tail(tpot, TPOT_EDGES_S, limits.tpot)
    return Work(requests * PROMPT_TOKENS, output, output, steps_s * OUTPUT_TOKENS, kv_use, *tails)


def late_shares(objective: Objective, use: float) -> list[float]:
    """The share of requests that miss each of the objective's limits, while none queues."""
    limits = (_ttft_above, objective.ttft), (_tpot_above, objective.tpot)
    return [above(limit_s, use) for above, limit_s in limits if limit_s]
