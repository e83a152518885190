import pytest

from trimtab.model.digest import Digest
from trimtab.operate.comparison import compare


def test_time_with_no_ticks_is_reported_and_not_counted():
    over = [Digest(at, 2, 4, 2.0, 4.0, False) for at in range(1000, 4601, 60)]
    under = [Digest(at, 6, 4, None, 4.0, False) for at in range(9000, 10800, 60)]
    result = compare(iter(over + under), 0, 10800)
    assert (result.since, result.gaps, result.gap_s) == (1000, [(4600, 9000)], 4400)
    assert (result.counted_s, result.over_s, result.under_s) == (5400, 3600, 1800)
    assert (result.target.replica_hours, result.ran.replica_hours) == pytest.approx((5, 6))
    assert (result.target.dollars, result.target.priced_s, result.ran.dollars) == pytest.approx((2, 3600, 6))
    assert (result.target.peak, result.ran.peak) == (6, 4)
