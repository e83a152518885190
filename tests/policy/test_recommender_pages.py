import pytest

from tests.metrics.test_work import FIRST, histogram
from tests.scenarios.story import fleet
from trimtab import Recommender, recommender
from trimtab.policy.sizing.throughput import Flow

LATENCY = [{"scrape": "vllm", "objective": {"ttft": "2s"}}]


def page(running, finished=0, first_tokens=()):
    values = {"num_requests_running": running, "num_requests_waiting": 0, "request_success_total": finished}
    return "\n".join([*(f"vllm:{name} {n}" for name, n in values.items()), *histogram(FIRST, first_tokens)])


@pytest.fixture
def views(monkeypatch):
    """What the sizing stages were given."""
    seen, size = [], recommender.size
    monkeypatch.setattr(recommender, "size", lambda *given: seen.append(given[2]) or size(*given))
    return seen


def test_pages_give_the_answer_that_their_readings_give():
    by_page, by_value = Recommender(fleet()), Recommender(fleet())
    for step, load in enumerate([10, 60, 90, 3]):
        pages = {"a": page(load), "b": page(load + 1).encode(), "c": page(load), "d": None, "e": "<html>"}
        one = by_page.observe_pages(15 * step, pages, starting=1)
        other = by_value.observe(15 * step, [load, load + 1, load, None, None], starting=1)
        assert (one.wanted, one.target) == (other.wanted, other.target)


def test_a_restarted_or_silent_replica_counts_as_average_and_a_new_one_as_unmeasured(views):
    sizer = Recommender(fleet(signals=[{"scrape": "vllm", "target_rate": 1}]))
    sizer.observe_pages(0, dict.fromkeys("abcd", page(1, 1000)))
    pages = {"a": page(1, 1020), "b": page(1, 1040), "c": page(1, 5), "d": None, "new": page(1, 9000)}
    sizer.observe_pages(15, pages, starting=2)
    assert views[0].flows == {"vllm": None}
    assert views[1].flows == {"vllm": Flow(15, 120, 120)}
    assert (views[1].current, views[1].unmeasured, views[1].coming) == (7, 1, 3)


def test_a_latency_objective_sees_each_replicas_work_now_and_at_the_last_tick(views):
    sizer = Recommender(fleet(signals=LATENCY))
    sizer.observe_pages(0, {"a": page(1, 0, [0.1]), "b": None})
    sizer.observe_pages(20, {"a": page(1, 1, [0.1, 3.0])})
    view = views[1]
    assert (view.elapsed_s, list(view.before["vllm"])) == (20, ["a"])
    assert [each["vllm"]["a"].work.ttft.over_upper for each in (view.before, view.readings)] == [0, 1]


def test_outside_signals_are_given_beside_the_pages_and_scrapes_are_not():
    signals = [{"scrape": "vllm", "target": 25}, {"cloudwatch": {"sqs_backlog": "jobs"}, "target": 10}]
    sizer = Recommender(fleet(signals=signals))
    assert sizer.observe_pages(0, {"a": page(1)}, signals={"sqs_backlog(jobs)": 40}).wanted == 4
    with pytest.raises(ValueError, match="read from the pages"):
        sizer.observe_pages(15, {"a": page(1)}, signals={"vllm": 3})


def test_readings_and_pages_are_not_taken_for_each_other():
    sizer = Recommender(fleet(signals=LATENCY))
    with pytest.raises(ValueError, match="call observe_pages"):
        sizer.observe(0, [3.0])
    for pages in ([page(1)], {"a": 3.0}):
        with pytest.raises(TypeError, match="ID to the text"):
            sizer.observe_pages(0, pages)
