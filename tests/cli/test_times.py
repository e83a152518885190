from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from trimtab.cli.output import BadInput
from trimtab.cli.times import parse_moment, stamp

PARIS = ZoneInfo("Europe/Paris")


@pytest.mark.parametrize(
    ("now", "text", "meant"),
    [
        ("2026-06-02T10:00Z", "2:47", "2026-06-02 02:47:00 CEST"),
        ("2026-06-02T10:00Z", "23:00:05", "2026-06-01 23:00:05 CEST"),
        ("2026-06-02T10:00Z", "10m ago", "2026-06-02 11:50:00 CEST"),
        ("2026-06-02T10:00Z", "7d", "2026-05-26 12:00:00 CEST"),
        ("2026-06-02T10:00Z", "2026-01-05 02:47", "2026-01-05 02:47:00 CET"),
        ("2026-06-02T10:00Z", "2026-01-05T02:47Z", "2026-01-05 03:47:00 CET"),
        ("2026-10-25T10:00Z", "02:47", "2026-10-25 02:47:00 CET"),  # it came twice
        ("2026-03-29T10:00Z", "02:47", "2026-03-28 02:47:00 CET"),  # it was skipped
    ],
)
def test_times_as_people_type_them(now, text, meant):
    assert stamp(parse_moment(text, datetime.fromisoformat(now).timestamp(), PARIS), PARIS) == meant


@pytest.mark.parametrize("text", ["", "0247", "25:00", "soon", "2026-13-01", "2999-01-01"])
def test_what_is_no_past_time_is_refused(text):
    with pytest.raises(BadInput):
        parse_moment(text, 1.8e9, None)
