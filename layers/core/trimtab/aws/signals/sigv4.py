"""Signing queries to Amazon Managed Prometheus."""

from typing import TYPE_CHECKING

import boto3
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest

from trimtab.aws.clients import port_errors

if TYPE_CHECKING:
    from requests import PreparedRequest


def sign(session: boto3.Session, region: str, request: "PreparedRequest") -> "PreparedRequest":
    # SigV4 spells a space %20. A plus in the query itself is already %2B.
    request.url = (request.url or "").replace("+", "%20")
    signed = AWSRequest(method=request.method, url=request.url, data=request.body)
    with port_errors("signing the query"):
        found = session.get_credentials()
        # Given no credentials, botocore raises its usual error.
        SigV4Auth(found and found.get_frozen_credentials(), "aps", region).add_auth(signed)  # type: ignore[arg-type]
    request.headers.update(signed.headers.items())
    return request
