"""What the commands show of a warm pool and of reservations, and what `delete` does with stopped instances."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from tests.cli.simulated import data, line, shown
from tests.scenarios.story import Story, fleet
from trimtab.aws.admin.doctor import Subject
from trimtab.aws.admin.doctor.capacity import check_reservations, check_warm_pool
from trimtab.aws.admin.preflight import Resolved
from trimtab.aws.admin.rights import denied_actions
from trimtab.control.vitals import last_record, vitals
from trimtab.model.config.rejection import RejectedError
from trimtab.model.machine import Refusal
from trimtab.model.overrides import Overrides, Pause
from trimtab.ports import LaunchRefusedError, PortError
from trimtab.sim.fakes.reservations import Booking


@pytest.fixture
def warm():
    """One replica serves, and two instances are stopped."""
    story = Story(
        load=75, boot_s=90, pools={"main": {"price": 2}}, warm_pool={"max": 4}, scale_down={"window": 0}
    )
    story.run(300)
    story.load = 10
    story.run(300)
    return story


@pytest.fixture
def reserved():
    story = Story(
        load=25, boot_s=30, pools={"paid": {"price": 2, "reservations": ["cr-1"]}, "rest": {"price": 2}}
    )
    story.cloud.reservations.booked["cr-1"] = Booking("zone-a", 3, "block", ends_at=story.world.now + 9000)
    story.run(90)
    return story


def gauges(story):
    snapshot = story.store.load("chat")
    samples = vitals(snapshot, last_record(story.store, snapshot))
    return {" ".join([each.name, *dict(each.labels).values()]): each.value for each in samples}


def verdict(check, story, applied_again=None):
    subject = Subject(None, None, story.ports, story.store.load("chat"), story.world.now)
    vars(subject)["applied_again"] = applied_again
    return check(subject)


def stopped(story):
    return [m.id for m in story.ports.compute(story.entry.spec).listing().machines if m.power == "stopped"]


def test_stopped_instances_are_shown_with_their_cost_and_are_no_replicas(warm):
    text, report = shown(warm, "status", "chat"), data(warm, "status", "chat")
    assert line(text, "Warm pool") == "2 stopped (min 0, max 4); the disks cost $0.092 an hour"
    assert line(text, "Cost") == "$2.00 an hour; $2.09 with what is stopped or unused"
    assert [name in text for name in stopped(warm)] == [True, True]
    assert (report["hourly_cost"], len(report["replicas"]), report["contradictions"]) == (2, 1, [])
    assert len(data(warm, "replicas", "chat")["replicas"]) == 1
    assert (gauges(warm)["stopped main"], gauges(warm)["stopped_cost_dollars"]) == (2, 0.092)


def test_warm_and_cold_boots_are_shown_apart(warm):
    assert verdict(check_warm_pool, warm).status == "unchecked"
    warm.load = 50
    warm.run(15)
    assert "warm start" in line(shown(warm, "why", "chat"), "Actions")
    warm.run(90)
    pool = data(warm, "status", "chat")["warm_pool"]
    assert pool["warm_boot_s"] == gauges(warm)["boot_time_seconds warm"] < 90 <= pool["cold_boot_s"]
    assert verdict(check_warm_pool, warm).status == "ok"


@pytest.mark.parametrize(
    ("refusal", "code", "status", "fix"),
    [
        (Refusal.CAPACITY, "InsufficientInstanceCapacity", "warn", "launches elsewhere"),
        (Refusal.PERMISSION, "UnauthorizedOperation", "fail", "trimtab deploy"),
    ],
)
def test_a_refused_start_pauses_the_warm_pool_and_is_no_failure_of_launches(warm, refusal, code, status, fix):
    warm.cloud.start_refusal, warm.load = LaunchRefusedError(refusal, code, "no"), 50
    warm.run(30)
    for command in ("status", "why"):
        assert f"since EC2 refused a start with {code}" in shown(warm, command, "chat")
        assert data(warm, command, "chat")["setbacks"] == []
    assert (gauges(warm)["warm_pool_paused"], gauges(warm)["launches_failing"]) == (1, 0)
    found = verdict(check_warm_pool, warm)
    assert (found.status, fix in found.fix) == (status, True)


def test_doctor_explains_a_warm_start_that_never_becomes_healthy(warm):
    warm.cloud.warm_boot_s, warm.load = 1e9, 50
    warm.run(600)
    status, _, fix = verdict(check_warm_pool, warm)
    assert (status, "user data runs only on the first boot" in fix, "instance store" in fix) == (
        "fail",
        True,
        True,
    )


def test_doctor_explains_a_start_that_falls_back_to_stopped(warm):
    warm.load = 50
    warm.run(15)
    warm.cloud.switch_off(warm.cloud.history[-1])
    warm.run(30)
    assert "kms:CreateGrant" in verdict(check_warm_pool, warm).fix


def test_a_block_is_shown_with_its_unused_places_and_the_time_at_which_the_fleet_leaves(reserved):
    (block,) = data(reserved, "status", "chat")["reservations"]
    assert (block["used"], block["free"], block["unused_hourly_cost"]) == (1, 2, 4)
    assert "uses 1 of 3; 2 free, at $4.00 an hour; EC2 clears it" in line(
        shown(reserved, "why", "chat"), "Reserved"
    )
    assert (gauges(reserved)["unused_places_cost_dollars"], gauges(reserved)["reserved_places used"]) == (
        4,
        1,
    )
    reserved.world.now = block["leave_at"] - 30
    reserved.run(30)
    assert "the fleet leaves it from" in line(shown(reserved, "status", "chat"), "Reserved")
    reserved.run(15)
    text = shown(reserved, "status", "chat")
    assert "the fleet is leaving it" in line(text, "Reserved")
    assert "before its Capacity Block ends" in line(text, "Superseded")


def test_a_full_reservation_is_no_failure_of_launches(reserved):
    reserved.load = 100
    reserved.run(120)
    assert "have no free place" in line(shown(reserved, "status", "chat"), "No place")
    assert data(reserved, "status", "chat")["setbacks"] == data(reserved, "why", "chat")["setbacks"] == []
    assert gauges(reserved)["launches_failing"] == 0


def test_doctor_reports_reservations_that_do_not_match_or_cannot_be_read(reserved):
    fine = Resolved(reserved.entry.spec.fleet, {}, ())
    assert verdict(check_reservations, reserved, fine).status == "ok"
    assert (
        verdict(check_reservations, reserved, replace(fine, reservation_warnings=("over",))).status == "warn"
    )
    misfit = RejectedError([(("pools", "paid", "reservations", 0), "is elsewhere; add a subnet")])
    assert verdict(check_reservations, reserved, misfit)[::2] == ("fail", "add a subnet")
    reserved.cloud.reservations.readable = False
    reserved.run(15)
    assert "RequestLimitExceeded" in verdict(check_reservations, reserved, fine).detail
    assert "cannot be read" in shown(reserved, "status", "chat")


@pytest.fixture
def delete(warm, monkeypatch):
    monkeypatch.setattr("trimtab.aws.admin.takeover.suspended_for", lambda *_: ())
    monkeypatch.setattr("trimtab.cli.commands.delete.tick_soon", lambda *_: warm.tick())
    monkeypatch.setattr("trimtab.cli.letting_go.sleep", lambda _: warm.run(15))
    return lambda *options, **more: shown(warm, "delete", "chat", *options, **more)


def test_keep_running_terminates_only_the_stopped_instances_or_else_keeps_the_fleet(
    warm, delete, monkeypatch
):
    def deny(*_):
        raise PortError("UnauthorizedOperation")

    parked, running = stopped(warm), warm.alive
    with monkeypatch.context() as patch:
        patch.setattr(type(warm.ports.compute(warm.entry.spec)), "stop", deny)
        delete("--keep-running", exits=1)
    compute = warm.ports.compute(warm.entry.spec)
    assert f"terminated its stopped instances: {', '.join(sorted(parked))}" in delete("--keep-running")
    assert ([compute.find(name).power for name in parked], warm.alive) == (["terminated"] * 2, running)


@pytest.mark.parametrize("how", ["active", "paused", "shadow"])
def test_drain_leaves_no_stopped_instance_in_any_mode(warm, delete, how):
    spec, compute = warm.entry.spec, warm.ports.compute(warm.entry.spec)
    if how == "shadow":
        warm.edit(mode="shadow")
    elif how == "paused":
        pause = Overrides(pause=Pause("all", warm.world.now + 60, "ana"))
        warm.store.put_spec(replace(spec, revision=spec.revision + 1, overrides=pause))
    assert ("these still run" in delete("--drain", "--wait")) == (how == "shadow")
    left = [machine.power for machine in compute.listing().machines if machine.power != "terminated"]
    assert left == (["running"] if how == "shadow" else [])


def test_an_instance_that_someone_else_stopped_outlives_the_fleet(warm, delete):
    (server,), compute = warm.alive, warm.ports.compute(warm.entry.spec)
    warm.cloud.switch_off(server)
    delete("--keep-running")
    assert [machine.id for machine in compute.listing().machines if machine.power == "stopped"] == [server.id]


def test_doctor_asks_iam_about_the_new_rights_only_for_a_fleet_that_needs_them():
    def simulate(ActionNames, ContextEntries, **_):
        parked = any(each["ContextKeyName"] == "aws:ResourceTag/trimtab:warm" for each in ContextEntries)
        allowed = {"ec2:RunInstances", "ec2:TerminateInstances", *(["ec2:StartInstances"] if parked else [])}
        verdicts = {name: "allowed" if name in allowed else "implicitDeny" for name in ActionNames}
        return {"EvaluationResults": [{"EvalActionName": k, "EvalDecision": v} for k, v in verdicts.items()]}

    clients, stack = MagicMock(), SimpleNamespace(name="trimtab", tick_function="tick")
    clients.lambda_.get_function_configuration.return_value = {"Role": "arn:aws:iam::1:role/tick"}
    clients.session.client.return_value.simulate_principal_policy = simulate

    def denied(**settings):
        return denied_actions(clients, stack, fleet(traffic={}, **settings))

    assert denied() == []
    assert denied(warm_pool={"max": 1}) == ["ec2:StopInstances", "ec2:CreateTags", "ec2:DeleteTags"]
    assert denied(pools={"paid": {"reservations": ["cr-1"]}}) == ["ec2:DescribeCapacityReservations"]
