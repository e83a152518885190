"""A connection to Prometheus that follows no redirect, bounds what it reads, and never repeats a credential."""

import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import Any

import requests
import urllib3
from prometheus_api_client.prometheus_connect import PrometheusConnect

Signer = Callable[[requests.PreparedRequest], requests.PreparedRequest]

# What reading an answer raises if it does not have the shape of Prometheus's.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
# The text of these can hold the request's headers, so it must not be shown.
UNREACHABLE = (requests.RequestException, urllib3.exceptions.HTTPError)


class QueryError(Exception):
    """The server gave no usable answer. The text says why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Rules:
    """One caller's limits, and the advice that its users are given."""

    timeout_s: int
    body_timeout_s: float
    max_bytes: int
    max_quoted_chars: int
    if_denied: str
    if_redirected: str
    if_refused: str
    if_too_large: str
    check_reply: Callable[[Any], None] = lambda reply: None  # may raise QueryError


@contextmanager
def connect(
    url: str, authorization: str, rules: Rules, signer: Signer | None = None
) -> Iterator[PrometheusConnect]:
    """`authorization` is the value of that header. Nothing is retried."""
    with requests.Session() as session:
        session.trust_env = False  # no proxy and no .netrc
        session.auth = signer
        session.hooks["response"].append(partial(_screen, authorization, rules))
        yield PrometheusConnect(
            url,
            headers={"Authorization": authorization} if authorization else {},
            retry=urllib3.Retry(0, read=False, respect_retry_after_header=False),
            session=session,
            timeout=rules.timeout_s,
        )


def _screen(authorization: str, rules: Rules, response: requests.Response, **_: object) -> None:
    """Runs before a redirect is followed or the body is read, and sees the parts that the client drops."""
    status = response.status_code
    with response:
        if status in (401, 403):
            raise QueryError(f"Prometheus answered {status}; {rules.if_denied}")
        if 300 <= status < 400:
            raise QueryError(f"Prometheus redirects ({status}); {rules.if_redirected}")
        body = _read_bounded(response, rules)
    if status != 200:
        raise QueryError(_why_refused(status, body, authorization, rules))
    reply = json.loads(body)
    # Thanos and remote read report a partial answer as a warning.
    if warnings := [text for text in reply.get("warnings") or () if not text.startswith("PromQL info")]:
        raise QueryError(f"the answer may be partial: {_quote(warnings[0], authorization, rules)}")
    rules.check_reply(reply)
    response.raw = BytesIO(body)


def _read_bounded(response: requests.Response, rules: Rules) -> bytes:
    body, deadline = b"", time.monotonic() + rules.body_timeout_s
    while chunk := response.raw.read1(64 * 1024, decode_content=True):
        body += chunk
        if len(body) > rules.max_bytes:
            raise QueryError(rules.if_too_large)
        if time.monotonic() > deadline:
            raise requests.ReadTimeout
    return body


def _why_refused(status: int, body: bytes, authorization: str, rules: Rules) -> str:
    try:
        return f"Prometheus answered {status}: {_quote(json.loads(body)['error'], authorization, rules)}"
    except MALFORMED:
        return f"Prometheus answered {status}; {rules.if_refused}"


def _quote(text: object, authorization: str, rules: Rules) -> str:
    """A gateway's error message may repeat the request's headers."""
    shown = str(text)
    words = authorization.split()
    for secret in filter(None, (authorization.partition(" ")[2], *words[-1:])):
        shown = shown.replace(secret, "***")
    return " ".join(shown.split())[: rules.max_quoted_chars]
