import random
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.policy.capacity import cheapest_mix
from trimtab.policy.capacity.cheapest_mix import Option, best_mix, search_mix


def totals(options, counts):
    pairs = list(zip(options, counts, strict=True))
    return sum(o.size * n for o, n in pairs), sum(o.price * n for o, n in pairs)


def rank(options, counts, need, least):
    covered, cost = totals(options, counts)
    return -min(covered, need), -min(sum(counts), least), cost


def allowed(options, counts, most, budget):
    within = all(0 <= n <= option.most for option, n in zip(options, counts, strict=True))
    return within and sum(counts) <= most and (budget is None or totals(options, counts)[1] <= budget)


@st.composite
def problems(draw):
    top, rate = draw(st.sampled_from([4, 30, 10**4, 10**15])), draw(st.sampled_from([0, 1, 1000]))
    noise = st.integers(0, draw(st.sampled_from([0, 3, 10**6])))
    sizes = draw(st.lists(st.integers(1, top), max_size=5))
    options = tuple(Option(size, size * rate + draw(noise), draw(st.integers(0, 4))) for size in sizes)
    reach, cost = totals(options, [option.most for option in options])
    budget = draw(st.none() | st.integers(0, cost))
    return options, draw(st.integers(0, reach + 1)), draw(st.integers(0, 8)), draw(st.integers(0, 16)), budget


@settings(max_examples=500)
@given(problems())
def test_it_equals_brute_force(problem):
    options, need, least, most, budget = problem
    every = (c for c in product(*(range(o.most + 1) for o in options)) if allowed(options, c, most, budget))
    counts, proven = search_mix(*problem)
    assert proven
    assert allowed(options, counts, most, budget)
    assert rank(options, counts, need, least) == min(rank(options, c, need, least) for c in every)


@pytest.mark.parametrize("seed", range(20))
def test_twelve_options_cost_what_a_table_of_every_need_says(seed):
    draw = random.Random(seed)
    sizes = [draw.randint(5, 60) for _ in range(12)]
    options = tuple(Option(size, size * 1000 + draw.randint(0, 200), 5000) for size in sizes)
    table = [0]
    for need in range(1, draw.randint(500, 3000)):
        table.append(min(price + table[max(0, need - size)] for size, price, _ in options))
    assert totals(options, best_mix(options, len(table) - 1, 0, 5000, None))[1] == table[-1]


def test_free_replicas_are_not_taken_beyond_the_need():
    assert best_mix((Option(2, 0, 50), Option(5, 0, 50)), 10, 0, 50, None) == (0, 2)


def test_of_two_alike_the_earlier_is_taken():
    assert best_mix((Option(3, 7, 50), Option(3, 7, 50), Option(4, 20, 50)), 30, 0, 50, None) == (10, 0, 0)


@pytest.mark.parametrize("budget", [None, 10**12])
def test_a_search_that_runs_out_of_steps_says_so_and_keeps_to_the_limits(budget):
    draw = random.Random(1)
    options = tuple(Option(size, size, 300) for size in [draw.randint(10**9, 10**10) for _ in range(12)])
    need = 3 * 10**12 + 1
    counts, proven = search_mix(options, need, 0, 900, budget)
    assert not proven
    assert allowed(options, counts, 900, budget)
    assert totals(options, counts)[0] == pytest.approx(budget or need, rel=1e-3)
    assert budget or totals(options, counts)[0] >= need
    cheapest_mix.search_mix.cache_clear()
    assert best_mix(options, need, 0, 900, budget) == counts
