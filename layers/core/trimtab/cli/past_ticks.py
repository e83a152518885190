"""What the commands that read the decision log share."""

import math
from collections.abc import Collection, Iterator

from trimtab.cli.connection import Connection
from trimtab.cli.output import Failure
from trimtab.cli.times import Zone, parse_moment, span, stamp
from trimtab.model.decision import Reason, Record
from trimtab.operate.decision_log import nearest, record_at
from trimtab.policy.reasons import Code


def last_tick(connection: Connection, fleet: str) -> Record:
    """The log outlives its fleet, so a deleted fleet is not unknown."""
    if record := record_at(connection.ports.store, fleet, math.inf):
        return record
    connection.load(fleet)
    raise Failure(f"{fleet} has no recorded decisions; `trimtab tick {fleet}` makes one")


def find_tick(connection: Connection, fleet: str, at: str | None, zone: Zone) -> tuple[Record, float | None]:
    """The tick, and the time that was asked for."""
    asked = None if at is None else parse_moment(at, connection.ports.clock(), zone)
    record = None if asked is None else nearest(connection.ports.store, fleet, asked)
    return record or last_tick(connection, fleet), asked


def heading(fleet: str, record: Record, asked: float | None, now: float, zone: Zone) -> str:
    at = record.observation.now
    if asked is None:
        return f"{fleet} at {stamp(at, zone)}, {span(now - at)} ago"
    side = "before" if at < asked else "after"
    return (
        f"{fleet} at {stamp(at, zone)}, the nearest tick: {span(abs(at - asked))} {side} the time asked for"
    )


def previous_target(record: Record) -> int | None:
    return record.before.count if record.before else None


def movement(record: Record) -> str:
    was = previous_target(record)
    if was is None:
        return f"set to {record.target}"
    return f"held at {was}" if was == record.target else f"{was} -> {record.target}"


def worth_telling(record: Record) -> Iterator[Reason]:
    """Leave out `booted`, which is there for the metrics: another reason has already named those replicas."""
    return (reason for reason in record.reasons if reason.code != Code.BOOTED)


def summary_without(record: Record, codes: Collection[str]) -> str:
    summary = f"; {record.summary}"
    for reason in record.reasons:
        if reason.code in codes:
            summary = summary.replace(f"; {reason.text}", "", 1)
    return summary.removeprefix("; ")


def happenings(record: Record) -> Iterator[str]:
    if record.before and record.before.revision not in (0, record.revision):
        yield f"revision {record.revision} took effect"
    yield from (reason.text for reason in worth_telling(record) if reason.text not in record.summary)
