"""Batch limits, pages, and failures inside successful replies, as botocore's models give them."""

from datetime import UTC, datetime

import pytest
from botocore.stub import ANY

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.compute.asg import AsgCompute
from trimtab.aws.compute.ec2 import instances_where, machine_of
from trimtab.aws.compute.ecs import Cluster
from trimtab.aws.compute.ecs_protection import Protection
from trimtab.aws.compute.ecs_service import active_service
from trimtab.aws.runtime.drainer import StepFunctionsDrainer
from trimtab.aws.runtime.store import DynamoStore
from trimtab.aws.signals.cloudwatch import read_total
from trimtab.aws.traffic.cloud_map import CloudMap
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.model.config.compute import FLEET_TAG
from trimtab.model.config.sources import CloudWatch
from trimtab.model.decision import DrainOrder
from trimtab.model.machine import Power, Steering, Target
from trimtab.ports import PortError

CLUSTER = Cluster(CLIENTS, "models", 8000)
GROUP = AsgCompute(CLIENTS, "chat", "chat")
STORE = DynamoStore(CLIENTS, "table", lambda: 0)
TARGET_GROUP = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/1"
THEN = datetime(2026, 1, 1, tzinfo=UTC)


def ids(count):
    return [f"i-{n:04}" for n in range(count)]


def described_group(states, desired):
    member = {"AvailabilityZone": "a", "HealthStatus": "Healthy", "ProtectedFromScaleIn": False}
    group = {
        "AutoScalingGroupName": "chat",
        "MinSize": 0,
        "MaxSize": 50,
        "DesiredCapacity": desired,
        "DefaultCooldown": 0,
        "AvailabilityZones": ["a"],
        "HealthCheckType": "EC2",
        "CreatedTime": THEN,
        "Tags": [{"Key": FLEET_TAG, "Value": "chat"}],
        "Instances": [member | {"InstanceId": name, "LifecycleState": states[name]} for name in states],
    }
    return {"AutoScalingGroups": [group]}


def failed_activity():
    names = {"ActivityId": "1", "AutoScalingGroupName": "chat", "Cause": "asked"}
    return names | {"StartTime": THEN, "StatusCode": "Failed", "StatusMessage": "no such luck"}


def register(stubs, targets, error=None):
    call = {"TargetGroupArn": TARGET_GROUP, "Targets": [{"Id": name, "Port": 80} for name in targets]}
    if error:
        stubs.elbv2.add_client_error("register_targets", error, expected_params=call)
    else:
        stubs.elbv2.add_response("register_targets", {}, call)


def test_instances_are_looked_up_within_the_limit_on_filter_values():
    names = ids(191)
    with stubbed("ec2") as stubs:
        for batch in (names[:190], names[190:]):
            call = {"Filters": [{"Name": "instance-id", "Values": batch}], "MaxResults": 1000}
            stubs.ec2.add_response("describe_instances", {"Reservations": []}, call)
        assert list(instances_where(CLIENTS, "instance-id", names)) == []


def test_tasks_are_described_a_hundred_at_a_time():
    names = ids(101)
    with stubbed("ecs") as stubs:
        for batch in (names[:100], names[100:]):
            answer = {"tasks": [{"taskArn": name} for name in batch]}
            stubs.ecs.add_response("describe_tasks", answer, {"cluster": ANY, "tasks": batch, "include": ANY})
        assert len(CLUSTER.tasks(names)) == 101


def test_tasks_are_protected_ten_at_a_time():
    names = ids(11)
    with stubbed("ecs") as stubs:
        for _ in range(2):
            stubs.ecs.add_response("get_task_protection", {"protectedTasks": []})
        for batch in (names[:10], names[10:]):
            call = {"cluster": ANY, "tasks": batch, "protectionEnabled": True, "expiresInMinutes": ANY}
            stubs.ecs.add_response("update_task_protection", {}, call)
        assert Protection(CLUSTER, lambda: 0).hold(names, (), ()) == names


def test_a_host_that_cannot_be_described_does_not_leave_its_tasks_without_an_address():
    containers = [{"networkBindings": [{"containerPort": 8000, "hostPort": 32768}]}]
    task = {"taskArn": "t", "lastStatus": "RUNNING", "containerInstanceArn": "h", "containers": containers}
    with stubbed("ecs") as stubs:
        answer = {"containerInstances": [], "failures": [{"arn": "h", "reason": "INTERNAL_ERROR"}]}
        stubs.ecs.add_response("describe_container_instances", answer)
        with pytest.raises(PortError, match="hosts failed: h INTERNAL_ERROR"):
            CLUSTER.machines([task])


def test_instances_enter_standby_twenty_at_a_time():
    names = ids(21)
    with stubbed("autoscaling") as stubs:
        add = stubs.autoscaling.add_response
        add("describe_auto_scaling_groups", described_group(dict.fromkeys(names, "InService"), 21))
        for batch in (names[:20], names[20:]):
            call = {"AutoScalingGroupName": ANY, "InstanceIds": batch, "ShouldDecrementDesiredCapacity": True}
            add("enter_standby", {}, call)
        add("describe_auto_scaling_groups", described_group(dict.fromkeys(names, "Standby"), 0))
        GROUP.steer(Steering(count=0, staying=(), leaving=tuple(names)))


@pytest.mark.parametrize(
    ("call", "state", "desired", "steering"),
    [
        ("enter_standby", "InService", 1, Steering(count=0, staying=(), leaving=("i-1",))),
        ("exit_standby", "Standby", 0, Steering(count=1, staying=("i-1",), leaving=())),
    ],
)
def test_a_failed_activity_in_a_successful_reply_is_a_failure(call, state, desired, steering):
    group = described_group({"i-1": state}, desired)
    with stubbed("autoscaling") as stubs:
        stubs.autoscaling.add_response("describe_auto_scaling_groups", group)
        stubs.autoscaling.add_response(call, {"Activities": [failed_activity()]})
        stubs.autoscaling.add_response("describe_auto_scaling_groups", group)
        with pytest.raises(PortError, match="standby failed: no such luck"):
            GROUP.steer(steering)


def test_a_failed_termination_in_a_successful_reply_is_a_failure():
    with stubbed("autoscaling", "ec2") as stubs:
        stubs.autoscaling.add_response("describe_auto_scaling_groups", described_group({"i-1": "Standby"}, 0))
        stubs.ec2.add_response("describe_instances", {"Reservations": []})
        stubs.autoscaling.add_response(
            "terminate_instance_in_auto_scaling_group", {"Activity": failed_activity()}
        )
        with pytest.raises(PortError, match="terminating i-1 failed: no such luck"):
            GROUP.stop("i-1")


def test_a_large_registration_is_split():
    names = ids(202)
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_response("describe_target_groups", {"TargetGroups": [{"TargetType": "instance"}]})
        register(stubs, names[:101])
        register(stubs, names[101:])
        TargetGroup(CLIENTS, TARGET_GROUP).register([Target(name, "", 80) for name in names])


def test_a_target_that_is_in_too_many_groups_does_not_keep_the_rest_out():
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_response("describe_target_groups", {"TargetGroups": [{"TargetType": "instance"}]})
        register(stubs, ["i-1", "i-2"], "TooManyRegistrationsForTargetId")
        register(stubs, ["i-1"], "TooManyRegistrationsForTargetId")
        register(stubs, ["i-2"])
        with pytest.raises(PortError, match="registering i-1 failed"):
            TargetGroup(CLIENTS, TARGET_GROUP).register([Target("i-1", "", 80), Target("i-2", "", 80)])


def test_cloud_map_instances_are_found_on_any_page():
    with stubbed("servicediscovery") as stubs:
        add = stubs.servicediscovery.add_response
        add("list_instances", {"Instances": [], "NextToken": "more"})
        add("list_instances", {"Instances": [{"Id": "i-1"}]}, {"ServiceId": "srv-1", "NextToken": "more"})
        add("get_service", {"Service": {}})
        assert list(CloudMap(CLIENTS, "srv-1").routes([Target("i-1", "", 80)])) == ["i-1"]


@pytest.mark.parametrize(
    "queue",
    ["arn:aws:sqs:eu-west-1:123456789012:jobs", "https://sqs.eu-west-1.amazonaws.com/123456789012/jobs"],
)
def test_a_queue_in_another_region_is_not_mistaken_for_its_namesake(queue):
    with stubbed("sqs"):
        reading = read_total(CLIENTS, CloudWatch(sqs_backlog=queue), 0)
    assert reading[:2] == (None, "the queue is in eu-west-1; only queues in us-east-1 can be read")


def test_every_instance_state_in_the_model_is_known_and_only_one_is_running():
    states = CLIENTS.ec2.meta.service_model.shape_for("InstanceStateName").enum
    powers = {name: machine_of({"InstanceId": "i-1", "State": {"Name": name}}).power for name in states}
    assert [name for name in powers if powers[name] is Power.RUNNING] == ["running"]


def test_a_service_that_cannot_be_described_is_not_taken_for_absent():
    with stubbed("ecs") as stubs:
        for reason in ("MISSING", "INTERNAL_ERROR"):
            stubs.ecs.add_response("describe_services", {"services": [], "failures": [{"reason": reason}]})
        assert active_service(CLUSTER, "chat") is None
        with pytest.raises(PortError, match="service chat failed: INTERNAL_ERROR"):
            active_service(CLUSTER, "chat")


def test_a_query_follows_pages_even_empty_ones():
    last = {"pk": {"S": "fleets"}, "sk": {"S": "a"}}
    with stubbed("dynamodb") as stubs:
        stubs.dynamodb.add_response("query", {"Items": [], "LastEvaluatedKey": last})
        stubs.dynamodb.add_response("query", {"Items": [{"sk": {"S": "b"}, "interval": {"N": "15"}}]})
        assert STORE.fleets() == {"b": 15}


def test_facts_are_dropped_25_at_a_time_and_those_left_unprocessed_are_a_failure():
    left = {"table": [{"DeleteRequest": {"Key": {"pk": {"S": "fleet#chat"}}}}]}
    with stubbed("dynamodb") as stubs:
        for size, unprocessed in ((25, {"UnprocessedItems": left}), (1, {})):
            stubs.dynamodb.add_response(
                "batch_write_item", unprocessed, {"RequestItems": {"table": [ANY] * size}}
            )
        with pytest.raises(PortError, match="throttled 1 of them"):
            STORE.drop_facts("chat", ids(26))


@pytest.mark.parametrize(
    ("status", "running"), [("RUNNING", True), ("PENDING_REDRIVE", False), ("FAILED", False)]
)
def test_an_execution_that_already_exists_is_looked_up(status, running):
    machine = "arn:aws:states:us-east-1:123456789012:stateMachine:drain"
    found = {"executionArn": "x", "stateMachineArn": machine, "status": status, "startDate": THEN}
    drainer, order = StepFunctionsDrainer(CLIENTS, machine, lambda _: "{}"), DrainOrder("chat", "i-1", 5)
    with stubbed("stepfunctions") as stubs:
        stubs.stepfunctions.add_client_error("start_execution", "ExecutionAlreadyExists")
        stubs.stepfunctions.add_response("describe_execution", found)
        stubs.stepfunctions.add_client_error("start_execution", "ExecutionLimitExceeded")
        assert drainer.ensure(order) is running
        with pytest.raises(PortError, match="ExecutionLimitExceeded"):
            drainer.ensure(order)


def test_a_throttled_cloud_map_is_not_asked_again_for_each_replica():
    with stubbed("servicediscovery") as stubs:
        stubs.servicediscovery.add_client_error("register_instance", "RequestLimitExceeded")
        with pytest.raises(PortError, match="RequestLimitExceeded"):
            CloudMap(CLIENTS, "srv-1").register([Target(name, "127.0.0.1", 80) for name in ids(3)])
