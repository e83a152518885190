"""Read what Triton's metrics only imply: which models are stages of a pipeline, and whether any request can be long."""

import re
from collections import defaultdict
from collections.abc import Sequence

from trimtab.metrics.page import Page, Series

SUCCESSES, DURATION_US = "nv_inference_request_success", "nv_inference_request_duration_us"
# Triton publishes this only for decoupled models, which stream their responses.
FIRST_RESPONSES = "nv_inference_first_response_histogram_ms_count"
QUEUED_US = "nv_inference_queue_duration_us"
NAMES = frozenset({SUCCESSES, DURATION_US, QUEUED_US, FIRST_RESPONSES})
LONGEST_SHORT_REQUEST_US = 1_000_000

# The page does not say what kind a model is, so the conventional names have to.
_ENTRY = re.compile(r"ensemble|pipeline|(?<![a-z])bls(?![a-z])", re.IGNORECASE)
_SIDE_STAGE = re.compile(r"(pre|post)[-_]?proc|tokeni[sz]er", re.IGNORECASE)
_LANGUAGE_MODEL = re.compile(r"llm|llama|gpt|qwen|mistral|gemma|deepseek", re.IGNORECASE)


def _by_model(series: Sequence[Series]) -> dict[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for labels, value in series:
        totals[labels.get("model", "")] += value
    return totals


def count_once(series: Sequence[Series]) -> float:
    """Add up a counter of requests over the models, without counting a request again at each stage of a pipeline."""
    counts = _by_model(series)
    # When responses are streamed, postprocessing counts each chunk.
    main = {name: count for name, count in counts.items() if not _SIDE_STAGE.search(name)}
    entries = [count for name, count in main.items() if _ENTRY.search(name)]
    if not entries:
        return sum(main.values()) if main else min(counts.values())
    return max(sum(entries), *main.values())


def has_only_short_requests(page: Page) -> bool:
    """Whether the page shows that requests end soon after they leave the queue, so that no queue means little load.

    A back end for language models takes every request off the queue at once, and then streams for minutes.
    """
    successes, durations = page.series_of(SUCCESSES), page.series_of(DURATION_US)
    if FIRST_RESPONSES in page.columns or any(
        _LANGUAGE_MODEL.search(s.labels.get("model", "")) for s in successes
    ):
        return False
    answered, queued_us = _by_model(successes), _by_model(page.series_of(QUEUED_US))
    return bool(durations) and all(
        value - queued_us.get(model, 0) <= LONGEST_SHORT_REQUEST_US * answered.get(model, 0)
        for model, value in _by_model(durations).items()
    )
