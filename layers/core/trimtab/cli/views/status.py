"""A fleet's status, for people."""

from collections import Counter
from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from trimtab.cli.output import printable
from trimtab.cli.overrides import describe
from trimtab.cli.times import moment, span
from trimtab.cli.views.objectives import capacity_unit, objective_notes, objective_troubles
from trimtab.cli.views.ownership import foreign_machines, obstructed_group
from trimtab.cli.views.rollout import summary
from trimtab.cli.views.shortfall import extent, is_routine
from trimtab.cli.views.standing import standing_notes, standing_troubles
from trimtab.cli.views.status_cluster import cluster_notes, cluster_troubles
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import event_troubles, launches
from trimtab.cli.views.status_replicas import (
    ACTIVITIES,
    replica_notes,
    replica_table,
    replica_troubles,
    warm_pool_table,
)
from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.overrides import Pause, Pin


def screen(fleet: Report, now: float) -> Iterator[Text | Table]:
    yield from (Text(printable(text), style) for text, style in _lines(fleet, now))
    if fleet["replicas"]:
        yield from replica_table(fleet["replicas"], now, pooled=bool(fleet["pools"]))
    if fleet["warm_pool"] and fleet["warm_pool"]["instances"]:
        yield from warm_pool_table(fleet["warm_pool"]["instances"], now)


def _lines(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    target = "not set yet" if fleet["target"] is None else fleet["target"]
    retiring = ", retiring" if fleet["retiring"] else ""
    yield f"{fleet['fleet']}: target {target} (min {fleet['min']}, max {fleet['max']}){retiring}", "bold"
    notes = (
        _overrides(fleet, now),
        _basics(fleet),
        standing_notes(fleet, now, lambda at: moment(at, now)),
        objective_notes(fleet["objectives"]),
        cluster_notes(fleet),
        launches(fleet, now),
        _notes(fleet, now),
        replica_notes(fleet, now),
    )
    for style, groups in (("", notes), ("yellow", [troubles_of(fleet, now)])):
        yield from ((f"  {label:<10} {text}", style) for group in groups for label, text in group)


def troubles_of(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    sources = (
        _troubles,
        event_troubles,
        standing_troubles,
        cluster_troubles,
        _group_troubles,
        replica_troubles,
    )
    return (trouble for each in sources for trouble in each(fleet, now))


def _overrides(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    if fleet["mode"] == "shadow":
        yield "Mode", "shadow: it decides and records, and changes nothing"
    if fleet["pin"]:
        yield "Override", describe(Pin(**fleet["pin"]), now)
    if fleet["pause"]:
        yield "Override", describe(Pause(**fleet["pause"]), now)


def _basics(fleet: Report) -> Iterator[tuple[str, str]]:
    counts = Counter(replica["activity"] for replica in fleet["replicas"])
    activities = ", ".join(f"{counts[each]} {each}" for each in ACTIVITIES if counts[each])
    yield "Replicas", f"{activities}; {fleet['carrying']} carrying" if activities else "none"
    age_s, took_s = fleet["last_tick_age_s"], fleet["last_tick_duration_s"]
    took = "" if took_s is None else f", took {took_s:.2f}s"
    yield "Last tick", "none yet" if age_s is None else f"{span(age_s)} ago{took}"
    if fleet["brief_reason"]:
        yield "Reason", fleet["brief_reason"]
    if fleet["hourly_cost"] is not None:
        rest = f", and {fleet['unpriced_replicas']} with no price" if fleet["unpriced_replicas"] else ""
        idle = [each["unused_hourly_cost"] for each in fleet["reservations"]]
        standing = sum(filter(None, [*idle, fleet["warm_pool"] and fleet["warm_pool"]["hourly_cost"]]))
        total = (
            f"; ${fleet['hourly_cost'] + standing:,.2f} with what is stopped or unused" if standing else ""
        )
        yield "Cost", f"${fleet['hourly_cost']:,.2f} an hour{rest}{total}"


def _notes(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    if (short := fleet["shortfall"]) and is_routine(short):
        yield "Short", extent(short, now, moment(short["since"], now))
    if capacity := fleet["capacity"]:
        yield "Capacity", f"target {capacity['target']:,.10g}, {capacity_unit(fleet)}"
    if fleet["rollout"]["stage"] not in ("settled", "unknown", "halted"):
        yield "Rollout", summary(fleet["rollout"])
    if (group := fleet["group"]) and group["desired"] is not None:
        deploying = "; deploying, so it will not shrink" if group["deploying"] else ""
        yield "Group", f"{group['name']}, count {group['desired']} as the last tick began{deploying}"
    zero = None if fleet["retiring"] else fleet["zero"]
    if zero and zero["asleep"] and fleet["shortfall"]:
        zero = None  # its target is zero only because it cannot get the replicas that it needs
    if zero and zero["asleep"]:
        wakers = [each for each in zero["wakes_on"] if each != "command"]
        yield "Zero", f"asleep; wakes on {', '.join([*wakers, '`trimtab wake`'])}"
    elif zero and zero["active_at"] is not None:
        quiet = span(now - zero["active_at"])
        yield "Zero", f"last active {quiet} ago; may go to zero after {span(zero['idle_s'])} idle"
    if fleet["foreign"]:
        yield "Foreign", foreign_machines(fleet["foreign"])


def _group_troubles(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    if not (group := fleet["group"]):
        return
    if group["obstacle"]:
        yield "Obstacle", obstructed_group(group["obstacle"])
    elif group["tagged"] is False and fleet["mode"] != "shadow":
        lack = f"{group['name']} lacks the tag {FLEET_TAG}={fleet['fleet']}"
        yield "Untagged", f"{lack}, so nothing is changed; `trimtab takeover` adds it"
    if writes := group["overwritten"]:
        last = f"to {writes[-1]['count']}, {span(now - writes[-1]['at'])} ago"
        times = f" {len(writes)} times within an hour, last" if len(writes) > 1 else ""
        yield (
            "Contested",
            f"another writer set the count{times} {last}; look for scaling policies and deploy scripts",
        )


def _troubles(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    if failing := fleet["failing"]:
        pause = f"; backing off for {span(failing['retry_at'] - now)}" if failing["backing_off"] else ""
        since = moment(failing["since"], now)
        yield "Failing", f"{failing['ticks']} ticks in a row since {since}{pause}: {failing['message']}"
    elif fleet["late"]:
        yield "Late", "ticks are not completing; `trimtab tick` runs one and shows any error"
    if fleet["state_lost"]:
        yield "Lost", "the stored state is missing; the next tick rebuilds it from the machines' tags"
    if fleet["routing_problem"]:
        yield "Routing", f"cannot be read, so the replicas in it are kept: {fleet['routing_problem']}"
    if fleet["probe_problem"]:
        yield "Probe", fleet["probe_problem"]
    if fleet["blind"]:
        yield "Blind", f"readings have been missing for {span(now - fleet['blind_since'])}"
    yield from objective_troubles(fleet["objectives"])
    if (short := fleet["shortfall"]) and not is_routine(short):
        yield "Short", extent(short, now, moment(short["since"], now))
        if short["next_step"]:
            yield "Next", short["next_step"]
    if (rollout := fleet["rollout"])["halted"]:
        text = summary(rollout)
        yield "Rollout", text.replace(short["text"], "the fleet is short") if short else text
        yield "Next", rollout["next_step"]
