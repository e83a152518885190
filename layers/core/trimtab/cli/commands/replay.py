"""`trimtab replay`."""

import time
from pathlib import Path

import click
from pydantic import ValidationError

from trimtab.cli.connection import StackChoice, connect, stack_options
from trimtab.cli.fleet_argument import fleet_name
from trimtab.cli.output import BadInput, Failure, json_option, print_json, say, warn
from trimtab.cli.past_ticks import find_tick, heading
from trimtab.cli.times import Zone, at_option, zone_option
from trimtab.cli.views.why import actions, effect
from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import INPUTS_DROPPED, Record
from trimtab.operate.decision_log import spec_of
from trimtab.operate.incident import MARK, Incident, conclusions, decide_again, dump, parse
from trimtab.sim.backtest.variants import variants
from trimtab.sim.queueing.gauges import BacktestError

DIFFERS = "the replay differs from the stored decision with no setting changed, as it may after an upgrade"


@click.command("replay")
@click.argument("source", metavar="FLEET|FILE")
@at_option
@click.option("--set", "edits", metavar="KEY=VALUE", multiple=True, help="Change a setting. May be repeated.")
@click.option("--export", metavar="FILE", help="Write the tick to a new file, which replays with no AWS.")
@zone_option
@stack_options
@json_option
def command(
    source: str,
    at: str | None,
    edits: tuple[str, ...],
    export: str | None,
    zone: Zone,
    choice: StackChoice,
    as_json: bool,
) -> None:
    """Decide one tick again from its stored inputs, with other settings if you like. It changes nothing.

    With no --set, the exit status is 1 if the decision is not exactly the stored one.

    \b
    Example:
      trimtab replay chat --at 02:47 --set scale_down.window=15m
      trimtab replay chat --at 02:47 --export incident.json
      trimtab replay incident.json
    """
    incident, asked = _from_file(source), None
    if incident and at:
        raise BadInput(f"{source} holds one tick; leave out --at")
    if incident is None:
        incident, asked = _from_stack(fleet_name(source), at, zone, choice)
    fleets = _edited(incident.spec.fleet, edits)
    if export:
        _export(incident, export)
    name, stored, again = incident.spec.fleet.name, incident.record, decide_again(incident)
    tried = {label: decide_again(incident, fleet) for label, fleet in fleets.items()}
    identical = conclusions(again) == conclusions(stored)
    if as_json:
        about = {"fleet": name, "at": stored.observation.now, "asked_at": asked, "identical": identical}
        decisions = {"stored": conclusions(stored), "replayed": conclusions(again)}
        print_json(about | decisions | {"with": {label: conclusions(each) for label, each in tried.items()}})
    else:
        say(heading(name, stored, asked, time.time(), zone), "bold")
        say(f"Stored: target {stored.target}; {stored.summary}")
        _show("Replayed", stored, again)
        for label, record in tried.items():
            _show(f"With {label}", again, record)
        if export:
            say(f"Wrote {export}. It holds the fleet's settings and its replicas' addresses.")
    if not identical and not edits:
        raise Failure(DIFFERS)
    if not identical:
        warn(DIFFERS)


def _from_file(path: str) -> Incident | None:
    """None unless it is an exported tick: a fleet file names a fleet, as it does for every command."""
    if not Path(path).is_file():
        return None
    try:
        data = Path(path).read_bytes()
        return parse(data.removeprefix(b"\xef\xbb\xbf")) if MARK in data else None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or "the file"
        raise BadInput(
            f"{path} is damaged, or from a later trimtab ({place}: {first['msg']}); export it again"
        ) from error


def _from_stack(name: str, at: str | None, zone: Zone, choice: StackChoice) -> tuple[Incident, float | None]:
    with connect(choice) as connection:
        record, asked = find_tick(connection, name, at, zone)
        spec = spec_of(connection.ports.store, name, record)
    if any(reason.code == INPUTS_DROPPED for reason in record.reasons):
        raise Failure("that tick's inputs were too large to keep; `trimtab why` still shows its reasons")
    if spec is None:
        raise Failure(
            f"revision {record.revision} of {name} is not stored; `trimtab why` still shows the reasons"
        )
    return Incident(spec=spec, record=record), asked


def _edited(fleet: Fleet, edits: tuple[str, ...]) -> dict[str, Fleet]:
    try:
        return variants(fleet, edits)
    except BacktestError as error:
        raise BadInput(str(error).replace("--try", "--set", 1)) from error


def _export(incident: Incident, path: str) -> None:
    try:
        with Path(path).open("xb") as file:
            file.write(dump(incident))
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}; choose another name") from error


def _show(label: str, old: Record, new: Record) -> None:
    if conclusions(old) == conclusions(new):
        say(f"{label}: exactly the same decision")
        return
    say(f"{label}: target {new.target}" + (" still" if new.target == old.target else f", not {old.target}"))
    was, now = ([*map(effect, each.reasons), f"actions: {actions(each)}"] for each in (old, new))
    if was == now:
        before, after = conclusions(old), conclusions(new)
        say(
            f"  it differs in: {', '.join(key for key in before if before[key] != after[key])}; --json has both"
        )
    for sign, style, these, others in (("-", "red", was, now), ("+", "green", now, was)):
        for text in these:
            if text not in others:
                say(f"  {sign} {text}", style)
