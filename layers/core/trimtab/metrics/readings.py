"""From one replica's page to its readings."""

import math
from collections.abc import Sequence
from difflib import get_close_matches
from functools import lru_cache

from trimtab.metrics import triton
from trimtab.metrics.combining import AGGREGATES, Combine, sum_without_repeats
from trimtab.metrics.page import Page, cut_page, metric_names
from trimtab.metrics.work import bucket_names, read_work
from trimtab.model.config.objective import Limits
from trimtab.model.config.presets import PRESETS, Preset, find_preset, in_flight_preset, near_presets
from trimtab.model.config.selector import Selector, parse_selector
from trimtab.model.config.signals import Scrape
from trimtab.model.config.terms import Term
from trimtab.model.observation import Reading

MAX_PROBLEM_CHARS = 200  # problems are stored with every tick

_TRITON = PRESETS["triton"]
_NO_RUNNING_GAUGE = (
    "this Triton back end has no gauge of running requests; use another signal, and set drain.in_flight. "
    "If no request is long, scrape nv_inference_pending_request_count for both"
)


class _MissingError(Exception):
    """The page holds no usable number. The text says why."""


def missing(problem: str) -> Reading:
    if len(problem) > MAX_PROBLEM_CHARS:
        problem = problem[: MAX_PROBLEM_CHARS - 3] + "..."
    return Reading(None, problem)


def read_page(body: bytes, scrapes: Sequence[Scrape]) -> dict[str, Reading]:
    """By scrape key. The page is searched once, however many scrapes there are."""
    page = cut_page(body, _wanted_names(tuple(scrapes)))
    if page.overflows and any(scrape.work for scrape in scrapes):
        # Buckets multiply the series of a page with many label sets. They must not cost the reading of its load.
        page = cut_page(body, _wanted_names(tuple(scrapes), buckets=False))
    return {scrape.key: _read(page, scrape) for scrape in scrapes}


@lru_cache(maxsize=64)
def _wanted_names(scrapes: tuple[Scrape, ...], buckets: bool = True) -> frozenset[str]:
    names: set[str] = set()
    for scrape in scrapes:
        preset = find_preset(scrape.scrape)
        names |= preset.names if preset else {parse_selector(scrape.scrape).name}
        names |= triton.NAMES if preset is _TRITON else set()
        if scrape.work and preset and preset.work:
            names |= preset.work.names | (bucket_names(preset.work, scrape.work) if buckets else set())
    return frozenset(names)


def _read(page: Page, scrape: Scrape) -> Reading:
    try:
        if preset := find_preset(scrape.scrape):
            return _read_preset(page, preset, scrape.work)
        term = Term((parse_selector(scrape.scrape),))
        return Reading(_total(page, [term], AGGREGATES[scrape.aggregate or "sum"]))
    except _MissingError as error:
        return missing(str(error))


def _read_preset(page: Page, preset: Preset, limits: Limits | None) -> Reading:
    if preset.kv_use:
        return Reading(_total(page, preset.kv_use, AGGREGATES["max"], preset.hint))
    combine = sum_without_repeats if preset.ranked else AGGREGATES["sum"]
    running = _total(page, preset.running, combine, preset.hint)
    waiting = _total(page, preset.waiting, combine, preset.hint) or 0.0
    finished = _counter(page, preset.finished, triton.count_once if preset is _TRITON else combine)
    if running is None and not waiting and not triton.has_only_short_requests(page):
        return Reading(None, _NO_RUNNING_GAUGE, finished=finished)  # a request rate needs no gauge
    running = running or 0.0
    if (started := _counter(page, preset.started, combine)) is not None:
        # A request that had its first token and is no longer running has ended, even if its caller hung up.
        finished = max(finished or 0.0, started - running)
    if (progress := _counter(page, preset.progress, combine)) is not None:
        progress += round(_counter(page, preset.activity, combine) or 0)
    work = read_work(page, preset.work, limits, preset.ranked) if limits and preset.work else None
    return Reading(_finite(running + waiting), "", waiting, finished, progress, work)


def _counter(page: Page, terms: Sequence[Term], combine: Combine) -> float | None:
    try:
        return _total(page, terms, combine)
    except _MissingError:
        return None


def _total(page: Page, terms: Sequence[Term], combine: Combine, hint: str = "") -> float | None:
    """None if every term is optional and absent."""
    values = []
    for term in terms:
        found = []
        for selector in term.selectors:
            if selector.name in page.columns:
                found += _select(page, selector, combine)
            elif selector.name in page.faults:
                raise _MissingError(f"{selector.name} {page.faults[selector.name]}")
        if found:
            values.append(max(found) * term.scale)
        elif term.required:
            raise _MissingError(_why_absent(page, term.selectors[0], hint))
    return _finite(sum(values)) if values else None


def _finite(value: float) -> float:
    if math.isinf(value):
        raise _MissingError("the series add up to infinity")
    return value


def _select(page: Page, selector: Selector, combine: Combine) -> list[float]:
    """The combined value of the series that match, if any does."""
    column = page.columns[selector.name].matching(selector)
    for place in column.places:
        if not 0 <= (value := page.values[place]) < math.inf:
            raise _MissingError(f"{selector.name} is {value:g}, which is not a usable load")
    if len(column.places) == 1:  # every way of combining one series gives its value
        return [value]
    return [combine(page.series_in(column))] if column.places else []


def _why_absent(page: Page, selector: Selector, hint: str) -> str:
    if series := page.series_of(selector.name):
        labels = dict.fromkeys(matcher.label for matcher in selector.matchers)
        seen = sorted({f'{label}="{one.labels.get(label, "")}"' for one in series for label in labels})
        return f"no series of {selector.name} matches; the page has {', '.join(seen[:8])}"
    near = _suggest(selector.name, metric_names(page.body))
    return "; ".join(filter(None, [f"{selector.name} is not on the page", hint, near]))


@lru_cache(maxsize=32)
def _suggest(name: str, on_page: frozenset[str]) -> str:
    """Cached, because a mistyped name is absent from every replica and difflib is slow."""
    presets = near_presets(name)
    if server := in_flight_preset(name):
        # The page may be another server's.
        presets = [
            other
            for other, preset in PRESETS.items()
            if other != server
            and any(t.selectors[0].name in on_page for t in preset.running + preset.waiting)
        ]
    near = [f"the preset {preset}" for preset in presets]
    near += get_close_matches(name, on_page, n=3, cutoff=0.7)
    return f"did you mean {' or '.join(near[:3])}?" if near else ""
