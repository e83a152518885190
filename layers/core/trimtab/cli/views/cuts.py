"""The requests that were cut when replicas ended. A count that nobody saw is unknown, and never zero."""

from collections.abc import Sequence

from trimtab.model.decision import Record
from trimtab.model.machine import Power
from trimtab.model.replica import Replica


def requests_cut(replica: Replica) -> int | None:
    """What its drain found in flight, or else what was last seen on a replica that ended undrained."""
    drain = replica.drain
    if drain and (drain.cut is not None or drain.stopping_since is not None):
        return drain.cut
    return replica.last_in_flight


def left_running(record: Record | None) -> set[str]:
    """The machines in a group's standby. One that someone else put there is gone from the fleet, but cut nothing."""
    if not (record and (group := record.observation.listing.group) and group.keeps_leavers):
        return set()
    return {m.id for m in record.observation.listing.machines if m.withdrawn and m.power is Power.RUNNING}


def in_all(cuts: Sequence[int | None]) -> str:
    total, unknown = sum(filter(None, cuts)), cuts.count(None)
    if not unknown:
        return f"{total} in all"
    known = f"at least {total} in all, and " if total else ""
    return f"{known}not known for {unknown} of the {len(cuts)} replicas"
