"""A stack on moto, with the real tick handler."""

import io
import json
import runpy
from contextlib import redirect_stdout
from pathlib import Path

import pytest

from trimtab import wiring
from trimtab.local.aws import LocalAws
from trimtab.model.releases import VERSION

TICK = Path(__file__).parents[2] / "functions/tick"


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws, pytest.MonkeyPatch.context() as patch:
        outputs = {
            "TableName": aws.table,
            "TickFunctionName": "tick",
            "ProbeFunctionName": "probe",
            "DrainStateMachineArn": "unused",
            "TickQueueUrl": "unused",
            "VpcId": aws.vpc,
            "ProbeSecurityGroupId": "sg-0probe",
            "Version": VERSION,
        }
        for name, values in (("trimtab", outputs), ("other", {})):
            body = {"Resources": {}, "Outputs": {key: {"Value": value} for key, value in values.items()}}
            aws.client("cloudformation").create_stack(StackName=name, TemplateBody=json.dumps(body))
        for name, value in (("STACK", "trimtab"), ("TABLE", aws.table), ("PROBE_FUNCTION", "probe")):
            patch.setenv(f"TRIMTAB_{name}", value)
        yield aws


@pytest.fixture
def store(aws):
    handler = runpy.run_path(str(TICK / "handler.py"))["handler"]

    def quiet(event, context):  # here the function shares the command's stdout, and would log to it
        with redirect_stdout(io.StringIO()):
            return handler(event, context)

    aws.functions.add("tick", quiet)
    store = wiring.build_ports(wiring.Settings.from_env(), aws.session).store
    yield store
    for name in store.fleets():
        store.remove(name)


@pytest.fixture
def file(aws, store, tmp_path):
    file = tmp_path / "chat.yaml"
    file.write_text(
        f"name: chat\nreplicas: {{min: 2, max: 5}}\nsignals: [{{scrape: vllm, target: 25}}]\n"
        f"compute: {{ec2: {{launch_template: {aws.launch_template}, subnets: [{aws.subnets[0]}]}}}}\n"
        f"traffic: {{target_group: '{aws.target_group}'}}\n"
    )
    return file
