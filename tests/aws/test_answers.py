"""Answers that AWS gives and moto does not."""

import io
import re

import boto3
import pytest
from botocore.stub import Stubber

from tests.contract.backends import order, record
from trimtab.aws.clients import Clients
from trimtab.aws.compute.ec2 import Ec2Compute
from trimtab.aws.runtime.drainer import execution_name
from trimtab.aws.runtime.invoke import invoke
from trimtab.aws.runtime.queue import TickQueue
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG, Ec2
from trimtab.model.decision import DrainOrder
from trimtab.model.machine import Launch, Refusal, Target
from trimtab.model.observation import Route
from trimtab.model.state import State
from trimtab.ports import PortError

LAUNCH = Launch(
    "token", 5, "subnet-0b", Ec2(launch_template="lt-0abc", version="7", subnets=["subnet-0b"]), 0
)
TARGETS = [Target(f"i-{n}", f"127.0.0.{n}", 8000) for n in (1, 2)]


@pytest.fixture(scope="module")
def clients():
    return Clients(boto3.Session())


def instance(name, **tags):
    tags = {FLEET_TAG: "chat"} | tags
    return {
        "InstanceId": name,
        "State": {"Name": "pending"},
        "Tags": [{"Key": k, "Value": v} for k, v in tags.items()],
    }


def answer_template(stub, **data):
    stub.add_response(
        "describe_launch_template_versions", {"LaunchTemplateVersions": [{"LaunchTemplateData": data}]}
    )


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("InsufficientInstanceCapacity", Refusal.CAPACITY),
        ("InsufficientFreeAddressesInSubnet", Refusal.CAPACITY),
        ("Unsupported", Refusal.CAPACITY),
        ("VcpuLimitExceeded", Refusal.QUOTA),
        ("MaxSpotInstanceCountExceeded", Refusal.QUOTA),
        ("UnauthorizedOperation", Refusal.PERMISSION),
        ("InvalidAMIID.NotFound", Refusal.INVALID),
        ("RequestLimitExceeded", None),
        ("InternalError", None),
        ("IdempotentParameterMismatch", None),
    ],
)
def test_only_a_certain_no_is_a_refusal(clients, code, refusal):
    with Stubber(clients.ec2) as stub:
        answer_template(stub)
        stub.add_client_error("run_instances", code)
        with pytest.raises(PortError, match=code) as caught:
            Ec2Compute(clients, "prod", "chat").launch(LAUNCH)
    assert getattr(caught.value, "refusal", None) is refusal


def test_a_templates_interfaces_move_to_the_chosen_subnet(clients):
    interface = {"DeviceIndex": 0, "Groups": ["sg-1"], "InterfaceType": "efa", "SubnetId": "subnet-0a"}
    tags = [{"Key": FLEET_TAG, "Value": "chat"}, {"Key": STACK_TAG, "Value": "prod"}]
    request = {
        "LaunchTemplate": {"LaunchTemplateId": "lt-0abc", "Version": "7"},
        "MinCount": 1,
        "MaxCount": 5,
        "ClientToken": "token",
        "TagSpecifications": [{"ResourceType": "instance", "Tags": tags}],
        "NetworkInterfaces": [interface | {"SubnetId": "subnet-0b"}],
    }
    with Stubber(clients.ec2) as stub:
        answer_template(stub, NetworkInterfaces=[interface])
        stub.add_response("run_instances", {"Instances": [instance("i-1")]}, request)
        assert [m.token for m in Ec2Compute(clients, "prod", "chat").launch(LAUNCH)] == ["token"]


def test_a_listing_spans_pages_and_leaves_out_other_stacks(clients):
    first = [instance("i-1", **{STACK_TAG: "prod"}), instance("i-2", **{STACK_TAG: "staging"})]
    with Stubber(clients.ec2) as stub:
        stub.add_response("describe_instances", {"Reservations": [{"Instances": first}], "NextToken": "more"})
        stub.add_response("describe_instances", {"Reservations": [{"Instances": [instance("i-3")]}]})
        assert [m.id for m in Ec2Compute(clients, "prod", "chat").listing().machines] == ["i-1", "i-3"]


def test_one_bad_target_does_not_keep_the_rest_out(clients):
    good = {"TargetGroupArn": "arn", "Targets": [{"Id": "127.0.0.2", "Port": 8000}]}
    with Stubber(clients.elbv2) as stub:
        stub.add_response("describe_target_groups", {"TargetGroups": [{"TargetType": "ip"}]})
        stub.add_client_error("register_targets", "InvalidTarget")
        stub.add_client_error("register_targets", "InvalidTarget")
        stub.add_response("register_targets", {}, good)
        with pytest.raises(PortError, match="registering i-1 failed"):
            TargetGroup(clients, "arn").register(TARGETS)
        stub.assert_no_pending_responses()


@pytest.mark.parametrize(
    ("state", "route"),
    [("initial", Route.UNCHECKED), ("draining", Route.LEAVING), ("unhealthy.draining", Route.UNHEALTHY)],
)
def test_routes_match_on_address_and_port_in_one_call(clients, state, route):
    found = [
        {"Target": {"Id": "127.0.0.1", "Port": 8000}, "TargetHealth": {"State": state}},
        {"Target": {"Id": "127.0.0.2", "Port": 9000}, "TargetHealth": {"State": "healthy"}},
    ]
    with Stubber(clients.elbv2) as stub:
        stub.add_response("describe_target_health", {"TargetHealthDescriptions": found})
        assert TargetGroup(clients, "arn").routes(TARGETS) == {"i-1": route}


def test_a_transaction_conflict_is_a_lost_race_but_throttling_is_an_error(clients):
    store = DynamoStore(clients, "table", lambda: 0)
    with Stubber(clients.dynamodb) as stub:
        for code in ("TransactionConflict", "ThrottlingError"):
            reasons = {"CancellationReasons": [{"Code": code}, {"Code": "None"}]}
            stub.add_client_error(
                "transact_write_items", "TransactionCanceledException", modeled_fields=reasons
            )
        assert not store.commit("chat", 1, State(), record(1))
        with pytest.raises(PortError):
            store.commit("chat", 1, State(), record(1))


def test_failed_messages_do_not_stop_the_rest(clients):
    one_failed = {"Successful": [], "Failed": [{"Id": "1", "SenderFault": False, "Code": "InternalError"}]}
    last = {"Id": "0", "MessageBody": '{"fleet": "f20", "due": 130.2}', "DelaySeconds": 31}
    with Stubber(clients.sqs) as stub:
        stub.add_client_error("send_message_batch", "RequestThrottled")
        stub.add_response("send_message_batch", one_failed)
        stub.add_response(
            "send_message_batch", {"Successful": [], "Failed": []}, {"QueueUrl": "url", "Entries": [last]}
        )
        failures = TickQueue(clients, "url", lambda: 100).send([(f"f{n}", 130.2) for n in range(21)])
        stub.assert_no_pending_responses()
    assert (len(failures), failures[-1]) == (11, "f11: InternalError")


def test_a_function_error_is_not_taken_for_an_answer(clients):
    with Stubber(clients.lambda_) as stub:
        stub.add_response(
            "invoke", {"FunctionError": "Unhandled", "Payload": io.BytesIO(b'{"errorMessage": "late"}')}
        )
        with pytest.raises(PortError, match="probe failed: late"):
            invoke(clients, "probe", b"{}")


def test_execution_names_are_valid_and_tell_drains_apart():
    long = [
        DrainOrder("f" * 40, f"arn:aws:ecs:us-east-1:1:task/cluster/{n}", at) for n in "ab" for at in (1, 2)
    ]
    names = {execution_name(each) for each in [*long, order("chat"), order("chat", attempt=1)]}
    assert len(names) == 6
    assert all(re.fullmatch(r"[\w-]{1,80}", name) for name in names)
