"""The checks of `trimtab doctor` that concern how the fleet is doing. `aws/admin/doctor/` checks its set-up."""

from collections.abc import Iterator

from trimtab.aws.admin.doctor import Subject, Verdict, examine
from trimtab.cli.connection import Connection
from trimtab.cli.times import moment
from trimtab.cli.views.objective_data import objective_reports
from trimtab.cli.views.objectives import out_of_reach, youth
from trimtab.cli.views.ownership import foreign_machines, obstructed_group
from trimtab.cli.views.shortfall import extent, is_routine, shortfall_report
from trimtab.cli.views.status_data import is_late
from trimtab.files.advice import signal_advice
from trimtab.model.config.fleet import Fleet
from trimtab.model.spec import Spec
from trimtab.model.state import State
from trimtab.ports import PortError, Ports, Snapshot


def verdicts_on(connection: Connection, name: str) -> dict[str, Verdict]:
    """Every check of `trimtab doctor`."""
    ports, snapshot = connection.ports, connection.load(name)
    subject = Subject(connection.clients, connection.stack, ports, snapshot, ports.clock())
    return dict(examine(subject)) | dict(findings(ports, snapshot, ports.clock()))


def findings(ports: Ports, snapshot: Snapshot, now: float) -> Iterator[tuple[str, Verdict]]:
    yield "ownership", _ownership(ports, snapshot.spec)
    yield "shortfall", _shortfall(snapshot, now)
    yield "settings", _settings(snapshot.spec.fleet)
    if any(signal.objective for signal in snapshot.spec.fleet.signals):
        yield "objective", _objective(snapshot, now)


def _objective(snapshot: Snapshot, now: float) -> Verdict:
    fleet = snapshot.spec.fleet
    objectives = objective_reports(fleet, snapshot.state or State())
    if limits := out_of_reach(objectives):
        return Verdict("warn", *("; ".join(each[key] for each in limits) for key in ("problem", "next_step")))
    worst = max(objectives, key=lambda each: each["allowance_used"] or 0)
    if is_late(snapshot, now):
        return _no_tick(fleet)
    if worst["allowance_used"] is None:
        return Verdict("unchecked", "no request has been measured yet", "send the fleet some traffic")
    # A fleet that starts too small overspends at first, and that says nothing about its settings.
    if worst["learning"]:
        return Verdict("ok", f"{worst['text']}; it {youth(worst)}")
    if worst["allowance_used"] > 1:
        fix = f"look for shortfalls in `trimtab history {fleet.name}`; if surges outrun a boot, raise `replicas.buffer`"
        return Verdict("warn", worst["text"], fix)
    return Verdict("ok", worst["text"])


def _settings(fleet: Fleet) -> Verdict:
    if warnings := list(signal_advice(fleet)):
        return Verdict("warn", ". ".join(warnings), "change the fleet file, and apply it")
    return Verdict("ok", "the endpoint and the signals suit the server")


def _ownership(ports: Ports, spec: Spec) -> Verdict:
    try:
        listing = ports.compute(spec).listing()
    except PortError as error:
        return Verdict("unchecked", str(error), "repeat this with credentials that may make that call")
    if listing.group and listing.group.obstacle:
        return Verdict(
            "warn" if spec.fleet.mode == "shadow" else "fail",
            obstructed_group(listing.group.obstacle),
            "change that in the service or group; if another stack has it, run `trimtab handback` there first",
        )
    if listing.foreign:
        return Verdict(
            "warn",
            foreign_machines(listing.foreign),
            "none is needed if another stack has a fleet of this name; otherwise, stop them yourself",
        )
    return Verdict("ok", "nothing that has the fleet's tag is left alone")


def _shortfall(snapshot: Snapshot, now: float) -> Verdict:
    fleet, state = snapshot.spec.fleet, snapshot.state
    if fleet.mode == "shadow":
        return Verdict("ok", "none is judged in shadow mode")
    short = shortfall_report(fleet.name, state.shortfall if state else None)
    if short and not is_routine(short):
        return Verdict(
            "fail" if short["stuck"] else "warn",
            f"short {extent(short, now, moment(short['since'], now))}",
            short["next_step"] or f"wait, and follow it with `trimtab status {fleet.name} --watch`",
        )
    # An old tick's good news may no longer be true.
    if state is None or state.ticked_at is None or is_late(snapshot, now):
        return _no_tick(fleet)
    if short:
        return Verdict("ok", f"short {extent(short, now, moment(short['since'], now))}, and on time")
    return Verdict("ok", "the replicas that carry cover the need")


def _no_tick(fleet: Fleet) -> Verdict:
    return Verdict("unchecked", "no tick has completed lately", f"run `trimtab tick {fleet.name}`")
