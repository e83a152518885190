"""The parts that presets are made of."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from trimtab.model.config.selector import Selector, parse_selector


class Term(NamedTuple):
    """One quantity, with a selector for each name it may have. If several match, the largest is used, not the sum."""

    selectors: tuple[Selector, ...]
    required: bool = True
    scale: float = 1


class Histogram(NamedTuple):
    """The series of one histogram."""

    buckets: str
    observations: Selector
    total: Selector


def _spellings(names: tuple[str, ...]) -> list[str]:
    # Gateways and collectors rewrite the colon in `sglang:` as an underscore.
    return list(dict.fromkeys(spelling for name in names for spelling in (name, name.replace(":", "_"))))


def selectors(*names: str) -> tuple[Selector, ...]:
    return tuple(map(parse_selector, _spellings(names)))


def histograms(*names: str) -> tuple[Histogram, ...]:
    return tuple(
        Histogram(f"{name}_bucket", Selector(f"{name}_count"), Selector(f"{name}_sum"))
        for name in _spellings(names)
    )


@dataclass(frozen=True)
class WorkSeries:
    """Where an engine publishes its work. Each field lists alternatives, and the first that a page has is used."""

    computed: tuple[Selector, ...] = ()  # prompt tokens that no cache held
    prompted: tuple[Selector, ...] = ()  # all prompt tokens
    cache_hits: tuple[Selector, ...] = ()  # in tokens
    cache_queries: tuple[Selector, ...] = ()
    output: tuple[Selector, ...] = ()
    # The time that requests have spent after their first tokens. Under speculative decoding one gap brings several
    # tokens, so it is divided by tokens, and not by the count of the histogram that it comes from.
    decoding_s: tuple[Selector, ...] = ()
    kv_use: tuple[Selector, ...] = ()
    ttft: tuple[Histogram, ...] = ()
    tpot: tuple[Histogram, ...] = ()  # of each request's mean time per token
    gaps: tuple[Histogram, ...] = ()  # of the times between single tokens

    @cached_property
    def names(self) -> frozenset[str]:
        """The metrics to read, apart from buckets."""
        found = [*self.computed, *self.prompted, *self.cache_hits, *self.cache_queries, *self.output]
        found += [*self.decoding_s, *self.kv_use]
        found += [
            part for each in self.ttft + self.tpot + self.gaps for part in (each.observations, each.total)
        ]
        return frozenset(selector.name for selector in found)
