"""One tick's explanation, for people."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby

from trimtab.cli.past_ticks import movement, worth_telling
from trimtab.cli.times import Zone, span, stamp
from trimtab.cli.views.cuts import in_all
from trimtab.cli.views.objective_data import OBJECTIVE_CODES
from trimtab.cli.views.objectives import objective_notes, objective_troubles
from trimtab.cli.views.shortfall import extent, without_repeat
from trimtab.cli.views.standing import standing_notes, standing_troubles
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import capped
from trimtab.model.decision import Action, Reason, Record, StartMachines
from trimtab.policy.reasons import Code, figure

# Only a stage's first few reasons are shown, so these give way to the ones that tell of trouble.
ROUTINE = frozenset({"serving", "recovered", "called_back", "drained", "gone", Code.ADOPTED})


def lines(record: Record, report: Report, zone: Zone) -> Iterator[tuple[str, str]]:
    wanted = (
        "" if report["wanted"] in (None, record.target) else f", though the load asks for {report['wanted']}"
    )
    yield "Target", movement(record) + wanted
    yield "Tick", f"{record.trigger}, revision {record.revision}"
    yield from capped("Read", [*map(_reading, report["readings"]), *_other_inputs(record)] or ["nothing"])
    short, objectives = report["shortfall"], report["objectives"]
    yield from objective_notes(objectives)
    yield from objective_troubles(objectives)
    told_apart = {*([Code.SHORT] if short else ()), *(OBJECTIVE_CODES if objectives else ())}
    told = (reason for reason in worth_telling(record) if reason.code not in told_apart)
    for stage, reasons in groupby(told, key=lambda reason: reason.stage):
        ranked = sorted(reasons, key=lambda reason: reason.code in ROUTINE)
        yield from capped(stage.capitalize(), [without_repeat(effect(each), short) for each in ranked])
    yield "Actions", actions(record)
    phases = ", ".join(f"{count} {phase}" for phase, count in report["phases"].items())
    yield "Replicas", f"{phases}; {report['carrying']} carrying" if phases else "none"
    yield from standing_notes(report, report["at"], lambda at: stamp(at, zone))
    yield from standing_troubles(report, report["at"])
    yield from _shortfall(record, report, zone)
    yield from capped(
        "Setback", [text for text in report["setbacks"] if not (short and text in short["detail"])]
    )
    yield from capped("Leaving", [_fate(each, report["at"]) for each in report["leaving"]])
    if len(cuts := _cuts(report["leaving"])) > 1:
        yield "Cut", in_all(cuts)
    for move in report["nearby_changes"]:
        yield "Nearby", f"the target went {move['from']} -> {move['to']} at {stamp(move['at'], zone)}"


def _shortfall(record: Record, report: Report, zone: Zone) -> Iterator[tuple[str, str]]:
    if short := report["shortfall"]:
        yield "Short", extent(short, report["at"], stamp(short["since"], zone))
        if short["next_step"]:
            yield "Next", short["next_step"]
    elif report["acting"] and (serving := report["phases"].get("serving", 0)) < record.target:
        # The need is covered and the rest of the target is not, or the tick ran before shortfalls were recorded.
        coming = sum(report["phases"].get(phase, 0) for phase in ("requested", "starting"))
        yield "Pending", f"{serving} of {record.target} serving, and {coming} on the way"


def effect(reason: Reason) -> str:
    before, after = reason.numbers.get("before"), reason.numbers.get("after")
    return reason.text if before is None or after is None else f"{reason.text} ({before:g} -> {after:g})"


def actions(record: Record) -> str:
    kinds = Counter(map(_kind, record.actions))
    return ", ".join(kind if count == 1 else f"{kind} x{count}" for kind, count in kinds.items()) or "none"


def _kind(action: Action) -> str:
    warm = isinstance(action, StartMachines) and action.launch.instance
    return "warm start" if warm else action.kind.replace("_", " ")


def _reading(reading: Report) -> str:
    values, missing, parts = list(reading["values"].values()), reading["missing"], []
    if values:
        spread = f" over {len(values)} replicas, {figure(min(values))} to {figure(max(values))} each"
        alone = "" if reading["outside"] else " on 1 replica"
        parts.append(figure(sum(values)) + (spread if len(values) > 1 else alone))
    if missing:
        commonest = Counter(missing.values()).most_common(1)[0][0]
        parts.append(f"missing{'' if reading['outside'] else f' from {len(missing)}'} ({commonest})")
    return f"{reading['signal']}: {'; '.join(parts)}"


def _other_inputs(record: Record) -> Iterator[str]:
    seen = record.observation
    if seen.demand is not None:
        yield f"demand: {sum(bundle.count for bundle in seen.demand.bundles):,} bundles"
    for problem in (seen.demand_problem, seen.survey.problem, seen.routing_problem):
        if problem and not any(problem in reason.text for reason in record.reasons):
            yield problem


def _fate(replica: Report, at: float) -> str:
    cut, waited = replica["requests_cut"], replica["since"] - at
    when = f"{span(waited)} later" if waited > 0 else "at this tick"
    if replica["outcome"] == "called_off":
        ending = f"the drain was called off {when}"
    elif replica["left_running"]:
        ending = "left running in standby"
    elif replica["outcome"] == "draining" and cut is None:
        ending = "still draining when last seen"
    else:
        gone = "stopped for the warm pool" if replica["kept_warm"] else "gone"
        ending = f"{gone} {when}" if replica["outcome"] == "gone" else "being stopped"
        if cut is not None:
            ending += f", requests cut: {cut}"
        else:
            ending += ", requests cut: unknown" if replica["served"] else ", and never served"
    return f"{replica['id']} ({replica['cause']}): {ending}"


def _cuts(leaving: list[Report]) -> list[int | None]:
    ending = (each for each in leaving if each["outcome"] != "called_off" and not each["left_running"])
    return [each["requests_cut"] for each in ending if each["served"]]
