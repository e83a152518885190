"""The fleet function, called as CloudFormation and Terraform call it."""

import json
from dataclasses import replace
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from tests.rights.tour import touring
from tests.stack.as_code import fleet_text, stack_of
from trimtab.aws.runtime import stack as stacks
from trimtab.cli.main import main
from trimtab.local import workloads
from trimtab.local.aws import STACK
from trimtab.manage import applying
from trimtab.model.lifecycle import Phase
from trimtab.ports import PortError


@pytest.fixture(scope="module")
def toured():
    with touring() as tour:
        yield tour


@pytest.fixture
def tour(toured):
    yield toured
    for name in toured.ports.store.fleets():
        toured.ports.store.remove(name)
    if ids := [each.id for each in toured.aws.instances()]:
        toured.aws.client("ec2").terminate_instances(InstanceIds=ids)


@pytest.fixture
def stack(tour):
    with stack_of(tour) as stack:
        yield stack


def spec(tour, name="chat"):
    snapshot = tour.ports.store.load(name)
    return snapshot and snapshot.spec


def serving(tour):
    tour.tick_until("chat", lambda: tour.replicas("chat", Phase.SERVING))
    return [each.id for each in tour.aws.instances()]


def cli(*arguments, text=None):
    return CliRunner().invoke(main, [*arguments, "--stack", STACK], input=text)


def test_a_stack_creates_updates_and_drains_a_fleet(tour, stack):
    assert stack.create(fleet_text(tour))["Data"] == {"Name": "chat"}
    assert serving(tour)
    assert stack.update(fleet_text(tour, most=3)).ok
    assert spec(tour).fleet.replicas.max == 3
    assert stack.delete(fleet_text(tour, most=3)).ok
    assert (spec(tour), tour.aws.instances()) == (None, [])


def test_repeated_requests_change_nothing_more(tour, stack):
    create = stack.request("Create", fleet_text(tour))
    assert [stack.send(create).ok for _ in range(2)] == [True, True]
    assert spec(tour).revision == 1
    assert [stack.delete(fleet_text(tour)).ok for _ in range(2)] == [True, True]


@pytest.mark.parametrize(
    ("text", "properties", "reason"),
    [
        (
            "name: chat\nreplicas: {min: 3, max: 2}\nsignals: [{scrape: vllm, target: 5}]",
            {},
            "Fleet:2: replicas",
        ),
        ({"name": "chat"}, {}, "as one string"),
        (None, {"OnDelete": "retain"}, "write one of drain, keep-running, keep-scaling"),
        (None, {"KeepReplicas": "true"}, "there is no property KeepReplicas"),
        (
            "name: chat\n" + "".join(f"\u00e9{n}: 1\n" for n in range(99)),
            {},
            "the function's log has the rest",
        ),
    ],
)
def test_a_bad_resource_fails_with_our_message_and_its_delete_succeeds(tour, stack, text, properties, reason):
    assert reason in stack.create(text or fleet_text(tour), **properties)["Reason"]
    assert stack.delete(text or fleet_text(tour), **properties).ok
    assert spec(tour) is None


def test_an_unexpected_error_is_answered_too(tour, stack):
    with patch.object(applying, "resolve", side_effect=KeyError("Vpcs")):
        assert stack.create(fleet_text(tour))["Reason"] == "unexpected KeyError: 'Vpcs'"


def test_the_delete_after_a_failed_create_leaves_another_stacks_fleet(tour, stack):
    stack.create(fleet_text(tour))
    before = spec(tour)
    with stack_of(tour, "other") as other:
        assert "chat belongs to resource Fleet of stack app" in other.create(fleet_text(tour))["Reason"]
        other.physical["Fleet"] = "chat"
        assert other.delete(fleet_text(tour)).ok
    assert spec(tour) == before


def test_a_create_whose_answer_was_lost_is_still_deleted(tour, stack):
    stack.create(fleet_text(tour))
    stack.physical["Fleet"] = "app-Fleet-1A2B3C"
    assert stack.delete(fleet_text(tour)).ok
    assert spec(tour) is None


def test_the_delete_after_a_failed_create_leaves_the_fleet_of_a_retained_resource(tour, stack):
    stack.create(fleet_text(tour))
    before = spec(tour)
    assert not stack.create(fleet_text(tour, intervl="15s")).ok
    assert stack.delete(fleet_text(tour, intervl="15s")).ok
    assert spec(tour) == before


UNDOING = [None, "ROLLBACK_IN_PROGRESS", "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS"]


@pytest.mark.parametrize("status", UNDOING)
def test_an_existing_fleet_is_adopted_only_as_it_is_and_outlives_a_rollback(tour, stack, status):
    assert cli("apply", "-", text=fleet_text(tour)).exit_code == 0
    running = serving(tour)
    assert "differs from it in replicas.max" in stack.create(fleet_text(tour, most=9))["Reason"]
    assert stack.create(fleet_text(tour)).ok
    assert str(spec(tour).ownership) == "resource Fleet of stack app"
    stack.status = status
    assert stack.delete(fleet_text(tour)).ok
    assert (spec(tour).ownership, spec(tour).retiring, serving(tour)) == (None, False, running)


@pytest.mark.parametrize("status", ["DELETE_IN_PROGRESS", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS"])
def test_a_delete_that_is_meant_drains_an_adopted_fleet(tour, stack, status):
    cli("apply", "-", text=fleet_text(tour))
    serving(tour)
    stack.create(fleet_text(tour))
    stack.status = status
    assert stack.delete(fleet_text(tour)).ok
    assert (spec(tour), tour.aws.instances()) == (None, [])


@pytest.mark.parametrize("kind", ["group", "left running", "nothing"])
def test_a_rolled_back_create_leaves_just_what_ran_before(tour, stack, kind):
    text = fleet_text(tour)
    if kind == "group":
        text = fleet_text(tour, compute={"asg": {"name": workloads.auto_scaling_group(tour.aws)}})
    elif kind == "left running":
        cli("apply", "-", text=text)
        tour.ports.store.remove("chat")
    before = [each.id for each in tour.aws.instances()]
    stack.create(text)
    serving(tour)
    stack.status = "ROLLBACK_IN_PROGRESS"
    assert stack.delete(text).ok
    assert (spec(tour), [each.id for each in tour.aws.instances()]) == (None, before)
    assert bool(before) == (kind != "nothing")
    if kind == "group":
        tour.aws.client("autoscaling").delete_auto_scaling_group(
            AutoScalingGroupName="chat", ForceDelete=True
        )


def test_a_rollback_that_the_fleet_no_longer_allows_succeeds_and_says_so(tour, stack):
    stack.create(fleet_text(tour))
    stack.update(fleet_text(tour, most=5))
    cli("pin", "chat", "4")
    stack.status = "UPDATE_IN_PROGRESS"
    assert not stack.update(fleet_text(tour)).ok
    stack.status = "UPDATE_ROLLBACK_IN_PROGRESS"
    answer = stack.update(fleet_text(tour))
    assert (answer.ok, "keeps its newer settings" in answer["Reason"]) == (True, True)


@pytest.mark.parametrize(("goes", "stays"), [("Old", "New"), ("New", "Old")], ids=["renamed", "rolled back"])
def test_renaming_the_resource_keeps_the_fleet(tour, stack, goes, stays):
    text = fleet_text(tour)
    assert [stack.create(text, name).ok for name in ("Old", "New")] == [True, True]
    running = serving(tour)
    assert stack.delete(text, goes).ok
    assert (str(spec(tour).ownership), serving(tour)) == (f"resource {stays} of stack app", running)
    assert stack.delete(text, stays).ok
    assert spec(tour) is None


def test_the_fleets_name_cannot_change(tour, stack):
    stack.create(fleet_text(tour))
    assert "cannot change from chat" in stack.update(fleet_text(tour, "talk"))["Reason"]
    assert stack.update(fleet_text(tour)).ok
    assert list(tour.ports.store.fleets()) == ["chat"]


def test_a_rollback_succeeds_although_the_account_cannot_be_read(tour, stack):
    stack.create(fleet_text(tour))
    with patch.object(applying, "resolve", side_effect=PortError("throttled")):
        assert stack.update(fleet_text(tour, most=3))["Reason"] == "throttled"
        assert stack.update(fleet_text(tour)).ok


@pytest.mark.parametrize(("choice", "managed"), [("keep-running", False), ("keep-scaling", True)])
def test_a_delete_can_keep_the_replicas(tour, stack, choice, managed):
    stack.create(fleet_text(tour), OnDelete=choice)
    running = serving(tour)
    assert stack.delete(fleet_text(tour), OnDelete=choice).ok
    assert ([each.id for each in tour.aws.instances()], spec(tour) is not None) == (running, managed)


def test_a_delete_that_outlasts_the_function_is_answered_by_a_later_call(tour, stack):
    stack.create(fleet_text(tour))
    serving(tour)
    later = stack.hurry_on(stack.request("Delete", fleet_text(tour)))
    assert stack.server.answers.empty()
    assert stack.send(later).ok
    assert tour.aws.instances() == []


def test_a_delete_fails_before_the_stack_would_give_up_and_can_be_repeated(tour, stack):
    stack.create(fleet_text(tour))
    serving(tour)
    assert "chat is still draining" in stack.delete(fleet_text(tour), ServiceTimeout="30")["Reason"]
    assert stack.delete(fleet_text(tour)).ok


def test_a_paused_fleet_fails_its_delete_at_once(tour, stack):
    stack.create(fleet_text(tour))
    assert cli("pause", "chat", "--for", "1h").exit_code == 0
    assert "trimtab resume chat" in stack.delete(fleet_text(tour))["Reason"]
    assert not spec(tour).retiring


def test_apply_warns_of_the_owner_and_keeps_it(tour, stack):
    stack.create(fleet_text(tour))
    assert "belongs" not in cli("apply", "-", text=fleet_text(tour)).stderr
    assert (
        "chat belongs to resource Fleet of stack app"
        in cli("apply", "-", text=fleet_text(tour, most=5)).stderr
    )
    assert (spec(tour).fleet.replicas.max, str(spec(tour).ownership)) == (5, "resource Fleet of stack app")
    assert "chat belongs to resource Fleet" in cli("delete", "chat", "--keep-running").stderr


def terraform(tour, text, action=None, token=""):
    event = {"owner": "1f2e", "title": "Terraform", "file": text}
    change = {"on_delete": "drain", "token": token, "tf": {"action": action, "prev_input": None}}
    return json.loads(
        tour.aws.functions.invoke(f"{STACK}-FleetFunction", event | (change if action else {})).payload
    )


def test_terraforms_token_stays_the_same_only_while_the_stack_has_the_file(tour):
    text, edited = fleet_text(tour), fleet_text(tour, most=3)
    token = terraform(tour, text)["token"]
    assert spec(tour) is None
    terraform(tour, text, "create", token)
    assert terraform(tour, f"# a comment\n{text}") == {"problem": "", "token": token}
    failed = terraform(tour, edited)["token"]
    with patch.object(applying, "resolve", side_effect=PortError("throttled")):
        assert terraform(tour, edited, "update", failed)["errorMessage"] == "throttled"
    assert terraform(tour, edited)["token"] not in (token, failed)


@pytest.mark.usefixtures("stack")
def test_terraform_destroys_its_fleet_although_its_last_file_was_rejected(tour):
    terraform(tour, fleet_text(tour), "create")
    assert "file:1:" in terraform(tour, "name: [")["problem"]
    assert terraform(tour, "name: [", "delete") == {}
    assert spec(tour) is None


def test_apply_checks_every_file_before_it_changes_any(tour, tmp_path):
    lost = {"ec2": {"launch_template": "lost", "subnets": list(tour.aws.subnets)}}
    (tmp_path / "a.yaml").write_text(fleet_text(tour, "a"))
    (tmp_path / "b.YML").write_text(fleet_text(tour, "b", compute=lost))
    (tmp_path / "c.yaml").write_text(fleet_text(tour, "a"))
    for ignored in ("notes.md", "._a.yaml"):
        (tmp_path / ignored).write_text("[")
    result = cli("apply", str(tmp_path))
    assert (result.exit_code, tour.ports.store.fleets()) == (2, {})
    assert "2 problems" in result.stderr
    assert f"c.yaml:1: name: is also the name in {tmp_path / 'a.yaml'}" in result.stderr


def test_check_exits_with_3_while_a_fleet_differs_and_changes_nothing(tour, tmp_path):
    (tmp_path / "a.yaml").write_text(fleet_text(tour, "a"))
    both = (str(tmp_path), str(tmp_path / "a.yaml"), "-")
    assert cli("apply", *both, "--check", text=fleet_text(tour, "b")).exit_code == 3
    with patch.object(applying.Deployment, "tick_soon", return_value=None):  # it would print to this stdout
        applied = json.loads(
            cli("apply", *both, "--json", text=fleet_text(tour, "b").encode("utf-16")).stdout
        )
    assert [(each["fleet"], each["outcome"]) for each in applied] == [("a", "created"), ("b", "created")]
    assert cli("apply", *both, "--check", text=fleet_text(tour, "b")).exit_code == 0
    assert cli("apply", *both, "--check", text=fleet_text(tour, "b", most=4)).exit_code == 3
    assert spec(tour, "b").revision == 1


def test_a_price_that_aws_has_changed_is_no_drift(tour):
    text = fleet_text(tour, instance_types=["g5.xlarge", "g6.xlarge"])
    for price, flags in ((1.0, ()), (1.2, ("--check",))):
        with patch("trimtab.aws.admin.price_list.PriceList.on_demand", return_value=price):
            result = cli("apply", "-", *flags, text=text)
    assert result.exit_code == 0
    assert "price: 1 -> 1.2" in result.stdout


def test_an_empty_folder_is_an_error(tour, tmp_path):
    result = cli("apply", str(tmp_path))
    assert (result.exit_code, "holds no file" in result.stderr) == (2, True)


def test_history_says_who_changed_what(tour, stack):
    stack.create(fleet_text(tour))
    tour.pass_time(20)
    stack.update(fleet_text(tour, most=3))
    tour.pass_time(20)
    cli("pin", "chat", "2")
    lines = cli("history", "chat").stdout
    assert "resource Fleet of stack app changed replicas.max: 2 -> 3" in lines
    assert f"{spec(tour).overrides.pin.who} changed pin: (unset) -> 2" in lines


def test_status_gives_a_row_for_each_fleet_with_those_in_trouble_first(tour):
    for name in "abc":
        cli("apply", "-", text=fleet_text(tour, name))
    tour.pass_time(3600)
    for name in "ac":
        tour.ports.store.remove(name)
        cli("apply", "-", text=fleet_text(tour, name, mode="shadow"))
    heading, *rows, hint = cli("status").stdout.splitlines()
    assert [row.split()[:2] for row in (heading, *rows)] == [
        ["FLEET", "MODE"],
        ["b", "active"],
        ["a", "shadow"],
        ["c", "shadow"],
    ]
    assert ("late" in rows[0], "trimtab status b" in hint) == (True, True)


@pytest.mark.parametrize(
    ("version", "settings", "status", "message"),
    [
        ("0.1.0", {}, 0, ""),
        (
            "0.1.0",
            {"warm_pool": {"max": 1}},
            2,
            "warm_pool: the stack cannot read this key: stack trimtab runs",
        ),
        ("0.1.0", {"signals": [{"scrape": "Ray-vLLM", "target": 6}]}, 2, "cannot read the preset Ray-vLLM"),
        ("0.10.0", {}, 0, "upgrade the command line"),
    ],
)
def test_apply_stores_nothing_that_the_stack_cannot_read(tour, version, settings, status, message):
    with patch.object(
        stacks, "find_stack", lambda *given, find=stacks.find_stack: replace(find(*given), version=version)
    ):
        result = cli("apply", "-", text=fleet_text(tour, **settings))
    assert (result.exit_code, spec(tour) is None) == (status, bool(status))
    assert message in result.stderr
    assert ("upgrade" in result.stderr) == bool(message)


def test_apply_and_doctor_doubt_a_port_that_is_not_the_target_groups(tour):
    text = fleet_text(tour, traffic={"target_group": tour.aws.target_group}, endpoint={"port": 81})
    doubt = f"endpoint.port is 81, but the target group's port is {tour.aws.port}"
    assert doubt in cli("apply", "-", text=text).stderr
    assert doubt in cli("doctor", "chat").stdout
