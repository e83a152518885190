"""The alarms and the dashboard, against the series that the code publishes."""

import io
import json
import re
from collections import defaultdict
from contextlib import redirect_stdout

from tests.stack.template.mutations import broken_by, drop, properties, put
from trimtab.aws.runtime.telemetry import publish
from trimtab.control import published
from trimtab.control.vitals import COUNTERS, GAUGES, Sample
from trimtab.local.template import substitute

FROM_AWS = {
    *(("AWS/Lambda", name, "FunctionName") for name in ("Invocations", "Errors", "Throttles", "Duration")),
    ("AWS/SQS", "NumberOfMessagesSent", "QueueName"),
    ("AWS/SQS", "ApproximateNumberOfMessagesVisible", "QueueName"),
}


def emitted():
    """Each namespace, name and dimensions of the default set, when all that can go wrong has."""
    samples = [Sample(name, 1) for name in ("ticks", *GAUGES, *COUNTERS)]
    with redirect_stdout(io.StringIO()) as log:
        publish("prod", "chat", published.series(samples, "chat", full=False))
    return FROM_AWS | {
        (each["Namespace"], metric["Name"], *sorted(each["Dimensions"][0]))
        for line in map(json.loads, log.getvalue().splitlines())
        for each in line["_aws"]["CloudWatchMetrics"]
        for metric in each["Metrics"]
    }


def alarms(template):
    found = properties(template, "AWS::CloudWatch::Alarm")
    assert found
    return found


def metrics_of(alarm):
    return [each["MetricStat"]["Metric"] for each in alarm.get("Metrics", []) if "MetricStat" in each] or [
        alarm
    ]


def regraph(old, new):
    def change(document):
        body = document["Resources"]["Dashboard"]["Properties"]["DashboardBody"]
        body["Fn::Sub"] = body["Fn::Sub"].replace(old, new)

    return change


@broken_by(
    a_misspelt_name=put("BlindAlarm.MetricName", "Blinded"),
    a_misspelt_query=put("NoTicksAlarm.Metrics.1.MetricStat.Metric.MetricName", "Tick"),
    another_dimension=put("BlindAlarm.Dimensions.0.Name", "fleet"),
    another_stack=put("BlindAlarm.Dimensions.0.Value", "trimtab"),
)
def test_every_alarm_watches_series_that_this_stack_sends(template):
    sent = emitted()
    for name, alarm in alarms(template).items():
        for metric in metrics_of(alarm):
            dimensions = {each["Name"]: each["Value"] for each in metric["Dimensions"]}
            assert (metric["Namespace"], metric["MetricName"], *sorted(dimensions)) in sent, name
            assert metric["Namespace"] != "trimtab" or dimensions["stack"] == {"Ref": "AWS::StackName"}, name


@broken_by(a_mute_alarm=drop("HeldAtMaxAlarm.AlarmActions"), a_hidden_topic=drop("/Outputs.AlarmTopicArn"))
def test_every_alarm_tells_a_topic_that_the_outputs_name(template):
    outputs = [each["Value"] for each in template.document["Outputs"].values()]
    topics = [topic for name in template.resources("AWS::SNS::Topic") if (topic := {"Ref": name}) in outputs]
    for name, alarm in alarms(template).items():
        assert any(each in topics for each in alarm.get("AlarmActions", ())), name


@broken_by(
    silence_is_health=put("NoTicksAlarm.TreatMissingData", "notBreaching"),
    a_trouble_never_ends=drop("BlindAlarm.TreatMissingData"),
)
def test_missing_data_is_health_except_to_the_alarm_that_counts_ticks(template):
    for name, alarm in alarms(template).items():
        counts_ticks = any(each["MetricName"] == "Ticks" for each in metrics_of(alarm))
        assert alarm.get("TreatMissingData") == ("breaching" if counts_ticks else "notBreaching"), name


@broken_by(
    a_second_wait=put("ShortAlarm.EvaluationPeriods", 2),
    only_every_fleet_at_once=put("ShortAlarm.Statistic", "Minimum"),
    only_a_large_gap=put("ShortAlarm.Threshold", 1),
)
def test_the_first_report_of_a_shortfall_raises_the_alarm(template):
    alarm = alarms(template)["ShortAlarm"]
    assert (alarm["MetricName"], alarm["Statistic"], alarm["Threshold"]) == ("Short", "Maximum", 0)
    assert alarm["EvaluationPeriods"] == 1
    assert alarm["Period"] <= 300


@broken_by(
    any_silence=put("NoTicksAlarm.Metrics.0.Expression", "IF(FILL(ticks, 0) == 0, 1, 0)"),
    only_a_backlog=put("NoTicksAlarm.Metrics.0.Expression", "IF(FILL(ticks, 0) < FILL(queued, 0), 1, 0)"),
)
def test_silence_is_an_alarm_unless_there_is_nothing_to_tick(template):
    formula, *queries = alarms(template)["NoTicksAlarm"]["Metrics"]

    def fires(**sums):
        names = {each["Id"]: sums.get(each["Id"]) for each in queries}
        names |= {"IF": lambda test, yes, no: yes if test else no, "FILL": lambda value, gap: value or gap}
        return eval(formula["Expression"].replace(" AND ", " and ").replace(" OR ", " or "), names)

    assert not fires(runs=5, queued=20, ticks=20), "the stack is healthy"
    assert not fires(runs=5), "there are no fleets"
    assert fires(runs=5, queued=20), "ticks are queued and never run"
    assert fires(runs=5, errors=5), "the dispatch fails"
    assert fires(), "the schedule is off"


@broken_by(
    an_unsent_series=regraph('"Throttles"', '"Throttled"'), a_lost_series=regraph('"Blind"', '"Failing"')
)
def test_the_dashboard_graphs_every_series_that_is_sent_and_no_other(template):
    (dashboard,) = properties(template, "AWS::CloudWatch::Dashboard").values()
    body = substitute(dashboard["DashboardBody"]["Fn::Sub"], defaultdict(str))
    rows = [row for widget in json.loads(body)["widgets"] for row in widget["properties"]["metrics"]]
    graphed = {tuple(row[:3]) for row in rows if len(row) > 1}
    for (search,) in (row for row in rows if len(row) == 1):
        schema, metric = re.search(r'\{(.*)\}.*MetricName="(\w+)"', search["expression"]).groups()
        namespace, *dimensions = schema.split(",")
        graphed.add((namespace, metric, *sorted(dimensions)))
    sent = emitted()
    assert graphed <= sent
    assert graphed >= {each for each in sent if each[0] == "trimtab"}
