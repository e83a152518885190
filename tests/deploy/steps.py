"""What the deployment tests do to a stack in ministack, and what they ask of it."""

import io
import time
from string import Template
from urllib.request import urlopen
from zipfile import ZipFile

from tests.deploy.emulators import PYTHON_313
from tests.deploy.processes import ROOT, run
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.store import DynamoStore

PATIENCE_S = 300  # shorter than the drain's timeout, so a drain must end by reading an idle replica
FUNCTIONS = sorted(path.parent.name for path in ROOT.glob("functions/*/handler.py"))
FLEET = Template("""\
name: chat
replicas: {min: $least, max: $most}
compute:
  ec2: {launch_template: $launch_template, subnets: [$subnets]}
endpoint: {port: $port, health_path: /health}
signals:
  - {scrape: vllm, target: 4}
scale_down: {window: 10s}
drain: {timeout: 15m, settle: 2s, poll: 5s}
interval: 10s
boot_time: 1m
""")


def create(cloud, fleet, *options):
    network = ("--vpc", fleet.aws.vpc, "--subnets", ",".join(fleet.aws.subnets))
    return deploy(cloud, "CREATE_COMPLETE", *network, *options)


def deploy(cloud, status, *options):
    began = time.monotonic()
    cloud.trimtab("deploy", *options)
    (stack,) = cloud.client("cloudformation").describe_stacks(StackName=cloud.stack)["Stacks"]
    assert stack["StackStatus"] == status
    print(f"{time.monotonic() - began:4.0f} s for {cloud.stack} to reach {status}", flush=True)
    return {each["OutputKey"]: each["OutputValue"] for each in stack["Outputs"]}


def download(cloud, function, folder):
    """The function's code and its layer, as Lambda holds them."""
    client = cloud.client("lambda")
    found = client.get_function(FunctionName=cloud.resources()[f"{function.title()}Function"])
    (attached,) = found["Configuration"]["Layers"]
    layer = client.get_layer_version_by_arn(Arn=attached["Arn"])
    for name, where in (("task", found["Code"]), ("opt", layer["Content"])):
        with urlopen(where["Location"], timeout=PATIENCE_S) as answer:
            ZipFile(io.BytesIO(answer.read())).extractall(folder / name)
    return folder / "task", folder / "opt/python"


def check_imports(code, layer):
    # -I and -S leave out the environment, the working folder and all site-packages.
    found = run([PYTHON_313, "-I", "-S", "-B", ROOT / "tests/deploy/import_handler.py", code, layer], {})
    assert found.strip() == str(layer / "trimtab/__init__.py")


def fleet_text(fleet, least, most, routed=True):
    aws = fleet.aws
    names = {"launch_template": aws.launch_template, "subnets": ", ".join(aws.subnets), "port": aws.port}
    traffic = f'traffic: {{target_group: "{aws.target_group}"}}\n' if routed else ""
    return FLEET.substitute(names, least=least, most=most) + traffic


def apply_fleet(cloud, fleet, least, most, routed=True):
    file = cloud.folder / f"{cloud.stack}-chat.yaml"
    file.write_text(fleet_text(fleet, least, most, routed))
    cloud.trimtab("apply", file)


def records(cloud, outputs, since):
    return DynamoStore(Clients(cloud), outputs["TableName"], time.time).records("chat", since, time.time())


def schedules(cloud):
    return {each["Name"] for each in cloud.client("scheduler").list_schedules()["Schedules"]}


def executions_of(cloud, outputs):
    states = cloud.client("stepfunctions")
    found = states.list_executions(stateMachineArn=outputs["DrainStateMachineArn"])["executions"]
    return [each for each in found if each["name"].startswith("chat-")]


def states_entered(cloud, execution):
    pages = cloud.client("stepfunctions").get_paginator("get_execution_history")
    found = pages.paginate(executionArn=execution["executionArn"], maxResults=1000)
    return list(found.search("events[].stateEnteredEventDetails.name"))
