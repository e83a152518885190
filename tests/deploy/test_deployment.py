"""The template as it stands, through `trimtab deploy` and the real SAM CLI, into ministack."""

import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from tests.deploy.emulators import fleetside, ministack
from tests.deploy.processes import wait_for
from tests.deploy.steps import (
    FUNCTIONS,
    PATIENCE_S,
    apply_fleet,
    check_imports,
    create,
    deploy,
    download,
    executions_of,
    records,
    schedules,
    states_entered,
)
from tests.smoke import parts
from tests.smoke.run import Run
from trimtab.local.load import NOBODY, Crowd


@pytest.fixture(scope="module")
def stack(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with fleetside() as fleet, ministack(fleet.aws.endpoint, wheels, folder) as cloud:
        outputs = create(cloud, fleet)
        code = {name: download(cloud, name, folder / "code" / name) for name in FUNCTIONS}
        yield SimpleNamespace(cloud=cloud, fleet=fleet, outputs=outputs, code=code)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_built_handler_imports_with_only_the_layer(stack, function):
    check_imports(*stack.code[function])


def test_a_second_stack_would_fail_if_sam_named_the_schedule(stack):
    """This shows that the emulator can refuse a second stack, so that creating one below means something."""
    client = stack.cloud.client("cloudformation")
    template = client.get_template(StackName=stack.cloud.stack, TemplateStage="Original")["TemplateBody"]
    assert "OmitName: true" in template
    # CloudFormation takes at most 51,200 bytes inline. SAM sends the template through S3, where it may be larger.
    named = json.dumps(
        yaml.safe_load(template.replace("OmitName: true", "OmitName: false")), separators=(",", ":")
    )
    network = {"VpcId": stack.fleet.aws.vpc, "ProbeSubnets": stack.fleet.aws.subnets[0]}

    def status(name):
        found = client.describe_stacks(StackName=name)["Stacks"][0]["StackStatus"]
        return not found.endswith("IN_PROGRESS") and found

    for name, ending in (("named-1", "CREATE_COMPLETE"), ("named-2", "ROLLBACK_COMPLETE")):
        client.create_stack(
            StackName=name,
            TemplateBody=named,
            Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in network.items()],
            Capabilities=["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
        )
        assert wait_for(f"{name} to reach {ending}", lambda name=name: status(name), PATIENCE_S) == ending
    events = client.describe_stack_events(StackName="named-2")["StackEvents"]
    assert any("already exists" in each.get("ResourceStatusReason", "") for each in events)
    for name in ("named-2", "named-1"):
        client.delete_stack(StackName=name)
        client.get_waiter("stack_delete_complete").wait(StackName=name, WaiterConfig={"Delay": 1})


def test_a_users_stack_creates_updates_rolls_back_and_deletes_a_fleet(stack):
    """This is the smoke run's part `resource`, which raises if a step goes wrong."""
    cloud, aws = stack.cloud, stack.fleet.aws
    account = SimpleNamespace(
        client=lambda name, **more: aws.client(name) if name == "ec2" else cloud.client(name, **more)
    )
    made = {"LaunchTemplate": aws.launch_template, "Subnet": aws.subnets[0]}
    parts.resource(run := Run(account, cloud.stack, made, aws.port, poll_s=1))
    assert cloud.wait_for("the logs to be read", lambda: run.store.fleets() == {}, PATIENCE_S)
    assert stack.fleet.running() == set()


def test_the_stack_scales_a_fleet_beside_a_second_stack_updates_and_deletes(stack):
    cloud, fleet, outputs = stack.cloud, stack.fleet, stack.outputs
    staging = replace(cloud, stack="staging")
    staging_outputs = create_beside(cloud, staging, fleet)
    apply_fleet(cloud, fleet, 1, 2)
    grow_on_schedule(cloud, fleet, outputs)
    remove_alone(staging, fleet, staging_outputs)
    survivor = drain_with_streams_open(cloud, fleet, outputs)
    check_functions(cloud)
    update(cloud, outputs)
    delete(cloud)
    # From here a denial is no fault: a tick that was under way has lost its role.
    assert fleet.running() == {survivor}
    wait_for("the last replica to be in routing still", lambda: fleet.serving() == {survivor}, PATIENCE_S)
    answered = fleet.load.tally.completed
    fleet.send(Crowd(users=1, stream_s=1, once=True))
    wait_for("an answer with the stack gone", lambda: fleet.load.tally.completed > answered, PATIENCE_S)


def create_beside(cloud, staging, fleet):
    """In the same account, Region and VPC, and with a fleet of the same name."""
    outputs = create(staging, fleet, "--strict-rights")
    assert not set(cloud.resources().values()) & set(staging.resources().values())
    assert len(schedules(cloud)) == 2
    apply_fleet(staging, fleet, 1, 1, routed=False)
    return outputs


def remove_alone(staging, fleet, outputs):
    """The second stack runs a replica on its own schedule, and takes only that one with it."""
    theirs = fleet.serving()
    staging.wait_for(
        "a scheduled tick of the second stack",
        lambda: any(each.trigger == "schedule" for each in records(staging, outputs, 0)),
        PATIENCE_S,
    )
    (own,) = staging.wait_for("its replica", lambda: fleet.running(staging.stack), PATIENCE_S)
    assert fleet.running() == {own, *theirs}
    assert (
        json.loads(staging.trimtab("uninstall", "--drain-fleet", "--yes", "--json"))["outcome"] == "deleted"
    )
    assert fleet.running() == fleet.serving() == theirs


def grow_on_schedule(cloud, fleet, outputs):
    """From here on nothing but the stack's own schedule starts a tick."""
    since = time.time()
    fleet.send(Crowd(users=8, stream_s=3))
    cloud.wait_for("the schedule to put a replica in routing", fleet.serving, PATIENCE_S)
    cloud.wait_for("a second replica to serve", lambda: len(fleet.serving()) == 2, PATIENCE_S)
    assert {record.trigger for record in records(cloud, outputs, since)} == {"schedule"}


def drain_with_streams_open(cloud, fleet, outputs):
    """Returns the replica that stays."""
    tally = fleet.load.tally
    first, second = both = fleet.running()

    def executions():
        return executions_of(cloud, outputs)

    def entered():
        return states_entered(cloud, execution)

    with fleet.stream_from(first), fleet.stream_from(second):
        fleet.send(NOBODY)
        (execution,) = cloud.wait_for("a drain to start", executions, PATIENCE_S)
        cloud.wait_for("its replica to leave routing", lambda: len(fleet.serving()) == 1, PATIENCE_S)
        (survivor,) = fleet.serving()
        # Three polls outlast `settle`, so by then only the stream can be holding the replica.
        enough = entered().count("Poll") + 3
        cloud.wait_for(
            "three polls", lambda: entered().count("Poll") >= enough or fleet.running() != both, PATIENCE_S
        )
        assert fleet.running() == both

    cloud.wait_for("the idle replica to be terminated", lambda: fleet.running() == {survivor}, PATIENCE_S)
    cloud.wait_for("the execution to end", lambda: executions()[0]["status"] != "RUNNING", PATIENCE_S)
    assert [each["status"] for each in executions()] == ["SUCCEEDED"]
    assert set(entered()) >= {"Poll", "Stop", "Done"}
    assert tally.completed
    assert tally.cut == tally.in_flight == 0
    return survivor


def check_functions(cloud):
    names = {each["FunctionName"] for each in cloud.client("lambda").list_functions()["Functions"]}
    assert len(names) == len(FUNCTIONS)
    assert names <= cloud.guarded(), "a function has not run, or ran without the loopback guard"


def update(cloud, outputs):
    """The VPC and the subnets are not given again."""

    def metric_set():
        tick = cloud.client("lambda").get_function_configuration(FunctionName=outputs["TickFunctionName"])
        return tick["Environment"]["Variables"]["TRIMTAB_METRIC_SET"]

    assert metric_set() == "default"
    assert deploy(cloud, "UPDATE_COMPLETE", "--parameter", "MetricSet=full") == outputs
    assert metric_set() == "full"
    answer = json.loads(cloud.trimtab("tick", "chat", "--json"))
    assert answer["failures"] == []
    assert answer["outcome"] in ("decided", "superseded")


def delete(cloud):
    assert json.loads(cloud.trimtab("uninstall", "--keep-fleet", "--yes", "--json"))["outcome"] == "deleted"
    assert cloud.client("lambda").list_functions()["Functions"] == []
    assert cloud.client("dynamodb").list_tables()["TableNames"] == []
    assert cloud.client("stepfunctions").list_state_machines()["stateMachines"] == []
    assert not schedules(cloud)
    assert not cloud.client("sqs").list_queues().get("QueueUrls")
