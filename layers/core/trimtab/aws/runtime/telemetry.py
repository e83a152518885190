"""Log lines and metrics. Both go to standard output, so they cost no API call."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from aws_lambda_powertools import Logger
from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

NAMESPACE = "trimtab"
LONGEST_DIMENSION = 250

Dimensions = tuple[tuple[str, str], ...]


@cache
def logger() -> Logger:
    return Logger(service=NAMESPACE, location=None)


def publish(stack: str, fleet: str, series: Iterable[tuple[str, float, Dimensions]]) -> None:
    """One EMF line for each set of dimensions. `held_at_max` goes out as `HeldAtMax`."""
    lines = defaultdict(list)
    for name, value, dimensions in series:
        lines[dimensions].append((name, value))
    for dimensions, values in lines.items():
        metrics = EphemeralMetrics(namespace=NAMESPACE)
        for key, text in (("stack", stack), *dimensions):
            metrics.add_dimension(key, _dimension(text))
        metrics.add_metadata("fleet", fleet)  # so that the log says which fleet a stack's series came from
        for name, value in values:
            unit = MetricUnit.Seconds if name.endswith("_seconds") else MetricUnit.Count
            metrics.add_metric(name.title().replace("_", ""), unit, value)
        metrics.flush_metrics()


def _dimension(text: str) -> str:
    """Users name resources, and CloudWatch takes only printable ASCII that is not blank."""
    return text.encode("unicode_escape").decode().strip()[:LONGEST_DIMENSION] or "_"
