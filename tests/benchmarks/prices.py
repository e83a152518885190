"""What counted calls and bytes come to, at list prices in us-east-1 with no free tier."""

import json
import math
from collections import defaultdict
from functools import cache

from trimtab.local.template import Template

GB = 2**30
INVOCATION, ARM_GB_S = 0.20e-6, 0.0000133334
SQS_REQUEST, SCHEDULE_FIRING, TRANSITION = 0.40e-6, 1e-6, 25e-6
WRITE_UNIT, READ_UNIT, TABLE_GB_MONTH = 0.625e-6, 0.125e-6, 0.25 + 0.20  # with point-in-time recovery
LOG_GB = 0.50 + 0.03  # taken in, and kept for a month
SERIES_MONTH, ALARM_METRIC_MONTH, DASHBOARD_MONTH = 0.30, 0.10, 3.0
CROSS_ZONE_GB = 0.01 + 0.01  # both ends pay

ITEM_OVERHEAD_BYTES, LOG_EVENT_BYTES = 100, 26
PLATFORM_LOG_BYTES = 400  # Lambda's own START, END and REPORT lines
STATES_PER_STEP = 3  # a task, the wait and the choice

template = cache(Template.load)


def item_bytes(item):
    """A number counts as its digits, which is a little over what DynamoDB bills."""
    values = (value for typed in item.values() for value in typed.values())
    return sum(map(len, item)) + sum(len(v if isinstance(v, bytes) else v.encode()) for v in values)


def write_units(call):
    match call.api, call.request:
        case "dynamodb:TransactWriteItems", {"TransactItems": writes}:
            return sum(2 * math.ceil(item_bytes(each["Put"]["Item"]) / 1024) for each in writes)
        case "dynamodb:PutItem", {"Item": item}:
            return math.ceil(item_bytes(item) / 1024)
        case "dynamodb:BatchWriteItem", {"RequestItems": tables}:
            return sum(map(len, tables.values()))  # deletes of small facts
        case "dynamodb:UpdateItem" | "dynamodb:DeleteItem", _:
            return 1
    assert call.api == "dynamodb:Query" or not call.api.startswith("dynamodb:"), f"no price for {call.api}"
    return 0


def read_units(call):
    if call.api != "dynamodb:Query":
        return 0
    return max(1, math.ceil(sum(map(item_bytes, call.reply["Items"])) / 4096))


def kept_bytes(call):
    """What it adds to the decision log, which holds a month."""
    puts = [each["Put"] for each in call.request.get("TransactItems", ())] or [call.request]
    return sum(
        item_bytes(put["Item"]) + ITEM_OVERHEAD_BYTES for put in puts if "digest" in put.get("Item", ())
    )


def memory_gb(function):
    default = template().document["Globals"]["Function"]["MemorySize"]
    return template().properties(f"{function}Function", "MemorySize").get("MemorySize", default) / 1024


def usd(run, seconds):
    """By service, for one invocation and the probes that it calls. `seconds` is each function's run time."""
    functions = [run.function, *("Probe" for call in run.calls if call.api == "lambda:Invoke")]
    log_bytes = len(run.log.encode()) + LOG_EVENT_BYTES * run.log.count("\n")
    sends = sum(call.api.startswith("sqs:") for call in run.calls)
    return defaultdict(
        float,
        lambda_time=sum(ARM_GB_S * memory_gb(each) * seconds[each] for each in functions),
        lambda_requests=INVOCATION * len(functions),
        sqs=SQS_REQUEST * (sends + 2 * (run.function == "Tick")),  # a slot is received, then deleted
        dynamodb_writes=WRITE_UNIT * sum(map(write_units, run.calls)),
        dynamodb_reads=READ_UNIT * sum(map(read_units, run.calls)),
        dynamodb_storage=TABLE_GB_MONTH * sum(map(kept_bytes, run.calls)) / GB,
        step_functions=TRANSITION * STATES_PER_STEP * (run.function == "Drain"),
        logs=LOG_GB * (log_bytes + PLATFORM_LOG_BYTES * len(functions)) / GB,
    )


def series(runs):
    """The distinct CloudWatch series in their logs."""
    lines = (json.loads(line) for run in runs for line in run.log.splitlines() if '"_aws"' in line)
    return {
        (metric["Name"], *(line[name] for name in names))
        for line in lines
        for directive in line["_aws"]["CloudWatchMetrics"]
        for names in directive["Dimensions"]
        for metric in directive["Metrics"]
    }


def alarm_metrics():
    """An alarm on an expression is billed for each metric in it."""
    alarms = template().resources("AWS::CloudWatch::Alarm")
    queries = (template().document["Resources"][name]["Properties"].get("Metrics") for name in alarms)
    return sum(sum("MetricStat" in query for query in each) if each else 1 for each in queries)
