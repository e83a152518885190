"""A limit of 45 ms lies between the bucket edges at 25 and 50 ms."""

from types import SimpleNamespace

import pytest

from trimtab.model.config.objective import Objective
from trimtab.model.observation import Tail
from trimtab.policy.sizing.objective.lateness import counted

OBJECTIVE = Objective(tpot="45ms")
OVERLOAD = (100_000, 90_000, 30_000)


def late_in_last(*ticks):
    """Each tick has its requests, and those of them above each edge."""
    records = {}
    for requests, over_lower, over_upper in ticks:
        tail = Tail(requests, 0.02 * requests, 0.025, 0.05, over_lower, over_upper)
        records, counts = counted(OBJECTIVE, records, [SimpleNamespace(tpot=tail)], 0, 15)
    return counts["tpot"].late


def test_a_busy_tick_with_no_request_above_the_upper_edge_is_not_judged_by_an_earlier_overload():
    assert late_in_last(OVERLOAD, (2000, 500, 0)) < 5


def test_a_tick_of_few_requests_is_judged_by_the_tail_of_the_last_hour():
    # 90,000 x (1/3) ** (log 1.8 / log 2) = 35,450 were above the limit, which is 9.1% of those between the edges.
    assert late_in_last(OVERLOAD, (10, 2, 0)) == pytest.approx(2 * 0.091, rel=0.01)


def test_a_tick_like_the_earlier_ones_counts_as_they_did():
    assert late_in_last(OVERLOAD, (1000, 900, 300)) == pytest.approx(354.5, rel=0.001)
