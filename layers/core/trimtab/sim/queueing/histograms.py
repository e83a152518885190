"""Latency histograms, as a vLLM server keeps them."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from trimtab.model.observation import Tail

# Those of `vllm:time_to_first_token_seconds`, and of `vllm:request_time_per_output_token_seconds`.
TTFT_EDGES_S = (
    *(0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75),
    *(1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0, 160.0, 640.0, 2560.0),
)
TPOT_EDGES_S = (
    *(0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75),
    *(1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 40.0, 80.0),
)


class Histogram:
    def __init__(self, edges_s: Sequence[float]) -> None:
        self._edges_s = edges_s
        self._over = [0] * len(edges_s)
        self.count, self.total_s = 0, 0.0

    def add(self, values: Sequence[float]) -> None:
        """`values` are in order."""
        self.count += len(values)
        self.total_s += sum(values)
        for place, edge_s in enumerate(self._edges_s):
            if not (over := len(values) - bisect_right(values, edge_s)):
                break
            self._over[place] += over

    def tail(self, limit_s: float) -> Tail:
        edges_s, over = self._edges_s, self._over
        low, high = bisect_right(edges_s, limit_s) - 1, bisect_left(edges_s, limit_s)
        lower_s, over_lower = (edges_s[low], over[low]) if low >= 0 else (0.0, self.count)
        upper_s, over_upper = (edges_s[high], over[high]) if high < len(edges_s) else (None, 0)
        return Tail(self.count, self.total_s, lower_s, upper_s, over_lower, over_upper)
