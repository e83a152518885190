"""Ways to make one number of a metric's series."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from trimtab.metrics.page import Series

Combine = Callable[[Sequence[Series]], float]


def plain_sum(series: Sequence[Series]) -> float:
    return sum([one.value for one in series])


AGGREGATES: dict[str, Combine] = {
    "sum": plain_sum,
    "max": lambda series: max(one.value for one in series),
    "mean": lambda series: plain_sum(series) / len(series),
}


def sum_without_repeats(series: Sequence[Series]) -> float:
    """The sum over workers, where the empty priority is the others' total."""
    return sum(max(counts.pop("", 0.0), sum(counts.values())) for counts in _by_worker(series))


def sum_of_workers(series: Sequence[Series]) -> float:
    """The sum over workers and priorities. A histogram's parts keep their proportions, whatever the empty one is."""
    return sum(sum(counts.values()) for counts in _by_worker(series))


def mean_of_workers(series: Sequence[Series]) -> float:
    workers = _by_worker(series)
    return sum(max(shares.values()) for shares in workers) / len(workers)


def _by_worker(series: Sequence[Series]) -> list[dict[str, float]]:
    """Each worker's values, by priority. Only data-parallel ranks have requests of their own."""
    workers: dict[frozenset[tuple[str, str]], dict[str, float]] = defaultdict(dict)
    for labels, value in series:
        worker = frozenset(
            (label, text)
            for label, text in labels.items()
            if label == "dp_rank" or not (label == "priority" or label.endswith("_rank"))
        )
        priority = labels.get("priority", "")
        workers[worker][priority] = max(value, workers[worker].get(priority, 0.0))
    return list(workers.values())
