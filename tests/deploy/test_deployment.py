"""The template as it stands, through `trimtab deploy` and the real SAM CLI, into ministack."""

import io
import json
import time
from string import Template
from types import SimpleNamespace
from urllib.request import urlopen
from zipfile import ZipFile

import pytest

from tests.deploy.emulators import PYTHON_313, fleetside, ministack
from tests.deploy.processes import ROOT, run, wait_for
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.store import DynamoStore
from trimtab.local.load import NOBODY, Crowd

STACK = "trimtab"
PATIENCE_S = 300  # shorter than the drain's timeout, so a drain must end by reading an idle replica
FUNCTIONS = sorted(path.parent.name for path in ROOT.glob("functions/*/handler.py"))
FLEET = Template("""\
name: chat
replicas: {min: 1, max: 2}
compute:
  ec2: {launch_template: $launch_template, subnets: [$subnets]}
traffic: {target_group: "$target_group"}
endpoint: {port: $port, health_path: /health}
signals:
  - {scrape: vllm, target: 4}
scale_down: {window: 10s}
drain: {timeout: 15m, settle: 2s, poll: 5s}
interval: 10s
boot_time: 1m
""")


@pytest.fixture(scope="module")
def stack(wheels, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with fleetside() as fleet, ministack(fleet.aws.endpoint, wheels, folder) as cloud:
        network = ("--vpc", fleet.aws.vpc, "--subnets", ",".join(fleet.aws.subnets))
        outputs = deploy(cloud, "CREATE_COMPLETE", *network)
        code = {name: download(cloud, name, folder / "code" / name) for name in FUNCTIONS}
        yield SimpleNamespace(cloud=cloud, fleet=fleet, outputs=outputs, code=code)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_built_handler_imports_with_only_the_layer(stack, function):
    code, layer = stack.code[function]
    # -I and -S leave out the environment, the working folder and all site-packages.
    found = run([PYTHON_313, "-I", "-S", "-B", ROOT / "tests/deploy/import_handler.py", code, layer], {})
    assert found.strip() == str(layer / "trimtab/__init__.py")


def test_the_stack_scales_a_fleet_updates_and_deletes(stack):
    cloud, fleet, outputs = stack.cloud, stack.fleet, stack.outputs
    apply_fleet(cloud, fleet)
    grow_on_schedule(cloud, fleet, outputs)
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


def deploy(cloud, status, *options):
    cloud.trimtab("deploy", *options)
    (stack,) = cloud.client("cloudformation").describe_stacks(StackName=STACK)["Stacks"]
    assert stack["StackStatus"] == status
    print(f"       {status}", flush=True)
    return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}


def download(cloud, function, folder):
    """The function's code and its layer, as Lambda holds them."""
    resource = cloud.client("cloudformation").describe_stack_resource(
        StackName=STACK, LogicalResourceId=f"{function.title()}Function"
    )
    client = cloud.client("lambda")
    found = client.get_function(FunctionName=resource["StackResourceDetail"]["PhysicalResourceId"])
    (attached,) = found["Configuration"]["Layers"]
    layer = client.get_layer_version_by_arn(Arn=attached["Arn"])
    for name, where in (("task", found["Code"]), ("opt", layer["Content"])):
        with urlopen(where["Location"], timeout=PATIENCE_S) as answer:
            ZipFile(io.BytesIO(answer.read())).extractall(folder / name)
    return folder / "task", folder / "opt/python"


def apply_fleet(cloud, fleet):
    aws, file = fleet.aws, cloud.folder / "chat.yaml"
    names = {"launch_template": aws.launch_template, "target_group": aws.target_group, "port": aws.port}
    file.write_text(FLEET.substitute(names, subnets=", ".join(aws.subnets)))
    cloud.trimtab("apply", file)


def grow_on_schedule(cloud, fleet, outputs):
    """From here on nothing but the stack's own schedule starts a tick."""
    since = time.time()
    fleet.send(Crowd(users=8, stream_s=3))
    cloud.wait_for("the schedule to put a replica in routing", fleet.serving, PATIENCE_S)
    cloud.wait_for("a second replica to serve", lambda: len(fleet.serving()) == 2, PATIENCE_S)
    store = DynamoStore(Clients(cloud), outputs["TableName"], time.time)
    assert {record.trigger for record in store.records("chat", since, time.time())} == {"schedule"}


def drain_with_streams_open(cloud, fleet, outputs):
    """Returns the replica that stays."""
    states, tally = cloud.client("stepfunctions"), fleet.load.tally
    first, second = both = fleet.running()

    def executions():
        return states.list_executions(stateMachineArn=outputs["DrainStateMachineArn"])["executions"]

    def entered():
        events = states.get_execution_history(executionArn=execution["executionArn"], maxResults=1000)[
            "events"
        ]
        return [
            each["stateEnteredEventDetails"]["name"] for each in events if "stateEnteredEventDetails" in each
        ]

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
    assert cloud.client("scheduler").list_schedules()["Schedules"] == []
    assert not cloud.client("sqs").list_queues().get("QueueUrls")
