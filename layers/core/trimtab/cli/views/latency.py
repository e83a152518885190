"""What a latency objective would read from one metrics page."""

from collections.abc import Iterator
from dataclasses import dataclass

from trimtab.metrics.page import Page, cut_page
from trimtab.metrics.work import bucket_edges, bucket_names, read_work
from trimtab.model.config.objective import Limits
from trimtab.model.config.objective_checks import MEANINGS, can_judge, instead_of
from trimtab.model.config.presets import Preset
from trimtab.model.config.terms import Histogram, WorkSeries
from trimtab.model.observation import Tail

# Any limits will do to read the means and the edges.
_BOTH = Limits(ttft=1.0, tpot=1.0)


@dataclass(frozen=True, slots=True)
class Latency:
    mean_s: float | None = None  # since the server started
    requests: float | None = None  # in the histogram of requests, if there is one
    edges_s: tuple[float, ...] = ()
    limit_s: float | None = None
    # The fewest and the most requests that may have been over the limit.
    late: tuple[float, float] | None = None
    problem: str = ""


def latencies(body: bytes, preset: Preset, limits: Limits) -> dict[str, Latency]:
    series = preset.work or WorkSeries()
    page = cut_page(body, series.names | bucket_names(series, _BOTH))
    both = Limits(ttft=limits.ttft or _BOTH.ttft, tpot=limits.tpot or _BOTH.tpot)
    work = read_work(page, series, both, preset.ranked)
    ttft_s = work.ttft.total_s / work.ttft.count if work.ttft and work.ttft.count else None
    tpot_s = work.paced_s / work.paced if work.paced and work.paced_s is not None else None
    found = {
        "ttft": _latency(page, series.ttft, work.ttft, ttft_s, limits.ttft),
        "tpot": _latency(page, series.tpot or series.gaps, work.tpot, tpot_s, limits.tpot),
    }
    if work.paced is not None and not work.tpot:
        found["tpot"] = Latency(tpot_s, limit_s=limits.tpot)
    for key in MEANINGS:
        if not can_judge(preset, key):
            found[key] = Latency(problem=f"this server has no histogram of it; {instead_of(preset, [key])}")
    return found


def _latency(
    page: Page,
    histograms: tuple[Histogram, ...],
    tail: Tail | None,
    mean_s: float | None,
    limit_s: float | None,
) -> Latency:
    name = next((each.buckets for each in histograms if each.buckets in page.columns), None)
    if tail and name:
        late = (tail.over_upper, tail.over_lower) if limit_s else None
        return Latency(mean_s, tail.count, tuple(bucket_edges(page.columns[name])), limit_s, late)
    if name:
        return Latency(problem=f"{name} lacks a usable count, sum or bucket edge")
    names = [each.buckets for each in histograms]
    faults = (f"{each} {page.faults[each]}" for each in names if each in page.faults)
    absent = (
        f"{each} is not on the page; some servers publish it only after a first request" for each in names
    )
    return Latency(problem=next(faults, "") or next(absent, ""))


def latency_lines(key: str, latency: Latency) -> Iterator[str]:
    if latency.problem:
        yield f"{key:<9}{'missing':>14}  {MEANINGS[key]}: {latency.problem}"
        return
    if latency.mean_s is None:
        yield f"{key:<9}{'none yet':>14}  {MEANINGS[key]}"
    else:
        yield f"{key:<9}{_time(latency.mean_s):>14}  {MEANINGS[key]}, on average since the server started"
    indent = " " * 25
    if latency.requests is None:
        yield f"{indent}the page has no histogram of each request's own mean, so an objective judges by this mean"
        return
    yield f"{indent}bucket edges: {' '.join(map(_time, latency.edges_s))}"
    if latency.late and latency.limit_s:
        fewest, most = latency.late
        late = f"{most:,.0f}" if fewest == most else f"between {fewest:,.0f} and {most:,.0f}"
        yield f"{indent}{late} of {latency.requests:,.0f} requests took over {_time(latency.limit_s)}"


def _time(seconds: float) -> str:
    return f"{seconds * 1000:.4g}ms" if seconds < 1 else f"{seconds:.4g}s"
