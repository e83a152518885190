"""One number from a Prometheus server. Slow to import, so its users import it when first needed."""

import math
import re
from collections.abc import Sequence
from typing import Any

import requests
import urllib3

from trimtab.metrics.prometheus import MALFORMED, UNREACHABLE, QueryError, Rules, Signer, connect
from trimtab.model.config.sources import PromQl
from trimtab.model.config.units import format_duration
from trimtab.model.observation import Reading

TIMEOUT_S = 4
MAX_BYTES = 256 * 1024
MAX_QUOTED_CHARS = 140  # problems are stored with every tick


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


def query_total(
    source: PromQl, authorization: str = "", signer: Signer | None = None, timeout_s: int = TIMEOUT_S
) -> Reading:
    """`authorization` is the value of that header."""
    rules = Rules(
        timeout_s=timeout_s,
        body_timeout_s=timeout_s,
        max_bytes=MAX_BYTES,
        max_quoted_chars=MAX_QUOTED_CHARS,
        if_denied="check the credential and what it may read",
        if_redirected="set url to the final address",
        if_refused="check the url and the server",
        if_too_large=f"the answer is over {MAX_BYTES // 1024} KiB; combine it, as with sum(...)",
        check_reply=_require_numbers,
    )
    with connect(source.server.url, authorization, rules, signer) as server:
        try:
            value = _one_number(server.custom_query(source.query))
            if (check := staleness_query(source)) and server.custom_query(check):
                age = format_duration(source.server.stale_after)
                raise QueryError(f"the data is over {age} old; check its scrape job, or raise stale_after")
        except QueryError as error:
            return Reading(None, str(error))
        except UNREACHABLE as error:
            return Reading(None, _why_unreachable(error, timeout_s))
        except MALFORMED:
            return Reading(None, "the answer is not from Prometheus's query API; check the url")
    return Reading(value)


def _require_numbers(reply: Any) -> None:
    if reply["data"]["resultType"] not in ("vector", "scalar"):
        raise QueryError("the query gives a range or text; have it give a number, as with avg_over_time")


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
        raise QueryError("the query matches no series; check its names and labels in Prometheus")
    if isinstance(result[0], dict):
        if len(result) > 1:
            raise QueryError(f"the query gives {len(result)} series; combine them, as with sum(...)")
        if "histogram" in result[0]:
            raise QueryError("the query gives a histogram; take a number from it, as with histogram_count")
        result = result[0]["value"]
    value = float(result[1])
    if not 0 <= value < math.inf:
        raise QueryError(f"the query gives {value:g}, which is not a load; have it give 0 or more")
    return value


def _why_unreachable(error: Exception, timeout_s: int) -> str:
    """In our own words: the library's can hold headers."""
    if isinstance(error, requests.exceptions.SSLError):
        return "TLS to Prometheus failed; it needs a certificate for its name from a public authority"
    if isinstance(error, requests.ReadTimeout | urllib3.exceptions.ReadTimeoutError):
        return (
            f"Prometheus did not answer in {format_duration(timeout_s)}; use a recording rule if it is slow"
        )
    return "Prometheus cannot be reached; check the url, and that its security group admits the probe"
