"""The metric names of known model servers."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cached_property

from trimtab.model.config import work_series
from trimtab.model.config.selector import parse_selector
from trimtab.model.config.terms import Term, WorkSeries, selectors

# KV-cache use is counted in this many steps, so that progress stays a whole number, which is smaller to store.
KV_STEPS = 10_000
# More tokens than health checks make between two scrapes, and fewer than one chunk of a prefill.
HEALTH_CHECK_TOKENS = 200


@dataclass(frozen=True)
class Preset:
    """The metrics that give a server's requests in flight, or its KV-cache use. The terms of each field are summed."""

    running: tuple[Term, ...] = ()
    waiting: tuple[Term, ...] = ()
    finished: tuple[Term, ...] = ()
    progress: tuple[Term, ...] = ()
    kv_use: tuple[Term, ...] = ()
    # The series overlap and cannot simply be summed: parallel ranks repeat the same count, and the series for each
    # priority come with another for their total.
    ranked: bool = False
    hint: str = ""  # the usual reason why the metrics are absent
    # Requests that have had their first token. Unlike `finished`, this counts those whose callers then hang up.
    started: tuple[Term, ...] = ()
    # Further series that change only while the engine works. They are added to `progress`, if the page has that.
    activity: tuple[Term, ...] = ()
    health_path: str = "/health"
    metrics_path: str = "/metrics"
    metrics_port: int | None = None
    engine_path: str | None = None  # a health check that the inference loop answers, unlike `health_path`
    scrapes_block: bool = False  # the inference loop answers scrapes, so they wait for it
    # A request in prefill is in no gauge, so only `progress` shows it. Health checks move that by a few tokens.
    hides_prefill: bool = False
    # `finished` also rises on a hung engine, as requests are refused or abandoned.
    counts_failures: bool = False
    work: WorkSeries | None = None  # read only for an objective that learns

    @cached_property
    def names(self) -> frozenset[str]:
        terms = self.running + self.waiting + self.finished + self.progress + self.kv_use
        terms += self.started + self.activity
        return frozenset(selector.name for term in terms for selector in term.selectors)

    def worked(self, before: float | None, after: float | None) -> bool:
        """Whether two readings of `progress` show work on a caller's request between them."""
        return (
            before is not None
            and after is not None
            and after - before > HEALTH_CHECK_TOKENS * self.hides_prefill
        )


def _term(*names: str, required: bool = True) -> Term:
    return Term(selectors(*names), required)


def _optional(*names: str) -> tuple[Term, ...]:
    return tuple(_term(name, required=False) for name in names)


def _blocks(*names: str) -> tuple[Term, ...]:
    """KV-cache use, which grows during a chunked prefill while the token counters stand still."""
    return (_term(*names, required=False)._replace(scale=KV_STEPS),)


def _vllm(prefix: str) -> Preset:
    return Preset(
        running=(_term(f"{prefix}num_requests_running"),),
        waiting=(_term(f"{prefix}num_requests_waiting"), *_optional(f"{prefix}num_requests_swapped")),
        finished=_optional(f"{prefix}request_success_total"),
        started=_optional(f"{prefix}time_to_first_token_seconds_count"),
        progress=_optional(f"{prefix}prompt_tokens_total", f"{prefix}generation_tokens_total"),
        activity=_blocks(*_vllm_kv(prefix)),
        work=work_series.like_vllm(prefix),
    )


def _vllm_kv(prefix: str) -> tuple[str, str]:
    return f"{prefix}kv_cache_usage_perc", f"{prefix}gpu_cache_usage_perc"


def _nim(name: str, *others: str, required: bool = False) -> Term:
    """Older NIM containers publish vLLM's metrics without the prefix, and newer ones with it."""
    return _term(name, f"vllm:{name}", *others, required=required)


_NIM_KV = ("gpu_cache_usage_perc", *_vllm_kv("vllm:"))
_TRTLLM_HINT = (
    "trtllm-serve needs return_perf_metrics, enable_iter_perf_stats and the path /prometheus/metrics"
)

# SGLang, TGI, trtllm-serve and llama.cpp add to their token counters only when a request ends. So each also has a
# series that moves with every step. Without it, one long generation would look like a hung engine.
PRESETS = {
    "vllm": replace(_vllm("vllm:"), engine_path="/health_generate"),
    "vllm-kv": Preset(kv_use=(_term(*_vllm_kv("vllm:")),)),
    "sglang": Preset(
        # A request whose KV cache is being transferred has its memory, and more replicas would not speed it up.
        running=(
            _term("sglang:num_running_reqs"),
            *_optional("sglang:num_prefill_inflight_queue_reqs", "sglang:num_decode_transfer_queue_reqs"),
        ),
        waiting=(
            _term("sglang:num_queue_reqs"),
            *_optional("sglang:num_grammar_queue_reqs", "sglang:num_decode_prealloc_queue_reqs"),
            _term(
                "sglang:num_prefill_bootstrap_queue_reqs",
                "sglang:num_prefill_prealloc_queue_reqs",
                required=False,
            ),
        ),
        finished=_optional("sglang:num_requests_total"),
        started=_optional("sglang:time_to_first_token_seconds_count"),
        progress=_optional(
            "sglang:prompt_tokens_total", "sglang:generation_tokens_total", "sglang:realtime_tokens_total"
        ),
        ranked=True,
        hint="SGLang needs --enable-metrics",
        hides_prefill=True,
        work=work_series.SGLANG,
    ),
    "sglang-kv": Preset(kv_use=(_term("sglang:token_usage"),), hint="SGLang needs --enable-metrics"),
    "tgi": Preset(
        running=(_term("tgi_batch_current_size"),),
        waiting=(_term("tgi_queue_size"),),
        finished=_optional("tgi_request_success", "tgi_request_failure"),
        progress=_optional("tgi_request_generated_tokens_sum", "tgi_batch_inference_success"),
        hint="TGI may publish it only after a first request",
        counts_failures=True,
        work=work_series.TGI,
    ),
    "triton": Preset(
        running=_optional('nv_trt_llm_request_metrics{request_type="active"}'),
        waiting=(
            _term("nv_inference_pending_request_count", 'nv_trt_llm_request_metrics{request_type="waiting"}'),
        ),
        finished=_optional("nv_inference_request_success", "nv_inference_request_failure"),
        progress=_optional('nv_trt_llm_general_metrics{general_type="iteration_counter"}'),
        # Its other models may be the busy ones. Preprocessing succeeds even in front of a hung engine.
        activity=_optional('nv_inference_request_success{model!~"(?i).*(pre[-_]?proc|tokeni[sz]er).*"}'),
        hint="Triton publishes metrics on port 8002",
        health_path="/v2/health/ready",
        metrics_port=8002,
        counts_failures=True,
    ),
    "triton-kv": Preset(
        kv_use=(_term('nv_trt_llm_kv_cache_block_metrics{kv_cache_block_type="fraction"}'),),
        hint="only the TensorRT-LLM backend has it",
    ),
    "llamacpp": Preset(
        running=(_term("llamacpp:requests_processing"),),
        waiting=(_term("llamacpp:requests_deferred"),),
        progress=_optional(
            "llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total", "llamacpp:n_decode_total"
        ),
        hint="llama.cpp needs --metrics",
        scrapes_block=True,
        work=work_series.LLAMA_CPP,
    ),
    "llamacpp-kv": Preset(
        kv_use=(_term("llamacpp:kv_cache_usage_ratio"),),
        hint="current llama.cpp builds lack it; use llamacpp",
    ),
    "nim": Preset(
        running=(_nim("num_requests_running", required=True),),
        waiting=(_nim("num_requests_waiting", required=True),),
        finished=(_nim("request_success_total", "request_finish_total"),),
        started=(_nim("time_to_first_token_seconds_count"),),
        progress=(_nim("prompt_tokens_total"), _nim("generation_tokens_total")),
        activity=_blocks(*_NIM_KV),
        hint="NIM publishes metrics at /v1/metrics",
        health_path="/v1/health/ready",
        metrics_path="/v1/metrics",
        work=work_series.like_vllm("vllm:", ""),
    ),
    "nim-kv": Preset(kv_use=(_term(*_NIM_KV),), hint="NIM publishes metrics at /v1/metrics"),
    "ray-vllm": replace(
        _vllm("ray_vllm:"),
        hint="Ray publishes metrics on its --metrics-export-port, and needs log_engine_metrics",
        health_path="/-/healthz",
        metrics_port=8080,
    ),
    "ray-vllm-kv": Preset(kv_use=(_term(*_vllm_kv("ray_vllm:")),)),
    "trtllm": Preset(
        running=(_term("trtllm_num_requests_running"),),
        waiting=(_term("trtllm_num_requests_waiting"),),
        finished=(
            _term("trtllm_request_success_total", "trtllm_num_requests_completed_total", required=False),
        ),
        progress=_optional("trtllm_prompt_tokens_total", "trtllm_generation_tokens_total"),
        activity=(*_optional("trtllm_kv_cache_used_blocks"), *_blocks("trtllm_kv_cache_utilization")),
        hint=_TRTLLM_HINT,
        metrics_path="/prometheus/metrics",
        work=work_series.TRTLLM,
    ),
    "trtllm-kv": Preset(kv_use=(_term("trtllm_kv_cache_utilization"),), hint=_TRTLLM_HINT),
    "lmdeploy": replace(
        _vllm("lmdeploy:"),
        waiting=(_term("lmdeploy:num_requests_waiting"), *_optional("lmdeploy:num_api_requests_waiting")),
        work=work_series.LMDEPLOY,
    ),
    "lmdeploy-kv": Preset(kv_use=(_term("lmdeploy:gpu_cache_usage_perc"),)),
}

_ALIASES = {"llama.cpp": "llamacpp", "llama.cpp-kv": "llamacpp-kv", "trtllm-serve": "trtllm"}
_METRIC_PREFIXES = {
    "vllm": ("vllm:", "vllm_"),
    "sglang": ("sglang:", "sglang_"),
    "tgi": ("tgi_",),
    "triton": ("nv_inference_", "nv_trt_llm_"),
    "llamacpp": ("llamacpp:", "llamacpp_"),
    "ray-vllm": ("ray_vllm:", "ray_vllm_"),
    "trtllm": ("trtllm_",),
    "lmdeploy": ("lmdeploy:", "lmdeploy_"),
}


def _canonical(scrape: str) -> str:
    name = scrape.strip().lower()  # people write vLLM and SGLang
    return _ALIASES.get(name, name)


def find_preset(scrape: str) -> Preset | None:
    return PRESETS.get(_canonical(scrape))


def near_presets(text: str) -> list[str]:
    return get_close_matches(text.lower(), PRESETS, n=1, cutoff=0.65)


def check_scrape(text: str) -> str:
    """Return `text` unchanged if it is a preset's name or a selector. Otherwise raise ValueError, giving the fix."""
    if find_preset(text):
        return text
    server = _canonical(text).removesuffix("-kv")
    if server in PRESETS:
        raise ValueError(f"{server} publishes no KV-cache metric; use {server}, for requests in flight")
    try:
        parse_selector(text)
    except ValueError as error:
        if "{" in text:
            raise
        near = near_presets(text)
        fix = f"did you mean {near[0]}?" if near else f"the presets are {', '.join(PRESETS)}"
        raise ValueError(f"{error}. Nor is it a preset: {fix}") from None
    return text


def check_aggregate(scrape: str, aggregate: str | None) -> None:
    """Raise ValueError if an aggregate comes with a preset, which would ignore it."""
    if aggregate and find_preset(scrape):
        raise ValueError(f"the preset {scrape} combines its own series; remove aggregate, or use a selector")


def in_flight_preset(scrape: str) -> str | None:
    """The preset that counts requests in flight on the server that `scrape` reads, if it is a known one."""
    name = _canonical(scrape)
    if name in PRESETS:
        # Keep the user's spelling, so that the signal and the drain have the same key and share one reading.
        return scrape if PRESETS[name].waiting else name.removesuffix("-kv")
    return next((server for server, prefixes in _METRIC_PREFIXES.items() if name.startswith(prefixes)), None)
