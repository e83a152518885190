"""A fleet's past traffic, and how many replicas served it, from Prometheus."""

import json
import os
from array import array
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from pydantic import ValidationError

from trimtab.cli.output import Failure
from trimtab.cli.traces.range_query import MAX_POINTS, query_range
from trimtab.metrics.prometheus import QueryError
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.presets import Preset, find_preset, in_flight_preset
from trimtab.model.config.selector import Matcher, Selector, parse_selector
from trimtab.model.config.sources import Prometheus
from trimtab.model.config.terms import Term
from trimtab.model.config.units import format_duration
from trimtab.sim.trace import Actual, Series, Trace
from trimtab.sim.traces import TraceError
from trimtab.sim.traces.series import uncovered

AUTHORIZATION_VARIABLE = "TRIMTAB_PROMETHEUS_AUTHORIZATION"
MAX_STEPS = 50 * MAX_POINTS

Points = dict[int, float]


class _Reader(NamedTuple):
    ask: Callable[[str], Points]
    labels: tuple[Matcher, ...]

    def first(self, shape: str, selectors: Iterable[Selector]) -> Points:
        """`shape` around the first selector that has data: the others are its other spellings."""
        answers = (self.ask(shape.replace("$", self.written(each))) for each in selectors)
        return next(filter(None, answers), {})

    def total(self, shape: str, terms: Iterable[Term]) -> Points:
        total: Points = {}
        for term in terms:
            for at, value in self.first(shape, term.selectors).items():
                total[at] = total.get(at, 0.0) + value
        return total

    def written(self, selector: Selector) -> str:
        matchers = (
            f"{each.label}{each.operator}{json.dumps(each.value, ensure_ascii=False)}"
            for each in selector.matchers + self.labels
        )
        return f"{selector.name}{{{','.join(matchers)}}}"


def fetch_history(
    url: str,
    fleet: Fleet,
    last_s: float,
    now: float,
    *,
    step_s: float = 120,
    labels: str = "",
    rate_query: str | None = None,
    replicas_query: str | None = None,
) -> Trace:
    """Raises TraceError if an argument must change, and Failure if Prometheus gives no answer."""
    step = round(step_s)
    if not 2 <= last_s // step <= MAX_STEPS:
        raise TraceError(
            f"--last must span 2 to {MAX_STEPS:,} steps of {format_duration(step)}; change either"
        )
    end = int(now // step * step)
    times = range(end - (int(last_s // step) - 1) * step, end + 1, step)
    reader = _Reader(_asker(url, times), _matchers(labels))
    preset, counters = _preset(fleet), _counters(fleet)
    if not (counters or rate_query):
        raise TraceError(
            "the fleet's signals name no request counter; pass --rate-query 'sum(rate(NAME[2m]))'"
        )
    rates = reader.ask(rate_query) if rate_query else reader.total(f"sum(rate($[{step}s]))", counters)
    if not rates:
        raise TraceError(
            f"Prometheus has nothing for {rate_query or reader.written(counters[0].selectors[0])} in the last "
            f"{format_duration(last_s)}; check the name and --labels, and that --step spans two scrapes"
        )
    # Each rate describes the step that ends at its time.
    origin, duration_s = min(rates) - step, max(rates) - min(rates) + step
    series = Series(
        array("d", (at - step - origin for at in sorted(rates))),
        array("d", [step]) * len(rates),
        array("d", (rates[at] * step for at in sorted(rates))),
    )
    # A query of the user's own may pick out a fleet that the preset's bare names would not.
    if rate_query and not labels:
        preset, counters = Preset(), ()
    replicas = (
        reader.ask(replicas_query) if replicas_query else _reporting(reader, preset.waiting or counters)
    )
    running = reader.total(f"avg_over_time(sum($)[{step}s:{max(1, step // 8)}s])", preset.running)
    notes = _notes(times, duration_s, own_rate=bool(rate_query), labelled=bool(labels))
    if replicas and not replicas_query:
        notes.append(
            "Replicas that really ran are those that published metrics, so their boots are left out."
        )
    return Trace(
        name=f"Prometheus, last {format_duration(last_s)}",
        start=origin,
        duration_s=duration_s,
        traffic=series,
        gaps=tuple(uncovered(series, duration_s)),
        notes=tuple(notes),
        mean_service_s=_mean_service_s(running, rates),
        actual=_actual(replicas, origin, duration_s, step),
    )


def _asker(url: str, times: range) -> Callable[[str], Points]:
    try:
        server = Prometheus(url=url)
    except ValidationError:
        raise TraceError(
            "--prometheus is not a plain address; write it like http://prometheus.internal:9090, "
            f"and put any credential in {AUTHORIZATION_VARIABLE}"
        ) from None

    def ask(query: str) -> Points:
        try:
            return query_range(server.url, query, times, os.environ.get(AUTHORIZATION_VARIABLE, ""))
        except QueryError as error:
            raise Failure(f"{query}: {error}") from None

    return ask


def _matchers(labels: str) -> tuple[Matcher, ...]:
    try:
        return parse_selector(f"any{{{labels.strip().removeprefix('{').removesuffix('}')}}}").matchers
    except ValueError as error:
        raise TraceError(f"--labels: {error}") from None


def _preset(fleet: Fleet) -> Preset:
    names = (in_flight_preset(signal.scrape or "") for signal in fleet.signals)
    return next(filter(None, (find_preset(name or "") for name in names)), Preset())


def _counters(fleet: Fleet) -> Sequence[Term]:
    for signal in fleet.signals:
        counter = signal.promql or signal.scrape
        if signal.target_rate and counter and not find_preset(counter):
            return (Term((parse_selector(counter),)),)
    return _preset(fleet).finished


def _reporting(reader: _Reader, terms: Sequence[Term]) -> Points:
    return reader.first("count(count by (instance) ($))", terms[0].selectors) if terms else {}


def _mean_service_s(running: Points, rates: Points) -> float | None:
    """Little's law, over the steps that have both. Unlike latency, it leaves out time in the queue."""
    shared = running.keys() & rates.keys()
    busy, finished = sum(running[at] for at in shared), sum(rates[at] for at in shared)
    return busy / finished if busy and finished else None


def _actual(replicas: Points, origin: int, duration_s: int, step: int) -> Actual | None:
    times = [at for at in sorted(replicas) if origin < at <= origin + duration_s]
    offsets = array("d", (at - step - origin for at in times))
    return Actual(offsets, array("d", map(replicas.__getitem__, times)), step) if times else None


def _notes(times: range, duration_s: int, *, own_rate: bool, labelled: bool) -> list[str]:
    notes = []
    if duration_s < len(times) * times.step:
        notes.append(f"Prometheus has data for only {format_duration(duration_s)} of the time asked for.")
    if not own_rate:
        notes.append("Requests are those that the servers counted, so any turned away are missing.")
    if not (own_rate or labelled):
        notes.append("Every matching series is added up; if other fleets report there too, pass --labels.")
    return notes
