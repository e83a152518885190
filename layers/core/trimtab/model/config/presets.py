"""The metric names of known model servers."""

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from trimtab.model.config.selector import Selector, parse_selector


class Term(NamedTuple):
    """One quantity, with a selector for each name it may have. If several match, the largest is used, not the sum."""

    selectors: tuple[Selector, ...]
    required: bool = True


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

    @cached_property
    def names(self) -> frozenset[str]:
        terms = self.running + self.waiting + self.finished + self.progress + self.kv_use
        return frozenset(selector.name for term in terms for selector in term.selectors)


def _term(*names: str, required: bool = True) -> Term:
    # Gateways and collectors rewrite the colon in `sglang:` as an underscore.
    spellings = dict.fromkeys(spelling for name in names for spelling in (name, name.replace(":", "_")))
    return Term(tuple(map(parse_selector, spellings)), required)


def _optional(*names: str) -> tuple[Term, ...]:
    return tuple(_term(name, required=False) for name in names)


# SGLang, TGI and llama.cpp add to their token counters only when a request ends. So their `progress` also includes a
# counter that moves with every step. Without it, one long generation would look like a hung engine.
PRESETS = {
    "vllm": Preset(
        running=(_term("vllm:num_requests_running"),),
        waiting=(_term("vllm:num_requests_waiting"), *_optional("vllm:num_requests_swapped")),
        finished=_optional("vllm:request_success_total"),
        progress=_optional("vllm:prompt_tokens_total", "vllm:generation_tokens_total"),
    ),
    "vllm-kv": Preset(kv_use=(_term("vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"),)),
    "sglang": Preset(
        running=(_term("sglang:num_running_reqs"),),
        waiting=(_term("sglang:num_queue_reqs"),),
        finished=_optional("sglang:num_requests_total"),
        progress=_optional(
            "sglang:prompt_tokens_total", "sglang:generation_tokens_total", "sglang:realtime_tokens_total"
        ),
        ranked=True,
        hint="SGLang needs --enable-metrics",
    ),
    "sglang-kv": Preset(kv_use=(_term("sglang:token_usage"),), hint="SGLang needs --enable-metrics"),
    "tgi": Preset(
        running=(_term("tgi_batch_current_size"),),
        waiting=(_term("tgi_queue_size"),),
        finished=_optional("tgi_request_success", "tgi_request_failure"),
        progress=_optional(
            "tgi_request_input_length_sum", "tgi_request_generated_tokens_sum", "tgi_batch_inference_success"
        ),
        hint="TGI may publish it only after a first request",
    ),
    "triton": Preset(
        running=_optional('nv_trt_llm_request_metrics{request_type="active"}'),
        waiting=(
            _term("nv_inference_pending_request_count", 'nv_trt_llm_request_metrics{request_type="waiting"}'),
        ),
        finished=_optional("nv_inference_request_success", "nv_inference_request_failure"),
        progress=_optional('nv_trt_llm_general_metrics{general_type="iteration_counter"}'),
        hint="Triton publishes metrics on port 8002",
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
    ),
    "llamacpp-kv": Preset(
        kv_use=(_term("llamacpp:kv_cache_usage_ratio"),), hint="not every llama.cpp build has it"
    ),
}

_ALIASES = {"llama.cpp": "llamacpp", "llama.cpp-kv": "llamacpp-kv"}
_METRIC_PREFIXES = {
    "vllm": ("vllm:", "vllm_"),
    "sglang": ("sglang:", "sglang_"),
    "tgi": ("tgi_",),
    "triton": ("nv_inference_", "nv_trt_llm_"),
    "llamacpp": ("llamacpp:", "llamacpp_"),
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
