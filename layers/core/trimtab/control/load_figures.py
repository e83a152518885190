"""The load, the queue and the latency that a tick saw, for graphs and reports."""

from collections.abc import Iterator
from statistics import fmean

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.signals import Signal
from trimtab.model.decision import Record
from trimtab.model.observation import UNREAD, usable
from trimtab.model.state import State
from trimtab.policy.sizing.objective.lateness import late_share

Figure = tuple[str, float, tuple[tuple[str, str], ...]]


def load_figures(fleet: Fleet, state: State, record: Record) -> Iterator[Figure]:
    sizing = state.sizing
    # With unequal pools, sizes are in units of capacity. The target's own mix turns them into replicas.
    yield (
        "wanted",
        record.wanted * (record.target / sizing.target if sizing.mixed and sizing.target else 1),
        (),
    )
    for signal in () if fleet.demand else fleet.signals:
        if (load := _load(signal, record)) is not None:
            yield "load", load, (("signal", signal.key),)
    if (waiting := record.observation.survey.waiting) is not None:
        yield "queue", waiting, ()
    learned = (sizing.learned.get(signal.source.key) for signal in fleet.signals if signal.objective)
    limits = {name: limit for each in learned if each for name, limit in each.lateness.items()}
    for name, limit in limits.items():
        labels = (("limit", name),)
        yield "latency_limit_seconds", limit.limit_s, labels
        if limit.recent.requests:
            yield "latency_seconds", limit.recent.total_s / limit.recent.requests, labels
            yield "late_share", late_share(limit.recent), labels


def _load(signal: Signal, record: Record) -> float | None:
    seen = record.observation
    if signal.target_rate and signal.scrape:  # only sizing works out the rate, and gives it in its reason
        noted = (r for r in record.reasons if r.code == "load" and r.text.startswith(signal.key))
        return next((reason.numbers["load"] for reason in noted), None)
    key = signal.source.key
    readings = seen.survey.readings.get(key, {}).values() if signal.scrape else [seen.totals.get(key, UNREAD)]
    values = [each.value for each in readings if each.value is not None and usable(each.value)]
    return None if not values else sum(values) if signal.kind == "total" else fmean(values)
