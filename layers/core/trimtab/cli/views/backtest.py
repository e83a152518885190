"""A backtest's results as a table or as JSON, and its progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from rich import box
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from trimtab.cli.output import console, printable
from trimtab.model.config.units import format_duration, format_latency
from trimtab.sim.backtest.results import Latency, Results, late_in_words, pools_in_words
from trimtab.sim.backtest.warm_saving import saving_in_words

QUIET_S = 2
_SERIES = {"times", "demand", "capacity", "billed", "lateness", "curve"}


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """It appears only on a terminal, and only once the run has proved long."""
    screen, began = console(stderr=True), time.monotonic()
    label = TextColumn("{task.description}", markup=False)
    progress = Progress(
        label, BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), console=screen, transient=True
    )
    task = progress.add_task("", total=1)

    def report(policy: str, share: float) -> None:
        progress.update(task, description=printable(policy), completed=share)
        if screen.is_terminal and time.monotonic() - began > QUIET_S:
            progress.start()

    try:
        yield report
    finally:
        if progress.live.is_started:
            progress.stop()


def as_data(results: Results) -> dict[str, Any]:
    """The totals. The time series are for the page."""
    return asdict(
        results, dict_factory=lambda pairs: {key: value for key, value in pairs if key not in _SERIES}
    )


def show(results: Results) -> None:
    screen = console()
    length = format_duration(results.end - results.start)
    screen.print(
        f"{results.fleet} on {results.trace}: {results.requests:,} requests in {length}", style="bold"
    )
    screen.print(_setting(results))
    screen.print("", _table(results), "")
    if any(row.ttft for row in results.policies.values()):
        screen.print(_latency_table(results), "")
    for row in results.policies.values():
        if words := pools_in_words(row):
            screen.print(f"{row.name}: {words}")
    for line in _footnotes(results):
        screen.print(line, style="dim")
    if results.warm_pool:
        screen.print("", " ".join(saving_in_words(results)), "", sep="\n")
    for note in results.notes:
        screen.print(f"Note: {note}")


def _setting(results: Results) -> str:
    assumed = results.assumptions
    each = f"a replica of {assumed['single_pool']}" if "single_pool" in assumed else "each replica"
    replica = f"{results.slots:g} slots"
    requests = f"take {assumed['service_s']:.3g}s on average ({assumed['service_times']})"
    if results.has_tokens:
        replica = f"The engine {assumed['profile']}, {replica}"
        requests = (
            f"average {assumed['prompt_tokens']:,.0f} tokens in and {assumed['output_tokens']:,.0f} out "
            f"({assumed['token_counts']})"
        )
    boots = format_duration(float(assumed["boot_s"]))
    if "warm_boot_s" in assumed:
        boots += f" cold and {format_duration(float(assumed['warm_boot_s']))} warm"
    return (
        f"{replica} and ${assumed['price']:g} an hour for {each}; boots take "
        f"{boots}; requests {requests}; routing is {assumed['routing']}."
    )


def _policy_table(*figures: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.add_column("Policy", overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def _table(results: Results) -> Table:
    details = ("Failed",) if results.max_late else ("Wait\np95", "Wait\np99")
    table = _policy_table("Replica\nhours", "Dollars", results.missed.capitalize(), *details, "Launches")
    table.add_column("Setting", style="dim", overflow="fold")
    for row in results.policies.values():
        table.add_row(
            row.name,
            f"{row.replica_hours:,.{1 if row.replica_hours >= 10 else 2}f}",
            f"{row.dollars:,.{0 if row.dollars >= 1000 else 2}f}",
            _share(row.late, results.allowance),
            *([_share(row.failed)] if results.max_late else map(_seconds, (row.wait_p95_s, row.wait_p99_s))),
            "-" if row.launches is None else f"{row.launches:,}",
            row.setting,
            style="bold" if row.kind == "ours" else None,
        )
    return table


def _latency_table(results: Results) -> Table:
    def titles(name: str, limit_s: float | None) -> list[str]:
        over = [f"Over\n{format_latency(limit_s)}"] if limit_s else []
        return [f"{name}\np50", f"{name}\np95", f"{name}\np99", *over]

    def cells(latency: Latency) -> list[Text | str]:
        over = [] if latency.late is None else [_share(latency.late, results.allowance)]
        return [*map(format_latency, (latency.p50_s, latency.p95_s, latency.p99_s)), *over]

    table = _policy_table(*titles("TTFT", results.ttft_s), *titles("TPOT", results.tpot_s))
    for row in results.policies.values():
        if row.ttft and row.tpot:
            table.add_row(
                row.name, *cells(row.ttft), *cells(row.tpot), style="bold" if row.kind == "ours" else None
            )
    return table


def _share(share: float | None, allowance: float | None = None) -> Text:
    if share is None:
        return Text("-")
    return Text(f"{share:.2%}", style="red" if allowance and share > allowance else "")


def _seconds(wait_s: float | None) -> str:
    return "-" if wait_s is None else f"{wait_s:.1f}s"


def _footnotes(results: Results) -> Iterator[str]:
    objective = f" The objective is {results.allowance * 100:g}%." if results.allowance else ""
    full = format_duration(results.full_wait_s)
    queued = f"Queued counts a wait of {full} or a failure as one request, and a shorter wait in proportion."
    yield (late_in_words(results) if results.max_late else queued) + objective
    if results.has_tokens:
        yield "TTFT is the time to the first token, and TPOT is a request's mean time for each later one."
    if any(row.kind == "peer" for row in results.policies.values()):
        yield "Peers are re-implementations. A setting gives what the peer reads, its target and its down window."
    if results.scored_from > results.start:
        yield f"The first {format_duration(results.scored_from - results.start)} is played but not scored."
    if results.gaps:
        unknown = format_duration(sum(until - since for since, until in results.gaps))
        count = f"{len(results.gaps)} gaps" if len(results.gaps) > 1 else "a gap"
        yield f"The trace has {count}, {unknown} in all, where policies are blind and nothing is scored."
