"""The lines of `status` and `why` about a fleet's warm pool and reservations."""

from collections import Counter
from collections.abc import Callable, Iterator

from trimtab.cli.times import span
from trimtab.cli.views.status_data import Report
from trimtab.cli.views.status_events import capped
from trimtab.policy.capacity.backoff import NOT_PARKED

Lines = Iterator[tuple[str, str]]
Clock = Callable[[float], str]  # the caller's way of writing a time

_STATES = ("stopped", "stopping", "starting", "terminating")
_KINDS = {"ordinary": "", "block": "Capacity Block ", "interruptible": "interruptible "}


def standing_notes(fleet: Report, now: float, clock: Clock) -> Lines:
    if pool := fleet["warm_pool"]:
        counts = Counter(each["state"] for each in pool["instances"])
        held = ", ".join(f"{counts[state]} {state}" for state in _STATES if counts[state]) or "empty"
        cost = f"; the disks cost {_hourly(pool['hourly_cost'])}" if pool["hourly_cost"] else ""
        yield "Warm pool", f"{held} (min {pool['min']}, max {pool['max']}){cost}"
        if pool["warm_boot_s"] is not None or pool["cold_boot_s"] is not None:
            yield "Boots", f"warm {_boot(pool['warm_boot_s'])}, cold {_boot(pool['cold_boot_s'])}"
    yield from capped("Reserved", [_reservation(each, now, clock) for each in fleet["reservations"]])
    yield from capped("No place", list(dict.fromkeys(each["text"] for each in fleet["pools_with_no_place"])))


def standing_troubles(fleet: Report, now: float) -> Lines:
    setbacks = fleet["warm_pool"]["setbacks"] if fleet["warm_pool"] else []
    yield from capped("Warm pool", [_pause(each, now) for each in setbacks if each["until"] > now])
    if problem := fleet.get("reservation_problem"):  # `why` has it among the tick's reasons
        yield "Reserved", f"they cannot be read, and are taken to be as before: {problem}"


def _pause(setback: Report, now: float) -> str:
    what = "stops" if setback["code"] in NOT_PARKED else "starts"
    place = setback.get("zone") or setback["subnet"]
    where = f"of pool {setback['pool']}{f' in {place}' if place else ''}"
    effect = "are failing" if what == "stops" else f"are paused for {span(setback['until'] - now)}"
    return f"{what} {where} {effect}, since {setback['text']}"


def _hourly(dollars: float) -> str:
    """A stopped instance can cost less than a cent an hour."""
    return f"${dollars:,.{3 if dollars < 0.1 else 2}f} an hour"


def _boot(seconds: float | None) -> str:
    return "not measured yet" if seconds is None else span(seconds)


def _reservation(each: Report, now: float, clock: Clock) -> str:
    name = f"{_KINDS[each['kind']]}{each['id']} in {each['zone']}"
    if not each["active"]:
        return f"{name}: not active"
    if not each["pools"] and not each["used"]:
        return f"{name}: it matches no pool of this fleet"
    cost = f", at {_hourly(each['unused_hourly_cost'])}" if each["unused_hourly_cost"] else ""
    text = f"{name}: this fleet uses {each['used']} of {each['total']}; {each['free']} free{cost}"
    if each["reclaimed_at"] is None:
        return text
    left = f" (in {span(each['reclaimed_at'] - now)})" if each["reclaimed_at"] > now else ""
    leaving = (
        "the fleet is leaving it"
        if each["closing"]
        else f"the fleet leaves it from {clock(each['leave_at'])}"
    )
    return f"{text}; EC2 clears it from {clock(each['reclaimed_at'])}{left}, and {leaving}"
