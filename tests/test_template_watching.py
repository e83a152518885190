"""The alarms, the dashboard and the ReadOnly parameter."""

import json
import re
from collections import defaultdict
from fnmatch import fnmatchcase

import pytest

from trimtab.aws.runtime.telemetry import publish
from trimtab.control import published
from trimtab.control.vitals import COUNTERS, GAUGES, Sample
from trimtab.local.template import Template, substitute

TEMPLATE = Template.load()
RESOURCES = TEMPLATE.document["Resources"]
ALARMS = {name: RESOURCES[name]["Properties"] for name in TEMPLATE.resources("AWS::CloudWatch::Alarm")}
FROM_AWS = {
    *(("AWS/Lambda", name, "FunctionName") for name in ("Invocations", "Errors", "Throttles", "Duration")),
    ("AWS/SQS", "NumberOfMessagesSent", "QueueName"),
    ("AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName"),
}
READING = re.compile(r"\w+:(Describe|Get|List|Query)\w*|kms:Decrypt")
OWN_PLUMBING = re.compile(r"(logs|dynamodb|sqs):\w+|lambda:InvokeFunction")


@pytest.fixture
def emitted(capsys):
    """Each namespace, name and dimensions of the default set, when all that can go wrong has."""
    samples = [Sample(name, 1) for name in ("ticks", *GAUGES, *COUNTERS)]
    publish("prod", "chat", published.series(samples, "chat", full=False))
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    return FROM_AWS | {
        (each["Namespace"], metric["Name"], *sorted(each["Dimensions"][0]))
        for line in lines
        for each in line["_aws"]["CloudWatchMetrics"]
        for metric in each["Metrics"]
    }


@pytest.mark.parametrize("name", ALARMS)
def test_an_alarm_watches_series_that_are_sent_and_tells_the_topic(name, emitted):
    alarm = ALARMS[name]
    queries = [each["MetricStat"]["Metric"] for each in alarm.get("Metrics", []) if "MetricStat" in each]
    for metric in queries or [alarm]:
        dimensions = {each["Name"]: each["Value"] for each in metric["Dimensions"]}
        assert (metric["Namespace"], metric["MetricName"], *sorted(dimensions)) in emitted
        assert metric["Namespace"] != "trimtab" or dimensions["stack"] == {"Ref": "AWS::StackName"}
    assert alarm["AlarmActions"] == [{"Ref": "AlarmTopic"}]
    assert alarm["TreatMissingData"] == ("breaching" if name == "NoTicksAlarm" else "notBreaching")


@pytest.mark.parametrize(
    ("sums", "fires"),
    [
        pytest.param({"runs": 5, "queued": 20, "ticks": 20}, False, id="healthy"),
        pytest.param({"runs": 5}, False, id="no fleets"),
        pytest.param({"runs": 5, "queued": 20}, True, id="queued and never run"),
        pytest.param({"runs": 5, "errors": 5}, True, id="dispatch fails"),
        pytest.param({}, True, id="schedule is off"),
    ],
)
def test_silence_is_an_alarm_unless_there_is_nothing_to_tick(sums, fires):
    formula, *queries = ALARMS["NoTicksAlarm"]["Metrics"]
    names = {each["Id"]: sums.get(each["Id"]) for each in queries}
    names |= {"IF": lambda test, yes, no: yes if test else no, "FILL": lambda value, gap: value or gap}
    assert eval(formula["Expression"].replace(" AND ", " and ").replace(" OR ", " or "), names) == fires


def test_the_dashboard_graphs_series_that_are_sent(emitted):
    body = substitute(RESOURCES["Dashboard"]["Properties"]["DashboardBody"]["Fn::Sub"], defaultdict(str))
    rows = [row for widget in json.loads(body)["widgets"] for row in widget["properties"]["metrics"]]
    graphed = {tuple(row[:3]) for row in rows if len(row) > 1}
    for (search,) in (row for row in rows if len(row) == 1):
        schema, metric = re.search(r'\{(.*)\}.*MetricName="(\w+)"', search["expression"]).groups()
        namespace, *dimensions = schema.split(",")
        graphed.add((namespace, metric, *sorted(dimensions)))
    assert graphed <= emitted
    assert graphed >= {each for each in emitted if each[0] == "trimtab"}


def statements(node, parameters):
    match node:
        case {"Fn::If": [condition, yes, no]}:
            chosen = yes if Template(TEMPLATE.document, parameters).holds(condition) else no
            yield from statements(chosen, parameters)
        case {"Effect": _}:
            yield node
        case {"Ref": name} if RESOURCES.get(name, {}).get("Type") == "AWS::IAM::ManagedPolicy":
            yield from statements(RESOURCES[name], parameters)
        case dict():
            yield from statements(
                [node[key] for key in node if key != "AssumeRolePolicyDocument"], parameters
            )
        case list():
            for each in node:
                yield from statements(each, parameters)


def rights(resource, read_only):
    """What its code may do, with every optional right switched on."""
    found = list(statements(RESOURCES[resource], defaultdict(lambda: "arn", ReadOnly=read_only)))

    def listed(value):
        return value if isinstance(value, list) else [value]

    def covers(statement, action):
        patterns = listed(statement.get("Action") or statement["NotAction"])
        return any(fnmatchcase(action, each) for each in patterns) == ("Action" in statement)

    allowed = {action for each in found if each["Effect"] == "Allow" for action in listed(each["Action"])}
    denials = [each for each in found if each["Effect"] == "Deny"]
    return {action for action in allowed if not any(covers(each, action) for each in denials)}


@pytest.mark.parametrize(
    "holder", [*TEMPLATE.resources("AWS::IAM::Role"), "DrainStateMachine", "AgentPolicy"]
)
def test_read_only_leaves_no_right_to_change_compute_or_routing(holder):
    left = rights(holder, "true")
    assert left
    assert {
        each for each in left if not READING.fullmatch(each) and not OWN_PLUMBING.fullmatch(each)
    } == set()


def test_read_only_is_off_by_default_and_keeps_what_a_shadow_tick_needs():
    usual = rights("TickRole", TEMPLATE.values["ReadOnly"])
    assert {"ec2:RunInstances", "ecs:UpdateService", "elasticloadbalancing:DeregisterTargets"} <= usual
    needed = {each for each in usual if READING.fullmatch(each) or OWN_PLUMBING.fullmatch(each)}
    only_for_changes = {"kms:DescribeKey", "ssm:GetParameters"}
    assert all(
        each in only_for_changes or each.startswith("route53:")
        for each in needed - rights("TickRole", "true")
    )


def test_read_only_denies_nothing_to_the_users_own_roles():
    found = statements(RESOURCES["AgentPolicy"], defaultdict(str, ReadOnly="true"))
    assert {each["Effect"] for each in found} == {"Allow"}
