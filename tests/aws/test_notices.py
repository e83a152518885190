from contextlib import ExitStack

import boto3
import pytest
from botocore.stub import Stubber

from tests.contract.backends import spec
from trimtab.aws.adapters import compute_for
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.events import TickRequest
from trimtab.aws.runtime.notices import SPOT_EVENTS, TASK_EVENT, Notices, is_notice
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.facts import Notice
from trimtab.model.machine import Launch
from trimtab.ports import PortError

CLUSTER = "arn:aws:ecs:us-east-1:123456789012:cluster/main"
TASK = "arn:aws:ecs:us-east-1:123456789012:task/main/0abc"
WARNING = {"detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": "i-1"}}
OWNERS = [
    ({FLEET_TAG: "chat", STACK_TAG: "prod"}, "chat"),
    ({FLEET_TAG: "chat"}, "chat"),
    ({FLEET_TAG: "chat", STACK_TAG: "staging"}, None),
    ({FLEET_TAG: "not a name"}, None),
    ({}, None),
]


@pytest.fixture(scope="module")
def clients():
    return Clients(boto3.Session())


@pytest.fixture(autouse=True)
def stubs(clients):
    """Any call that a test has not scripted fails it."""
    with ExitStack() as stack:
        names = ("ec2", "ecs", "autoscaling")
        yield {name: stack.enter_context(Stubber(getattr(clients, name))) for name in names}


def hear(clients, event, stack="prod"):
    return Notices(clients, stack, lambda *service: service == (CLUSTER, "web")).request(event, 5.0)


def fleet_of(request):
    return request.fleet if request else None


def pairs(tags):
    return [{"Key": key, "Value": value} for key, value in tags.items()]


def instance(stubs, tags):
    stubs["ec2"].add_response(
        "describe_instances", {"Reservations": [{"Instances": [{"Tags": pairs(tags)}]}]}
    )


def task_stop(**detail):
    task = {"clusterArn": CLUSTER, "taskArn": TASK, "desiredStatus": "STOPPED", "group": "family:vllm"}
    return {"detail-type": TASK_EVENT, "detail": task | detail}


@pytest.mark.parametrize(("kind", "what"), [*zip(SPOT_EVENTS, ("interruption", "rebalance"), strict=True)])
def test_a_spot_event_becomes_a_notice_about_its_instance(clients, stubs, kind, what):
    instance(stubs, {FLEET_TAG: "chat"})
    request = hear(clients, WARNING | {"detail-type": kind})
    assert request == TickRequest("chat", "notice", news=Notice(5.0, "i-1", what))


def test_the_warning_of_an_interruptible_reservation_is_an_interruption(clients, stubs):
    instance(stubs, {FLEET_TAG: "chat"})
    event = WARNING | {"detail-type": "EC2 Capacity Reservation Instance Interruption Warning"}
    notice = hear(clients, event).news
    assert is_notice(event)
    assert (notice.replica, notice.what) == ("i-1", "interruption")
    assert "interruptible reservation" in notice.detail


@pytest.mark.parametrize(("tags", "fleet"), OWNERS)
def test_only_this_stacks_instances_are_heard(clients, stubs, tags, fleet):
    instance(stubs, tags)
    assert fleet_of(hear(clients, WARNING)) == fleet


@pytest.mark.parametrize(("tags", "fleet"), OWNERS)
def test_a_groups_tags_speak_for_its_member_whatever_it_once_inherited(clients, stubs, tags, fleet):
    instance(stubs, {"aws:autoscaling:groupName": "gpus", FLEET_TAG: "former"})
    sizes = dict.fromkeys(("MinSize", "MaxSize", "DesiredCapacity", "DefaultCooldown"), 1)
    group = {"AutoScalingGroupName": "gpus", "AvailabilityZones": ["a"], "HealthCheckType": "EC2", **sizes}
    answer = {"AutoScalingGroups": [group | {"CreatedTime": 0, "Tags": pairs(tags)}]}
    stubs["autoscaling"].add_response(
        "describe_auto_scaling_groups", answer, {"AutoScalingGroupNames": ["gpus"]}
    )
    assert fleet_of(hear(clients, WARNING)) == fleet


def test_a_vanished_instance_is_ignored_but_a_failed_lookup_is_an_error(clients, stubs):
    for code in ("InvalidInstanceID.NotFound", "RequestLimitExceeded"):
        stubs["ec2"].add_client_error("describe_instances", code)
    assert hear(clients, WARNING) is None
    with pytest.raises(PortError, match="RequestLimitExceeded"):
        hear(clients, WARNING)


@pytest.mark.parametrize("stack", ["prod", "p" * 128])
def test_an_owned_task_is_known_by_the_mark_that_its_launch_gave_it(clients, monkeypatch, stack):
    chat, asked = spec("chat", compute={"ecs_tasks": {"cluster": "main", "task_definition": "vllm:1"}}), {}
    task = {"taskArn": TASK, "lastStatus": "PROVISIONING", "desiredStatus": "RUNNING"}
    monkeypatch.setattr(clients.ecs, "run_task", lambda **call: asked.update(call) or {"tasks": [task]})
    (machine,) = compute_for(clients, stack, chat).launch(Launch("t", 1, "", chat.fleet.compute.ecs_tasks, 0))
    event = task_stop(startedBy=asked["startedBy"], stoppedReason="Essential container in task exited")
    notice = Notice(5.0, machine.id, "stopping", "Essential container in task exited")
    assert hear(clients, event, stack) == TickRequest("chat", "notice", news=notice)
    assert hear(clients, event, "staging") is None


@pytest.mark.parametrize("code", ["SpotInterruption", "TerminationNotice"])
def test_fargate_spot_taking_a_task_back_is_an_interruption(clients, code):
    assert hear(clients, task_stop(startedBy="trimtab/chat/prod", stopCode=code)).news.what == "interruption"


@pytest.mark.parametrize(("tags", "fleet"), OWNERS)
def test_a_services_tags_speak_for_its_task(clients, stubs, tags, fleet):
    service = {"tags": [{"key": key, "value": value} for key, value in tags.items()]}
    stubs["ecs"].add_response("describe_services", {"services": [service]})
    assert fleet_of(hear(clients, task_stop(group="service:web", startedBy="ecs-svc/123"))) == fleet


@pytest.mark.parametrize(
    "detail",
    [
        {},
        {"group": "service:billing", "startedBy": "ecs-svc/123"},
        {"startedBy": "trimtab/chat/prod", "desiredStatus": "RUNNING"},
    ],
)
def test_an_unrelated_or_running_task_is_ignored_with_no_ecs_call(clients, detail):
    assert hear(clients, task_stop(**detail)) is None
