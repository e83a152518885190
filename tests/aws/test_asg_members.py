"""Members of an Auto Scaling group that are protected, on their way to standby, retained, or in its warm pool."""

import pytest

from tests.contract.rigs import rig_for
from trimtab.aws.admin.leaks import find_tagged
from trimtab.model.machine import Power, Steering
from trimtab.ports import PortError


@pytest.fixture
def rig(aws, clients):
    return rig_for("asg", aws, clients, members=2)


def test_protection_is_reported_and_kept_but_does_not_prevent_a_drain(aws, rig):
    leaver, survivor = everyone = rig.members()
    assert not rig.compute.find(leaver).scale_in_protected
    aws.client("autoscaling").set_instance_protection(
        AutoScalingGroupName=rig.spec.fleet.name, InstanceIds=everyone, ProtectedFromScaleIn=True
    )
    rig.compute.steer(Steering(1, (survivor,), (leaver,)))
    rig.compute.stop(leaver)
    assert rig.compute.find(leaver).power is Power.TERMINATED
    assert rig.compute.find(survivor).scale_in_protected


def test_a_member_that_is_still_entering_standby_is_replaced_when_load_returns(aws, rig):
    aws.client("autoscaling").attach_load_balancer_target_groups(
        AutoScalingGroupName=rig.spec.fleet.name, TargetGroupARNs=[aws.target_group]
    )
    leaver, survivor = rig.members()
    rig.compute.steer(Steering(1, (survivor,), (leaver,)))
    assert not rig.compute.find(leaver).returnable
    rig.compute.steer(Steering(2, (survivor, leaver)))
    assert len(set(rig.members()) - {leaver}) == 2


def test_a_member_in_standby_can_return(rig):
    leaver, survivor = rig.members()
    rig.compute.steer(Steering(1, (survivor,), (leaver,)))
    assert rig.compute.find(leaver).returnable


def test_a_retained_member_runs_on_outside_the_count_and_is_left_to_the_user(aws, clients, rig):
    retained = rig.members()[0]
    aws.groups.retain(retained)
    machine = rig.compute.find(retained)
    assert (machine.power, machine.withdrawn, machine.returnable) == (Power.RUNNING, True, False)
    assert len(rig.members()) == 2
    with pytest.raises(PortError, match="terminate it yourself"):
        rig.compute.stop(retained)
    assert ("retained", retained) in {(each.kind, each.id) for each in find_tagged(clients, "stack")[0]}


def with_warm_pool(aws, rig, **settings):
    """Give the group a pool of one, and return a function that lists the states of the pool's members."""
    client, group = aws.client("autoscaling"), {"AutoScalingGroupName": rig.spec.fleet.name}
    aws.groups.pools.warming_s = 0
    client.put_warm_pool(**group, MaxGroupPreparedCapacity=3, **settings)

    def states():
        aws.power.settle()
        return {
            each["InstanceId"]: each["LifecycleState"]
            for each in client.describe_warm_pool(**group)["Instances"]
        }

    return states


@pytest.mark.parametrize("state", ["Stopped", "Running"])
def test_a_member_of_the_warm_pool_is_no_capacity_and_is_never_stopped_until_the_group_takes_it(
    aws, rig, state
):
    before = rig.members()
    pool = with_warm_pool(aws, rig, PoolState=state)
    (warm,) = pool()
    rig.compute.stop(warm)
    assert (rig.members(), pool(), rig.compute.find(warm).parked) == (before, {warm: f"Warmed:{state}"}, True)
    rig.compute.steer(Steering(3, tuple(before)))
    machine = rig.compute.find(warm)
    assert (machine.power, machine.parked) == (Power.PENDING if state == "Stopped" else Power.RUNNING, False)
    assert (pool(), rig.members()) == ({}, sorted([*before, warm]))


def test_a_drained_member_that_the_group_reuses_has_ended_as_far_as_its_drain_goes(aws, rig):
    leaver, survivor = rig.members()
    pool = with_warm_pool(aws, rig, InstanceReusePolicy={"ReuseOnScaleIn": True})
    rig.compute.steer(Steering(1, (survivor,), (leaver,)))
    # The pool has grown by one since the count fell, so the group reuses a member only if there is room for another.
    aws.launches.refusal = "InsufficientInstanceCapacity"
    with_warm_pool(aws, rig, MinSize=3, InstanceReusePolicy={"ReuseOnScaleIn": True})
    for _ in range(2):
        rig.compute.stop(leaver)
    aws.launches.refusal = None
    assert leaver in pool()
    assert (rig.compute.find(leaver).power, rig.members()) == (Power.TERMINATED, [survivor])
