"""Builds template.yaml's stack in the local AWS. moto's own CloudFormation would skip most of it."""

import importlib.util
import json
import os
from dataclasses import dataclass
from typing import Any, NamedTuple

from moto.core.models import DEFAULT_ACCOUNT_ID

from trimtab import assets
from trimtab.local.aws import STACK, LocalAws
from trimtab.local.isolation import REGION
from trimtab.local.shims.functions import Handler, function_arn
from trimtab.local.template import Template, substitute
from trimtab.local.triggers import SOURCES


class Trigger(NamedTuple):
    kind: str
    function: str
    properties: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Stack:
    outputs: dict[str, str]
    triggers: tuple[Trigger, ...]


def deploy(aws: LocalAws) -> Stack:
    """Also sets the functions' variables in this process, until `aws` closes. Nothing fires yet."""
    template = Template.load()
    functions = template.resources("AWS::Serverless::Function")
    template.values.update(_given(aws))
    for name in functions:
        template.values.update({name: _physical(name), f"{name}.Arn": function_arn(_physical(name))})
    _make_queues(aws, template)
    for name in template.resources("AWS::IAM::ManagedPolicy"):
        template.values[name] = f"arn:aws:iam::{DEFAULT_ACCOUNT_ID}:policy/{_physical(name)}"
    for name in template.resources("AWS::CloudWatch::Dashboard"):
        template.values[name] = _physical(name)
    for name in template.resources("AWS::SNS::Topic"):
        template.values[name] = aws.client("sns").create_topic(Name=_physical(name))["TopicArn"]
    for name in template.resources("AWS::Serverless::StateMachine"):
        _make_state_machine(aws, template, name)
    triggers = [trigger for name in functions for trigger in _make_function(aws, template, name)]
    return Stack(_publish_outputs(aws, template), tuple(triggers))


def _physical(resource: str) -> str:
    return f"{STACK}-{resource}"


def _given(aws: LocalAws) -> dict[str, Any]:
    group = aws.client("ec2").create_security_group(GroupName="probe", Description="probe", VpcId=aws.vpc)
    return {
        "AWS::StackName": STACK,
        "AWS::Region": REGION,
        "AWS::Partition": "aws",
        "AWS::AccountId": DEFAULT_ACCOUNT_ID,
        "VpcId": aws.vpc,
        "Table": aws.table,
        "ProbeSecurityGroup": group["GroupId"],
        "ProbeSecurityGroup.GroupId": group["GroupId"],
    }


def _make_queues(aws: LocalAws, template: Template) -> None:
    sqs, queues = aws.client("sqs"), template.resources("AWS::SQS::Queue")
    for name in queues:
        template.values[name] = sqs.create_queue(QueueName=_physical(name))["QueueUrl"]
        template.values[f"{name}.Arn"] = f"arn:aws:sqs:{REGION}:{DEFAULT_ACCOUNT_ID}:{_physical(name)}"
    for name in queues:
        settings = template.properties(name, "VisibilityTimeout", "MessageRetentionPeriod", "RedrivePolicy")
        attributes = {key: json.dumps(value) for key, value in settings.items()}
        if attributes:
            sqs.set_queue_attributes(QueueUrl=template.values[name], Attributes=attributes)


def _make_state_machine(aws: LocalAws, template: Template, name: str) -> None:
    settings = template.properties(name, "Name", "DefinitionUri", "DefinitionSubstitutions")
    definition = assets.find(settings["DefinitionUri"]).read_text()
    physical = settings.get("Name", _physical(name))
    arn = aws.client("stepfunctions").create_state_machine(
        name=physical,
        definition=substitute(definition, settings.get("DefinitionSubstitutions", {})),
        roleArn=f"arn:aws:iam::{DEFAULT_ACCOUNT_ID}:role/{physical}",
    )["stateMachineArn"]
    template.values.update({name: arn, f"{name}.Arn": arn, f"{name}.Name": physical})


def _make_function(aws: LocalAws, template: Template, name: str) -> list[Trigger]:
    shared = template.document.get("Globals", {}).get("Function", {})
    own = template.document["Resources"][name]["Properties"]
    for settings in (shared, own):
        variables = template.evaluate(settings.get("Environment", {}).get("Variables", {}))
        os.environ.update({key: str(value) for key, value in variables.items()})
    settings = shared | own
    handler = _load_handler(settings["CodeUri"], settings["Handler"])
    aws.functions.add(_physical(name), handler, settings.get("Timeout", 3))
    events = [event for event in own.get("Events", {}).values() if event["Type"] in SOURCES]
    return [
        Trigger(event["Type"], _physical(name), template.evaluate(event["Properties"])) for event in events
    ]


def _load_handler(directory: str, entry: str) -> Handler:
    """Import it afresh, as a cold start does."""
    module_name, _, attribute = entry.rpartition(".")
    path = assets.find(f"{directory}/{module_name.replace('.', '/')}.py")
    spec = importlib.util.spec_from_file_location(module_name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python module")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    handler: Handler = getattr(module, attribute)
    return handler


def _publish_outputs(aws: LocalAws, template: Template) -> dict[str, str]:
    """Commands find the stack through DescribeStacks, so make one that has only the outputs."""
    outputs = {
        key: str(template.evaluate(each["Value"])) for key, each in template.document["Outputs"].items()
    }
    body = {"Resources": {}, "Outputs": {key: {"Value": value} for key, value in outputs.items()}}
    aws.client("cloudformation").create_stack(StackName=STACK, TemplateBody=json.dumps(body))
    return outputs
