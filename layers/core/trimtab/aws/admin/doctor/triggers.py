"""Checks of what starts a tick: the schedule, and whatever wakes the fleet from zero."""

from collections.abc import Iterator

from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.model.config.units import format_duration
from trimtab.model.facts import TickFailed
from trimtab.model.observation import UNREAD

LATE_S = 180


def check_wake(subject: Subject) -> Verdict:
    fleet = subject.fleet
    if fleet.replicas.min > 0:
        return Verdict("ok", "the fleet never goes to zero")
    if ways := list(_ways_to_wake(subject)):
        return Verdict("ok", f"it wakes on {', '.join(ways)}")
    fix = f"create an alarm named trimtab:{fleet.name}, or add alb_503 to zero.wake_on, or mend the outside signal"
    others = ["`trimtab wake`"] * ("command" in fleet.zero.wake_on) + ["a schedule"] * bool(fleet.schedules)
    if others:
        return Verdict("warn", f"no request wakes it, only {' or '.join(others)}", fix)
    return Verdict("fail", "nothing that should wake it from zero is there", fix)


def _ways_to_wake(subject: Subject) -> Iterator[str]:
    fleet, clients = subject.fleet, subject.clients
    totals = subject.records[0].observation.totals if subject.records else {}
    for signal in fleet.signals:
        if signal.demand or (signal.can_wake and totals.get(signal.source.key, UNREAD).value is not None):
            yield "demand" if signal.demand else signal.source.key
    if fleet.wake_metric:
        groups = clients.elbv2.describe_target_groups(TargetGroupArns=fleet.target_groups[:1])["TargetGroups"]
        if any("/app/" in arn for arn in groups[0].get("LoadBalancerArns", ())):
            yield "the load balancer's 503s"
    if "alarm" in fleet.zero.wake_on:
        pages = clients.cloudwatch.get_paginator("describe_alarms").paginate(
            AlarmNamePrefix=f"trimtab:{fleet.name}", AlarmTypes=["MetricAlarm", "CompositeAlarm"]
        )
        names = pages.search("[MetricAlarms, CompositeAlarms][].AlarmName")
        yield from (f"alarm {name}" for name in names if name and name.split(":")[1] == fleet.name)


def check_schedule(subject: Subject) -> Verdict:
    last = next((record.observation.now for record in subject.records if record.trigger == "schedule"), None)
    if last is not None and subject.now - last <= LATE_S:
        return Verdict("ok", f"a scheduled tick ran {format_duration(round(subject.now - last))} ago")
    failures = [fact for fact in subject.snapshot.facts.values() if isinstance(fact, TickFailed)]
    if failures:
        message = max(failures, key=lambda fact: fact.at).message
        return Verdict(
            "fail", f"ticks fail: {message}", f"mend that, then run `trimtab tick {subject.fleet.name}`"
        )
    if last is None and subject.now - subject.snapshot.spec.applied_at <= LATE_S:
        return Verdict("unchecked", "no scheduled tick yet, which can take two minutes", "repeat this then")
    return Verdict(
        "fail",
        f"no scheduled tick has run in the last {format_duration(LATE_S)}",
        "enable the stack's EventBridge schedule and its queue's trigger, and read the dispatch function's log",
    )
