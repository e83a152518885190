import pytest

from tests.scenarios.story import fleet
from trimtab.model.observation import Group
from trimtab.operate.pins import pin_conflict

POOLS = {
    "cheap": {"instance_type": "g5.xlarge", "price": 1, "max": 3},
    "dear": {"instance_type": "g6.xlarge", "price": 4, "min": 1, "max": 3},
}


@pytest.mark.parametrize(
    ("settings", "group", "allowed"),
    [
        ({"replicas": {"min": 2, "max": 5}}, None, range(6)),
        ({"pools": POOLS}, None, range(1, 7)),
        ({"pools": POOLS, "max_hourly_cost": 11}, None, range(1, 6)),
        ({}, Group(3, tagged=True, keeps_leavers=True, min=2, max=4), range(2, 5)),
    ],
)
def test_a_pin_must_fit_every_limit_that_would_cut_it(settings, group, allowed):
    assert [n for n in range(10) if not pin_conflict(fleet(**settings), n, group)] == list(allowed)
