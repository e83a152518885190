"""Which of a fleet's metrics a tick sends to CloudWatch, where each series is billed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.control.failing import failing
from trimtab.control.vitals import COUNTERS, Sample, totals, vitals
from trimtab.model.decision import Record
from trimtab.model.state import State
from trimtab.ports import Snapshot, Store

PER_FLEET = frozenset({"target", "serving"})
# `MetricSet=load` adds these for each fleet.
OF_LOAD = frozenset({"wanted", "load", "queue", "late_share", "latency_seconds"})
# These are sent for the whole stack, so that one alarm covers every fleet. They are sent only while above zero, so
# that the ones that report trouble cost nothing while all is well.
PER_STACK = frozenset(
    {
        "ticks",
        "tick_errors",
        "failing",
        "blind",
        "short",
        "held_at_max",
        "launches_failing",
        "drain_overdue",
        "second_writer",
    }
)
FAILED = (Sample("tick_errors", 1), Sample("blind", 1))
BACKING_OFF = (Sample("failing", 1), Sample("blind", 1))


def of_completed(before: Snapshot, state: State, record: Record) -> Iterator[Sample]:
    """Yield the samples for a completed tick. Each counter is given as its increase during that tick."""
    yield Sample("ticks", 1)
    earlier = totals(before)
    for sample in vitals(replace(before, state=state), record):
        if sample.name in COUNTERS:
            yield sample._replace(value=max(0, sample.value - earlier[sample.name]))
        elif sample.name != "last_tick_timestamp_seconds":
            yield sample


def of_failed(store: Store, fleet: str) -> Sequence[Sample]:
    """Return the samples for a tick that failed."""
    with suppress(Exception):  # the store may be what failed
        if (snapshot := store.load(fleet)) and failing(snapshot):
            return (*FAILED, Sample("failing", 1))
    return FAILED


def series(samples: Sequence[Sample], fleet: str, *, full: bool, load: bool = False) -> Iterator[Sample]:
    """Yield the samples to send, each labelled with its CloudWatch dimensions other than the stack."""
    for sample in samples:
        if sample.name in PER_STACK and sample.value:
            yield sample
        if full or sample.name in PER_FLEET or (load and sample.name in OF_LOAD):
            yield sample._replace(labels=(("fleet", fleet), *sample.labels))
