"""The packer's cost, beside an exact solver's."""

from statistics import mean

from tests.policy.packing_cases import optimum, packed_cost, small_case


def test_small_cases_cost_within_one_percent_of_the_optimum_on_average():
    ratios = [packed_cost(*case) / optimum(*case) for case in map(small_case, range(100))]
    assert min(ratios) >= 1
    assert mean(ratios) < 1.01
