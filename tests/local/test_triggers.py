import json
from datetime import datetime

from tests.local.driving import eventually
from trimtab.local.background import Background
from trimtab.local.triggers import fire_schedule, follow_rule, pump_queue


def test_the_schedule_fires_each_minute_with_its_time(aws):
    times = []
    aws.functions.add("note", lambda event, _: times.append(datetime.fromisoformat(event["at"]).timestamp()))
    event = {"ScheduleExpression": "rate(1 minute)", "Input": '{"at": "<aws.scheduler.scheduled-time>"}'}
    with Background() as background:
        background.start(fire_schedule(aws, "note", event))
        eventually(lambda: len(times) >= 3)
    assert [at - times[0] for at in times[:3]] == [0, 60, 120]


def test_a_failed_message_is_retried_and_then_goes_to_the_dead_letters(aws):
    sqs, seen, arn = aws.client("sqs"), [], "arn:aws:sqs:us-east-1:123456789012:"

    def handler(event, _):
        (record,) = event["Records"]
        seen.append(record["body"])
        return {"batchItemFailures": [{"itemIdentifier": record["messageId"]}] * (record["body"] == "bad")}

    aws.functions.add("work", handler)
    dead = sqs.create_queue(QueueName="dead")["QueueUrl"]
    redrive = json.dumps({"deadLetterTargetArn": f"{arn}dead", "maxReceiveCount": 2})
    attributes = {"RedrivePolicy": redrive, "VisibilityTimeout": "300"}
    url = sqs.create_queue(QueueName="work", Attributes=attributes)["QueueUrl"]
    for body in ("good", "bad"):
        sqs.send_message(QueueUrl=url, MessageBody=body)
    with Background() as background:
        background.start(pump_queue(aws, "work", {"Queue": f"{arn}work", "BatchSize": 1}))
        letters = eventually(lambda: sqs.receive_message(QueueUrl=dead).get("Messages"))
    assert [letter["Body"] for letter in letters] == ["bad"]
    assert sorted(seen) == ["bad", "bad", "good"]


def test_a_rule_delivers_only_what_its_pattern_matches(aws):
    seen = []
    aws.functions.add("note", lambda event, _: seen.append(event["detail"]["alarmName"]))
    pattern = {"detail": {"alarmName": [{"prefix": "trimtab:"}], "state": {"value": ["ALARM"]}}}

    def raise_alarm():
        aws.bus.alarm("other")
        aws.bus.alarm("trimtab:calm", "OK")
        aws.bus.rebalance_advice("i-0123456789abcdef0")
        aws.bus.alarm("trimtab:chat")
        return len(seen) >= 3

    with Background() as background:
        background.start(follow_rule(aws, "note", {"Pattern": pattern}))
        eventually(raise_alarm)
    assert set(seen) == {"trimtab:chat"}
