"""AWS's own words on why a machine ended, or why a group is short, reach the listing."""

from datetime import UTC, datetime

import pytest

from tests.contract.rigs import rig_for
from trimtab.aws.clients import Clients
from trimtab.aws.compute.reasons import LONGEST_REASON, launch_failure, service_failure, task_reason
from trimtab.model.machine import Steering

NOW = 1_800_000_000
UNPLACED = "(service chat) was unable to place a task because no container instance met its requirements."
STEADY = "(service chat) has reached a steady state."


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC)


@pytest.mark.parametrize(
    ("kind", "shim", "setting", "words"),
    [
        ("asg", "launches", {"refusal": "VcpuLimitExceeded"}, "VcpuLimitExceeded"),
        ("ecs_service", "ecs", {"room": 0}, "unable to place a task. Reason: RESOURCE:GPU"),
    ],
)
def test_a_group_says_why_it_is_short_until_it_has_grown(
    aws, clients, monkeypatch, kind, shim, setting, words
):
    rig = rig_for(kind, aws, clients, members=1)
    monkeypatch.setattr(getattr(aws, shim), *setting.popitem())
    rig.compute.steer(Steering(2, tuple(rig.members())))
    assert words in rig.listing().group.problem
    monkeypatch.undo()
    assert (len(rig.members()), rig.listing().group.problem) == (2, "")


def test_a_full_group_is_not_asked_for_its_activities(aws):
    clients, calls = Clients(aws.session), []
    rig = rig_for("asg", aws, clients, members=1)
    clients.autoscaling.meta.events.register("before-call", lambda model, **_: calls.append(model.name))
    rig.listing()
    assert calls == ["DescribeAutoScalingGroups"]


@pytest.mark.parametrize("kind", ["ec2", "asg"])
def test_an_instance_that_spot_took_back_says_so(aws, clients, kind):
    rig = rig_for(kind, aws, clients, members=1)
    (name,) = [rig.launch(1)[0].id] if kind == "ec2" else rig.members()
    assert rig.compute.find(name).reason == ""
    aws.spot.deadlines[name] = 0
    aws.spot.step()
    assert rig.compute.find(name).reason.startswith("Server.SpotInstanceTermination")


@pytest.mark.parametrize("kind", ["ecs_tasks", "ecs_service"])
def test_a_task_that_crashed_gives_its_containers_exit_code_and_reason(aws, clients, kind):
    rig = rig_for(kind, aws, clients, members=1)
    (name,) = [rig.launch(1)[0].id] if kind == "ecs_tasks" else rig.members()
    aws.ecs.crash(aws.ecs.tasks[name], 137, "OutOfMemoryError")
    expected = "Essential container in task exited; container server: exit code 137, OutOfMemoryError"
    assert rig.compute.find(name).reason == expected


def test_a_long_reason_is_cut():
    assert len(task_reason({"stoppedReason": "no " * 1000})) == LONGEST_REASON


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([("Launching", "InProgress", 5), ("Launching", "Cancelled", 60)], "Cancelled"),
        ([("Terminating", "Successful", 5), ("Launching", "Failed", 60)], "Failed"),
        ([("Launching", "Successful", 5), ("Launching", "Failed", 60)], ""),
        ([("Terminating", "Failed", 5)], ""),
        ([("Launching", "Failed", 86400)], ""),
    ],
)
def test_only_a_recent_launch_that_failed_explains_a_short_group(history, expected):
    activities = [
        {"Description": what, "StatusCode": status, "StatusMessage": status, "StartTime": ago(age_s)}
        for what, status, age_s in history
    ]
    assert launch_failure(activities, NOW) == expected


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ({"(service chat) has started 1 tasks: (task a).": 5, UNPLACED: 60, STEADY: 90}, UNPLACED),
        ({UNPLACED: 5 * 3600}, UNPLACED),
        ({UNPLACED: 86400}, ""),
        ({STEADY: 5, UNPLACED: 60}, ""),
        ({"(service failed-jobs) has started 1 tasks: (task a).": 5}, ""),
        ({"(service chat) was unable to scale in due to (reason 1 tasks under protection)": 5}, ""),
    ],
)
def test_only_a_failure_since_the_last_steady_state_explains_a_short_service(history, expected):
    events = [{"message": message, "createdAt": ago(age_s)} for message, age_s in history.items()]
    assert service_failure({"events": events}, (), NOW) == expected


@pytest.mark.parametrize(("age_s", "expected"), [(30, "CannotPullContainerError"), (120, "")])
def test_a_task_that_failed_to_start_explains_a_service_with_no_event_about_it(age_s, expected):
    task = {
        "stopCode": "TaskFailedToStart",
        "stoppedReason": "CannotPullContainerError",
        "stoppedAt": ago(age_s),
    }
    assert service_failure({"events": [{"message": STEADY, "createdAt": ago(60)}]}, [task], NOW) == expected
