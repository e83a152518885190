"""The lines about objectives that `status`, `why` and `doctor` share."""

from collections.abc import Iterator

from trimtab.cli.times import span
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import capped
from trimtab.policy.sizing.objective.explain import amount
from trimtab.policy.sizing.objective.plan import YOUNG_S


def objective_notes(objectives: list[Report]) -> Iterator[tuple[str, str]]:
    for each in objectives:
        whose = f"{each['signal']}: " if len(objectives) > 1 else ""
        yield from ((label, whose + text) for label, text in _notes(each))


def _notes(objective: Report) -> Iterator[tuple[str, str]]:
    if objective["learning"]:
        yield "Learning", youth(objective)
    if capacity := objective["capacity"]:
        yield from capped("Sustains", capacity["texts"])
    yield from (("Latency", limit["text"]) for limit in objective["latency"].values())
    if objective["text"]:
        yield "Allowance", objective["text"]


def youth(objective: Report) -> str:
    watched = span(objective["watched_s"]) if objective["watched_s"] else "none"
    return (
        f"has watched {watched} of its first {span(YOUNG_S)} of traffic, and keeps more headroom until then"
    )


def out_of_reach(objectives: list[Report]) -> list[Report]:
    return [limit for each in objectives for limit in each["latency"].values() if limit["out_of_reach"]]


def objective_troubles(objectives: list[Report]) -> Iterator[tuple[str, str]]:
    for limit in out_of_reach(objectives):
        yield "Too slow", limit["problem"]
        yield "Next", limit["next_step"]


def capacity_unit(fleet: Report) -> str:
    """What a capacity is counted in, where replicas differ in size."""
    if not fleet["capacity_is_learned"]:
        return "in the first signal's unit"
    capacity = fleet["objectives"][0]["capacity"]
    if not (capacity and capacity["reference"]):
        return "in learned weights"
    return f"where 1 is a replica that sustains {amount(capacity['reference'])} {capacity['unit']}"
