"""Calling a Lambda function and waiting for its answer."""

import json

from trimtab.aws.clients import Clients, port_errors
from trimtab.ports import PortError


def invoke(clients: Clients, function: str, payload: bytes) -> bytes:
    with port_errors(f"calling {function}"):
        answer = clients.lambda_.invoke(FunctionName=function, Payload=payload)
        body = answer["Payload"].read()
    if answer.get("FunctionError"):
        raise PortError(f"{function} failed: {_complaint(body)}")
    return body


def _complaint(body: bytes) -> str:
    try:
        return str(json.loads(body)["errorMessage"])[:500]
    except (ValueError, KeyError, TypeError):
        return body[:500].decode(errors="replace")
