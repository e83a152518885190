"""Alerts and events, from the real tick handler to what it hands SNS and EventBridge."""

import json
from unittest.mock import patch

import pytest
from botocore.client import BaseClient

from tests.rights.policy import arn
from tests.rights.tour import touring
from trimtab.aws.runtime.announcing import Announcer, Message
from trimtab.aws.runtime.store import DynamoStore
from trimtab.control.alerts import follow
from trimtab.local.aws import STACK
from trimtab.local.shims.patching import around
from trimtab.ports import PortError


@pytest.fixture(scope="module")
def tour():
    with touring() as tour:
        yield tour


@pytest.fixture
def sent():
    calls = {"Publish": [], "PutEvents": []}

    def record(original, client, operation, params):
        answer = original(client, operation, params)
        calls.get(operation, []).append(params)
        return answer

    with around(BaseClient, "_make_api_call", record):
        yield calls


def start(tour, name, size=1, **settings):
    compute = {"ec2": {"launch_template": tour.aws.launch_template, "subnets": list(tour.aws.subnets)}}
    tour.apply(name, size, compute=compute, **settings)


def ticks(tour, name, count):
    for _ in range(count):
        tour.pass_time(60)
        tour.aws.functions.invoke(f"{STACK}-TickFunction", {"fleet": name})


def events(sent):
    return [(e["DetailType"], json.loads(e["Detail"])) for call in sent["PutEvents"] for e in call["Entries"]]


def test_a_trouble_is_announced_once_to_the_fleets_topic_and_so_is_its_end(tour, sent):
    topic = tour.aws.client("sns").create_topic(Name="team-chat")["TopicArn"]
    start(tour, "chat", alert_topic=topic)
    with patch.object(tour.aws.launches, "refusal", "InsufficientInstanceCapacity"):
        ticks(tour, "chat", 7)
    (alert,) = sent["Publish"]
    assert (alert["TopicArn"], alert["Subject"]) == (topic, "ALERT: chat, short (trimtab stack trimtab)")
    email = json.loads(alert["Message"])["email"]
    assert "InsufficientInstanceCapacity" in email
    assert email.endswith("Next, run: trimtab status chat --stack trimtab --region us-east-1")
    ticks(tour, "chat", 16)
    subjects = [each["Subject"].partition(" (")[0] for each in sent["Publish"] if "short" in each["Subject"]]
    assert subjects == ["ALERT: chat, short", "CLEARED: chat, short"]
    kinds = [kind for kind, detail in events(sent) if detail.get("trouble") == "short"]
    assert kinds == ["Fleet Trouble", "Fleet Recovered"]


def test_a_steady_fleet_sends_nothing_and_a_change_of_size_sends_one_event(tour, sent):
    start(tour, "calm")
    ticks(tour, "calm", 5)
    assert sent == {"Publish": [], "PutEvents": []}
    start(tour, "calm", 2)
    ticks(tour, "calm", 3)
    ((kind, detail),) = events(sent)
    assert (kind, detail["fleet"], detail["previous_target"], detail["target"]) == (
        "Fleet Scaled",
        "calm",
        1,
        2,
    )


def test_failing_ticks_are_announced_on_the_stacks_topic_if_the_fleets_is_gone(tour, sent):
    start(tour, "broken", alert_topic=arn("sns", "team-gone"))
    with patch.object(DynamoStore, "commit", side_effect=PortError("the table is throttled")):
        ticks(tour, "broken", 8)
    (alert,) = sent["Publish"]
    assert alert["TopicArn"].endswith("AlertTopic")
    assert "the table is throttled (sent here because" in json.loads(alert["Message"])["email"]


def test_an_alert_that_cannot_be_sent_fails_no_tick_and_is_sent_later(tour, sent):
    start(tour, "late")
    with patch.object(tour.aws.launches, "refusal", "InsufficientInstanceCapacity"):
        with patch.object(Announcer, "alert", side_effect=PortError("SNS is down")):
            for _ in range(6):
                tour.tick_until("late", lambda: True, every_s=60)
        ticks(tour, "late", 1)
    assert [each["Subject"][:18] for each in sent["Publish"]] == ["ALERT: late, short"]


def test_quoted_text_stays_text_in_slack(tour, sent):
    words = "``` <!channel> <http://x|y> *a* & \x1b[2J\u202e"
    topic = tour.aws.client("sns").create_topic(Name="team-text")["TopicArn"]
    Announcer(tour.ports.store.clients, STACK).alert(
        topic, Message("a_b_", "short", False, 0, "t", words, "why")
    )
    bodies = json.loads(sent["Publish"][0]["Message"])
    slack = json.loads(bodies["default"])
    assert (slack["version"], slack["source"]) == ("1.0", "custom")
    block = slack["content"]["description"]
    assert block.endswith("''' &lt;!channel&gt; &lt;http://x|y&gt; *a* &amp;  [2J```")
    assert block.count("`") == 6
    assert "<!channel>" in bodies["email"]


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [("1111000000", []), ("1111110000001", [(5, False), (11, True)]), ("1010101010101", [(6, False)])],
)
def test_a_trouble_must_last_and_one_that_flaps_is_announced_once(minutes, expected):
    troubles, found = {}, []
    for minute, holds in enumerate(minutes):
        troubles, alerts = follow(troubles, {"blind": holds == "1"}, 1000 + 60 * minute)
        found += [(minute, each.cleared) for each in alerts]
    assert found == expected


def test_events_go_out_once_while_sns_fails_and_the_alert_follows(tour, sent):
    start(tour, "apart")
    with patch.object(tour.aws.launches, "refusal", "InsufficientInstanceCapacity"):
        with patch.object(Announcer, "alert", side_effect=PortError("denied")):
            ticks(tour, "apart", 6)
            start(tour, "apart", 3)
            ticks(tour, "apart", 2)
        ticks(tour, "apart", 1)
    assert [kind for kind, detail in events(sent) if detail.get("trouble", "short") == "short"][-2:] == [
        "Fleet Trouble",
        "Fleet Scaled",
    ]
    assert [each["Subject"][:19] for each in sent["Publish"]] == ["ALERT: apart, short"]


def test_deleting_a_fleet_clears_its_alerts_and_leaves_no_record(tour, sent):
    start(tour, "gone")
    with patch.object(tour.aws.launches, "refusal", "InsufficientInstanceCapacity"):
        ticks(tour, "gone", 7)
        tour.delete_while_drains_die("gone")
    assert [each["Subject"].split(":")[0] for each in sent["Publish"]] == ["ALERT", "CLEARED"]
    assert "Fleet Recovered" in dict(events(sent))
    start(tour, "gone")
    assert not tour.ports.store.load("gone").troubles
