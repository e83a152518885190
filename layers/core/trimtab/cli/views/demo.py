"""How the demo looks: a live view on a terminal, and a line per change anywhere else."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import mean

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from trimtab.cli.output import printable
from trimtab.local.demo import Demo, Event, Report, listed
from trimtab.local.script import Sight, alike
from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase

PHASE_STYLES = {
    Phase.REQUESTED: "dim",
    Phase.STARTING: "yellow",
    Phase.SERVING: "green",
    Phase.UNHEALTHY: "red",
    Phase.DRAINING: "magenta",
}
EVENT_STYLES = {
    "stage": "bold",
    "target": "cyan",
    "spot": "yellow",
    "boot": "green",
    "block": "yellow",
    "error": "red",
}
LONGEST_BAR = 40


@contextmanager
def watching(
    demo: Demo, console: Console, *, since_the_start: bool = False
) -> Iterator[Callable[[Sight], None]]:
    """Events scroll by. On a terminal, the fleet as it is now stays beneath them."""
    printed = 0 if since_the_start else len(demo.events)

    def print_events(_: Sight) -> None:
        nonlocal printed
        for event in demo.events[printed:]:
            _print_event(console, event)
        printed = len(demo.events)

    if not console.is_interactive:
        yield print_events
        return
    with Live(console=console, auto_refresh=False, redirect_stdout=False, redirect_stderr=False) as live:

        def show(sight: Sight) -> None:
            print_events(sight)
            live.update(_fleet(demo, sight), refresh=True)

        yield show


def summary(report: Report) -> str:
    lines = [
        f"{report.requests} requests: {report.requests_cut} cut, {report.requests_refused} refused, "
        f"{report.requests_finished_while_draining} finished on a draining replica.",
        f"Replicas: {report.peak_replicas} at the peak, {report.final_replicas} at the end; "
        f"{report.drains} drained, {report.leaked} leaked.",
    ]
    if len(report.requests_by_kind) > 1:
        lines.append(f"Answered by {listed(report.requests_by_kind)}. Left: {listed(report.final_by_kind)}.")
    if report.interruptions:
        lines.append(
            f"Spot: {report.interruptions} given notice, {report.reclaimed} still running when it ended."
        )
    if report.warm_boots_s and report.cold_boots_s:
        lines.append(
            f"Emulated boots took {mean(report.cold_boots_s):.0f} s cold and "
            f"{mean(report.warm_boots_s):.0f} s warm, on average."
        )
    if report.final_stopped:
        lines.append(f"Stopped instances at the end: {report.final_stopped}.")
    if report.places:
        lines.append(f"Reserved places: {report.most_places_used} of {report.places} used at the peak.")
    if report.block_left_early_s is not None:
        early = format_duration(report.block_left_early_s)
        lines.append(f"The Capacity Block was left {early} before EC2 would have emptied it.")
    return "\n".join(lines)


def _print_event(console: Console, event: Event) -> None:
    head = f"{_minutes(event.elapsed_s):>5}  {event.kind:<8} "
    if not console.is_interactive:
        console.print(f"{head} {event.text}", soft_wrap=True)
        return
    row = Table.grid(padding=(0, 1))
    row.add_column(no_wrap=True, style="dim")
    row.add_row(head, Text(printable(event.text), EVENT_STYLES.get(event.kind, "")))
    console.print(row)


def _fleet(demo: Demo, sight: Sight) -> RenderableType:
    tally = demo.cloud.load.tally
    target = "not set yet" if sight.target is None else sight.target
    replicas = Table.grid(padding=(0, 2))
    for replica in demo.state.replicas:
        server = demo.cloud.hosts.servers.get(replica.id)
        running, waiting = (server.running, server.waiting) if server else (0, 0)
        bar = Text.assemble(("█" * running, "blue"), ("░" * waiting, "red"))[:LONGEST_BAR]
        counts = f"{running} running" + (f", {waiting} queued" if waiting else "") if running else ""
        phase = Text(f"{replica.phase:<9}", PHASE_STYLES.get(replica.phase, ""))
        kind = [] if demo.scenario.kind is alike else [Text(demo.kinds.get(replica.id, ""))]
        replicas.add_row(f"  {replica.address or '-':<12}", *kind, phase, bar + Text(f" {counts}"))
    return Group(
        Text(),
        Text.assemble(
            (f"{_minutes(sight.elapsed_s)}  {sight.in_flight} in flight", "bold"),
            f", {tally.completed} finished, ",
            (f"{tally.cut} cut", "bold red" if tally.cut else "green"),
            f"    target {target}" + (f", {sight.stopped} stopped" if sight.stopped else ""),
        ),
        replicas,
    )


def _minutes(seconds: float) -> str:
    return f"{int(seconds // 60)}:{int(seconds % 60):02}"
