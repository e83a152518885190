"""Servers that misbehave, and the path from the tick's port to the server."""

import gzip
import json
import logging
import subprocess
import sys
from io import BytesIO

import boto3
import pytest
import requests
import urllib3
from moto import mock_aws
from pydantic import SecretStr, ValidationError

from functions.probe.handler import handler
from tests.metrics.servers import mute, reply, serving
from trimtab.aws.clients import Clients
from trimtab.metrics.promql import MAX_BYTES, query_total, selectors
from trimtab.metrics.remote import QueryRequest, RemoteMetrics
from trimtab.model.config.sources import PromQl
from trimtab.model.observation import Reading
from trimtab.ports import PortError
from trimtab.wiring import OutsideTotals

FIVE = {"status": "success", "data": {"resultType": "scalar", "result": [1, "5"]}}
TOKEN = "made-up-token"


def answer(body=FIVE, status=200):
    return reply(json.dumps(body).encode(), status)


def source(target, **settings):
    return PromQl(query="2 + 3", server={"url": f"http://{target.address}:{target.port}", **settings})


def noting(seen, respond):
    def note(request):
        seen.append(request.headers.get("Authorization"))
        respond(request)

    return note


@pytest.fixture
def outside():
    probe = RemoteMetrics(lambda payload: json.dumps(handler(json.loads(payload), None)).encode())
    with mock_aws():
        yield OutsideTotals(Clients(boto3.Session()), probe)


def secret(outside, text):
    return outside.clients.secretsmanager.create_secret(Name="prometheus", SecretString=text)["ARN"]


def parameter(outside, text):
    outside.clients.ssm.put_parameter(Name="/prometheus", Value=text, Type="SecureString")
    return outside.clients.ssm.get_parameter(Name="/prometheus")["Parameter"]["ARN"]


@pytest.mark.parametrize(
    ("respond", "problem"),
    [
        (reply(b"", 503, Retry_After=1), "answered 503"),
        (reply(b"", 302, Location="/login"), "redirects"),
        (reply(b"", 401), "check the credential"),
        (reply(b"<html>"), "not from Prometheus"),
        (answer([]), "not from Prometheus"),
        (reply(gzip.compress(b" " * 2 * MAX_BYTES), Content_Encoding="gzip"), "over 256 KiB"),
        (answer(FIVE | {"warnings": ["a store is down"]}), "partial: a store is down"),
    ],
)
def test_a_bad_reply_is_missing_and_is_asked_for_once(respond, problem):
    seen = []
    with serving(noting(seen, respond)) as target:
        reading = query_total(source(target))
    assert (reading.value, len(seen)) == (None, 1)
    assert problem in reading.problem


@pytest.mark.parametrize(("listening", "problem"), [(True, "did not answer"), (False, "cannot be reached")])
def test_a_silent_server_is_missing(listening, problem):
    with mute(listening=listening) as target:
        assert problem in query_total(source(target), timeout_s=0.05).problem


def test_the_environments_proxy_is_not_used(monkeypatch):
    with serving(answer()) as target, mute(listening=False) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy.address}:{proxy.port}")
        monkeypatch.setenv("no_proxy", "elsewhere")
        assert query_total(source(target)) == Reading(5)


def test_selectors_are_told_from_functions_labels_and_text():
    query = 'sum without (a) (rate(vllm:x{b="c)"}[1m])) / ignoring (d) order or {e="f"} offset 5m > 1e3'
    assert selectors(query) == ['vllm:x{b="c)"}', "order", '{e="f"}']


@pytest.mark.parametrize(
    ("kind", "keep", "text", "header"),
    [
        ("bearer", secret, f"{TOKEN}\n", f"Bearer {TOKEN}"),
        ("bearer", parameter, json.dumps({"token": TOKEN}), f"Bearer {TOKEN}"),
        ("basic", parameter, "u:p", "Basic dTpw"),
        ("basic", secret, '{"username": "u", "password": "p"}', "Basic dTpw"),
    ],
)
def test_the_tick_fetches_the_credential_and_the_probe_sends_it(outside, kind, keep, text, header):
    seen = []
    with serving(noting(seen, answer())) as target:
        assert outside.total(source(target, **{kind: keep(outside, text)})) == Reading(5)
    assert seen == [header]


def test_a_credential_that_the_server_repeats_is_in_no_problem_or_log(outside, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.INFO, "botocore")  # at DEBUG it logs every body, whoever calls it
    caplog.handler.setLevel(logging.DEBUG)
    with serving(answer({"error": f"bad header Bearer {TOKEN}"}, 400)) as target:
        reading = outside.total(source(target, bearer=secret(outside, TOKEN)))
    assert reading == Reading(None, "Prometheus answered 400: bad header Bearer ***")
    assert caplog.text
    assert TOKEN not in caplog.text + "".join(capsys.readouterr())


def test_a_credential_is_in_no_repr_or_validation_error():
    request = QueryRequest(
        source=PromQl(query="1", server={"url": "http://127.0.0.1"}), authorization=SecretStr(TOKEN)
    )
    with pytest.raises(ValidationError) as failure:
        handler({"kind": "query", "authorization": TOKEN}, None)
    assert TOKEN not in f"{request} {request!r} {request.model_dump()} {failure.value}"


@pytest.mark.parametrize(
    ("kind", "text"), [("bearer", f"{TOKEN}\nmore"), ("bearer", f'{{"key": "{TOKEN}"}}'), ("basic", TOKEN)]
)
def test_a_malformed_secret_is_refused_without_being_shown(outside, kind, text):
    with mute(listening=False) as target, pytest.raises(PortError, match="hold") as failure:
        outside.total(source(target, **{kind: secret(outside, text)}))
    assert TOKEN not in str(failure.value)


def test_a_secret_that_cannot_be_read_names_the_stack_parameter(outside):
    arn = "arn:aws:secretsmanager:us-east-1:123456789012:secret:gone-AbCdEf"
    with mute(listening=False) as target, pytest.raises(PortError, match=r"NotFound.*CredentialArns"):
        outside.total(source(target, bearer=arn))


def test_amazons_service_is_queried_by_the_tick_and_signed_for_its_region(monkeypatch):
    sent = []

    def send(adapter, request, **_):  # in place of the network
        sent.append(request)
        raw = urllib3.HTTPResponse(BytesIO(json.dumps(FIVE).encode()), status=200, preload_content=False)
        return adapter.build_response(request, raw)

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    url = "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1/api/v1/query"
    outside = OutsideTotals(Clients(boto3.Session()), RemoteMetrics(lambda _: pytest.fail("asked the probe")))
    assert outside.total(PromQl(query="2 + 3", server={"url": url})) == Reading(5)
    assert sent[0].url == f"{url}?query=2%20%2B%203"
    assert "/eu-west-1/aps/aws4_request" in sent[0].headers["Authorization"]


def test_the_client_loads_only_when_needed_and_without_what_the_layer_omits():
    code = (
        "import sys, trimtab.wiring; "
        "assert not {'requests', 'aws_lambda_powertools.utilities.parameters'} & set(sys.modules); "
        "import trimtab.metrics.promql; assert 'dateparser' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
