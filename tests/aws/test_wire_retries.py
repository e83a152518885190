"""Retries and time-outs. Stubber answers above botocore's retry loop, so these answer below it."""

import json
from types import SimpleNamespace

import boto3
import pytest
from botocore import endpoint
from botocore.awsrequest import AWSResponse
from botocore.exceptions import ClientError, ReadTimeoutError

from functions.dispatch import handler as dispatch
from functions.drain import handler as drain
from functions.tick import handler as tick
from trimtab import wiring
from trimtab.aws import deadline
from trimtab.aws.clients import Clients, port_errors
from trimtab.local.template import Template
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.machine import Target
from trimtab.ports import PortError

SESSION = boto3.Session(region_name="us-east-1")
TEMPLATE = Template.load()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0)

    def sleep(seconds):
        clock.now += seconds

    monkeypatch.setattr(deadline, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(endpoint, "time", SimpleNamespace(sleep=sleep))
    return clock


def answering(client, monkeypatch, answer):
    """Takes the place of the client's connection. Returns the requests that reach it."""
    sent = []
    monkeypatch.setattr(client._endpoint, "_send", lambda request: sent.append(request) or answer())
    return sent


def lambda_context(left_s):
    return SimpleNamespace(get_remaining_time_in_millis=lambda: left_s * 1000)


def hang(client, monkeypatch, clock):
    def time_out():
        clock.now += client.meta.config.connect_timeout + client.meta.config.read_timeout
        raise ReadTimeoutError(endpoint_url="")

    return answering(client, monkeypatch, time_out)


@pytest.mark.parametrize(
    ("code", "status", "attempts"),
    [("InsufficientInstanceCapacity", 500, 1), ("InternalError", 500, 3), ("RequestLimitExceeded", 503, 3)],
)
def test_a_launch_is_retried_unless_the_zone_is_full(clock, monkeypatch, code, status, attempts):
    ec2 = Clients(SESSION).ec2
    body = f"<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>".encode()
    raw = SimpleNamespace(stream=lambda: [body])
    sent = answering(ec2, monkeypatch, lambda: AWSResponse("", status, {}, raw))
    with pytest.raises(ClientError, match=code):
        ec2.run_instances(MinCount=1, MaxCount=1, ClientToken="once")
    assert len(sent) == attempts


def test_calls_that_hang_end_in_time_for_the_store_to_be_told(clock, monkeypatch):
    clients = Clients(SESSION)
    hang(clients.ec2, monkeypatch, clock)
    told = hang(clients.dynamodb, monkeypatch, clock)
    with deadline.within_timeout(lambda_context(100)):
        for _ in range(10):
            with pytest.raises(PortError) as failure, port_errors("listing"):
                clients.ec2.describe_instances()
        with pytest.raises(PortError), port_errors("recording"):
            clients.dynamodb.list_tables()
    assert "too little time left" in str(failure.value)
    assert told
    assert clock.now < 100


def test_without_a_function_there_is_no_deadline(clock, monkeypatch):
    ec2 = Clients(SESSION).ec2
    sent = hang(ec2, monkeypatch, clock)
    with deadline.within_timeout(None), pytest.raises(ReadTimeoutError):
        ec2.describe_instances()
    assert len(sent) == 3


@pytest.mark.parametrize(
    ("function", "event"),
    [
        (tick, {"fleet": "chat"}),
        (drain, {"order": {"fleet": "chat", "replica": "i-1", "started_at": 5}}),
        (dispatch, {"time": "1970-01-01T00:10:00Z"}),
    ],
    ids=["tick", "drain", "dispatch"],
)
def test_a_handler_gives_up_and_says_so_before_lambda_ends_it(clock, monkeypatch, function, event):
    monkeypatch.setenv("TRIMTAB_STACK", "prod")
    monkeypatch.setenv("TRIMTAB_TABLE", "table")
    clients = Clients(SESSION)
    monkeypatch.setattr(wiring, "_clients", lambda _: clients)
    sent = hang(clients.dynamodb, monkeypatch, clock)
    with pytest.raises(PortError, match="too little time left"):
        function.handler(event, lambda_context(15))
    assert len(sent) == 1
    deadline.check_time_for(1000)  # the deadline ended with the call


def test_the_functions_have_time_for_their_slowest_call_which_outwaits_the_probe():
    timeouts = {
        name: TEMPLATE.properties(f"{name}Function", "Timeout")["Timeout"]
        for name in ("Tick", "Drain", "Probe")
    }
    config = Clients(SESSION).lambda_.meta.config
    assert timeouts["Probe"] < config.read_timeout
    slowest_s = (config.connect_timeout + config.read_timeout) * config.retries["total_max_attempts"]
    assert slowest_s + deadline.SPARE_S < min(timeouts["Tick"], timeouts["Drain"])


@pytest.mark.parametrize(
    ("service", "call", "code", "attempts"),
    [
        ("dynamodb", "list_tables", "ProvisionedThroughputExceededException", 3),
        ("ecs", "list_tasks", "ThrottlingException", 3),
        ("servicediscovery", "list_services", "RequestLimitExceeded", 3),
        ("sqs", "list_queues", "RequestThrottled", 3),
        ("stepfunctions", "list_state_machines", "ThrottlingException", 3),
        ("lambda_", "list_functions", "TooManyRequestsException", 2),
        ("ecs", "list_tasks", "AccessDeniedException", 1),
    ],
)
def test_throttling_is_retried_and_then_reported(clock, monkeypatch, service, call, code, attempts):
    client = getattr(Clients(SESSION), service)
    raw = SimpleNamespace(stream=lambda: [json.dumps({"__type": code, "code": code}).encode()])
    sent = answering(client, monkeypatch, lambda: AWSResponse("", 400, {}, raw))
    with pytest.raises(PortError, match=code), port_errors("asking"):
        getattr(client, call)()
    assert len(sent) == attempts


def test_the_deadline_follows_a_survey_into_its_threads(clock, monkeypatch):
    ports = wiring.build_ports(wiring.Settings(stack="prod", table="table", probe_function="probe"), SESSION)
    sent = hang(ports.store.clients.lambda_, monkeypatch, clock)
    with deadline.within_timeout(lambda_context(50)):
        survey = ports.metrics.survey(Endpoint(port=8000), [Target("i-1", "127.0.0.1", 8000)], ())
    assert "too little time left" in survey.problem
    assert len(sent) == 1
