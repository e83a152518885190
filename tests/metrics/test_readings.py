import pytest

from trimtab.metrics.readings import MAX_PROBLEM_CHARS, read_page
from trimtab.model.config.presets import check_aggregate, check_scrape, in_flight_preset
from trimtab.model.config.signals import Scrape
from trimtab.model.observation import Reading


def read(signal, *lines, aggregate=None):
    scrape = Scrape(scrape=signal, aggregate=aggregate)
    return read_page("\n".join(lines).encode(), [scrape])[scrape.key]


@pytest.mark.parametrize(
    ("page", "signal", "load"),
    [
        ("vllm_v1_qwen35b", "vllm", 0),
        ("vllm_v0_kubeai", "vllm", 8),
        ("sglang_docs_busy", "sglang", 2988),
        ("sglang_docs_busy", "sglang-kv", 0.28),
        ("triton_trtllm_docs", "triton", 1),
        ("triton_trtllm_docs", "triton-kv", 0.4875),
        ("node_exporter_e2e", "node_load1", 0.21),
    ],
)
def test_real_pages_give_their_known_load(shared, page, signal, load):
    assert read(signal, (shared / f"data/metrics/{page}.prom").read_text()).value == load


@pytest.mark.parametrize("value", ["NaN", "+Inf", "-Inf", "-1", "1e999", "many"])
def test_one_absurd_series_makes_the_reading_missing(value):
    reading = read("jobs", 'jobs{n="1"} 25', f'jobs{{n="2"}} {value}')
    assert reading.value is None
    assert "jobs" in reading.problem


def test_a_sum_that_overflows_is_missing():
    assert read("jobs", 'jobs{n="1"} 1e308', 'jobs{n="2"} 1e308').value is None


def test_vllm_engines_are_added_and_counters_filled_in():
    assert read(
        "vllm",
        'vllm:num_requests_running{engine="0"} 10',
        'vllm:num_requests_running{engine="1"} 36',
        'vllm:num_requests_waiting{engine="1"} 4',
        'vllm:num_requests_waiting_by_reason{engine="1"} 4',
        "vllm:request_success_total 7",
        "vllm:prompt_tokens_total 100",
        "vllm:generation_tokens_total 20",
    ) == Reading(50, waiting=4, finished=7, progress=120)


def test_a_bad_counter_leaves_the_load_but_half_a_load_is_missing():
    running, waiting = "vllm:num_requests_running 1", "vllm:num_requests_waiting 2"
    assert read("vllm", running, waiting, "vllm:prompt_tokens_total NaN") == Reading(3, waiting=2)
    assert read("vllm", running).value is None


@pytest.mark.parametrize("prefix", ["sglang:", "sglang_"])
@pytest.mark.parametrize(
    ("series", "load"),
    [
        ({f'tp_rank="{n}",attn_cp_rank="{n}"': 25 for n in range(8)}, 25),
        ({f'dp_rank="{n // 2}",tp_rank="{n}"': 25 for n in range(4)}, 50),
        ({'model_name="a"': 3, 'model_name="b"': 3}, 6),
        ({'priority=""': 10, 'priority="1"': 4, 'priority="2"': 6}, 10),
        ({'priority="1"': 4, 'priority="2"': 6}, 10),
    ],
)
def test_sglang_counts_each_request_once(prefix, series, load):
    lines = [f"{prefix}num_running_reqs{{{labels}}} {value}" for labels, value in series.items()]
    assert read("sglang", *lines, f"{prefix}num_queue_reqs 0").value == load


@pytest.mark.parametrize("names", [["gpu"], ["kv"], ["gpu", "kv"]])
def test_kv_use_is_the_fullest_engine_under_either_name(names):
    lines = [f'vllm:{name}_cache_usage_perc{{engine="{v}"}} {v}' for name in names for v in (0.9, 0.5)]
    assert read("vllm-kv", *lines).value == 0.9


def test_tritons_two_queue_gauges_are_not_added():
    pending = "nv_inference_pending_request_count 4"
    backend = [
        f'nv_trt_llm_request_metrics{{request_type="{kind}"}} 4' for kind in ("active", "waiting", "max")
    ]
    assert read("triton", pending).value == 4
    assert read("triton", pending, *backend) == Reading(8, waiting=4)


def test_tgi_and_llama_cpp_add_running_and_waiting():
    assert read("tgi", "tgi_batch_current_size 2", "tgi_queue_size 3").value == 5
    assert read("llama.cpp", "llamacpp:requests_processing 2", "llamacpp:requests_deferred 3").value == 5


@pytest.mark.parametrize(
    ("selector", "aggregate", "value"),
    [
        ("jobs", None, 9),
        ("jobs{}", "max", 6),
        ("jobs", "mean", 3),
        ('jobs{s="busy"}', None, 1),
        ("jobs{ s != 'busy', }", None, 8),
        (r'jobs{s=~"\w+"}', None, 1),
        ('jobs{s!~"busy.*"}', None, 6),
        ('jobs{s=""}', None, 6),
        (r'jobs{s="busy,\"}",s!=""}', None, 2),
    ],
)
def test_selectors_match_as_in_promql(selector, aggregate, value):
    lines = 'jobs{s="busy"} 1', r'jobs{s="busy,\"}"} 2', "jobs 6"
    assert read(selector, *lines, aggregate=aggregate).value == value


@pytest.mark.parametrize(
    ("signal", "advice"),
    [
        ("vllm:num_request_running", "did you mean vllm:num_requests_running"),
        ("vlm", "the preset vllm"),
        ("sglang", "the preset vllm"),
        ('vllm:num_requests_running{engine="1"}', 'the page has engine="0"'),
        ("x" * 500, "xxx"),
    ],
)
def test_an_absent_metric_gets_short_advice(signal, advice):
    problem = read(signal, 'vllm:num_requests_running{engine="0"} 1').problem
    assert advice in problem
    assert len(problem) <= MAX_PROBLEM_CHARS


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("tgi-kv", "no KV-cache metric"),
        ("vlm-kv", "did you mean vllm-kv"),
        ("sum(jobs)", "not a selector"),
        ("", "not a selector"),
        ("jobs{s=busy}", "not a label matcher"),
        ('jobs{s=~"("}', "not a regular expression"),
    ],
)
def test_a_bad_scrape_is_refused_with_the_fix(text, fix):
    with pytest.raises(ValueError, match=fix):
        check_scrape(text)


def test_only_selectors_take_an_aggregate():
    check_aggregate("jobs", "max")
    check_aggregate("vllm", None)
    with pytest.raises(ValueError, match="remove aggregate"):
        check_aggregate("vllm", "max")


def test_a_scrape_on_a_known_server_names_its_in_flight_preset():
    scrapes = ["tgi", "vllm-kv", "llama.cpp-kv", 'sglang_token_usage{a="b"}', "nv_inference_count", "jobs"]
    assert list(map(in_flight_preset, scrapes)) == ["tgi", "vllm", "llamacpp", "sglang", "triton", None]
