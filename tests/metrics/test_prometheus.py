"""Against a real Prometheus. Its samples are written beforehand, so that no test waits for a scrape."""

import time

import pytest

from tests.metrics.prometheus import PROMETHEUS, PROMTOOL, serving
from trimtab.metrics.promql import query_total
from trimtab.model.config.signals import Signal
from trimtab.model.config.sources import PromQl
from trimtab.model.observation import Reading

pytestmark = pytest.mark.skipif(not (PROMETHEUS and PROMTOOL), reason="Prometheus is not installed")


def samples(now):
    ages = range(-120, 900, 5)  # into the future, to stay fresh while the tests run
    series = {
        'load{pod="a"}': dict.fromkeys(ages, 3),
        'load{pod="b} or {"}': dict.fromkeys(ages, 4),
        'spare{pod="a"}': dict.fromkeys(ages, 0),
        "stalled": {-25: 9, -20: 9},
        'requests_total{pod="steady"}': {at: 1000 + 2 * at for at in ages},
        'requests_total{pod="restarts"}': {at: (at % 30 + 5) for at in ages},
        'requests_total{pod="left"}': {-120: 50_000, -115: 50_005},
    }
    lines = [f"{name} {value} {now + at}" for name, points in series.items() for at, value in points.items()]
    return "\n".join([*lines, "# EOF", ""])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("prometheus"), samples(int(time.time()))) as address:
        yield address


def ask(url, query, **settings):
    return query_total(PromQl(query=query, server={"url": url, **settings}))


@pytest.mark.parametrize(
    ("query", "value"),
    [
        ("sum(load)", 7),
        ("spare", 0),
        ("scalar(sum(load)) + 1e1", 17),
        ('load{pod="b} or {"}', 4),
        ('count({__name__=~"load|spare"})', 3),
        ("SUM BY (job) (load offset 1m) # of stalled\n + on (job) group_left () sum(spare)", 7),
        ("max_over_time(sum(load)[1m:10s]) > bool 1", 1),
        ("sum(absent_metric) or vector(0)", 0),
    ],
)
def test_one_fresh_number_is_read(url, query, value):
    assert ask(url, query, stale_after=10) == Reading(value)


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ("sum(absent_metric)", "matches no series"),
        ("load", "2 series; combine"),
        ("spare / spare", "gives nan"),
        ("scalar(load)", "gives nan"),
        ("1 / spare", "gives inf"),
        ("-sum(load)", "gives -7"),
        ("spare[1m]", "a range or text"),
        ('"5"', "a range or text"),
        ("sum(load", "400: invalid parameter"),
    ],
)
def test_any_other_answer_is_missing(url, query, problem):
    reading = ask(url, query)
    assert reading.value is None
    assert problem in reading.problem


@pytest.mark.parametrize("query", ["stalled", "sum(stalled)", "0 * sum(load) + sum(stalled)"])
def test_old_samples_that_prometheus_still_serves_are_missing(url, query):
    assert ask(url, query, stale_after=0) == Reading(9)
    reading = ask(url, query, stale_after=10)
    assert reading.value is None
    assert "over 10s old" in reading.problem


def test_a_rate_survives_restarts_and_a_replica_that_left(url):
    signal = Signal(promql="requests_total", prometheus={"url": url}, target_rate=1)
    assert query_total(signal.source).value == pytest.approx(3, rel=0.05)


def test_a_wrong_path_is_named(url):
    assert "404; check the url" in ask(f"{url}/nothing", "1").problem
