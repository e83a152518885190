"""How the template's resources must agree with each other, and with the code and the docs."""

import json
import re
import tomllib
from itertools import pairwise

import boto3
from cfnlint.schema import PROVIDER_SCHEMA_MANAGER

from functions.probe.handler import BUDGET_S
from tests.rights.policy import PARAMETERS, Request, allows, deployed, role_of, statements_of
from tests.stack.template.mutations import ROOT, broken_by, drop, properties, put
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.notices import RESERVATION_EVENT, SPOT_EVENTS, TASK_EVENT
from trimtab.control.dispatch import PERIOD_S
from trimtab.control.drain import Step
from trimtab.model.config.fleet import DrainRules
from trimtab.model.releases import VERSION

DRAIN = "DrainStateMachine.Definition"


def functions(template):
    shared = template.document["Globals"]["Function"]
    return {name: shared | own for name, own in properties(template, "AWS::Serverless::Function").items()}


def events(function, kind):
    return [each["Properties"] for each in function.get("Events", {}).values() if each["Type"] == kind]


def name_in(reference):
    """The resource that a Ref or a GetAtt points to."""
    (target,) = reference.values()
    return (target if isinstance(target, str) else target[0]).partition(".")[0]


def consumers(template):
    """Each function that reads a queue, with that queue."""
    queues = properties(template, "AWS::SQS::Queue")
    found = [
        (f, queues[name_in(each["Queue"])]) for f in functions(template).values() for each in events(f, "SQS")
    ]
    assert found
    return found


def drain_definition(template):
    return properties(template, "AWS::Serverless::StateMachine")["DrainStateMachine"]["Definition"]


@broken_by(a_group=put("/Resources.Replicas", {"Type": "AWS::AutoScaling::AutoScalingGroup"}))
def test_no_replica_is_a_resource_of_the_stack(template):
    kinds = {each["Type"] for each in template.document["Resources"].values()}
    holders = re.compile("AWS::(EC2|ECS|AutoScaling|ElasticLoadBalancingV2|ServiceDiscovery)::")
    assert {kind for kind in kinds if holders.match(kind)} <= {"AWS::EC2::SecurityGroup"}


@broken_by(
    sam_names_the_schedule=drop("DispatchFunction.Events.EveryMinute.Properties.OmitName"),
    a_rule=put("TickFunction.Events.Alarms.Properties.RuleName", "alarms"),
    a_function=put("TickFunction.FunctionName", "tick"),
    a_state_machine=put("DrainStateMachine.Name", "drain"),
    a_table=put("Table.TableName", "trimtab"),
    a_role=put("TickRole.RoleName", "tick"),
    an_alarm=put("ShortAlarm.AlarmName", "short"),
    a_dashboard=put("Dashboard.DashboardName", "trimtab"),
    an_export=put("/Outputs.TableName.Export", {"Name": "table"}),
)
def test_nothing_has_a_name_that_a_second_stack_would_want_too(template):
    """SAM gives every stack's layer the same name, which is harmless: each stack owns one version of it."""
    for name, resource in template.document["Resources"].items():
        written, kind = resource.get("Properties", {}), resource["Type"]
        if kind.startswith("AWS::Serverless::"):
            naming = {"Name", "FunctionName"}
        elif kind == "AWS::Lambda::Permission":
            naming = set()  # its FunctionName refers to a function
        else:
            fixed = PROVIDER_SCHEMA_MANAGER.get_resource_schema("us-east-1", kind).schema[
                "createOnlyProperties"
            ]
            naming = {each.rpartition("/")[2] for each in fixed if each.endswith("Name")}
        assert not naming & written.keys(), name
        for event in written.get("Events", {}).values():
            assert not {"Name", "RuleName"} & event["Properties"].keys(), name
            assert event["Type"] != "ScheduleV2" or event["Properties"].get("OmitName") is True, name
    assert not any("Export" in each for each in template.document["Outputs"].values())


@broken_by(in_any_order=put("TickFunction.Environment.Variables.TRIMTAB_STATE_MACHINE", "drain"))
def test_an_upgrade_reaches_the_probe_then_the_drain_and_then_the_tick(template):
    """CloudFormation updates a resource after those that it refers to. An old drain cannot read a new tick's state."""
    resources = template.document["Resources"]
    order = ("ProbeFunction", "DrainFunction", "DrainStateMachine", "TickFunction")
    for earlier, later in pairwise(order):
        assert re.search(rf'"(Ref|Fn::GetAtt)": \[?"{earlier}\b', json.dumps(resources[later])), later


@broken_by(only_tcp=drop("ProbeSecurityGroup.SecurityGroupEgress.1"))
def test_the_probe_may_ask_a_vpcs_own_dns_servers(template):
    rules = properties(template, "AWS::EC2::SecurityGroup")["ProbeSecurityGroup"]["SecurityGroupEgress"]
    assert {each["IpProtocol"] for each in rules if each["FromPort"] <= 53 <= each["ToPort"]} == {
        "tcp",
        "udp",
    }


@broken_by(
    one_throttle=put("TickQueue.RedrivePolicy.maxReceiveCount", 1),
    expires_first=put("TickQueue.MessageRetentionPeriod", 600),
)
def test_a_throttled_message_is_delivered_again_and_lives_to_its_last_delivery(template):
    for _, queue in consumers(template):
        deliveries = queue["RedrivePolicy"]["maxReceiveCount"]
        assert deliveries >= 5, "AWS advises five, because a throttled delivery counts as one"
        assert queue["MessageRetentionPeriod"] > 2 * PERIOD_S + deliveries * queue["VisibilityTimeout"]


@broken_by(an_open_port=put("ProbeSecurityGroup.SecurityGroupIngress", [{"IpProtocol": "-1"}]))
def test_no_security_group_lets_anything_in(template):
    for name, group in properties(template, "AWS::EC2::SecurityGroup").items():
        assert not group.get("SecurityGroupIngress"), name


@broken_by(plain_dead_letters=put("TickDeadLetters.SqsManagedSseEnabled", False))
def test_every_queue_is_encrypted(template):
    for name, queue in properties(template, "AWS::SQS::Queue").items():
        assert queue.get("SqsManagedSseEnabled") or queue.get("KmsMasterKeyId"), name


@broken_by(a_slower_tick=put("TickFunction.Timeout", 900), the_default=drop("TickQueue.VisibilityTimeout"))
def test_a_message_stays_hidden_for_longer_than_its_function_can_run(template):
    for function, queue in consumers(template):
        assert queue.get("VisibilityTimeout", 30) > function["Timeout"]


@broken_by(
    no_dead_letters=drop("TickQueue.RedrivePolicy"),
    gone_as_soon=put("TickDeadLetters.MessageRetentionPeriod", 60),
    no_alarm=drop("/Resources.DeadLettersAlarm"),
)
def test_a_message_that_fails_is_kept_for_longer_and_raises_an_alarm(template):
    queues, alarms = properties(template, "AWS::SQS::Queue"), properties(template, "AWS::CloudWatch::Alarm")
    watched = {name_in(each["Value"]) for alarm in alarms.values() for each in alarm.get("Dimensions", ())}
    for _, queue in consumers(template):
        assert "RedrivePolicy" in queue
        dead_letters = name_in(queue["RedrivePolicy"]["deadLetterTargetArn"])
        assert queues[dead_letters]["MessageRetentionPeriod"] > queue["MessageRetentionPeriod"]
        assert dead_letters in watched


@broken_by(
    cut_short=put("ProbeFunction.Timeout", 10),
    outlasts_the_client=put("ProbeFunction.Timeout", 60),
    a_hasty_caller=put("DrainFunction.Timeout", 30),
)
def test_the_probe_has_time_to_answer_and_its_callers_have_time_to_wait(template):
    found = functions(template)
    patience_s = Clients(boto3.Session()).lambda_.meta.config.read_timeout
    callers = [
        f for f in found.values() if {"Ref": "ProbeFunction"} in f["Environment"]["Variables"].values()
    ]
    assert BUDGET_S < found["ProbeFunction"]["Timeout"] < patience_s < min(f["Timeout"] for f in callers)


@broken_by(
    lambdas_own_group=drop("TickFunction.LoggingConfig"),
    anothers_group=put("DrainFunction.LoggingConfig.LogGroup", {"Ref": "TickLogs"}),
    kept_for_ever=drop("ProbeLogs.RetentionInDays"),
)
def test_every_function_may_write_to_its_log_and_the_log_expires_when_the_user_says(template):
    stack = deployed(template, PARAMETERS | {"LogRetentionDays": 3})
    for name, function in functions(stack).items():
        assert "LoggingConfig" in function, name
        group = name_in(function["LoggingConfig"]["LogGroup"])
        assert stack.properties(group, "RetentionInDays") == {"RetentionInDays": 3}, name
        role = statements_of(stack, role_of(stack, name))
        for action in ("logs:CreateLogStream", "logs:PutLogEvents"):
            assert allows(role, Request(action, stack.values[f"{group}.Arn"])), name


@broken_by(
    no_spot_notices=drop("TickFunction.Events.SpotNotices"),
    starting_tasks=put(
        "TickFunction.Events.OwnedTaskStops.Properties.Pattern.detail.desiredStatus", ["RUNNING"]
    ),
    anyones_tasks=drop("TickFunction.Events.ServiceTaskStops.Properties.Pattern.detail.group"),
)
def test_the_rules_send_the_notices_that_the_tick_reads_and_no_starting_task(template):
    patterns = [each["Pattern"] for each in events(functions(template)["TickFunction"], "EventBridgeRule")]
    assert {kind for each in patterns for kind in each["detail-type"]} >= {
        *SPOT_EVENTS,
        RESERVATION_EVENT,
        TASK_EVENT,
    }
    tasks = [each["detail"] for each in patterns if TASK_EVENT in each["detail-type"]]
    assert all(each["desiredStatus"] == ["STOPPED"] and {"group", "startedBy"} & set(each) for each in tasks)


@broken_by(a_lost_step=drop(f"{DRAIN}.States.NextStep.Choices.0"))
def test_the_state_machine_has_a_state_for_every_step(template):
    states = drain_definition(template)["States"]
    choices = {each["StringEquals"]: each["Next"] for each in states["NextStep"]["Choices"]}
    assert choices == {step.value: step.value.title() for step in Step}


@broken_by(
    a_slower_step=put("DrainFunction.Timeout", 900), a_shorter_life=put(f"{DRAIN}.TimeoutSeconds", 3600)
)
def test_the_state_machine_outlasts_each_step_and_the_longest_drain_that_a_fleet_may_ask_for(template):
    definition = drain_definition(template)
    steps = [each["TimeoutSeconds"] for each in definition["States"].values() if each["Type"] == "Task"]
    assert min(steps) > functions(template)["DrainFunction"]["Timeout"]
    limits = (each for name in ("timeout", "grace_period") for each in DrainRules.model_fields[name].metadata)
    assert definition["TimeoutSeconds"] > sum(getattr(each, "le", 0) for each in limits) > 0


@broken_by(another_python=put("ProbeFunction.Runtime", "python3.9"))
def test_every_function_runs_on_a_python_that_its_layers_are_built_for(template):
    layers = properties(template, "AWS::Serverless::LayerVersion")
    for name, function in functions(template).items():
        for layer in function["Layers"]:
            assert function["Runtime"] in layers[name_in(layer)]["CompatibleRuntimes"], name


@broken_by(
    a_role=drop("FleetRole.PermissionsBoundary"),
    the_state_machines=drop("DrainStateMachine.PermissionsBoundary"),
    the_schedules=drop("DispatchFunction.Events.EveryMinute.Properties.PermissionsBoundary"),
)
def test_every_role_has_the_boundary_including_those_that_sam_writes(template):
    boundary = "arn:aws:iam::123456789012:policy/boundary"
    stack = deployed(template, PARAMETERS | {"PermissionsBoundaryArn": boundary})
    makers = [
        *properties(stack, "AWS::IAM::Role").values(),
        *properties(stack, "AWS::Serverless::StateMachine").values(),
        *(each for function in functions(stack).values() for each in events(function, "ScheduleV2")),
    ]
    assert {stack.evaluate(each.get("PermissionsBoundary")) for each in makers} == {boundary}


@broken_by(another_version=put("/Outputs.Version.Value", "0.1.0"))
def test_the_package_the_code_and_the_stack_give_one_version(template):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == VERSION == template.document["Outputs"]["Version"]["Value"]


def test_the_layer_holds_the_versions_that_are_tested():
    tested = {line.split()[0] for line in (ROOT / ".ci/requirements.txt").read_text().splitlines() if line}
    lines = (ROOT / "layers/core/requirements.txt").read_text().splitlines()
    assert {line.split()[0] for line in lines if line and not line.startswith("#")} <= tested


@broken_by(a_lost_output=drop("/Outputs.AgentPolicyArn"))
def test_every_output_that_the_docs_send_users_to_exists(template):
    pages = " ".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    named = {*re.findall(r"output\s`([A-Z]\w+)`", pages), *re.findall(r"`([A-Z]\w+)`\soutput", pages)}
    assert named <= template.document["Outputs"].keys()
