import math

import pytest

from trimtab.metrics.page import MAX_SERIES
from trimtab.metrics.readings import read_page
from trimtab.model.config.objective import Limits
from trimtab.model.config.signals import Scrape
from trimtab.model.observation import Tail, Work

FIRST = "vllm:time_to_first_token_seconds"
VLLM = ["vllm:num_requests_running 2", "vllm:num_requests_waiting 1"]
SGLANG = ["sglang:num_running_reqs 2", "sglang:num_queue_reqs 1"]
TIMES = [0.25, 0.5, 1.5, 2.25, 7.0]


def histogram(name, times, edges=("0.5", "1.0", "2.5", "5.0"), labels='engine="0"'):
    buckets = [(edge, sum(time <= float(edge) for time in times)) for edge in (*edges, "+Inf")]
    return [
        *(f'{name}_bucket{{le="{edge}",{labels}}} {count}' for edge, count in buckets),
        f"{name}_count{{{labels}}} {len(times)}",
        f"{name}_sum{{{labels}}} {math.fsum(times)}",
    ]


def read(preset, *lines, **limits):
    return read_page("\n".join(lines).encode(), [Scrape(scrape=preset, work=Limits(**limits))])[preset]


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        (2.0, (1.0, 2.5, 3, 1)),
        (0.5, (0.5, 0.5, 3, 3)),
        (0.1, (0.0, 0.5, 5, 3)),
        (6.0, (5.0, None, 1, 0)),
    ],
)
def test_a_histogram_is_cut_down_to_the_edges_around_the_limit(limit, expected):
    assert read("vllm", *VLLM, *histogram(FIRST, TIMES), ttft=limit).work.ttft == Tail(5, 11.5, *expected)


def test_label_sets_add_up_on_the_edges_that_they_share_however_those_are_spelled():
    one = histogram(FIRST, TIMES, ("1", "2", "3.0000000000000004"))
    other = histogram(FIRST, [0.5, 2.5], ("3.0", "1.0"), 'engine="1"')
    assert read("vllm", *VLLM, *one, *other, ttft=2.0).work.ttft == Tail(7, 14.5, 1, 3, 4, 1)


def test_pages_with_the_same_lines_give_their_own_values():
    tails = [read("vllm", *VLLM, *histogram(FIRST, [time]), ttft=1.0).work.ttft for time in (0.1, 9.0)]
    assert [tail.over_lower for tail in tails] == [0, 1]


def test_a_page_without_histograms_is_still_a_good_reading():
    reading = read("sglang", *SGLANG, ttft=2.0, tpot=0.05)
    assert (reading.value, reading.work) == (3, Work())


@pytest.mark.parametrize(
    "line",
    [
        f'{FIRST}_bucket{{le="1.0",engine="0"}} NaN',
        f'{FIRST}_bucket{{le="soon",engine="0"}} 1',
        f'{FIRST}_bucket{{engine="0"}} 1',
        f"{FIRST}_bucket{{le=1}} 1",
        f'{FIRST}_sum{{engine="1"}} -1',
    ],
)
def test_a_spoiled_histogram_costs_only_itself(line):
    reading = read("vllm", *VLLM, "vllm:generation_tokens_total 9", *histogram(FIRST, TIMES), line, ttft=2.0)
    assert (reading.value, reading.work.output_tokens, reading.work.ttft) == (3, 9, None)


def test_a_histogram_without_a_finite_edge_says_nothing_about_lateness():
    assert read("vllm", *VLLM, *histogram(FIRST, TIMES, ()), ttft=2.0).work.ttft is None


def test_too_many_buckets_do_not_cost_the_load():
    lines = histogram(FIRST, TIMES, tuple(map(str, range(1, MAX_SERIES))))
    reading = read("vllm", *VLLM, *lines, ttft=2.0)
    assert (reading.value, reading.work.ttft) == (3, None)


def test_only_the_limits_that_are_set_are_read_and_a_plain_scrape_reads_no_work():
    lines = [*VLLM, *histogram(FIRST, TIMES), *histogram("vllm:request_time_per_output_token_seconds", TIMES)]
    work = read("vllm", *lines, tpot=0.5).work
    assert (work.ttft, work.tpot.count) == (None, 5)
    assert read_page("\n".join(lines).encode(), [Scrape(scrape="vllm")])["vllm"].work is None


@pytest.mark.parametrize(
    ("preset", "prefix", "gaps"),
    [
        ("vllm", "vllm:", "inter_token_latency_seconds"),
        ("vllm", "vllm_", "time_per_output_token_seconds"),
        ("nim", "vllm:", "inter_token_latency_seconds"),
        ("ray-vllm", "ray_vllm_", "inter_token_latency_seconds"),
        ("lmdeploy", "lmdeploy:", "iter_token_latency"),
    ],
)
def test_gaps_that_bring_several_tokens_are_divided_by_tokens_and_are_not_taken_for_requests(
    preset, prefix, gaps
):
    lines = ["num_requests_running 0", "num_requests_waiting 0", "generation_tokens_total 13"]
    lines += histogram("time_to_first_token_seconds", [1]) + histogram(gaps, [0.25] * 4)
    work = read(preset, *(prefix + line for line in lines), tpot=0.05).work
    assert (work.paced, work.paced_s, work.tpot) == (12, 1, None)


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ([], 1000),
        (["prefix_cache_hits_total 400"], 600),
        (
            [
                "prefix_cache_hits_total 400",
                "gpu_prefix_cache_hits_total 400",
                "prefix_cache_queries_total 1000",
            ],
            600,
        ),
        (["prefix_cache_hits_total 1200", "prefix_cache_queries_total 3000"], 600),
        (
            [
                "prefix_cache_hits_total 400",
                'prompt_tokens_by_source_total{source="local_compute"} 550',
                'prompt_tokens_by_source_total{source="local_cache_hit"} 450',
            ],
            550,
        ),
    ],
)
def test_prompt_tokens_leave_out_what_the_cache_held(more, expected):
    lines = [f"vllm:{line}" for line in ("prompt_tokens_total 1000", *more)]
    assert read("vllm", *VLLM, *lines).work.prompt_tokens == expected


def test_sglang_counts_each_data_parallel_rank_once_from_its_promptest_counters():
    lines = [*SGLANG, "sglang:generation_tokens_total 7", "sglang:prompt_tokens_total 9"]
    for dp, tp in ((0, 0), (0, 1), (1, 2)):
        rank = f'dp_rank="{dp}",tp_rank="{tp}"'
        lines += [
            f'sglang:realtime_tokens_total{{{rank},mode="{mode}"}} {count}'
            for mode, count in (("decode", 10), ("prefill_compute", 100), ("prefill_cache", 1000))
        ]
        lines += [f"sglang:token_usage{{{rank}}} {0.2 + 0.4 * dp}"]
        lines += histogram("sglang:time_to_first_token_seconds", TIMES, labels=rank)
        lines += histogram("sglang:inter_token_latency_seconds", [0.5, 0.25], labels=rank)
    work = read("sglang", *lines, ttft=1.0, tpot=0.05).work
    assert work == Work(200, 20, 4, 1.5, 0.4, Tail(10, 23, 1, 1, 6, 6), None)


@pytest.mark.parametrize(
    ("preset", "gauges", "name"),
    [
        ("tgi", ["tgi_batch_current_size 0", "tgi_queue_size 0"], "tgi_request_mean_time_per_token_duration"),
        (
            "trtllm",
            ["trtllm_num_requests_running 0", "trtllm_num_requests_waiting 0"],
            "trtllm_time_per_output_token_seconds",
        ),
        ("sglang", SGLANG, "sglang:request_time_per_output_token_seconds"),
    ],
)
def test_a_histogram_of_requests_gives_both_the_tail_and_the_pace(preset, gauges, name):
    work = read(preset, *gauges, *histogram(name, TIMES), tpot=1.0).work
    assert (work.paced, work.paced_s, work.tpot) == (5, 11.5, Tail(5, 11.5, 1, 1, 3, 3))


@pytest.mark.parametrize(
    ("file", "preset", "requests", "token_s", "has_tpot"),
    [
        ("vllm_v1_qwen35b", "vllm", 12218, 0.0056, True),
        ("vllm_v0_kubeai", "vllm", 9, 0.0388, False),
        ("sglang_docs_busy", "sglang", 11008, 0.1171, False),
    ],
)
def test_published_pages_are_read_in_full(shared, file, preset, requests, token_s, has_tpot):
    work = read(preset, (shared / f"data/metrics/{file}.prom").read_text(), ttft=2.0, tpot=0.05).work
    assert None not in work[:-1]
    assert (work.ttft.count, work.ttft.lower_s, work.ttft.upper_s) == (requests, 1, 2.5)
    assert (round(work.paced_s / work.paced, 4), bool(work.tpot)) == (token_s, has_tpot)
