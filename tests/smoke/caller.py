"""A Lambda function in the smoke run's VPC. It streams requests through the balancer, which has no public address."""

import json
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from urllib.request import Request, urlopen


def handler(event, _):
    """Return the reason for each stream that did not end whole."""
    body = json.dumps({"prompt": "Hello", "max_tokens": event["tokens"], "stream": True}).encode()

    def stream(_):
        request = Request(event["url"] + "/v1/completions", body, {"Content-Type": "application/json"})
        try:
            with urlopen(request, timeout=60) as answer:
                return "" if answer.read().endswith(b"data: [DONE]\n\n") else "it ended early"
        except (OSError, HTTPException) as error:
            return f"{type(error).__name__}: {error}"

    with ThreadPoolExecutor(event["streams"]) as pool:
        return list(filter(None, pool.map(stream, range(event["streams"]))))
