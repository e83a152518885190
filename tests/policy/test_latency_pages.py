"""The stated rules of a latency objective, on pages whose every figure is chosen."""

from collections import Counter

import pytest

from tests.scenarios.story import fleet
from trimtab import Recommender

EDGES = (0.5, 1.0, 2.5, 5.0)


class Engine:
    """At each tick it serves 100 requests of 500 and 100 tokens."""

    def __init__(self):
        self.first, self.decoding_s, self.steps = Counter(), 0.0, 0

    def page(self, first_tokens=None, step_s=0.03, waiting=0):
        self.first.update(first_tokens or {0.2: 100})
        count = self.first.total()
        self.steps, self.decoding_s = self.steps + 9900, self.decoding_s + 9900 * step_s
        name = "time_to_first_token_seconds"
        series = {
            "num_requests_running": 20,
            "num_requests_waiting": waiting,
            "kv_cache_usage_perc": 0.1,
            "request_success_total": count,
            "prompt_tokens_total": 500 * count,
            "generation_tokens_total": self.steps + count,
            "inter_token_latency_seconds_sum": self.decoding_s,
            f"{name}_count": count,
            f"{name}_sum": sum(value * n for value, n in self.first.items()),
        }
        for edge in (*EDGES, "+Inf"):
            series[f'{name}_bucket{{le="{edge}"}}'] = sum(
                n for at, n in self.first.items() if at <= float(edge)
            )
        return "".join(f"vllm:{key} {value}\n" for key, value in series.items())


class Watched:
    def __init__(self, replicas=4, **objective):
        self.sizer = Recommender(
            fleet(signals=[{"scrape": "vllm", "objective": objective}], replicas={"max": 50})
        )
        self.engines, self.now = {f"i-{n}": Engine() for n in range(replicas)}, 0

    def run(self, ticks, *given, **named):
        for _ in range(ticks):
            self.now += 15
            pages = {name: engine.page(*given, **named) for name, engine in self.engines.items()}
            self.answer = self.sizer.observe_pages(self.now, pages)
        return self.answer

    def numbers(self, code):
        return next(reason.numbers for reason in self.answer.reasons if reason.code == code)


@pytest.mark.parametrize(
    ("ttft", "first_tokens", "late"),
    [
        # On an edge, the count is exact.
        ("1s", {0.2: 84, 1.2: 12, 3: 4}, 0.16),
        ("2.5s", {0.2: 84, 1.2: 12, 3: 4}, 0.04),
        # Halfway between the edges in logarithms, it is the geometric mean of the two.
        ("1.581s", {0.2: 84, 1.2: 12, 3: 4}, 0.08),
        # The sum proves that these were late, although none passed the upper edge.
        ("2s", {2.4: 100}, 1.0),
        # Beyond the last edge, everything above that edge counts.
        ("60s", {0.2: 97, 6: 3}, 0.03),
    ],
)
def test_a_limit_is_placed_among_the_bucket_edges(ttft, first_tokens, late):
    watched = Watched(ttft=ttft)
    watched.run(20, first_tokens)
    assert watched.numbers("ttft")["late"] == pytest.approx(late, rel=0.02)


def test_without_a_histogram_of_requests_the_replicas_mean_time_per_token_decides():
    watched = Watched(tpot="50ms")
    watched.run(11, step_s=0.03)
    watched.run(10, step_s=0.06)
    assert watched.numbers("tpot")["late"] == pytest.approx(0.5, abs=0.02)


def test_a_restart_changes_neither_the_demand_nor_the_capacity():
    watched = Watched(ttft="1s")
    target = watched.run(40).target
    load, capacity = watched.numbers("objective")["load"], watched.numbers("learned_capacity")["capacity"]
    watched.engines["i-0"] = Engine()
    for _ in range(3):
        assert watched.run(1).target == target
        assert watched.numbers("objective")["load"] == pytest.approx(load)
        assert watched.numbers("learned_capacity")["capacity"] == pytest.approx(capacity, rel=0.01)


def test_a_fleet_that_has_only_seen_one_load_shrinks_by_a_quarter_at_most():
    watched = Watched(replicas=20, ttft="1s")
    assert 15 <= watched.run(200).target < 20


@pytest.mark.parametrize("counter", ["vllm:request_success_total", "other"])
def test_pages_without_histograms_hold_a_busy_fleet_and_say_what_is_missing(counter):
    sizer = Recommender(fleet(signals=[{"scrape": "vllm", "objective": {"ttft": "1s"}}]))
    for tick in range(60):
        page = f"vllm:num_requests_running 9\nvllm:num_requests_waiting 0\n{counter} {20 * tick}\n"
        answer = sizer.observe_pages(15 * tick, dict.fromkeys("abcd", page))
    assert answer.target == 4
    assert any("ttft" in reason.text for reason in answer.reasons if reason.code == "latency_unseen")


def test_one_load_is_no_evidence_that_an_idle_engine_is_too_slow():
    answer = Watched(tpot="50ms").run(20, step_s=0.1)
    assert "out_of_reach" not in [reason.code for reason in answer.reasons]
    assert answer.target > 4


def test_an_edited_limit_starts_with_its_whole_allowance():
    watched = Watched(ttft="500ms")
    watched.run(20, {0.8: 100})
    assert watched.numbers("objective")["allowance_used"] > 10
    watched.sizer.fleet = Watched(ttft="2.5s").sizer.fleet
    watched.run(3, {0.8: 100})
    assert watched.numbers("objective")["allowance_used"] == 0


def capacity_after(change, ticks=4):
    """The learned capacity after the change, as a share of what it was before."""
    watched = Watched(ttft="1s")
    watched.run(60)
    before = watched.numbers("learned_capacity")["capacity"]
    watched.run(ticks, **change(watched) or {})
    return watched.numbers("learned_capacity")["capacity"] / before


def test_a_token_counter_that_jumps_hardly_changes_the_capacity():
    def jump(watched):
        watched.engines["i-0"].steps += 10**8

    assert capacity_after(jump) == pytest.approx(1, abs=0.05)


def test_pages_that_stand_still_teach_nothing():
    def freeze(watched):
        for engine in watched.engines.values():
            engine.page = lambda page=engine.page(): page  # noqa: B008

    assert capacity_after(freeze, ticks=100) == pytest.approx(1, abs=0.05)


def test_an_engine_that_halves_its_speed_is_followed_within_two_minutes():
    assert capacity_after(lambda _: {"step_s": 0.06}, ticks=8) < 0.75


def test_a_long_queue_gets_more_replicas_although_the_time_per_token_is_fine():
    watched = Watched(tpot="100ms")
    assert watched.run(30).target <= 4
    assert watched.run(8, waiting=300).target >= 8
