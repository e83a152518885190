"""Starts ministack, mended in the places where it differs from AWS in a way that these tests would meet."""

import json
import time
from threading import Thread

from ministack.app import main
from ministack.core import iam_actions, lambda_runtime
from ministack.services import scheduler
from ministack.services.cloudformation import provisioners

_record = provisioners._cw_metric_alarm_record
_action = iam_actions.extract_iam_action
_context = iam_actions.request_tag_context
_kill = lambda_runtime.kill_workers
_SCHEDULE = "AWS::Scheduler::Schedule"
_schedules = provisioners._RESOURCE_HANDLERS[_SCHEDULE]


def record_without_math(name, properties):
    """A metric math alarm is kept as an alarm on a metric never sent."""
    if properties.get("Metrics"):
        properties = properties | {"Metrics": None, "Namespace": "unevaluated", "MetricName": name}
    return _record(name, properties)


def action_as_iam_names_it(*request):
    """IAM has no sqs:SendMessageBatch. The call needs sqs:SendMessage."""
    action = _action(*request)
    return "sqs:SendMessage" if action == "sqs:SendMessageBatch" else action


def context_with_event_sources(service, action, body, parameters):
    """AWS gives a policy's conditions the source of the events that are published."""
    context = _context(service, action, body, parameters)
    if action == "events:PutEvents":
        (source,) = {entry["Source"] for entry in json.loads(body)["Entries"]}
        context = context | {"events:source": source}
    return context


def create_unless_taken(logical_id, properties, stack):
    """Scheduler refuses a name that is in use, and ministack's CloudFormation overlooks the refusal."""
    if (name := properties.get("Name")) and f"default/{name}" in scheduler._schedules:
        raise ValueError(f"Schedule {name} already exists")
    return _schedules["create"](logical_id, properties, stack)


def replace_if_renamed(physical_id, old, new, stack, logical_id):
    """A schedule's name cannot be updated, so CloudFormation makes a new schedule and then deletes the old one."""
    if old.get("Name") == new.get("Name"):
        return _schedules["update"](physical_id, old, new, stack)
    made = create_unless_taken(logical_id, new, stack)
    provisioners._delete_predecessor(_schedules["delete"], physical_id, old)
    return made


def kill_when_idle(workers):
    """When a function is updated, Lambda lets the invocations that are under way finish."""

    def afterwards(worker):
        give_up_at = time.monotonic() + 120
        while worker.in_use and time.monotonic() < give_up_at:
            time.sleep(0.1)
        _kill([worker])

    busy = [each for each in workers if each.in_use]
    for worker in busy:
        Thread(target=afterwards, args=(worker,), daemon=True).start()
    _kill([each for each in workers if each not in busy])


if __name__ == "__main__":
    provisioners._cw_metric_alarm_record = record_without_math
    iam_actions.extract_iam_action = action_as_iam_names_it
    iam_actions.request_tag_context = context_with_event_sources
    provisioners._RESOURCE_HANDLERS[_SCHEDULE] = _schedules | {
        "create": create_unless_taken,
        "update": replace_if_renamed,
        "update_with_logical_id": True,
    }
    lambda_runtime.kill_workers = kill_when_idle
    main()
