"""Scheduled actions become schedules, and a takeover names those that a fleet does not keep."""

from datetime import UTC, datetime

import pytest

from tests.scenarios.story import fleet
from trimtab.aws.admin.discovery import Existing
from trimtab.aws.admin.scheduled_actions import as_schedules, of_group, of_service
from trimtab.cli.commands.init import _size
from trimtab.manage.adopting import uncovered

NOW = datetime(2027, 3, 24, tzinfo=UTC).timestamp()  # Europe's clocks change in the week that follows


def group(name, recurrence, **settings):
    return of_group({"ScheduledActionName": name, "Recurrence": recurrence, **settings}, NOW)


def service(name, schedule, least, **settings):
    bounds = {"ScalableTargetAction": {"MinCapacity": least}}
    return of_service({"ScheduledActionName": name, "Schedule": schedule, **bounds, **settings}, NOW)


def written(actions):
    lowest, schedules = as_schedules(actions)
    return lowest, [(each.min, " ".join(each.days), each.start, each.end) for each in schedules]


def lost(actions, least=1, schedules=()):
    the_fleet = fleet(replicas={"min": least, "max": 20}, schedules=[s.model_dump() for s in schedules])
    return list(uncovered(actions, the_fleet, NOW))


@pytest.mark.parametrize(
    "actions",
    [
        [group("up", "30 8 * * 1-5", MinSize=6), group("down", "0 20 * * *", MinSize=2)],
        [
            group("up", "30 8 * * MON-FRI", MinSize=2, DesiredCapacity=6),
            group("down", "0 20 * * 0-7", MinSize=2),
        ],
        [service("up", "cron(30 8 ? * 2-6 *)", 6), service("down", "cron(0 20 * * ? *)", 2)],
        [service("up", "cron(30 8 ? * Mon,tue,WED-FRI *)", 6), service("down", "cron(0 20/12 * * ? *)", 2)],
    ],
)
def test_office_hours_become_one_schedule_in_both_kinds_of_cron(actions):
    assert written(actions) == (2, [(6, "mon tue wed thu fri", "08:30", "20:00")])


def test_a_floor_that_runs_over_the_weekend_is_split_at_midnight_and_kept_in_its_time_zone():
    zone = {"TimeZone": "Europe/Berlin"}
    actions = [group("up", "0 18 * * 5", MinSize=9, **zone), group("down", "0 6 * * 1", MinSize=3, **zone)]
    days = [(9, "mon", "00:00", "06:00"), (9, "sat sun", "00:00", "24:00"), (9, "fri", "18:00", "24:00")]
    assert written(actions) == (3, days)
    schedules = as_schedules(actions)[1]
    assert lost(actions, 3, schedules) == []
    assert [text.split()[0] for text in lost(actions, 3, schedules[1:])] == ["up"]
    assert [text.split()[0] for text in lost(actions, 2, schedules)] == ["down"]


@pytest.mark.parametrize(
    "action",
    [
        group("monthly", "0 8 1 * *", MinSize=9),
        group("ending", "0 8 * * *", MinSize=9, EndTime=datetime(2027, 6, 1, tzinfo=UTC)),
        group("launch", None, DesiredCapacity=9, StartTime=datetime(2027, 6, 1, tzinfo=UTC)),
        group("next_year", "0 8 * * *", MinSize=9, StartTime=datetime(2028, 6, 1, tzinfo=UTC)),
        service("last_friday", "cron(0 8 ? * 6L *)", 9),
        service("this_year", "cron(0 8 * * ? 2027)", 9),
        service("hourly", "rate(1 hour)", 9),
        service("launch", "at(2027-06-01T08:00:00)", 9),
    ],
    ids=lambda action: action.name,
)
def test_an_action_that_is_not_weekly_makes_no_schedule_and_is_named(action):
    assert written([action]) == (None, [])
    (text,) = lost([action])
    assert text.startswith(f"{action.name} (")


def test_an_action_that_is_over_is_left_out():
    assert service("past", "at(2026-06-01T08:00:00)", 9) is None


def test_a_lower_maximum_is_named():
    (text,) = lost([group("night", "0 22 * * *", MaxSize=2)])
    assert "allows at most 2" in text


def test_a_desired_count_does_not_lower_the_minimum_in_force():
    actions = [
        group("up", "0 8 * * *", MinSize=6, TimeZone="Etc/UTC", StartTime=datetime(2027, 3, 25, tzinfo=UTC)),
        group("noon", "0 12 * * *", DesiredCapacity=2),
        group("down", "0 20 * * *", MinSize=1),
    ]
    assert written(actions) == (1, [(6, "mon tue wed thu fri sat sun", "08:00", "20:00")])


def test_actions_that_need_too_many_schedules_make_none():
    assert written(
        [group("up", "*/20 * * * *", MinSize=5), group("down", "10-50/20 * * * *", MinSize=1)]
    ) == (None, [])


@pytest.mark.parametrize(
    ("least", "actions"),
    [
        (1, [group("up", "0 8 * * 1-5", DesiredCapacity=10)]),
        (
            10,
            [
                group("up", "0 8 * * *", MinSize=10),
                group("down", "0 18 * * *", MinSize=1, EndTime=datetime(2030, 1, 1, tzinfo=UTC)),
            ],
        ),
    ],
)
def test_init_does_not_make_a_peak_the_minimum_of_the_whole_week(least, actions):
    found = Existing("chat", "asg", {}, bounds=(least, 12), actions=actions)
    first, *comments = _size(found)
    assert first.startswith("replicas: {min: 1, max: 12}")
    assert "No schedule stands for" in comments[0]
    assert "up (" in comments[0]
