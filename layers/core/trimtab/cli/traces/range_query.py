"""One series over a long time from a Prometheus server."""

import json
import math
from datetime import UTC, datetime
from functools import partial
from io import BytesIO

import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

MAX_POINTS = 10_000  # the server refuses more than 11,000 in one query
MAX_BYTES = 8 * 1024**2
TIMEOUT_S = 120


class QueryError(Exception):
    """The server gave no usable series. The text says why."""


def query_range(url: str, query: str, times: range, authorization: str = "") -> dict[int, float]:
    """The value at each of `times` that has one."""
    points: dict[int, float] = {}
    with requests.Session() as session:
        session.trust_env = False  # no proxy and no .netrc
        session.hooks["response"].append(partial(_screen, authorization))
        headers = {"Authorization": authorization} if authorization else {}
        retry = urllib3.Retry(0, read=False, respect_retry_after_header=False)
        server = PrometheusConnect(url, headers=headers, retry=retry, session=session, timeout=TIMEOUT_S)
        try:
            for first in range(0, len(times), MAX_POINTS):
                points |= _fetch(server, query, times[first : first + MAX_POINTS])
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            # Only its kind: the library's text can hold headers.
            raise QueryError(f"no answer from {url} ({type(error).__name__}); check the address") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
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


def _screen(authorization: str, response: requests.Response, **_: object) -> None:
    """Runs before a redirect is followed or the body is read, and sees the parts that the client drops."""
    status = response.status_code
    with response:
        if status in (401, 403):
            raise QueryError(f"Prometheus answered {status}; set or check TRIMTAB_PROMETHEUS_AUTHORIZATION")
        if 300 <= status < 400:
            raise QueryError(f"Prometheus redirects ({status}); give the final address")
        body = response.raw.read(MAX_BYTES + 1, decode_content=True)
    if len(body) > MAX_BYTES:
        raise QueryError("the answer is too large for one series; combine it, as with sum(...)")
    if status != 200 and not body.startswith(b"{"):
        raise QueryError(f"Prometheus answered {status}; check the address and the server")
    reply = json.loads(body)
    if status != 200:
        raise QueryError(f"Prometheus answered {status}: {_quote(reply.get('error'), authorization)}")
    # Thanos and remote read report a partial answer as a warning.
    if warnings := [text for text in reply.get("warnings") or () if not text.startswith("PromQL info")]:
        raise QueryError(f"the answer may be partial: {_quote(warnings[0], authorization)}")
    response.raw = BytesIO(body)


def _quote(text: object, authorization: str) -> str:
    credential = authorization.rpartition(" ")[2]
    return (str(text).replace(credential, "***") if credential else str(text))[:300]
