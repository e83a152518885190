"""One series over a long time from a Prometheus server."""

import math
from datetime import UTC, datetime

from prometheus_api_client.prometheus_connect import PrometheusConnect

from trimtab.metrics.prometheus import MALFORMED, UNREACHABLE, QueryError, Rules, connect

MAX_POINTS = 10_000  # the server refuses more than 11,000 in one query
MAX_BYTES = 8 * 1024**2
TIMEOUT_S = 120


def query_range(url: str, query: str, times: range, authorization: str = "") -> dict[int, float]:
    """The value at each of `times` that has one. Raises QueryError."""
    rules = Rules(
        timeout_s=TIMEOUT_S,
        body_timeout_s=math.inf,
        max_bytes=MAX_BYTES,
        max_quoted_chars=300,
        if_denied="set or check TRIMTAB_PROMETHEUS_AUTHORIZATION",
        if_redirected="give the final address",
        if_refused="check the address and the server",
        if_too_large="the answer is too large for one series; combine it, as with sum(...)",
    )
    points: dict[int, float] = {}
    with connect(url, authorization, rules) as server:
        try:
            for first in range(0, len(times), MAX_POINTS):
                points |= _fetch(server, query, times[first : first + MAX_POINTS])
        except UNREACHABLE as error:
            raise QueryError(f"no answer from {url} ({type(error).__name__}); check the address") from None
        except MALFORMED:
            raise QueryError(
                "the answer is not numbers from Prometheus's query API; check the address"
            ) from None
    return points


def _fetch(server: PrometheusConnect, query: str, times: range) -> dict[int, float]:
    start, end = (datetime.fromtimestamp(at, UTC) for at in (times[0], times[-1]))
    result = server.custom_query_range(query, start, end, str(times.step))
    if len(result) > 1:
        raise QueryError(f"it gives {len(result)} series; combine them, as with sum(...)")
    points = {round(at): float(value) for series in result for at, value in series["values"]}
    if (least := min(points.values(), default=0)) < 0:
        raise QueryError(f"it gives {least:g}; have it give 0 or more")
    return {at: value for at, value in points.items() if math.isfinite(value)}
