"""Demand against capacity over time, and what requests went through where one passed the other."""

import math
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby

from trimtab.model.config.objective import DEFAULT_ALLOWANCE
from trimtab.model.config.units import format_duration, format_latency
from trimtab.sim.backtest.page import svg
from trimtab.sim.backtest.page.svg import Box
from trimtab.sim.backtest.results import OURS, Latency, Outcome, Results

MAX_COLUMNS = 800

_PLOT = Box(70, 40, 870, 280)
_STRIP = Box(70, 318, 870, 372)
# A strip for each latency goes below, at this distance from the one before.
_LATENCY_PITCH, _LATENCY_HEIGHT = 140, 100
_STEPS_S = (1, 5, 15, 60, 120, 300, 600, 1800, *(3600 * hours for hours in (1, 2, 3, 6, 12, 24, 48, 168)))
_DATED_FROM = 6e8

Values = Sequence[float | None]


def timeline_svg(results: Results, policy: str = OURS) -> str:
    """One policy's chart. All policies share its scales, so that they can be compared by eye."""
    outcome, everyone = results.policies[policy], results.policies.values()
    peak = _peak(results.demand, *(capacity(results, each) for each in everyone))
    top, grid = svg.value_axis(_PLOT, peak, "{}")
    parts = [*_legend(results, outcome), *grid, *_shading(results)]
    parts.append(_steps(_PLOT, thinned(capacity(results, outcome)), top, svg.BLUE))
    # On top, or the line of a restless policy would hide it.
    parts.append(_area(_PLOT, thinned(results.demand), top, svg.ORANGE))
    if outcome.lateness:
        top, grid = svg.value_axis(_STRIP, 100 * _peak(*(each.lateness for each in everyone)), "{}%", 2)
        parts += [*grid, _area(_STRIP, thinned(outcome.lateness), top / 100, svg.PURPLE)]
    caption = f"Share of requests {results.missed}" + ("" if outcome.lateness else ": not known for this row")
    parts.append(svg.text(_STRIP.left, _STRIP.top - 9, caption))
    bottom = _STRIP.bottom
    for name, limit_s, own, others in (
        ("Time to first token", results.ttft_s, outcome.ttft, [each.ttft for each in everyone]),
        ("Time per output token", results.tpot_s, outcome.tpot, [each.tpot for each in everyone]),
    ):
        if own:
            bottom += _LATENCY_PITCH
            strip = Box(_STRIP.left, bottom - _LATENCY_HEIGHT, _STRIP.right, bottom)
            percentile = f"p{100 * (1 - (results.allowance or DEFAULT_ALLOWANCE)):g}"
            parts.append(svg.text(strip.left, strip.top - 9, f"{name}, {percentile}, log scale"))
            parts += _latency(strip, own, others, limit_s)
    parts += _time_axis(results, bottom)
    return svg.drawing(f"Simulated demand against capacity over time: {outcome.name}", bottom + 28, parts)


def _latency(
    strip: Box, own: Latency, everyone: Sequence[Latency | None], limit_s: float | None
) -> Iterator[str]:
    """The scale runs between whole powers of ten, and takes in every policy and the limit."""
    seen = [value for each in everyone if each for value in (*each.curve, limit_s) if value] or [1.0]
    low = math.floor(math.log10(min(seen)))
    decades = math.floor(math.log10(max(seen))) + 1 - low
    for n in range(0, decades + 1, math.ceil(decades / 5)):
        y = strip.y(n / decades)
        yield svg.line(strip.left, y, strip.right, y, extra=f'opacity="{0.2 if n else 0.7}"')
        yield svg.text(strip.left - 8, y + 4, format_latency(10.0 ** (low + n)), "end")
    heights = thinned([value and math.log10(value) - low for value in own.curve])
    yield _steps(strip, heights, decades, svg.PURPLE)
    if limit_s:
        y = strip.y((math.log10(limit_s) - low) / decades)
        yield svg.line(strip.left, y, strip.right, y, svg.GREEN, 'stroke-dasharray="5 4"')
        yield svg.text(strip.right, strip.top - 9, f"Limit: {format_latency(limit_s)}", "end", svg.GREEN)


def capacity(results: Results, outcome: Outcome) -> Values:
    return outcome.capacity or [None if n is None else n * results.slots for n in outcome.billed]


def thinned(values: Values) -> Values:
    """At most one value a pixel: the highest, since a mean would hide the spikes that cause queues."""
    if len(values) <= MAX_COLUMNS:
        return values
    edges = [n * len(values) // MAX_COLUMNS for n in range(MAX_COLUMNS + 1)]
    columns = ([v for v in values[edges[n] : edges[n + 1]] if v is not None] for n in range(MAX_COLUMNS))
    return [max(column) if column else None for column in columns]


def _peak(*series: Values) -> float:
    return max((value for values in series for value in values if value), default=0)


def _runs(plot: Box, values: Values, top: float) -> Iterator[tuple[str, float]]:
    """Each unbroken stretch as a stepped path, with the x where it starts."""
    at, path, left = 0, "", 0.0
    for value, same in groupby([*values, None]):
        x = plot.x(at / max(1, len(values)))
        at += len(list(same))
        if value is None:
            if path:
                yield f"{path}H{x:.1f}", left
            path = ""
        elif path:
            path += f"H{x:.1f}V{plot.y(value / top):.1f}"
        else:
            path, left = f"{x:.1f} {plot.y(value / top):.1f}", x


def _steps(plot: Box, values: Values, top: float, colour: str) -> str:
    path = "".join(f"M{run}" for run, _ in _runs(plot, values, top))
    return f'<path d="{path}" fill="none" stroke="{colour}" stroke-width="1.2" stroke-linejoin="round"/>'


def _area(plot: Box, values: Values, top: float, colour: str) -> str:
    path = "".join(f"M{run}V{plot.bottom}H{left:.1f}Z" for run, left in _runs(plot, values, top))
    return f'<path d="{path}" fill="{colour}" opacity="0.7"/>'


def _x(results: Results, at: float) -> float:
    return _PLOT.x(min(1, max(0, (at - results.start) / (results.end - results.start or 1))))


def _shading(results: Results) -> Iterator[str]:
    def band(start: float, end: float) -> Box:
        return Box(_x(results, start), _PLOT.top, _x(results, end), _PLOT.bottom)

    if results.scored_from > results.start:
        yield svg.shade(band(results.start, results.scored_from), svg.BLUE, 0.12, "Warm-up")
    for start, end in results.gaps:
        yield svg.shade(band(start, end), svg.INK, 0.4, f"No data for {format_duration(end - start)}")


def _legend(results: Results, outcome: Outcome) -> Iterator[str]:
    entries = [
        ("Demand, in rated replicas" if results.has_tokens else "Demand, in slots", svg.ORANGE, 0.7),
        (f"Capacity: {svg.shortened(outcome.name, 36)}", svg.BLUE, 1),
    ]
    if results.scored_from > results.start:
        entries.append(("Warm-up, not scored", svg.BLUE, 0.2))
    if results.gaps:
        entries.append(("No data", svg.INK, 0.4))
    x = _PLOT.left
    for words, colour, opacity in entries:
        half = 1.5 if opacity == 1 else 6
        yield svg.shade(Box(x, 16 - half, x + 14, 16 + half), colour, opacity, words)
        yield svg.text(x + 20, 20, words)
        x += 34 + len(words) * svg.CHAR_WIDTH


def _time_axis(results: Results, bottom: float) -> Iterator[str]:
    span = results.end - results.start
    step = next((step for step in _STEPS_S if span / step <= 8), math.ceil(span / 8 / 86400) * 86400)
    dated = results.start > _DATED_FROM
    origin = 0 if dated else results.start
    for n in range(math.ceil((results.start - origin) / step), math.floor((results.end - origin) / step) + 1):
        x = _x(results, origin + n * step)
        yield svg.line(x, bottom, x, bottom + 5)
        label = _date(n * step, step) if dated else format_duration(n * step) if n else "0"
        yield svg.text(x, bottom + 20, label, "middle")
    if dated:
        yield svg.text(_STRIP.right, _STRIP.top - 9, "Times in UTC", "end")


def _date(at: float, step: float) -> str:
    spelling = "%d %b" if at % 86400 == 0 else "%H:%M" if step >= 60 else "%H:%M:%S"
    return datetime.fromtimestamp(at, UTC).strftime(spelling)
