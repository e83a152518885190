"""A trace as the requests of each step. The same seed gives the same requests, so policies can be compared."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import NamedTuple

from trimtab.sim.queueing.lengths import Lengths
from trimtab.sim.queueing.queues import Batch as Batch
from trimtab.sim.trace import Requests, Series, Trace

DEFAULT_SERVICE_S = 10.0
OVERHEAD_S = 0.05
PREFILL_TOKENS_PER_S = 5000
DECODE_TOKENS_PER_S = 40
SHORTEST_SERVICE_S = 0.001


class Service(NamedTuple):
    """How long requests hold a slot."""

    mean_s: float
    origin: str
    each_s: Sequence[float] | None = None  # None: drawn from an exponential distribution
    spread: float = 0.5  # the Gini coefficient: 0 if all are alike


def service_of(trace: Trace, mean_s: float | None) -> Service:
    """`mean_s` is the user's word. It rescales a trace's own times, which keeps their shape."""
    each, origin = _recorded_times(trace.traffic) if isinstance(trace.traffic, Requests) else ([], "")
    if not each:
        origin = "as given" if mean_s else "as measured" if trace.mean_service_s else "assumed"
        return Service(mean_s or trace.mean_service_s or DEFAULT_SERVICE_S, f"{origin}, exponential")
    factor = mean_s / fmean(each) if mean_s else 1.0
    sample = sorted(each[:: 1 + len(each) // 10_000])
    ranked = sum((2 * rank + 1 - len(sample)) * value for rank, value in enumerate(sample))
    return Service(
        fmean(each) * factor,
        f"{origin}, rescaled" if mean_s else origin,
        array("d", (value * factor for value in each)),
        ranked / (len(sample) * sum(sample)),
    )


def _recorded_times(requests: Requests) -> tuple[Sequence[float], str]:
    if requests.service_s is not None:
        return array("d", (max(SHORTEST_SERVICE_S, each) for each in requests.service_s)), "as recorded"
    if requests.output_tokens is None:
        return [], ""
    inputs = requests.input_tokens or [0.0] * len(requests.offsets)
    times = (
        OVERHEAD_S + read / PREFILL_TOKENS_PER_S + written / DECODE_TOKENS_PER_S
        for read, written in zip(inputs, requests.output_tokens, strict=True)
    )
    return array("d", times), "from token counts"


@dataclass(frozen=True)
class Arrivals:
    trace: Trace
    service: Service
    step_s: float
    scale: float
    seed: int
    itemised: bool  # whether batches list their requests
    lengths: Lengths | None = None  # for a token-level engine

    @property
    def steps(self) -> int:
        return max(1, math.ceil(self.trace.duration_s / self.step_s))

    def __iter__(self) -> Iterator[Batch]:
        # Two streams, so that the counts are the same whether or not the requests are listed.
        counts, details = Random(f"counts {self.seed}"), Random(f"details {self.seed}")
        traffic = self.trace.traffic
        if isinstance(traffic, Series):
            return self._from_series(traffic, counts, details)
        return self._from_requests(traffic, counts, details)

    def _spans(self) -> Iterator[tuple[float, float, float]]:
        """Each step's start and end, and the time before which it takes requests: the last takes the rest."""
        for step in range(self.steps - 1):
            yield step * self.step_s, (step + 1) * self.step_s, (step + 1) * self.step_s
        start = (self.steps - 1) * self.step_s
        yield start, max(self.trace.duration_s, start + SHORTEST_SERVICE_S), math.inf

    def _from_series(self, series: Series, counts: Random, details: Random) -> Iterator[Batch]:
        bins = _whole_bins(series, self.scale)
        since, until, left = next(bins, _NO_BIN)
        for start, end, cutoff in self._spans():
            size, times = 0, list[float]()
            while since < cutoff:
                upto = min(until, cutoff)
                taken = left if upto == until else _binomial(counts, left, (upto - since) / (until - since))
                size += taken
                if self.itemised:
                    times += _scattered(details, taken, since, upto)
                since, until, left = next(bins, _NO_BIN) if upto == until else (upto, until, left - taken)
            yield self._with_drawn_sizes(start, end, size, times, details)

    def _from_requests(self, requests: Requests, counts: Random, details: Random) -> Iterator[Batch]:
        offsets, each_s, first = requests.offsets, self.service.each_s, 0
        whole, part = int(self.scale), self.scale % 1
        for start, end, cutoff in self._spans():
            last = bisect_left(offsets, cutoff, first)
            own, first = range(first, last), last
            extra = [index for index in own if counts.random() < part] if part else []
            size, times, chosen = len(own) * whole + len(extra), list[float](), list[int]()
            if self.itemised:
                # Copies land anywhere in their step: at their original's instant they would be a false burst.
                kept, copies = (list(own), [*own] * (whole - 1) + extra) if whole else (extra, [])
                placed = [(offsets[index], index) for index in kept]
                placed += [(details.uniform(start, end), index) for index in copies]
                placed.sort()
                times, chosen = [at for at, _ in placed], [index for _, index in placed]
            if self.lengths and self.lengths.own:
                yield Batch(start, end, size, 0.0, times, (), *self.lengths.at(start, chosen))
            elif each_s is None:
                yield self._with_drawn_sizes(start, end, size, times, details)
            else:
                work_s = whole * sum(each_s[own.start : own.stop]) + sum(each_s[index] for index in extra)
                yield Batch(start, end, size, work_s, times, [each_s[index] for index in chosen])

    def _with_drawn_sizes(
        self, start: float, end: float, size: int, times: Sequence[float], details: Random
    ) -> Batch:
        if self.lengths:
            return Batch(
                start, end, size, 0.0, times, (), *self.lengths.at(start, self.lengths.draw(details, size))
            )
        mean_s, random, log = self.service.mean_s, details.random, math.log
        services = [-mean_s * log(1.0 - random()) for _ in times]
        return Batch(start, end, size, sum(services) if self.itemised else size * mean_s, times, services)


_NO_BIN = (math.inf, math.inf, 0)


def _whole_bins(series: Series, scale: float) -> Iterator[tuple[float, float, int]]:
    """Fractions of a request carry over to the next bin, so that none is lost."""
    total, given = 0.0, 0
    for start, width, count in zip(series.starts, series.widths, series.counts, strict=True):
        total += count * scale
        yield start, start + width, round(total) - given
        given = round(total)


def _scattered(rng: Random, count: int, since: float, until: float) -> list[float]:
    random, width = rng.random, until - since
    return sorted([since + width * random() for _ in range(count)])


def _binomial(rng: Random, trials: int, chance: float) -> int:
    if chance > 0.5:
        return trials - _binomial(rng, trials, 1 - chance)
    mean = trials * chance
    if mean > 20:
        return min(trials, max(0, round(rng.gauss(mean, math.sqrt(mean * (1 - chance))))))
    if not mean:
        return 0
    hits, tried, miss = -1, 0, math.log1p(-chance)
    while tried <= trials:  # skip from one success to the next
        hits, tried = hits + 1, tried + 1 + int(math.log(1.0 - rng.random()) / miss)
    return hits
