"""The counters and latency histograms from which an objective learns, for each known model server."""

from trimtab.model.config.terms import WorkSeries, histograms, selectors


def like_vllm(*prefixes: str) -> WorkSeries:
    def named(*names: str) -> list[str]:
        return [prefix + name for name in names for prefix in prefixes]

    # Before V1, and for a while after, the histogram of single gaps was called time_per_output_token_seconds.
    gaps = named("inter_token_latency_seconds", "time_per_output_token_seconds")
    return WorkSeries(
        computed=selectors(*named('prompt_tokens_by_source_total{source="local_compute"}')),
        prompted=selectors(*named("prompt_tokens_total")),
        cache_hits=selectors(*named("prefix_cache_hits_total", "gpu_prefix_cache_hits_total")),
        cache_queries=selectors(*named("prefix_cache_queries_total", "gpu_prefix_cache_queries_total")),
        output=selectors(*named("generation_tokens_total")),
        # NIM publishes the names without a prefix for several back ends, so only their own count is safe to divide by.
        decoding_s=selectors(*(f"{name}_sum" for name in gaps if ":" in name)),
        kv_use=selectors(*named("kv_cache_usage_perc", "gpu_cache_usage_perc")),
        ttft=histograms(*named("time_to_first_token_seconds")),
        tpot=histograms(*named("request_time_per_output_token_seconds")),
        gaps=histograms(*gaps),
    )


# Its histogram of gaps counts a gap once for each token that it brought. Its plain token counters move only when a
# request ends.
SGLANG = WorkSeries(
    computed=selectors('sglang:realtime_tokens_total{mode="prefill_compute"}'),
    prompted=selectors("sglang:prompt_tokens_total"),
    cache_hits=selectors("sglang:cached_tokens_total"),
    output=selectors('sglang:realtime_tokens_total{mode="decode"}', "sglang:generation_tokens_total"),
    kv_use=selectors("sglang:token_usage"),
    ttft=histograms("sglang:time_to_first_token_seconds"),
    tpot=histograms("sglang:request_time_per_output_token_seconds"),
    gaps=histograms("sglang:inter_token_latency_seconds", "sglang:time_per_output_token_seconds"),
)

# It records everything about a request, even its first token, when the request ends.
TRTLLM = WorkSeries(
    prompted=selectors("trtllm_prompt_tokens_total"),
    cache_hits=selectors("trtllm_prompt_cached_tokens_total"),
    output=selectors("trtllm_generation_tokens_total"),
    decoding_s=selectors("trtllm_request_decode_time_seconds_sum"),
    kv_use=selectors("trtllm_kv_cache_utilization"),
    ttft=histograms("trtllm_time_to_first_token_seconds"),
    tpot=histograms("trtllm_time_per_output_token_seconds"),
)

# Its time_per_output_token_seconds is observed at each step, and not for each request.
LMDEPLOY = WorkSeries(
    prompted=selectors("lmdeploy:prompt_tokens_total"),
    output=selectors("lmdeploy:generation_tokens_total"),
    decoding_s=selectors("lmdeploy:iter_token_latency_sum"),
    kv_use=selectors("lmdeploy:gpu_cache_usage_perc"),
    ttft=histograms("lmdeploy:time_to_first_token_seconds"),
    gaps=histograms("lmdeploy:time_per_output_token_seconds"),
)

TGI = WorkSeries(
    prompted=selectors("tgi_request_input_length_sum"),
    output=selectors("tgi_request_generated_tokens_sum"),
    tpot=histograms("tgi_request_mean_time_per_token_duration"),
)

LLAMA_CPP = WorkSeries(
    computed=selectors("llamacpp:prompt_tokens_total"),
    output=selectors("llamacpp:tokens_predicted_total"),
    decoding_s=selectors("llamacpp:tokens_predicted_seconds_total"),
)
