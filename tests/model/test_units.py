import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.model.config.units import format_duration, parse_duration, parse_share


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        (300, 300),
        ("300", 300),
        ("5m", 300),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5 h", 5400),
        ("250ms", 0.25),
    ],
)
def test_durations_are_read_as_people_write_them(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "soon", "5x", "5M", "-5s", "08:00", "1h30", True, float("inf")])
def test_an_unclear_duration_is_refused_with_examples(written):
    with pytest.raises(ValueError, match="write it like"):
        parse_duration(written)


@given(st.integers(0, 10**7))
def test_whole_seconds_survive_formatting(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize(("written", "share"), [("10%", 0.1), ("7 %", 0.07), (0.25, 0.25), (".5", 0.5)])
def test_a_share_is_a_fraction_or_a_percentage(written, share):
    assert parse_share(written) == share


@pytest.mark.parametrize("written", ["ten", "%", "0,1", True])
def test_an_unclear_share_is_refused(written):
    with pytest.raises(ValueError, match="10% or"):
        parse_share(written)
