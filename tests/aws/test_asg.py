from datetime import UTC, datetime

import pytest

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.compute.asg import AsgCompute
from trimtab.model.machine import Power, Steering
from trimtab.ports import PortError

COMPUTE = AsgCompute(CLIENTS, "chat", "gpus")
GROUP = {"AutoScalingGroupName": "gpus"}


@pytest.fixture
def stubs():
    with stubbed("autoscaling", "ec2") as stubs:
        yield stubs


def describe(stubs, desired, bounds=(0, 9), **states):
    same = {"AvailabilityZone": "a", "HealthStatus": "Healthy", "ProtectedFromScaleIn": False}
    group = GROUP | {
        "MinSize": bounds[0],
        "MaxSize": bounds[1],
        "DesiredCapacity": desired,
        "DefaultCooldown": 0,
        "AvailabilityZones": ["a"],
        "HealthCheckType": "EC2",
        "CreatedTime": datetime(2026, 1, 1, tzinfo=UTC),
        "Tags": [{"Key": "trimtab:fleet", "Value": "chat"}],
        "Instances": [same | {"InstanceId": name, "LifecycleState": s} for name, s in states.items()],
    }
    stubs.autoscaling.add_response("describe_auto_scaling_groups", {"AutoScalingGroups": [group]})


def instances(stubs, **states):
    listed = [{"InstanceId": name, "State": {"Name": state}} for name, state in states.items()]
    stubs.ec2.add_response("describe_instances", {"Reservations": [{"Instances": listed}]})


def expect_capacity(stubs, count):
    stubs.autoscaling.add_response(
        "set_desired_capacity", {}, GROUP | {"DesiredCapacity": count, "HonorCooldown": False}
    )


def test_the_listing_leaves_out_the_warm_pool_and_keeps_the_dead(stubs):
    describe(
        stubs,
        2,
        up="InService",
        new="Pending",
        out="EnteringStandby",
        going="Terminating:Wait",
        warm="Warmed:Running",
    )
    instances(
        stubs, up="running", out="running", going="running", warm="running", cold="stopped", dead="terminated"
    )
    instances(stubs)
    assert {m.id: (m.power, m.withdrawn) for m in COMPUTE.listing().machines} == {
        "up": (Power.RUNNING, False),
        "new": (Power.PENDING, False),
        "out": (Power.RUNNING, True),
        "going": (Power.TERMINATED, False),
        "dead": (Power.TERMINATED, False),
    }


def test_a_pending_leaver_keeps_its_place_until_it_can_enter_standby(stubs):
    describe(stubs, 2, a="InService", b="Pending")
    assert COMPUTE.steer(Steering(1, ("a",), ("b",))) == ()


def test_the_decrement_stops_at_the_groups_minimum(stubs):
    describe(stubs, 2, (1, 9), a="InService", b="InService")
    for name, decrement in (("a", True), ("b", False)):
        expected = GROUP | {"InstanceIds": [name], "ShouldDecrementDesiredCapacity": decrement}
        stubs.autoscaling.add_response("enter_standby", {}, expected)
    describe(stubs, 1, (1, 9), a="EnteringStandby", b="EnteringStandby")
    COMPUTE.steer(Steering(0, (), ("a", "b")))


def test_growth_stops_at_the_groups_maximum(stubs):
    describe(stubs, 1, (0, 4), a="InService")
    expect_capacity(stubs, 4)
    COMPUTE.steer(Steering(7, ("a",)))


def test_trouble_with_standby_does_not_hold_up_growth(stubs):
    describe(stubs, 1, a="InService")
    stubs.autoscaling.add_client_error("enter_standby", "ResourceContention")
    describe(stubs, 1, a="InService")
    expect_capacity(stubs, 3)
    with pytest.raises(PortError, match="ResourceContention"):
        COMPUTE.steer(Steering(3, (), ("a",)))


def test_a_member_in_service_is_not_terminated(stubs):
    describe(stubs, 1, a="InService")
    instances(stubs, a="running")
    with pytest.raises(PortError, match="InService"):
        COMPUTE.stop("a")


def test_waiting_for_a_member_to_enter_standby_is_no_failure(stubs):
    describe(stubs, 1, a="EnteringStandby")
    instances(stubs, a="running")
    COMPUTE.stop("a")  # a call to terminate it would find no answer stubbed
    stubs.autoscaling.assert_no_pending_responses()


def refuse_to_terminate(stubs):
    describe(stubs, 1, a="Standby")
    instances(stubs, a="running")
    stubs.autoscaling.add_client_error("terminate_instance_in_auto_scaling_group", "ValidationError")


def test_a_stop_that_another_has_just_made_is_no_failure(stubs):
    refuse_to_terminate(stubs)
    describe(stubs, 1)
    instances(stubs, a="terminated")
    COMPUTE.stop("a")
    stubs.ec2.assert_no_pending_responses()


def test_a_refused_stop_of_a_member_that_runs_on_is_a_failure(stubs):
    refuse_to_terminate(stubs)
    describe(stubs, 1, a="Standby")
    instances(stubs, a="running")
    with pytest.raises(PortError, match="ValidationError"):
        COMPUTE.stop("a")


def test_a_short_group_is_listed_although_its_activities_may_not_be_read(stubs):
    describe(stubs, 2, a="InService")
    instances(stubs, a="running")
    stubs.autoscaling.add_client_error("describe_scaling_activities", "AccessDenied")
    listing = COMPUTE.listing()
    assert (len(listing.machines), listing.group.problem) == (1, "")
