"""A backtest's results as one HTML page that needs no script and no network."""

from collections.abc import Callable, Iterable
from importlib.resources import files
from string import Template
from typing import Any

from trimtab.model.config.units import format_duration
from trimtab.sim.backtest.page.svg import literal
from trimtab.sim.backtest.page.timeline import capacity, timeline_svg
from trimtab.sim.backtest.page.tradeoff import tradeoff_svg
from trimtab.sim.backtest.results import Outcome, Results, pools_in_words

__all__ = ["render_page", "timeline_svg", "tradeoff_svg"]

_MISSED = "▲"


def _wait(seconds: float) -> str:
    return format_duration(round(seconds, 1))


_COLUMNS: tuple[tuple[str, str, Callable[[Any], str]], ...] = (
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
        headings="".join(f'<th scope="col">{heading}</th>' for heading, _, _ in _COLUMNS),
        rows="\n".join(_row(outcome, results.max_queued) for outcome in results.policies.values()),
        key=_key(results),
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


def _key(results: Results) -> str:
    words = (
        f"Boots and drains are billed. A request that waits {format_duration(results.full_wait_s)} or is never "
        "served counts as queued, and a shorter wait in proportion."
    )
    if results.max_queued is not None:
        words += f" {_MISSED} misses the objective of {100 * results.max_queued:g}%."
    return words


def _row(outcome: Outcome, max_queued: float | None) -> str:
    words = outcome.setting or pools_in_words(outcome)
    setting = f"<small>{literal(words)}</small>" if words else ""
    cells = [f'<th scope="row">{literal(outcome.name)}{setting}</th>']
    for _, field, written in _COLUMNS:
        if (value := getattr(outcome, field)) is None:
            cells.append('<td class="soft">&ndash;</td>')
        elif field == "late" and max_queued is not None and value > max_queued:
            cells.append(f'<td class="miss">{_MISSED} {written(value)}</td>')
        else:
            cells.append(f"<td>{written(value)}</td>")
    return f'<tr class="{outcome.kind}">{"".join(cells)}</tr>'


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
    return "\n".join(["<h2>Demand against capacity</h2>", "<div>", *picks, *charts, "</div>"])


def _assumption(name: str, value: float | str) -> str:
    if isinstance(value, str):
        written = value
    elif name.endswith("_s"):
        name, written = name.removesuffix("_s"), format_duration(value)
    else:
        written = f"{value:,.10g}"
    return f"{name.replace('_', ' ').capitalize()}: {written}"


def _listed(heading: str, lines: Iterable[str]) -> str:
    items = "".join(f"<li>{literal(line)}</li>" for line in lines)
    return f"<h2>{heading}</h2>\n<ul>{items}</ul>" if items else ""
