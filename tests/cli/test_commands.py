"""The commands that talk to a stack, against moto and the real tick handler."""

import json
from dataclasses import replace

import pytest

from tests.cli.driving import break_the_tick, rewrite_state, run
from tests.contract.backends import record, spec
from trimtab import wiring
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.observation import Group, Listing, Observation
from trimtab.model.replica import Drain, Replica
from trimtab.model.state import Helm, Setback, State


def test_a_fleet_is_applied_edited_and_shown(file):
    assert "must allow TCP 8000 from sg-0probe" in run("apply", file).stdout
    assert "unchanged, revision 1" in run("apply", file).stdout
    file.write_text(file.read_text().replace("target: 25", "target: 30"))
    assert "signals[0].target: 25 -> 30" in run("apply", file).stdout
    assert "target 2" in run("tick", file).stdout
    ticked = json.loads(run("tick", "chat", "--json").stdout)
    (status,) = json.loads(run("status", "--json").stdout)["fleets"]
    assert [status[key] for key in ("target", "min", "max", "revision")] == [2, 2, 5, 2]
    assert status["reason"] == ticked["summary"] != ""


def test_a_rejected_file_changes_nothing_and_names_its_line(file, store):
    file.write_text(file.read_text() + "drain: {timeout: 1h}\n")
    result = run("apply", file, "--json", exits=2)
    assert "chat.yaml:6: drain.timeout: 1h is longer" in result.stderr
    assert (result.stdout, dict(store.fleets())) == ("", {})


def test_a_failed_first_tick_does_not_fail_the_apply(aws, file):
    break_the_tick(aws)
    assert "the change is stored" in run("apply", file).stderr
    assert "none yet" in run("status", "chat").stdout
    assert "division by zero" in run("tick", "chat", exits=1).stderr


def test_status_shows_what_went_wrong_as_plain_text(file, store):
    run("apply", file)
    now = wiring.now()
    stuck = Replica(
        "i-1", Phase.DRAINING, now, cause="[bold]spare", drain=Drain(now, now, stop_error="denied")
    )
    gone = Replica("i-2", Phase.GONE, now, served=True, drain=Drain(now, now, cut=7))
    setback = Setback(Refusal.QUOTA, "", "VcpuLimitExceeded", "[/no]", now - 90, now, 3, 600, now + 600)
    rewrite_state(store, replicas=(stuck,), gone=(gone,), setbacks=(setback,))
    shown = run("status", file).stdout
    for words in (
        "[bold]spare",
        "stopped: denied",
        "7 requests",
        "3 launches refused since",
        "VcpuLimitExceeded: [/no]",
    ):
        assert words in shown


def test_status_names_the_zone_of_refusals_and_flags_a_replica_that_aws_lacks(aws, file, store):
    run("apply", file)
    now = wiring.now()
    setback = Setback(
        Refusal.CAPACITY, aws.subnets[0], "NoRoom", "none left", now - 90, now, 12, 60, now + 60
    )
    rewrite_state(store, replicas=(Replica("i-1", Phase.SERVING, now),), setbacks=(setback,))
    shown = run("status", "chat").stdout
    assert "12 launches refused in us-east-1a since" in shown
    assert "i-1: recorded as serving, but not listed by AWS" in shown
    assert 'trimtab_serving{fleet="chat"} 1.0' in run("metrics").stdout
    serving = {"name": "trimtab_serving", "labels": {"fleet": "chat"}, "value": 1}
    assert serving in json.loads(run("metrics", "--json").stdout)["samples"]
    assert "need --serve" in run("metrics", "--port", "1", exits=2).stderr


def test_replicas_lists_only_serving_endpoints(file, store):
    run("apply", file)
    assert "no serving replica" in run("replicas", "chat").stdout
    replicas = (
        Replica("i-1", Phase.SERVING, 0, "us-east-1a", "10.0.0.1"),
        Replica("i-2", Phase.SERVING, 0, "us-east-1b", "10.0.0.2", port=32768),
        *(Replica(phase, phase, 0, address="10.0.0.3") for phase in Phase if phase is not Phase.SERVING),
    )
    rewrite_state(store, replicas=replicas)
    listed = json.loads(run("replicas", file, "--json").stdout)["replicas"]
    assert [each["url"] for each in listed] == ["http://10.0.0.1:8000", "http://10.0.0.2:32768"]
    row = run("replicas", "chat").stdout.splitlines()[1]
    assert row.split() == ["i-1", "10.0.0.1", "8000", "us-east-1a", "http://10.0.0.1:8000", "default", "25"]
    rewrite_state(store, ticked_at=wiring.now() - 3600)
    assert "out of date" in run("replicas", "chat").stderr


def test_lost_records_are_an_error_and_not_an_empty_list(aws, file, store):
    run("apply", file)
    aws.client("dynamodb").delete_item(
        TableName=aws.table, Key={"pk": {"S": "fleet#chat"}, "sk": {"S": "state"}}
    )
    result = run("replicas", "chat", "--json", exits=1)
    assert (result.stdout, "keep your last list" in result.stderr) == ("", True)


def test_wake_brings_a_sleeping_fleet_up(file):
    text = file.read_text().replace("name: chat", "name: lazy").replace("min: 2", "min: 0")
    file.write_text(text + "zero: {idle: 10m, wake_on: [command]}\n")
    run("apply", file)
    assert "asleep; wakes on `trimtab wake`" in run("status", "lazy").stdout
    assert "awake, target 1" in run("wake", "lazy").stdout
    assert "may go to zero after 10m idle" in run("status", "lazy").stdout


def test_status_names_hung_replicas_and_drains_being_called_off(file, store):
    run("apply", file)
    now = wiring.now()
    hung = Replica("i-1", Phase.UNHEALTHY, now, flat_since=now - 300)
    returning = Replica("i-2", Phase.DRAINING, now, drain=Drain(now, now, recalled=True))
    rewrite_state(store, replicas=(hung, returning))
    shown = run("status", "chat").stdout
    assert "Hung       i-1: no progress on requests for 5m" in shown
    assert "the drain of i-2 is being called off" in shown


@pytest.fixture
def group(aws, store):
    """An Auto Scaling group that has lost its tag, with a member in standby and another writer."""
    break_the_tick(aws)
    now = wiring.now()
    store.put_spec(spec("web", compute={"asg": {"name": "gpus"}}))
    replicas = (
        Replica("i-1", Phase.SERVING, now),
        Replica("i-2", Phase.DRAINING, now, drain=Drain(now, now)),
    )
    state = State(now, replicas=replicas, helm=Helm(overwritten=((now - 90, 7), (now - 30, 9))))
    seen = Observation(now, Listing(group=Group(9, tagged=False, keeps_leavers=True)))
    assert store.commit("web", 1, state, replace(record(now), observation=seen))


@pytest.mark.usefixtures("group")
def test_status_says_that_a_group_is_untagged_and_has_another_writer():
    shown = run("status", "web").stdout
    assert "Auto Scaling group gpus lacks the tag trimtab:fleet=web" in shown
    assert "another writer set the count 2 times within an hour, last to 9" in shown
    assert json.loads(run("status", "web", "--json").stdout)["group"]["tagged"] is False


@pytest.mark.usefixtures("group")
def test_deleting_an_untagged_groups_fleet_says_why_it_cannot_drain_and_what_stays():
    assert "nothing drains until" in run("delete", "web", "--drain", "--wait", exits=1).stderr
    assert "is being deleted" in run("wake", "web", exits=1).stderr
    result = run("delete", "web", "--keep-running")
    assert "gpus keeps its count" in result.stdout
    assert "i-2 was draining, so it may be out of routing and in standby" in result.stderr


def test_apply_and_delete_say_who_has_the_count_of_a_group(aws, file):
    aws.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName="gpus",
        MinSize=1,
        MaxSize=5,
        LaunchTemplate={"LaunchTemplateId": aws.launch_template},
        VPCZoneIdentifier=aws.subnets[0],
        Tags=[{"Key": "trimtab:fleet", "Value": "gpus"}],
    )
    file.write_text(
        "name: gpus\nreplicas: {max: 5}\nsignals: [{scrape: vllm, target: 25}]\ncompute: {asg: {name: gpus}}\n"
    )
    assert "Auto Scaling group gpus has the tag trimtab:fleet=gpus, trimtab sets" in run("apply", file).stdout
    assert "gpus itself stays" in run("delete", file, "--drain").stdout


def test_keep_running_names_the_replicas_that_are_out_of_routing(aws, file, store):
    run("apply", file)
    running = len(aws.instances())
    rewrite_state(store, replicas=(Replica("i-1", Phase.SERVING, 0), Replica("i-2", Phase.DRAINING, 0)))
    result = run("delete", "chat", "--keep-running", "--json")
    assert json.loads(result.stdout)["out_of_routing"] == ["i-2"]
    assert "i-2 was draining" in result.stderr
    assert store.load("chat") is None
    assert len(aws.instances()) == running > 0


def test_drain_retires_the_fleet_and_wait_returns_when_it_is_forgotten(aws, file, store, monkeypatch):
    break_the_tick(aws)
    run("apply", file)
    assert "draining every replica" in run("delete", file, "--drain").stdout
    assert store.load("chat").spec.retiring
    monkeypatch.setattr("trimtab.cli.letting_go.sleep", lambda _: store.remove("chat"))
    assert json.loads(run("delete", "chat", "--drain", "--wait", "--json").stdout)["outcome"] == "deleted"


@pytest.mark.parametrize(
    ("arguments", "status", "expected"),
    [
        ("delete chat", 2, "choose one"),
        ("delete chat --drain --keep-running", 2, "choose one"),
        ("delete chat --keep-running --wait", 2, "leave out --wait"),
        ("delete nope --drain", 2, "no fleet named nope"),
        ("wake nope", 2, "no fleet named nope"),
        ("replicas nope", 2, "no fleet named nope"),
        ("tick nope", 2, "no fleet named nope"),
        ("status nope", 2, "no fleet named nope"),
        ("status nope.yaml", 2, "neither a fleet's name nor a file"),
        ("status --stack nope", 1, "no stack named nope in us-east-1"),
        ("status --stack other", 1, "lacks the outputs TableName"),
        ("status --profile nope", 2, "list-profiles"),
        ("status --region us_east", 2, "is not a region"),
    ],
)
def test_a_wrong_argument_gets_one_line(store, arguments, status, expected):
    (line,) = run(*arguments.split(), exits=status).stderr.splitlines()
    assert expected in line


def test_a_missing_region_or_credentials_gets_one_line(store, monkeypatch):
    monkeypatch.setattr("boto3.Session.get_credentials", lambda _: None)
    assert "no AWS credentials" in run("status", exits=1).stderr
    for name in ("AWS_DEFAULT_REGION", "AWS_REGION"):
        monkeypatch.delenv(name, raising=False)
    assert "pass --region" in run("status", exits=2).stderr
