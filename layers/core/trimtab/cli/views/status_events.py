"""Status lines for things that repeat, each summed up once."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from trimtab.cli.times import moment, span
from trimtab.cli.views.status_data import Report

MOST_NAMED = 5
SETBACKS = {
    "start": ("start failed", "starts failed"),
    "crash": ("new replica failed in service", "new replicas failed in service"),
    "advised": ("Spot rebalance recommendation", "Spot rebalance recommendations"),
    "interrupted": ("Spot interruption", "Spot interruptions"),
}
REFUSALS = ("launch refused", "launches refused")


def names(replicas: list[Report]) -> str:
    more = f" and {len(replicas) - MOST_NAMED} more" if len(replicas) > MOST_NAMED else ""
    return ", ".join(each["id"] for each in replicas[:MOST_NAMED]) + more


def capped(label: str, texts: list[str]) -> Iterator[tuple[str, str]]:
    yield from ((label, text) for text in texts[:MOST_NAMED])
    if len(texts) > MOST_NAMED:
        yield label, f"and {len(texts) - MOST_NAMED} more; --json lists them all"


def grouped(entries: list[Report], *keys: str) -> list[list[Report]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[tuple(entry[key] for key in keys)].append(entry)
    return list(groups.values())


def launches(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    texts = []
    for group in grouped(fleet["launches"], "pool", "subnet"):
        count, first = sum(each["count"] for each in group), min(each["requested_at"] for each in group)
        warm = sum(bool(each["instance"]) for each in group)
        starts = f" ({warm} from the warm pool)" if warm else ""
        texts.append(f"{count} requested{starts}{_where(fleet, group[0])} since {moment(first, now)}")
    return capped("Launching", texts)


def event_troubles(fleet: Report, now: float) -> Iterator[tuple[str, str]]:
    setbacks = sorted(fleet["setbacks"], key=lambda each: -each["last_at"])
    yield from capped("Setback", [_setback(fleet, each, now) for each in setbacks])
    actions = Counter[str](fleet["failed_actions"]).items()
    yield from capped("Failed", [text if n == 1 else f"{text} ({n} times)" for text, n in actions])
    failures = grouped(fleet["recent_failures"], "cause")
    yield from capped("Gone", [_failures(group, now) for group in failures])
    mismatches = grouped(fleet["contradictions"], "problem")
    yield from capped("Mismatch", [f"{names(group)}: {group[0]['problem']}" for group in mismatches])
    if fleet["unchecked"]:
        yield "Unchecked", fleet["unchecked"]


def _failures(replicas: list[Report], now: float) -> str:
    when = f"{'at' if len(replicas) == 1 else 'since'} {moment(min(r['since'] for r in replicas), now)}"
    return f"{names(replicas)} failed {when}: {replicas[0]['cause']}"


def _where(fleet: Report, entry: Report) -> str:
    place = entry["zone"] or entry["subnet"]
    pool = f" for pool {entry['pool']}" if fleet["pools"] and entry["pool"] else ""
    return pool + (f" in {place}" if place else "")


def _setback(fleet: Report, setback: Report, now: float) -> str:
    repeated = setback["count"] > 1
    what = f"{setback['count']} {SETBACKS.get(setback['kind'], REFUSALS)[repeated]}{_where(fleet, setback)}"
    when = f"{'since' if repeated else 'at'} {moment(setback['first_at'], now)}"
    # EC2's advice makes other pools and zones preferred, and delays no launch.
    wait = "others preferred for" if setback["kind"] == "advised" else "next try in"
    pause = f"; {wait} {span(setback['until'] - now)}" if setback["until"] > now else ""
    text = f"{what} {when} ({'last ' if repeated else ''}{span(now - setback['last_at'])} ago{pause})"
    detail = ": ".join(filter(None, (setback["code"], setback["message"])))
    if fleet["shortfall"] and setback["message"] and setback["message"] in fleet["shortfall"]["detail"]:
        detail = setback["code"]  # the shortfall's line has the message
    return f"{text}: {detail}" if detail else text
