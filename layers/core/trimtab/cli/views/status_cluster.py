"""Status lines for resources, demand and resizes."""

from collections.abc import Iterator

from trimtab.cli.times import moment
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import capped
from trimtab.model.config.task_sizes import Size


def cluster_notes(fleet: Report) -> Iterator[tuple[str, str]]:
    if resources := fleet["resources"]:
        yield "Resources", ", ".join(_usage(name, **amounts) for name, amounts in resources.items())
    if fleet["demand_problem"]:
        yield "Demand", f"missing: {fleet['demand_problem']}"
    elif fleet["demand"]:
        yield "Demand", ", ".join(f"{kind} {count:,}" for kind, count in fleet["demand"].items())
    yield from capped("Resize", [_resize(each) for each in fleet["resizes"] if not _went_wrong(each)])


def cluster_troubles(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    yield from capped("Infeasible", [each["text"] for each in fleet["unmet"] if not each["limit"]])
    yield from capped("Blocked", [each["text"] for each in fleet["unmet"] if each["limit"]])
    failed = filter(_went_wrong, fleet["resizes"])
    yield from capped("Resize", [f"{_resize(r)} at {moment(r['since'], now)}: {r['why']}" for r in failed])


def _usage(name: str, used: float | None, total: float) -> str:
    scale, unit = (1024, " GiB") if name == "memory" else (1, "")
    amount = "?" if used is None else f"{round(used / scale, 2):,.10g}"
    return f"{name} {amount}/{round(total / scale, 2):,.10g}{unit}"


def _went_wrong(resize: Report) -> bool:
    return resize["status"] in ("failed", "timed_out")


def _resize(resize: Report) -> str:
    return f"{resize['replica']} to {Size(**resize['size'])}, {resize['status'].replace('_', ' ')}"
