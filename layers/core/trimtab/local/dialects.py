"""What each real engine publishes of its work, and where."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from trimtab.local.engine import TOKENS_PER_S, Counts, Times

Samples = Mapping[str, float]  # by name and labels


def _edges(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))


# The engines' default buckets, in seconds.
VLLM_FIRST_TOKEN = _edges(".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560")
VLLM_PER_TOKEN = _edges(".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80")
SGLANG_FIRST_TOKEN = _edges(".1 .2 .4 .6 .8 1 2 4 6 8 10 20 40 60 80 100 200 400")
SGLANG_PER_TOKEN = _edges(
    ".002 .004 .006 .008 .01 .015 .02 .025 .03 .035 .04 .06 .08 .1 .2 .4 .6 .8 1 2 4 6 8"
)
TGI_DURATIONS = tuple(0.0001 * 1.5**power for power in range(1, 36))


@dataclass(frozen=True, slots=True)
class Dialect:
    # From the counts at the engine's last step, and those of this moment, which only its HTTP front end knows.
    samples: Callable[[Counts, Counts], Samples]
    health_path: str = "/health"
    metrics_path: str = "/metrics"
    generating_paths: tuple[str, ...] = ()  # health checks that fail when the engine hangs
    loop_answers_scrapes: bool = False
    key_guards_metrics: bool = False


def page(samples: Samples) -> str:
    lines, families = [], set()
    for series, value in samples.items():
        family, kind = _family(series.partition("{")[0])
        if family not in families:
            families.add(family)
            lines.append(f"# TYPE {family} {kind}\n")
        lines.append(f"{series} {float(value)}\n")
    return "".join(lines)


def _family(name: str) -> tuple[str, str]:
    stem, _, last = name.rpartition("_")
    if last in ("bucket", "sum", "count") and stem.endswith(
        ("_seconds", "_length", "_tokens", "_duration", "_latency")
    ):
        return stem, "histogram"
    return name, "counter" if last in ("total", "success", "failure", "us") else "gauge"


def _histogram(name: str, labels: str, times: Times, edges: tuple[float, ...]) -> Samples:
    others, own = (f"{labels},", f"{{{labels}}}") if labels else ("", "")
    return {
        **{f'{name}_bucket{{{others}le="{edge}"}}': times.within(edge) for edge in edges},
        f'{name}_bucket{{{others}le="+Inf"}}': len(times),
        f"{name}_count{own}": len(times),
        f"{name}_sum{own}": times.total_s,
    }


def _once_observed(name: str, labels: str, times: Times, edges: tuple[float, ...]) -> Samples:
    """A histogram that is not on the page until it has an observation."""
    return _histogram(name, labels, times, edges) if times else {}


def _vllm(
    stepped: Counts,
    _: Counts,
    prefix: str = "vllm:",
    cache: str = "kv",
    gaps: tuple[str, ...] = ("inter_token_latency_seconds",),
    paces: tuple[str, ...] = ("request_time_per_output_token_seconds",),
) -> Samples:
    """A caller who hangs up is in no counter of requests, and only the KV cache moves during a prefill."""
    labels = 'engine="0",model_name="stand-in"'
    values = {
        "num_requests_running": stepped.running,
        "num_requests_waiting": stepped.waiting,
        f"{cache}_cache_usage_perc": stepped.kv_use,
        "prompt_tokens_total": stepped.tokens_prompted,
        "generation_tokens_total": stepped.tokens_generated,
    }
    samples = {
        **{f"{prefix}{name}{{{labels}}}": value for name, value in values.items()},
        f'{prefix}request_success_total{{{labels},finished_reason="abort"}}': 0,
        f'{prefix}request_success_total{{{labels},finished_reason="length"}}': stepped.finished,
        **_histogram(f"{prefix}time_to_first_token_seconds", labels, stepped.first_tokens, VLLM_FIRST_TOKEN),
    }
    for name, times in (dict.fromkeys(gaps, stepped.gaps) | dict.fromkeys(paces, stepped.paces)).items():
        samples.update(_histogram(prefix + name, labels, times, VLLM_PER_TOKEN))
    return samples


def _sglang(stepped: Counts, _: Counts, queue: str = "num_queue_reqs") -> Samples:
    """Its gauges leave out the requests whose prompts are being read."""
    model = 'model_name="stand-in"'
    labels = f'{model},tp_rank="0"'
    values = {
        "num_running_reqs": stepped.running - stepped.prefilling,
        "num_queue_reqs": 0,
        queue: stepped.waiting,
        "token_usage": stepped.kv_use,
        "num_requests_total": stepped.finished,
        "generation_tokens_total": stepped.tokens_finished,
    }
    return {
        **{f"sglang:{name}{{{labels}}}": value for name, value in values.items()},
        f'sglang:realtime_tokens_total{{{labels},mode="prefill_compute"}}': stepped.tokens_prefilled,
        f'sglang:realtime_tokens_total{{{labels},mode="decode"}}': stepped.tokens_generated,
        **_once_observed(
            "sglang:time_to_first_token_seconds", model, stepped.first_tokens, SGLANG_FIRST_TOKEN
        ),
        **_once_observed("sglang:inter_token_latency_seconds", model, stepped.gaps, SGLANG_PER_TOKEN),
    }


def _tgi(stepped: Counts, live: Counts) -> Samples:
    """Its front end counts arrivals and hang-ups, also while the engine hangs."""
    return {
        "tgi_batch_current_size": stepped.running - stepped.prefilling,
        "tgi_queue_size": live.waiting,
        "tgi_request_success": stepped.finished,
        'tgi_request_failure{err="dropped"}': live.abandoned,
        "tgi_request_input_length_sum": live.tokens_arrived,
        "tgi_request_generated_tokens_sum": stepped.tokens_finished,
        'tgi_batch_inference_success{method="decode"}': stepped.steps,
        **_once_observed("tgi_request_mean_time_per_token_duration", "", stepped.paces, TGI_DURATIONS),
    }


def _llama_cpp(stepped: Counts, _: Counts) -> Samples:
    """It counts no requests, and has no metric of its KV cache."""
    return {
        "llamacpp:requests_processing": stepped.running,
        "llamacpp:requests_deferred": stepped.waiting,
        "llamacpp:prompt_tokens_total": stepped.tokens_prompted,
        "llamacpp:tokens_predicted_total": stepped.tokens_finished,
        "llamacpp:n_decode_total": stepped.steps,
    }


def _triton_llm_api(_: Counts, live: Counts) -> Samples:
    """The back end takes each request off Triton's queue at once, and has no gauge of its own."""
    labels = 'model="tensorrt_llm",version="1"'
    return {
        f"nv_inference_pending_request_count{{{labels}}}": 0,
        f"nv_inference_request_success{{{labels}}}": live.finished,
        f"nv_inference_request_duration_us{{{labels}}}": live.tokens_finished / TOKENS_PER_S * 1e6,
    }


def _triton_ensemble(stepped: Counts, live: Counts) -> Samples:
    """Every stage counts its own successes, and postprocessing counts each token that is streamed."""
    successes = {
        "ensemble": live.finished,
        "preprocessing": live.finished + live.abandoned + live.running + live.waiting,
        "tensorrt_llm": live.finished,
        "postprocessing": live.tokens_generated,
    }
    labels = 'model="tensorrt_llm",version="1"'
    return {
        **{f'nv_inference_request_success{{model="{name}",version="1"}}': n for name, n in successes.items()},
        f"nv_inference_pending_request_count{{{labels}}}": live.waiting,
        f'nv_trt_llm_request_metrics{{{labels},request_type="active"}}': stepped.running,
        f'nv_trt_llm_general_metrics{{{labels},general_type="iteration_counter"}}': stepped.steps,
    }


def _trtllm(stepped: Counts, _: Counts) -> Samples:
    """It records a request's latencies only when the request finishes."""
    return {
        "trtllm_num_requests_running": stepped.running,
        "trtllm_num_requests_waiting": stepped.waiting,
        "trtllm_kv_cache_utilization": stepped.kv_use,
        "trtllm_request_success_total": stepped.finished,
        "trtllm_generation_tokens_total": stepped.tokens_finished,
        **_once_observed(
            "trtllm_time_to_first_token_seconds", "", stepped.first_tokens_finished, VLLM_FIRST_TOKEN
        ),
        **_once_observed("trtllm_time_per_output_token_seconds", "", stepped.paces, VLLM_PER_TOKEN),
    }


_OLD_GAPS = "time_per_output_token_seconds"
_SGLANG_CHECKS = ("/health", "/health_generate")

DIALECTS = {
    "vllm": Dialect(_vllm, generating_paths=("/health_generate",)),
    "sglang": Dialect(_sglang, generating_paths=_SGLANG_CHECKS),
    "sglang-grammar": Dialect(
        partial(_sglang, queue="num_grammar_queue_reqs"), generating_paths=_SGLANG_CHECKS
    ),
    "sglang-prefill": Dialect(
        partial(_sglang, queue="num_prefill_bootstrap_queue_reqs"), generating_paths=_SGLANG_CHECKS
    ),
    "sglang-decode": Dialect(
        partial(_sglang, queue="num_decode_prealloc_queue_reqs"), generating_paths=_SGLANG_CHECKS
    ),
    "tgi": Dialect(_tgi),
    "llamacpp": Dialect(_llama_cpp, loop_answers_scrapes=True, key_guards_metrics=True),
    "triton-llmapi": Dialect(_triton_llm_api, health_path="/v2/health/ready"),
    "triton-ensemble": Dialect(_triton_ensemble, health_path="/v2/health/ready"),
    "nim": Dialect(
        partial(_vllm, prefix="", cache="gpu", gaps=(_OLD_GAPS,), paces=()), "/v1/health/ready", "/v1/metrics"
    ),
    "ray-vllm": Dialect(partial(_vllm, prefix="ray_vllm:"), health_path="/-/healthz"),
    "trtllm": Dialect(_trtllm, metrics_path="/prometheus/metrics"),
    "lmdeploy": Dialect(
        partial(_vllm, prefix="lmdeploy:", cache="gpu", gaps=(_OLD_GAPS, "iter_token_latency"), paces=())
    ),
}
