"""`trimtab report`."""

import math
from collections.abc import Iterator
from dataclasses import asdict

import click

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, Failure, json_option, print_json, say, say_columns
from trimtab.cli.past_ticks import last_tick
from trimtab.cli.times import Zone, parse_moment, since_option, span, stamp, zone_option
from trimtab.operate.comparison import Comparison, Queueing, Usage, compare

MOST_GAPS_SHOWN = 3


@click.command("report")
@click.argument("fleet")
@since_option("7d")
@click.option(
    "--price",
    metavar="DOLLARS",
    type=click.FloatRange(0, 10_000, min_open=True),
    help="What one replica costs an hour, in place of the pools' prices.",
)
@zone_option
@stack_options
@json_option
def command(
    fleet: str, since: str, price: float | None, zone: Zone, choice: StackChoice, as_json: bool
) -> None:
    """Compare what trimtab would have run with what ran, as after a week in shadow mode.

    \b
    Example:
      trimtab report chat --since 7d --price 1.86
    """
    if price is not None and math.isnan(price):
        raise BadInput("--price must be a number, like 1.86")
    name = fleet_name(fleet)
    with connect(choice) as connection:
        now = connection.ports.clock()
        start = parse_moment(since, now, zone)
        result = compare(connection.ports.store.digests(name, start, now), start, now, price)
        if not result.ticks:
            last = stamp(last_tick(connection, name).observation.now, zone)
            raise Failure(f"{name} has no ticks since {stamp(start, zone)}; its last was at {last}")
    if as_json:
        print_json({"fleet": name, **asdict(result)})
    else:
        _show(name, result, zone)


def _show(name: str, result: Comparison, zone: Zone) -> None:
    say(
        f"{name} since {stamp(result.since, zone)}: {result.ticks:,} ticks cover {span(result.counted_s)}",
        "bold",
    )
    rows = [
        (label, f"{usage.replica_hours:,.1f}", str(usage.peak), _dollars(usage, result.counted_s))
        for label, usage in (("trimtab's target", result.target), ("What ran", result.ran))
    ]
    say_columns([("", "Replica-hours", "Peak", "Cost"), *rows])
    for word, seconds in (("More", result.over_s), ("Fewer", result.under_s)):
        say(f"{word} ran than the target for {span(seconds)} ({seconds / (result.counted_s or 1):.0%}).")
    for line in (_saving(result), *_queues(result.queueing)):
        say(line)
    if result.gap_count:
        say(f"Not counted, for want of ticks: {span(result.gap_s)}. Gaps: {result.gap_count}, longest first.")
        for start, end in result.gaps[:MOST_GAPS_SHOWN]:
            say(f"  {span(end - start)} from {stamp(start, zone)}")
    say("The target leaves out the time that replicas take to drain; what ran includes it.", "dim")


def _saving(result: Comparison) -> str:
    if (saved := result.saved_dollars) is None:
        return "For the saving in dollars, add --price with what one replica costs an hour."
    verb = "saved about" if saved >= 0 else "cost about"
    return f"Running the target would have {verb} ${abs(saved):,.2f}{'' if saved >= 0 else ' more'}."


def _queues(queues: Queueing) -> Iterator[str]:
    if not queues.seen_s:
        yield "Queueing is unknown, since no signal shows an engine's queue."
    elif not queues.queued_s:
        yield f"No tick saw a request queue, in {span(queues.seen_s)}."
    else:
        mean = (
            ""
            if queues.mean_wait_s is None
            else f" The mean wait, over all requests, was {queues.mean_wait_s:.2f}s."
        )
        share = queues.queued_s / queues.seen_s
        yield f"Requests queued for {span(queues.queued_s)} ({share:.0%}), at most {queues.longest:,.0f} at once.{mean}"
        yield f"trimtab wanted more replicas for {span(queues.queued_while_under_s)} of that time."
    if queues.seen_s:
        yield "These are the queues of what ran. `trimtab backtest` estimates those that the target would have had."


def _dollars(usage: Usage, counted_s: float) -> str:
    if usage.dollars is None:
        return "unknown"
    part = f" for the {span(usage.priced_s)} with prices" if usage.priced_s < counted_s - 1 else ""
    return f"${usage.dollars:,.2f}{part}"
