"""`trimtab backtest`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from trimtab.cli.fleet_argument import read_fleet
from trimtab.cli.output import BadInput, Failure, json_option, print_json, printable
from trimtab.cli.places_option import places_option
from trimtab.cli.traces.options import TraceSource, trace_options
from trimtab.cli.views.backtest import as_data, progress_bar, show
from trimtab.model.config.units import parse_duration, parse_share
from trimtab.sim.backtest.assumptions import MOST_SLOTS, Options, plays_tokens
from trimtab.sim.backtest.results import OURS, Results
from trimtab.sim.backtest.run import POLICIES, backtest
from trimtab.sim.backtest.variants import variants
from trimtab.sim.queueing.profiles import DEFAULT_PROFILE, KEYS, PROFILES, Profile, parse_profile
from trimtab.sim.queueing.queues import BacktestError
from trimtab.sim.queueing.routing import Routing


def _number(
    flag: str, name: str, metavar: str, parse: Callable[[str], float], limits: tuple[float, float], text: str
) -> Callable[[Any], Any]:
    def check(_context: click.Context, _option: click.Parameter, given: str | None) -> float | None:
        try:
            value = None if given is None else parse(given)
        except ValueError as error:
            raise click.BadParameter(f"{given!r} is not a number" if parse is float else str(error)) from None
        if value is not None and not limits[0] <= value <= limits[1]:  # NaN fails too
            raise click.BadParameter(f"{given} is not between {limits[0]:g} and {limits[1]:g}")
        return value

    return click.option(flag, name, metavar=metavar, callback=check, help=text)


def _names(_context: click.Context, _option: click.Parameter, given: str | None) -> tuple[str, ...] | None:
    return None if given is None else tuple(name.strip().lower() for name in given.split(","))


def _engines(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, Profile]:
    """By pool, and under no name for the pools that have none of their own."""
    engines = {}
    for text in given:
        pool, _, profile = (part.strip() for part in text.rpartition(":"))
        if pool in engines:
            raise click.BadParameter(
                f"{pool or 'the fleet'} has two; give one, or name a pool as in POOL:{profile}"
            )
        try:
            engines[pool] = parse_profile(profile)
        except BacktestError as error:
            raise click.BadParameter(str(error)) from None
    return engines


def _mean_tokens(kind: str) -> Callable[[Any], Any]:
    text = f"The mean {kind} length, for a token-level engine.  [default: from the trace]"
    return _number(f"--{kind}-tokens", f"{kind}_tokens", "N", float, (1, 1e6), text)


@click.command("backtest")
@click.argument("fleet_file", metavar="FLEET")
@click.argument("trace_file", metavar="[TRACE]", required=False)
@json_option
@click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write a page with charts."
)
@_number("--scale", "scale", "X", float, (1e-6, 1e6), "Multiply the traffic.")
@click.option(
    "--try", "sweeps", metavar="KEY=A,B", multiple=True, help="Also run the fleet with these values."
)
@click.option("--policies", metavar="A,B", callback=_names, help=f"Run only these of {', '.join(POLICIES)}.")
@click.option(
    "--tune", is_flag=True, help="Give each other autoscaler its best settings, found in hindsight. Slow."
)
@_number(
    "--fail-above",
    "most_late",
    "SHARE",
    parse_share,
    (0, 1),
    "Exit 1 if more of trimtab's requests are late or queued.",
)
@_number(
    "--warm-up",
    "warm_up_s",
    "TIME",
    parse_duration,
    (0, 1e9),
    "Replay this much traffic before scoring begins.",
)
@_number(
    "--price",
    "price",
    "DOLLARS",
    float,
    (0, 1e6),
    "The price of a replica-hour, if no pool has one.  [default: 1]",
)
@_number(
    "--boot", "boot_s", "TIME", parse_duration, (0, 86400), "A cold boot's length.  [default: boot_time]"
)
@_number(
    "--warm-boot",
    "warm_boot_s",
    "TIME",
    parse_duration,
    (0, 86400),
    "The length of a boot from the warm pool.  [default: warm_pool.boot_time, or half of --boot]",
)
@click.option(
    "--compare-warm/--no-compare-warm",
    default=True,
    help="Play trimtab once more, to show what a warm pool saves.  [default: on]",
)
@places_option
@_number(
    "--service-time",
    "service_s",
    "TIME",
    parse_duration,
    (0.001, 86400),
    "The mean time that a request holds a slot.  [default: from the trace, or 10s]",
)
@click.option(
    "--slots",
    type=click.IntRange(1, MOST_SLOTS),
    metavar="N",
    help="Requests that a replica serves at once.  [default: the engine's, objective.slots, the target / 0.7, or 32]",
)
@click.option(
    "--routing",
    type=click.Choice([each.value for each in Routing]),
    help=f"How the balancer chooses a replica.  [default: {Options.routing}]",
)
@click.option(
    "--engine",
    "engines",
    metavar="[POOL:]PROFILE",
    multiple=True,
    callback=_engines,
    help=f"Play a token-level engine: one of {', '.join(PROFILES)}, and any of {', '.join(KEYS)}, as in "
    f"8b-l4,slots=64.  [default: {DEFAULT_PROFILE.name} under a latency objective]",
)
@_mean_tokens("prompt")
@_mean_tokens("output")
@_number(
    "--patience",
    "patience_s",
    "TIME",
    parse_duration,
    (0.001, 86400),
    "A queued request's time-out.  [default: 60s]",
)
@_number(
    "--interruptions",
    "interruptions",
    "RATE",
    float,
    (0, 60),
    f"Interruptions an hour for each spot replica.  [default: {Options.interruptions:g}]",
)
@click.option("--interrupt-zones", "together", is_flag=True, help="Interrupt a pool's whole zone at once.")
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same result.  [default: 0]")
@trace_options
def command(
    fleet_file: str,
    trace_file: str | None,
    source: TraceSource,
    as_json: bool,
    html: Path | None,
    sweeps: tuple[str, ...],
    most_late: float | None,
    engines: dict[str, Profile],
    **given: Any,
) -> None:
    """Replay recorded traffic against a fleet file, beside other autoscalers. Needs no AWS account.

    TRACE is CSV or JSON, with a row for each request or for each count or rate, as Grafana and CloudWatch export it.
    It may also be an ALB access log, or a folder of them. A column's NAME may be its number, from 1.

    \b
    Example:
      trimtab backtest chat.yaml requests.csv --price 4.10 --html report.html
      trimtab backtest chat.yaml requests.csv --try scale_down.window=5m,15m --fail-above 2%
      trimtab backtest chat.yaml requests.csv --engine 8b-l4 --routing least-outstanding
      trimtab backtest chat.yaml requests.csv --boot 8m --warm-boot 150s
      trimtab backtest chat.yaml alb-logs/ --where target_group=chat
      trimtab backtest chat.yaml --prometheus http://localhost:9090 --last 7d
    """
    if most_late is not None and OURS not in (given["policies"] or POLICIES):
        raise BadInput(f"--fail-above judges {OURS}; add it to --policies")
    if html:
        _check_destination(html, fleet_file, trace_file)
    fleet = read_fleet(fleet_file)
    try:
        chosen = {name: value for name, value in given.items() if value is not None}
        engine = engines.pop("", None)
        options = Options(variants=variants(fleet, sweeps), engine=engine, pool_engines=engines, **chosen)
        timed_here = options.service_s is not None or plays_tokens(fleet, options)
        trace = source.load(trace_file, fleet, service_rescaled=timed_here)
        with progress_bar() as report:
            results = backtest(fleet, trace, options, report)
    except BacktestError as error:
        raise BadInput(str(error)) from None
    if as_json:
        print_json(as_data(results))
    else:
        show(results)
    if html:
        _write_page(html, results)
    if most_late is not None and (late := results.policies[OURS].late or 0.0) > most_late:
        raise Failure(
            f"{late:.2%} of requests were {results.missed} under {OURS}, above --fail-above {most_late:.2%}"
        )


def _check_destination(page: Path, *inputs: str | None) -> None:
    if not page.parent.is_dir():
        raise BadInput(f"--html: there is no folder {page.parent}; create it, or choose another")
    if page.exists() and any(each and Path(each).exists() and page.samefile(each) for each in inputs):
        raise BadInput(f"--html would overwrite the input {page}; choose another name")


def _write_page(path: Path, results: Results) -> None:
    from trimtab.sim.backtest.page import render_page

    try:
        path.write_text(render_page(results), encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"--html: cannot write {path} ({error.strerror})") from None
    click.echo(printable(f"Wrote {path}"), err=True)
