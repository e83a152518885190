"""The token-level engine, against one that plays every step, and against what vLLM publishes."""

from dataclasses import replace
from itertools import accumulate, pairwise
from random import Random

import pytest

from tests.sim import stepwise
from trimtab.metrics.readings import read_page
from trimtab.model.config.objective import Limits
from trimtab.model.config.signals import Scrape
from trimtab.sim.queueing.gauges import Quantity, reader
from trimtab.sim.queueing.histograms import TPOT_EDGES_S, TTFT_EDGES_S, Histogram
from trimtab.sim.queueing.profiles import DEFAULT_PROFILE, PROFILES, parse_profile
from trimtab.sim.queueing.queues import Batch, Tally
from trimtab.sim.queueing.token_engine import TokenEngine

LIMITS = Limits(ttft=2, tpot=0.05)
PATIENCE_S = 3
SMALL = parse_profile(
    "step=20ms,prompt=0.3ms,attention=0.0001ms,sequence=1ms,context=0.005ms,slots=64,chunk=256"
)
CASES = {
    "idle": (SMALL, 0.3),
    "compute": (SMALL, 14),
    "slots": (replace(SMALL, slots=4, context_s=0), 5),
    "cache": (replace(SMALL, kv_tokens=900), 5),
}


def made_up(rate, count=250):
    rng = Random(rate)
    times = accumulate(rng.expovariate(rate) for _ in range(count))
    return [(at, 1 + int(rng.expovariate(1 / 200)), 1 + int(rng.expovariate(1 / 30))) for at in times]


def batch(start, end, requests):
    times, prompts, outputs = [*zip(*requests, strict=True)] or ((), (), ())
    return Batch(start, end, len(times), 0, times, (), prompts, outputs)


def lone_replica(profile, limits=LIMITS, patience_s=PATIENCE_S):
    engine = TokenEngine({"": profile}, patience_s)
    return engine, engine.open(profile.slots), Tally(5, patience_s, limits)


def scrapes(profile, requests, every_s):
    """The station and the tally at each scrape, until after the last request has ended."""
    engine, station, tally = lone_replica(profile)
    for n in range(int((requests[-1][0] + 30) / every_s)):
        start, end = n * every_s, (n + 1) * every_s
        engine.play(
            batch(start, end, [each for each in requests if start <= each[0] < end]), [station], [], tally
        )
        yield end, station, tally


def pace(job):
    return (job.tokens[-1] - job.tokens[0]) / max(1, job.output - 1)


@pytest.mark.parametrize("case", CASES)
def test_jumping_between_events_gives_each_request_the_times_that_playing_every_step_does(case):
    profile, rate = CASES[case]
    jobs, _ = stepwise.play(profile, PATIENCE_S, requests := made_up(rate))
    served = [job for job in jobs if not job.failed]
    *_, (_, station, tally) = scrapes(profile, requests, 0.77)
    ttfts = [job.tokens[0] - job.at for job in served] + [PATIENCE_S] * (len(jobs) - len(served))
    assert sorted(tally.ttft.take()) == pytest.approx(sorted(ttfts))
    assert sorted(tally.tpot.take()) == pytest.approx(sorted(filter(None, map(pace, served))))
    assert (station.finished, station.scheduler.outstanding, station.kv_use) == (len(served), 0, 0)
    # Each case must reach what it is there for.
    assert any(job.evictions for job in jobs) == (case == "cache")
    assert (tally.failed > 0) == (tally.waited > 5) == (case != "idle")


def vllm_page(jobs, now, station):
    """The counters follow from the times of the tokens alone."""
    given = [
        (job, [at for at in job.tokens if at <= now]) for job in jobs if job.tokens and job.tokens[0] <= now
    ]
    ended = [job for job, tokens in given if len(tokens) == job.output]
    series = {
        "num_requests_running": station.running,
        "num_requests_waiting": station.waiting,
        "kv_cache_usage_perc": station.kv_use,
        "request_success_total": len(ended),
        "prompt_tokens_total": sum(job.prompt for job, _ in given),
        "generation_tokens_total": sum(len(tokens) for _, tokens in given),
    }
    for name, edges, values in (
        ("time_to_first_token", TTFT_EDGES_S, [tokens[0] - job.at for job, tokens in given]),
        ("request_time_per_output_token", TPOT_EDGES_S, [pace(job) for job in ended]),
        ("inter_token_latency", (), [b - a for _, tokens in given for a, b in pairwise(tokens)]),
    ):
        series |= {f'{name}_seconds_bucket{{le="{edge}"}}': sum(v <= edge for v in values) for edge in edges}
        series |= {f'{name}_seconds_bucket{{le="+Inf"}}': len(values)}
        series |= {f"{name}_seconds_count": len(values), f"{name}_seconds_sum": sum(values)}
    return "".join(f"vllm:{name} {value}\n" for name, value in series.items()).encode()


def numbers(reading):
    work = reading.work
    return [reading.value, *reading[2:5], *work[:5], *work.ttft, *work.tpot]


@pytest.mark.parametrize("case", ["compute", "cache"])
def test_a_reading_is_what_the_real_parser_makes_of_the_same_requests_on_a_vllm_page(case):
    profile, rate = CASES[case]
    jobs, steps = stepwise.play(profile, PATIENCE_S, requests := made_up(rate))
    scrape = Scrape(scrape="vllm", work=LIMITS)
    for now, station, _ in scrapes(profile, requests, 1.9):
        parsed = read_page(vllm_page(jobs, now, station), [scrape])["vllm"]
        assert numbers(reader(scrape, Quantity.IN_FLIGHT)(station)) == pytest.approx(
            numbers(parsed), abs=1e-4
        )
        assert station.running == next((count for start, end, count in steps if start <= now < end), 0)


def test_another_preset_reads_only_the_series_that_its_server_has():
    *_, (_, station, _) = scrapes(SMALL, made_up(5, count=9), 10)
    works = {
        name: reader(Scrape(scrape=name, work=LIMITS), Quantity.IN_FLIGHT)(station).work
        for name in ("lmdeploy", "llamacpp", "triton")
    }
    assert (works["lmdeploy"].ttft.count, works["lmdeploy"].tpot) == (9, None)
    assert works["llamacpp"] == (*works["lmdeploy"][:4], None, None, None)
    assert works["triton"] is None


@pytest.mark.parametrize(
    ("limit_s", "expected"),
    [(2, (1, 2.5, 3, 2)), (1, (1, 1, 3, 3)), (0.0005, (0, 0.001, 5, 5)), (3000, (2560, None, 1, 0))],
)
def test_a_histogram_is_cut_at_the_edges_around_the_limit(limit_s, expected):
    histogram = Histogram(TTFT_EDGES_S)
    histogram.add([0.5, 1.0, 2.2, 3, 4000])
    assert histogram.tail(limit_s) == pytest.approx((5, 4006.7, *expected))


def test_a_long_prompt_shows_only_in_the_cache_until_its_first_token():
    engine, station, tally = lone_replica(parse_profile("8b-l4"))
    engine.play(batch(0, 2, [(0, 45_000, 5)]), [station], [], tally)
    assert (station.running, station.work(LIMITS).prompt_tokens) == (1, 0)
    assert 0 < reader(Scrape(scrape="vllm-kv"), Quantity.SLOT_USE)(station).value < 0.5
    engine.play(batch(2, 30, []), [station], [], tally)
    assert station.work(LIMITS)[:3] == (45_000, 5, 4)


@pytest.mark.parametrize(
    ("limits", "misses"),
    [(LIMITS, [1, 0]), (Limits(tpot=0.05), [1]), (Limits(ttft=10), [1]), (Limits(), [1])],
)
def test_a_caller_who_gives_up_is_late_and_is_in_no_counter(limits, misses):
    engine, station, tally = lone_replica(replace(DEFAULT_PROFILE, slots=1), limits)
    engine.play(batch(0, 2, [(0, 100, 1000), (0.5, 700, 10)]), [station], [], tally)
    assert (station.running, station.waiting) == (1, 1)
    engine.play(batch(2, 20, []), [station], [], tally)
    work = station.work(LIMITS)
    assert (station.finished, work.prompt_tokens, work.ttft.count, tally.failed) == (1, 100, 1, 1)
    assert tally.misses == misses


def test_a_stop_makes_a_stream_miss_its_pace_and_a_queued_request_its_first_token():
    engine, station, tally = lone_replica(replace(DEFAULT_PROFILE, slots=1))
    engine.play(batch(0, 1, [(0, 100, 1000), (0.5, 9, 9), (0.6, 9, 9)]), [station], [], tally)
    station.cut_off(tally)
    assert (tally.misses, tally.late, tally.failed) == ([2, 1], 2, 3)


def test_waiting_for_the_step_under_way_is_not_queueing():
    engine, station, tally = lone_replica(DEFAULT_PROFILE, Limits())
    engine.play(batch(0, 60, made_up(20)), [station], [], tally)
    assert (station.finished, tally.waited) == (250, 0)


def test_the_l4_profile_gives_the_throughput_that_it_was_set_to():
    engine, station, tally = lone_replica(replace(PROFILES["8b-l4"], slots=96), patience_s=1000)
    rng = Random(0)
    requests = [(0.001 * n, 832, rng.randint(1, 151)) for n in range(1500)]
    engine.play(batch(0, 200, requests), [station], [], tally)
    assert station.finished / 200 == pytest.approx(6.3, rel=0.1)
    assert tally.tpot.percentile(0.5) == pytest.approx(0.19, rel=0.15)
