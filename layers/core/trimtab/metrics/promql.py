"""One number from a Prometheus server. Slow to import, so its users import it when first needed."""

import json
import math
import re
import time
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from typing import Any

import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

from trimtab.model.config.sources import PromQl
from trimtab.model.config.units import format_duration
from trimtab.model.observation import Reading

TIMEOUT_S = 4
MAX_BYTES = 256 * 1024
MAX_QUOTED_CHARS = 140  # problems are stored with every tick

Signer = Callable[[requests.PreparedRequest], requests.PreparedRequest]

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_STRING = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`"""
_MATCHERS = rf"""\{{(?:{_STRING}|[^}}"'`])*\}}"""
_NAME = r"[a-z_:][\w:]*+"
_TOKEN = re.compile(
    rf"""
      {_STRING} | \#[^\n]* | \[[^\]]*\] | \d[\w.]*
    | (?:by|without|on|ignoring|group_left|group_right) \s* \([^)]*\)
    | (?:and|or|unless|bool|offset|atan2|group_left|group_right|inf|nan) (?![\w:])
    | {_NAME} (?= \s* (?:\(|by\b|without\b))
    | (?P<selector> {_NAME} (?:\s*{_MATCHERS})? | {_MATCHERS})
    """,
    re.VERBOSE | re.IGNORECASE,
)


class _MissingError(Exception):
    """The server gave no usable number. The text says why."""


def query_total(
    source: PromQl, authorization: str = "", signer: Signer | None = None, timeout_s: int = TIMEOUT_S
) -> Reading:
    """`authorization` is the value of that header."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy and no .netrc
        session.auth = signer
        session.hooks["response"].append(partial(_screen, authorization, timeout_s))
        server = PrometheusConnect(
            source.server.url,
            headers={"Authorization": authorization} if authorization else {},
            retry=urllib3.Retry(0, read=False, respect_retry_after_header=False),  # the next tick asks again
            session=session,
            timeout=timeout_s,
        )
        try:
            value = _one_number(server.custom_query(source.query))
            if (check := staleness_query(source)) and server.custom_query(check):
                age = format_duration(source.server.stale_after)
                raise _MissingError(f"the data is over {age} old; check its scrape job, or raise stale_after")
        except _MissingError as error:
            return Reading(None, str(error))
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            return Reading(None, _why_unreachable(error, timeout_s))
        except _MALFORMED:
            return Reading(None, "the answer is not from Prometheus's query API; check the url")
    return Reading(value)


def selectors(query: str) -> list[str]:
    """The series selectors in a query that the server has already accepted."""
    return list(dict.fromkeys(token["selector"] for token in _TOKEN.finditer(query) if token["selector"]))


def staleness_query(source: PromQl) -> str:
    """Gives a series if any selector is answered only from old samples.

    An answer's timestamp is just the time of the query, and `timestamp()` sees through no function.
    `lookback_delta` would do, but Amazon's service and Prometheus 2.42 do not take it.
    """
    if not (seconds := math.ceil(source.server.stale_after)):
        return ""
    return " or ".join(
        f"(count({each}) unless count(last_over_time({each}[{seconds}s])))"
        for each in selectors(source.query)
    )


def _one_number(result: Sequence[Any]) -> float:
    if not result:
        raise _MissingError("the query matches no series; check its names and labels in Prometheus")
    if isinstance(result[0], dict):
        if len(result) > 1:
            raise _MissingError(f"the query gives {len(result)} series; combine them, as with sum(...)")
        if "histogram" in result[0]:
            raise _MissingError("the query gives a histogram; take a number from it, as with histogram_count")
        result = result[0]["value"]
    value = float(result[1])
    if not 0 <= value < math.inf:
        raise _MissingError(f"the query gives {value:g}, which is not a load; have it give 0 or more")
    return value


def _screen(authorization: str, timeout_s: int, response: requests.Response, **_: object) -> None:
    """Runs before a redirect is followed or the body is read, and sees the parts that the client drops."""
    status = response.status_code
    with response:
        if status in (401, 403):
            raise _MissingError(f"Prometheus answered {status}; check the credential and what it may read")
        if 300 <= status < 400:
            raise _MissingError(f"Prometheus redirects ({status}); set url to the final address")
        body = _read_bounded(response, timeout_s)
    if status != 200:
        raise _MissingError(_why_refused(status, body, authorization))
    reply = json.loads(body)
    # Thanos and remote read report a partial answer as a warning.
    if warnings := [text for text in reply.get("warnings") or () if not text.startswith("PromQL info")]:
        raise _MissingError(f"the answer may be partial: {_quote(warnings[0], authorization)}")
    if reply["data"]["resultType"] not in ("vector", "scalar"):
        raise _MissingError("the query gives a range or text; have it give a number, as with avg_over_time")
    response.raw = BytesIO(body)


def _read_bounded(response: requests.Response, timeout_s: int) -> bytes:
    body, deadline = b"", time.monotonic() + timeout_s
    while chunk := response.raw.read1(64 * 1024, decode_content=True):
        body += chunk
        if len(body) > MAX_BYTES:
            raise _MissingError(f"the answer is over {MAX_BYTES // 1024} KiB; combine it, as with sum(...)")
        if time.monotonic() > deadline:
            raise requests.ReadTimeout
    return body


def _why_refused(status: int, body: bytes, authorization: str) -> str:
    try:
        return f"Prometheus answered {status}: {_quote(json.loads(body)['error'], authorization)}"
    except _MALFORMED:
        return f"Prometheus answered {status}; check the url and the server"


def _quote(text: object, authorization: str) -> str:
    """A gateway's complaint may repeat the request's headers."""
    shown = str(text)
    if credential := authorization.partition(" ")[2]:
        shown = shown.replace(credential, "***")
    return " ".join(shown.split())[:MAX_QUOTED_CHARS]


def _why_unreachable(error: Exception, timeout_s: int) -> str:
    """In our own words: the library's can hold headers."""
    if isinstance(error, requests.exceptions.SSLError):
        return "TLS to Prometheus failed; it needs a certificate for its name from a public authority"
    if isinstance(error, requests.ReadTimeout | urllib3.exceptions.ReadTimeoutError):
        return (
            f"Prometheus did not answer in {format_duration(timeout_s)}; use a recording rule if it is slow"
        )
    return "Prometheus cannot be reached; check the url, and that its security group admits the probe"
