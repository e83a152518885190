"""The wanted series of a metrics page, in Prometheus text or OpenMetrics, without parsing the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, islice
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from trimtab.model.config.selector import METRIC_NAME

# Parsing blocks the event loop, so these keep one replica's page from using up the others' time.
MAX_SERIES = 2_000
MAX_LINE_BYTES = 8_192
MAX_NAMES = 5_000

# A name with its labels, then the value. Timestamps and exemplars are of no use here.
_SAMPLE = re.compile(rb'([^\s{]*+(?:[ \t]*\{(?:[^"}]++|"(?:[^"\\]++|\\.)*+")*+\})?+)[ \t]*([^\s_]+)(?:\s|\Z)')
_NAME = re.compile(rf"\n[ \t]*+({METRIC_NAME})[ \t{{]".encode())


class Series(NamedTuple):
    labels: Mapping[str, str]
    value: float


@dataclass(frozen=True, slots=True)
class Page:
    body: bytes
    series: Mapping[str, list[Series]]  # by metric name, as the page spells it
    faults: Mapping[str, str]  # why a metric's series cannot be trusted


def cut_page(body: bytes, names: frozenset[str]) -> Page:
    """A bad line spoils only its own metric."""
    found: dict[str, dict[frozenset[tuple[str, str]], Series]] = {}
    faults: dict[str, str] = {}
    for count, line in enumerate(_wanted_lines(names).finditer(b"\n" + body)):
        if count == MAX_SERIES:
            return Page(body, {}, dict.fromkeys(names, f"is among more than {MAX_SERIES} wanted series"))
        try:
            name, identity, series = _parse_line(line[1])
        except (ValueError, IndexError):  # prometheus-client raises both
            faults[(line[2] or line[3]).decode()] = "has a line that cannot be parsed"
            continue
        if name in names:
            # OpenMetrics may give a series at several times, oldest first.
            found.setdefault(name, {})[identity] = series
    return Page(body, {name: list(series.values()) for name, series in found.items()}, faults)


def metric_names(body: bytes) -> frozenset[str]:
    names = islice(dict.fromkeys(_NAME.findall(b"\n" + body)), MAX_NAMES)
    return frozenset(name.decode() for name in names)


@lru_cache(maxsize=64)
def _wanted_lines(names: frozenset[str]) -> re.Pattern[bytes]:
    # Every line is tried against this. Grouped by how they start, most names are ruled out together.
    groups = groupby(sorted(names), key=lambda name: name[:5])
    either = "|".join(f"(?:{'|'.join(map(re.escape, group))})" for _, group in groups)
    # A literal newline is found far faster than ^. The second form is {"name",label="value"}.
    return re.compile(rf'\n[ \t]*+((?:({either})(?![^\s{{])|\{{[^\n]*?"({either})")[^\n]*)'.encode())


def _parse_line(line: bytes) -> tuple[str, frozenset[tuple[str, str]], Series]:
    sample = _SAMPLE.match(line) if len(line) <= MAX_LINE_BYTES else None
    if not sample:
        raise ValueError("not a sample")
    name, identity, labels = _parse_series(sample[1])
    return name, identity, Series(labels, float(sample[2]))


@lru_cache(maxsize=2 * MAX_SERIES)
def _parse_series(head: bytes) -> tuple[str, frozenset[tuple[str, str]], Mapping[str, str]]:
    """Labels are the slow part of a line, and a fleet's replicas mostly print the same ones."""
    (family,) = text_string_to_metric_families(head.decode() + " 0")
    sample = family.samples[0]
    return sample.name, frozenset(sample.labels.items()), sample.labels
