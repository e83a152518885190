"""From one replica's page to the work that its engine has done, and its latencies."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from trimtab.metrics.combining import Combine, mean_of_workers, plain_sum, sum_of_workers, sum_without_repeats
from trimtab.metrics.page import Column, Page
from trimtab.model.config.objective import Limits
from trimtab.model.config.selector import Selector
from trimtab.model.config.terms import Histogram, WorkSeries
from trimtab.model.observation import Tail, Work, usable

# Work is stored with every tick, so digits that say nothing are dropped.
SECONDS_DIGITS, KV_DIGITS = 5, 4


class _Bucket(NamedTuple):
    edge_s: float
    column: Column


def bucket_names(series: WorkSeries, limits: Limits) -> set[str]:
    wanted = (series.ttft if limits.ttft else ()) + (series.tpot if limits.tpot else ())
    return {histogram.buckets for histogram in wanted}


def read_work(page: Page, series: WorkSeries, limits: Limits, ranked: bool) -> Work:
    """A series that is absent or unusable costs only the fields that need it."""
    tokens, events = (sum_without_repeats, sum_of_workers) if ranked else (plain_sum, plain_sum)
    output = _first(page, series.output, tokens)
    paced, paced_s = _pace(page, series, output, events) or (None, None)
    kv_use = _first(page, series.kv_use, mean_of_workers)
    return Work(
        _computed(page, series, tokens),
        output,
        paced,
        paced_s and round(paced_s, SECONDS_DIGITS),
        kv_use and round(min(1.0, kv_use), KV_DIGITS),
        _tail(page, series.ttft, limits.ttft, events) if limits.ttft else None,
        _tail(page, series.tpot, limits.tpot, events) if limits.tpot else None,
    )


def _first(page: Page, selectors: Sequence[Selector], combine: Combine) -> float | None:
    for selector in selectors:
        if (
            selector.name in page.columns
            and (column := page.columns[selector.name].matching(selector)).places
        ):
            return _value(page, column, combine)
    return None


def _value(page: Page, column: Column, combine: Combine) -> float | None:
    if len(column.places) == 1:  # as it nearly always is
        value = page.values[column.places[0]]
    elif all(usable(page.values[place]) for place in column.places):
        value = combine(page.series_in(column))
    else:
        return None
    return value if usable(value) else None


def _computed(page: Page, series: WorkSeries, combine: Combine) -> float | None:
    if (computed := _first(page, series.computed, combine)) is not None:
        return computed
    prompted, hits = _first(page, series.prompted, combine), _first(page, series.cache_hits, combine)
    if not prompted or not hits:
        return prompted
    # vLLM may look a prompt up again, as after a preemption, so its hits can outnumber its prompts' tokens.
    queries = _first(page, series.cache_queries, combine) or prompted
    return float(round(prompted * max(0.0, 1 - hits / queries)))


def _pace(
    page: Page, series: WorkSeries, output: float | None, combine: Combine
) -> tuple[float, float] | None:
    decoding_s = _first(page, series.decoding_s, combine)
    if decoding_s is not None and output is not None:
        if not series.ttft:
            return output, decoding_s
        if first_tokens := _moments(page, series.ttft, combine):
            return max(0.0, output - first_tokens[0]), decoding_s
    return _moments(page, series.gaps + series.tpot, combine)


def _moments(page: Page, alternatives: Sequence[Histogram], combine: Combine) -> tuple[float, float] | None:
    """The count and the sum of the first of these histograms that the page has."""
    for histogram in alternatives:
        if histogram.total.name in page.columns:
            count = _first(page, (histogram.observations,), combine)
            total_s = _first(page, (histogram.total,), combine)
            return None if count is None or total_s is None else (count, total_s)
    return None


def _tail(page: Page, alternatives: Sequence[Histogram], limit_s: float, combine: Combine) -> Tail | None:
    histogram = next((each for each in alternatives if each.buckets in page.columns), None)
    if histogram is None or (moments := _moments(page, (histogram,), combine)) is None:
        return None
    count, total_s = moments
    lower, upper = _around(page.columns[histogram.buckets], limit_s)
    within_lower = _value(page, lower.column, combine) if lower else 0.0
    within_upper = _value(page, upper.column, combine) if upper else count
    if within_lower is None or within_upper is None or not (lower or upper):
        return None
    return Tail(
        count,
        round(total_s, SECONDS_DIGITS),
        lower.edge_s if lower else 0.0,
        upper.edge_s if upper else None,
        max(0.0, count - within_lower),
        max(0.0, count - within_upper),
    )


def bucket_edges(buckets: Column) -> dict[float, Column]:
    """The series of each finite bucket, by its upper edge, in ascending order."""
    by_edge: dict[float, list[int]] = defaultdict(list)
    for index, labels in enumerate(buckets.labels):
        try:
            # Edges that a server computed come out like 0.30000000000000004.
            by_edge[round(float(labels["le"]), 6)].append(index)
        except (KeyError, ValueError):
            return {}
    # Two models on one page may have different buckets. Only an edge that both have counts all of their requests.
    label_sets = max(map(len, by_edge.values()))
    return {
        edge: buckets.only(found)
        for edge, found in sorted(by_edge.items())
        if len(found) == label_sets and 0 <= edge < math.inf
    }


@lru_cache(maxsize=64)
def _around(buckets: Column, limit_s: float) -> tuple[_Bucket | None, _Bucket | None]:
    """The nearest buckets at or below the limit, and at or above it."""
    found = [_Bucket(*each) for each in bucket_edges(buckets).items()]
    return (
        next((each for each in reversed(found) if each.edge_s <= limit_s), None),
        next((each for each in found if each.edge_s >= limit_s), None),
    )
