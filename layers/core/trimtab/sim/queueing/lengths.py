"""The lengths of requests, in tokens: a trace's own, or drawn at random."""

import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from statistics import NormalDist, fmean

from trimtab.sim.queueing.queues import BacktestError
from trimtab.sim.trace import Requests, Trace

# The standard deviation of the logarithm of a drawn length. One request in a hundred is five times the mean.
SIGMA = 0.8
_QUANTILES = 4096


@dataclass(frozen=True)
class Lengths:
    """Pairs of a prompt's and an answer's length. Each request draws a pair, unless it has its own."""

    prompts: Sequence[float]
    outputs: Sequence[float]
    # From the seconds since the trace began, the factors on prompts and on outputs.
    drift: Callable[[float], tuple[float, float]] | None = None
    origin: str = "as given"
    own: bool = False  # there is one pair for each request of the trace, in order

    def draw(self, rng: Random, count: int) -> list[int]:
        random, size = rng.random, len(self.prompts)
        return [int(random() * size) for _ in range(count)]

    def at(self, offset: float, chosen: Sequence[int]) -> tuple[list[int], list[int]]:
        """The chosen pairs as they are at that time, in whole tokens, and at least one of each."""
        longer_in, longer_out = self.drift(offset) if self.drift else (1.0, 1.0)
        prompts, outputs = self.prompts, self.outputs
        return (
            [int(prompts[n] * longer_in + 0.5) or 1 for n in chosen],
            [int(outputs[n] * longer_out + 0.5) or 1 for n in chosen],
        )


def lognormal(mean: float, sigma: float = SIGMA, seed: int = 0) -> list[float]:
    """Lengths with exactly this mean, shuffled. Two lists are independent if their seeds differ."""
    normal = NormalDist(0, 1)
    shape = [math.exp(sigma * normal.inv_cdf((n + 0.5) / _QUANTILES)) for n in range(_QUANTILES)]
    Random(f"lengths {seed}").shuffle(shape)
    return list(_with_mean(shape, mean))


def lengths_of(trace: Trace, prompt_mean: float | None, output_mean: float | None) -> Lengths:
    """A mean that the user gives rescales the trace's own counts, which keeps their shape."""
    listed = trace.traffic if isinstance(trace.traffic, Requests) else Requests(())
    columns = {
        "prompt": (listed.input_tokens, prompt_mean, "--input-column"),
        "output": (listed.output_tokens, output_mean, "--output-column"),
    }
    if lacking := [kind for kind, (own, mean, _) in columns.items() if not (own or mean)]:
        flags = " and ".join(f"--{kind}-tokens" for kind in lacking)
        named = " and ".join(columns[kind][2] for kind in lacking)
        raise BacktestError(
            f"a token-level engine needs the lengths of requests, and {trace.name} has no {' or '.join(lacking)} "
            f"tokens; give the mean with {flags}"
            + (f", or point to them with {named}" if listed.offsets else "")
        )
    recorded = [kind for kind, (own, _, _) in columns.items() if own]
    size = len(listed.offsets) if recorded else _QUANTILES
    found, origins = list[Sequence[float]](), list[str]()
    for seed, (own, mean, _) in enumerate(columns.values()):
        if own:
            found.append(_with_mean(own, mean) if mean else own)
        else:
            found.append((array("d", lognormal(mean or 1, seed=seed)) * math.ceil(size / _QUANTILES))[:size])
        origins.append("as given, lognormal" if not own else "rescaled" if mean else "as recorded")
    return Lengths(found[0], found[1], origin=" and ".join(dict.fromkeys(origins)), own=bool(recorded))


def _with_mean(values: Sequence[float], mean: float) -> Sequence[float]:
    was = fmean(values)
    return array("d", (value * mean / was if was else mean for value in values))
