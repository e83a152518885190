"""Status lines that name replicas, and the table of them."""

from collections.abc import Iterator, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from trimtab.cli.times import span
from trimtab.cli.views.carrying import FAULTS, HUNG, SUPERSEDED, WAITS
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import capped, names

MOST_ROWS = 12
ACTIVITIES = ("active", "idle", "pending", "unhealthy", "draining")


def replica_notes(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    yield from (("Waiting", text) for text in _not_carrying(fleet, WAITS, now))
    for why, words in SUPERSEDED.items():
        if found := [each for each in fleet["replicas"] if each["superseded"] == why]:
            yield "Warming" if why == "fill" else "Superseded", f"{names(found)}: {words}"
    if recalled := [each for each in fleet["replicas"] if each["calling_off"]]:
        yield "Returning", f"load is back, so the drain of {names(recalled)} is being called off"


def replica_troubles(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    replicas = fleet["replicas"]
    yield from (("Unused", text) for text in _not_carrying(fleet, FAULTS, now))
    flat = [each for each in replicas if each["no_progress_since"] is not None]
    hung = [each for each in flat if each["phase"] == "unhealthy" or each["not_carrying"] == HUNG]
    stalled = [each for each in flat if each["phase"] == "serving" and each["not_carrying"] != HUNG]
    for label, found in (("Stalled", stalled), ("Hung", hung)):
        if found:
            since = min(each["no_progress_since"] for each in found)
            yield label, f"{names(found)}: no progress on requests for {span(now - since)}"
    advised = [each for each in replicas if each["at_risk"] and each["superseded"] != "rebalance"]
    if at_risk := [each for each in advised if each["phase"] != "draining"]:
        yield "At risk", f"EC2 advised replacing {names(at_risk)}; each leaves once it can be spared"
    if overdue := [each for each in replicas if each["overdue"]]:
        yield "Overdue", f"the drain of {names(overdue)} should have ended"
    for replica in replicas:
        if replica["stop_error"]:
            yield "Stuck", f"{replica['id']} could not be stopped: {replica['stop_error']}"
    yield from capped("Cut", [_cut(each, now) for each in reversed(fleet["recent_cuts"])])


def _not_carrying(fleet: Report, explanations: Mapping[str, str], now: float) -> Iterator[str]:
    for why, words in explanations.items():
        if found := [each for each in fleet["replicas"] if each["not_carrying"] == why]:
            since = min(each["unused_since"] or each["since"] for each in found)
            yield f"{names(found)}: {words} ({span(now - since)})"


def _cut(replica: Report, now: float) -> str:
    cut, ended = replica["requests_cut"], f"{replica['id']} ended {span(now - replica['since'])} ago"
    if cut is None:
        return f"{ended} with an unknown number of requests in flight"
    requests = "1 request" if cut == 1 else f"{cut} requests"
    return f"{ended} with {requests} {'in flight' if replica['drained'] else 'last seen on it, undrained'}"


def replica_table(replicas: list[Report], now: float, *, pooled: bool) -> Iterator[Text | Table]:
    rows = []
    for replica in sorted(replicas, key=_rank):
        pool = [replica["pool"]] if pooled else []
        age, zone, address = span(now - replica["since"]), replica["zone"], replica["address"]
        rows.append((replica["id"], *pool, _phase(replica), age, zone, address, replica["cause"]))
    return _table(
        ("Replica", *(["Pool"] if pooled else []), "Phase", "For", "Zone", "Address", "Cause"), rows
    )


def warm_pool_table(instances: list[Report], now: float) -> Iterator[Text | Table]:
    rows = [
        (each["id"], each["pool"], each["state"], span(now - each["since"]), each["zone"], each["cause"])
        for each in instances
    ]
    return _table(("Warm instance", "Pool", "State", "For", "Zone", "Cause"), rows)


def _table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[Text | Table]:
    table = Table(box=None)
    for title in titles:
        table.add_column(title, overflow="fold", no_wrap=title == titles[0])
    for row in rows[:MOST_ROWS]:
        table.add_row(*row)
    yield Text()
    yield table
    if len(rows) > MOST_ROWS:
        yield Text(f" and {len(rows) - MOST_ROWS} more; --json lists them all")


def _rank(replica: Report) -> tuple[bool, bool, int]:
    """The replicas that need attention come first, since the table may not have room for all."""
    plain = replica["carries"] and not replica["superseded"]
    return plain, replica["carries"], -ACTIVITIES.index(replica["activity"])


def _phase(replica: Report) -> str:
    why = replica["not_carrying"]
    marks = {
        "held back": replica["held_back"],
        "waiting": why in WAITS and not replica["held_back"],
        "unused": why in FAULTS,
        "hung": why == HUNG,
        "idle": replica["activity"] == "idle" and not why,
        "superseded": replica["superseded"] not in (None, "", "fill"),
        "to be stopped": replica["superseded"] == "fill" or replica["will_be_kept_warm"],
        "warm start": replica["warm_start"] and replica["activity"] == "pending",
        "reserved": replica["reservation"],
    }
    return ", ".join([replica["phase"], *(mark for mark, applies in marks.items() if applies)])
