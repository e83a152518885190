"""A backtest's results as one HTML page that needs no script and no network."""

from collections.abc import Callable, Iterable
from importlib.resources import files
from string import Template
from typing import Any

from trimtab.model.config.units import format_duration, format_latency
from trimtab.sim.backtest.page.svg import literal
from trimtab.sim.backtest.page.timeline import capacity, timeline_svg
from trimtab.sim.backtest.page.tradeoff import tradeoff_svg
from trimtab.sim.backtest.results import (
    OURS,
    Latency,
    Outcome,
    Results,
    late_in_words,
    pools_in_words,
)
from trimtab.sim.backtest.warm_saving import saving_in_words

__all__ = ["render_page", "timeline_svg", "tradeoff_svg"]

_MISSED = "▲"


def _wait(seconds: float) -> str:
    return format_duration(round(seconds, 1))


Column = tuple[str, str, Callable[[Any], str]]

_COLUMNS: tuple[Column, ...] = (
    ("Replica-hours", "replica_hours", "{:,.1f}".format),
    ("Cost", "dollars", "${:,.2f}".format),
    ("Queued", "late", "{:.2%}".format),
    ("Failed", "failed", "{:.2%}".format),
    ("Wait p50", "wait_p50_s", _wait),
    ("Wait p95", "wait_p95_s", _wait),
    ("Wait p99", "wait_p99_s", _wait),
    ("Launches", "launches", "{:,}".format),
    ("Peak", "peak_replicas", "{:,}".format),
)


def render_page(results: Results) -> str:
    charted = [key for key, outcome in results.policies.items() if capacity(results, outcome)]
    assumptions = (_assumption(name, value) for name, value in results.assumptions.items())
    return Template(files(__name__).joinpath("page.html").read_text("utf-8")).substitute(
        fleet=literal(results.fleet),
        trace=literal(results.trace),
        summary=_summary(results),
        headings=_headings(heading for heading, _, _ in _columns(results)),
        rows="\n".join(_row(outcome, results) for outcome in results.policies.values()),
        key=_key(results),
        latencies=_latency_table(results),
        warm_pool=_warm_pool(results),
        missing="lateness" if results.max_late else "queueing",
        tradeoff=tradeoff_svg(results),
        choices="\n".join(f"#pick{n}:checked ~ #chart{n} {{ display: block; }}" for n in range(len(charted))),
        timelines=_timelines(results, charted),
        notes=_listed("Notes", results.notes),
        assumptions=_listed("Assumptions", assumptions),
    )


def _summary(results: Results) -> str:
    words = f"{results.requests:,} requests over {format_duration(results.end - results.start)}."
    if (warm_up := results.scored_from - results.start) > 0:
        words += f" The first {format_duration(warm_up)} is a warm-up, and is not scored."
    if results.gaps:
        unknown = format_duration(sum(end - start for start, end in results.gaps))
        words += f" Gaps with no data: {len(results.gaps):,}, {unknown} in all."
    return words


def _columns(results: Results) -> list[Column]:
    """Under a latency objective, the table of latencies takes the place of the waits."""
    return [
        (results.missed.capitalize() if field == "late" else heading, field, written)
        for heading, field, written in _COLUMNS
        if not (results.max_late and field.startswith("wait_"))
    ]


def _headings(headings: Iterable[str]) -> str:
    return "".join(f'<th scope="col">{heading}</th>' for heading in headings)


def _key(results: Results) -> str:
    queued = (
        f"A request that waits {format_duration(results.full_wait_s)} or is never "
        "served counts as queued, and a shorter wait in proportion."
    )
    words = f"Boots and drains are billed. {late_in_words(results) if results.max_late else queued}"
    if results.allowance is not None:
        words += f" {_MISSED} misses the objective of {100 * results.allowance:g}%."
    return words


def _row(outcome: Outcome, results: Results) -> str:
    words = "; ".join(filter(None, (outcome.setting, pools_in_words(outcome))))
    setting = f"<small>{literal(words)}</small>" if words else ""
    cells = (
        _cell(getattr(outcome, field), written, results.allowance if field == "late" else None)
        for _, field, written in _columns(results)
    )
    return f'<tr class="{outcome.kind}"><th scope="row">{literal(outcome.name)}{setting}</th>{"".join(cells)}</tr>'


def _cell(value: float | None, written: Callable[[Any], str], most: float | None = None) -> str:
    if value is None:
        return '<td class="soft">&ndash;</td>'
    if most is not None and value > most:
        return f'<td class="miss">{_MISSED} {written(value)}</td>'
    return f"<td>{written(value)}</td>"


def _latency_table(results: Results) -> str:
    def headings(name: str, limit_s: float | None) -> list[str]:
        over = [f"Over {format_latency(limit_s)}"] if limit_s else []
        return [f"{name} p50", "p95", "p99", *over]

    def cells(latency: Latency) -> str:
        over = "" if latency.late is None else _cell(latency.late, "{:.2%}".format, results.allowance)
        return (
            "".join(_cell(each, format_latency) for each in (latency.p50_s, latency.p95_s, latency.p99_s))
            + over
        )

    rows = "\n".join(
        f'<tr class="{row.kind}"><th scope="row">{literal(row.name)}</th>{cells(row.ttft)}{cells(row.tpot)}</tr>'
        for row in results.policies.values()
        if row.ttft and row.tpot
    )
    head = _headings(
        ["Policy", *headings("First token", results.ttft_s), *headings("Per token", results.tpot_s)]
    )
    return f"<h2>Latency</h2>\n{_table(head, rows)}" if rows else ""


def _warm_pool(results: Results) -> str:
    if not (found := results.warm_pool):
        return ""
    head = _headings([OURS, *(heading for heading, _, _ in _columns(results))])
    table = _table(head, "\n".join(_row(outcome, results) for outcome in (found.without, found.with_pool)))
    return f"<h2>What a warm pool changes</h2>\n<p>{literal(' '.join(saving_in_words(results)))}</p>\n{table}"


def _table(head: str, rows: str) -> str:
    return f'<div class="wide"><table>\n<thead><tr>{head}</tr></thead>\n<tbody>\n{rows}\n</tbody>\n</table></div>'


def _timelines(results: Results, charted: list[str]) -> str:
    if not charted:
        return ""
    picks = (
        f'<input type="radio" name="policy" id="pick{n}"{"" if n else " checked"}>'
        f'<label for="pick{n}">{literal(results.policies[key].name)}</label>'
        for n, key in enumerate(charted)
    )
    charts = (
        f'<figure class="wide" id="chart{n}">{timeline_svg(results, key)}</figure>'
        for n, key in enumerate(charted)
    )
    heading = "Demand, capacity and latency" if results.has_tokens else "Demand against capacity"
    return "\n".join([f"<h2>{heading}</h2>", "<div>", *picks, *charts, "</div>"])


def _assumption(name: str, value: float | str) -> str:
    if isinstance(value, str):
        written = value
    elif name.endswith("_s"):
        name, written = name.removesuffix("_s"), format_duration(value)
    else:
        written = f"{value:,.10g}"
    return f"{name.replace('_', ' ').capitalize().replace('Kv ', 'KV ')}: {written}"


def _listed(heading: str, lines: Iterable[str]) -> str:
    items = "".join(f"<li>{literal(line)}</li>" for line in lines)
    return f"<h2>{heading}</h2>\n<ul>{items}</ul>" if items else ""
