"""The wanted series of a metrics page, in Prometheus text or OpenMetrics, without parsing the rest."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby, islice
from os.path import commonprefix
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from trimtab.model.config.selector import METRIC_NAME, Selector

# Parsing blocks the event loop, so these keep one replica's page from using up the others' time.
MAX_SERIES = 2_000
MAX_LINE_BYTES = 8_192
MAX_NAMES = 5_000

# A name with its labels, then the value. Timestamps and exemplars are of no use here.
_HEAD = re.compile(rb'[^\s{]*+(?:[ \t]*\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\})?+')
_SAMPLE = re.compile(rb"(%b)[ \t]*([^\s_]+)(?:\s|\Z)" % _HEAD.pattern)
_NOT_A_SAMPLE = b"", 0.0
_NAME = re.compile(rf"\n[ \t]*+({METRIC_NAME})[ \t{{]".encode())


class Series(NamedTuple):
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """Some series of one metric: their labels, and where their values are among a page's.

    Pages that differ only in their values share their columns, so whatever follows from labels is worked out once.
    """

    labels: tuple[Mapping[str, str], ...]
    places: tuple[int, ...]
    _matched: dict[Selector, "Column"] = field(default_factory=dict)

    def only(self, indexes: Iterable[int]) -> "Column":
        kept = list(indexes)
        return Column(tuple(self.labels[n] for n in kept), tuple(self.places[n] for n in kept))

    def matching(self, selector: Selector) -> "Column":
        if not selector.matchers:
            return self
        if (found := self._matched.get(selector)) is None:
            found = self.only(n for n, labels in enumerate(self.labels) if selector.accepts(labels))
            self._matched[selector] = found
        return found


@dataclass(frozen=True, slots=True)
class Page:
    body: bytes
    columns: Mapping[str, Column]  # by metric name, as the page spells it
    values: tuple[float, ...]
    faults: Mapping[str, str]  # why a metric's series cannot be trusted. Such a metric has no column.
    overflows: bool = False  # it has too many of the wanted series, so none was read

    @property
    def series(self) -> Mapping[str, list[Series]]:
        return {name: self.series_in(column) for name, column in self.columns.items()}

    def series_of(self, name: str) -> list[Series]:
        return self.series_in(self.columns[name]) if name in self.columns else []

    def series_in(self, column: Column) -> list[Series]:
        return [
            Series(labels, self.values[at]) for labels, at in zip(column.labels, column.places, strict=True)
        ]


def cut_page(body: bytes, names: frozenset[str]) -> Page:
    """A bad line spoils only its own metric."""
    found = list(islice(_wanted_lines(names).finditer(b"\n" + body), MAX_SERIES + 1)) if names else []
    if len(found) > MAX_SERIES:
        crowded = dict.fromkeys(names, f"is among more than {MAX_SERIES} wanted series")
        return Page(body, {}, (), crowded, overflows=True)
    if not found:
        return Page(body, {}, (), {})
    lines = [each[1] for each in found]
    if page := _plain_page(body, lines, names):
        return page
    heads, values = zip(*map(_split, lines), strict=True)
    columns, bad = _layout(heads, names)
    faults = {(found[at][2] or found[at][3]).decode(): "has a line that cannot be parsed" for at in bad}
    return Page(body, {name: each for name, each in columns.items() if name not in faults}, values, faults)


def metric_names(body: bytes) -> frozenset[str]:
    names = islice(dict.fromkeys(_NAME.findall(b"\n" + body)), MAX_NAMES)
    return frozenset(name.decode() for name in names)


@lru_cache(maxsize=64)
def _wanted_lines(names: frozenset[str]) -> re.Pattern[bytes]:
    either = _any_of(sorted(names))
    # A literal newline is found far faster than ^. The second form is {"name",label="value"}.
    return re.compile(rf'\n[ \t]*+((?:({either})(?![^\s{{])|\{{[^\n]*?"({either})")[^\n]*)'.encode())


def _any_of(names: list[str]) -> str:
    """A pattern for the sorted names. Every line is tried against it, so what names share is compared only once."""
    if len(names) == 1:
        return re.escape(names[0])
    shared = commonprefix(names)  # noqa: RUF071 - these are not paths
    branches = groupby((name[len(shared) :] for name in names), key=lambda rest: rest[:1])
    return f"{re.escape(shared)}(?:{'|'.join(_any_of(list(rests)) for _, rests in branches)})"


def _plain_page(body: bytes, lines: list[bytes], names: frozenset[str]) -> Page | None:
    """The page, if every line is a series, one space and a value. Most are, and then no line needs a pattern."""
    heads, _, texts = zip(*[line.rpartition(b" ") for line in lines], strict=True)
    if max(map(len, lines)) > MAX_LINE_BYTES or b"_" in b"".join(texts):  # Python takes 1_0 for a number
        return None
    columns, bad = _layout(heads, names)
    try:
        return None if bad else Page(body, columns, tuple(map(float, texts)), {})
    except ValueError:
        return None


def _split(line: bytes) -> tuple[bytes, float]:
    """A line's name with its labels, and its value. The first is empty if the line is not a sample."""
    sample = _SAMPLE.match(line) if len(line) <= MAX_LINE_BYTES else None
    try:
        return (sample[1], float(sample[2])) if sample else _NOT_A_SAMPLE
    except ValueError:
        return _NOT_A_SAMPLE


@lru_cache(maxsize=16)
def _layout(heads: tuple[bytes, ...], names: frozenset[str]) -> tuple[Mapping[str, Column], tuple[int, ...]]:
    """The columns of a page with these lines, and the places of the lines that cannot be parsed."""
    found: dict[str, dict[frozenset[tuple[str, str]], int]] = {}
    labelled: list[Mapping[str, str]] = [{}] * len(heads)
    bad = []
    for place, head in enumerate(heads):
        try:
            name, identity, labelled[place] = _parse_series(head)
        except (ValueError, IndexError):  # prometheus-client raises both
            bad.append(place)
            continue
        if name in names:
            # OpenMetrics may give a series at several times, oldest first.
            found.setdefault(name, {})[identity] = place
    everything = Column(tuple(labelled), tuple(range(len(heads))))
    return {name: everything.only(places.values()) for name, places in found.items()}, tuple(bad)


@lru_cache(maxsize=2 * MAX_SERIES)
def _parse_series(head: bytes) -> tuple[str, frozenset[tuple[str, str]], Mapping[str, str]]:
    """Labels are the slow part of a line, and a fleet's replicas mostly print the same ones."""
    if not (head and _HEAD.fullmatch(head)):
        raise ValueError("not a name with labels")
    (family,) = text_string_to_metric_families(head.decode() + " 0")
    sample = family.samples[0]
    return sample.name, frozenset(sample.labels.items()), sample.labels
