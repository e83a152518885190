"""Starts and reservations on EC2, in the cases that the simulator does not have."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
from botocore.exceptions import ClientError
from moto.ec2.models.amis import Ami

from tests.contract.instance_rigs import Local
from tests.local.driving import described
from trimtab.aws.compute.reservation_match import mismatch
from trimtab.local.shims.reservation_calls import PAGE_SIZE
from trimtab.model.machine import Power
from trimtab.ports import LaunchRefusedError, PortError


@pytest.fixture
def rig(aws, clients):
    aws.reservations.booked.clear()
    return Local(aws, clients)


@contextmanager
def failing(client, operation, code):
    real = client._make_api_call

    def call(name, params):
        if name == operation:
            raise ClientError({"Error": {"Code": code}}, name)
        return real(name, params)

    with patch.object(client, "_make_api_call", call):
        yield


def read(rig, *names):
    return {each.id: each for each in rig.fleet(paid={"reservations": names}).reservations(())}


def test_another_fleets_parked_instance_is_not_started(rig):
    name = rig.parked()
    with pytest.raises(LaunchRefusedError, match=f"{name} was not started"):
        rig.stranger().launch(rig.order(instance=name))
    assert rig.compute.find(name).power is Power.STOPPED


def test_a_start_that_fell_back_is_not_made_again_when_its_launch_is_repeated(aws, rig):
    launch = rig.order(instance=rig.parked())
    rig.fall_back(launch)
    rig.settle()
    with pytest.raises(LaunchRefusedError, match=r"StartFellBack: .*Client\.InternalError"):
        rig.compute.launch(launch)
    assert aws.power.starts[launch.instance] == 1


def test_a_start_whose_mark_cannot_be_removed_is_not_a_refusal_and_a_repeat_removes_it(clients, rig):
    name = rig.parked()
    with failing(clients.ec2, "DeleteTags", "UnauthorizedOperation"), pytest.raises(PortError) as failure:
        rig.launch(instance=name)
    assert not isinstance(failure.value, LaunchRefusedError)
    rig.launch(instance=name)
    assert not rig.compute.find(name).parked


def test_an_instance_that_cannot_be_marked_is_not_stopped(clients, rig):
    (name,) = rig.launch()
    with failing(clients.ec2, "CreateTags", "UnauthorizedOperation"), pytest.raises(PortError):
        rig.compute.park(name)
    assert rig.compute.find(name).power is Power.RUNNING


@pytest.mark.parametrize(
    ("client", "operation", "code"),
    [
        ("ec2", "DescribeCapacityReservations", "RequestLimitExceeded"),
        ("resource_groups", "ListGroupResources", "TooManyRequestsException"),
        ("ec2", "RunInstances", "RequestLimitExceeded"),
    ],
)
def test_throttling_never_reads_as_a_full_reservation(clients, rig, client, operation, code):
    compute = rig.fleet(paid={"reservation_group": rig.group(rig.book(1))})
    with failing(getattr(clients, client), operation, code), pytest.raises(PortError, match=code) as failure:
        rig.launch(reservation=compute.reservations(())[0])
    assert not isinstance(failure.value, LaunchRefusedError)
    assert compute.reservations(())[0].free == 1


def test_a_reservation_without_the_interruptible_field_is_an_ordinary_one(clients, rig):
    name = rig.book(1)
    assert "Interruptible" not in clients.ec2.describe_capacity_reservations()["CapacityReservations"][0]
    assert read(rig, name)[name].kind == "ordinary"


def test_an_instance_that_leaves_its_reservation_is_reported_so_at_once(rig):
    booked = rig.book(1)
    (name,) = rig.launch(reservation=read(rig, booked)[booked])
    before = rig.compute.find(name)
    rig.booking(booked).state = "cancelled"
    assert before.reservation == booked
    assert rig.compute.find(name) == before._replace(reservation="")
    assert not rig.compute.reservations(())[0].active


def test_an_instance_that_lands_in_an_open_reservation_by_chance_keeps_its_pool_and_version(rig):
    booked = rig.book(1, open=True)
    (name,) = rig.launch(offer="plain/1234abcd")
    machine = rig.compute.find(name)
    assert (machine.reservation, machine.offer, rig.compute.reservations(())) == (
        booked,
        "plain/1234abcd",
        [],
    )


def test_a_pool_uses_only_the_members_of_its_group_that_match_its_type_platform_and_tenancy(rig):
    unlike = ({"instance_type": "g6.xlarge"}, {"platform": "Windows"}, {"tenancy": "dedicated"})
    names = [rig.book(1, **settings) for settings in unlike] + [rig.book(1) for _ in range(PAGE_SIZE)]
    group = rig.group(*names)
    compute = rig.fleet(
        g5={"reservation_group": group}, g6={"reservation_group": group, "instance_type": "g6.xlarge"}
    )
    pools = {each.id: each.pools for each in compute.reservations(())}
    assert [pools[name] for name in names] == [("g6",), (), (), *[("g5",)] * PAGE_SIZE]


def test_a_mismatch_is_explained_and_a_platform_that_cannot_be_compared_is_left_to_ec2(aws, clients, rig):
    settings = rig.spec.fleet.compute.ec2.model_copy(update={"version": "$Default"})
    grouped = {
        "InstanceType": "g5.xlarge",
        "PlacementGroupArn": "arn:aws:ec2:us-east-1:1:placement-group/close",
    }
    assert mismatch(clients, grouped, settings) == "is for the placement group close, but the pool's is none"
    with patch.object(Ami, "platform_details", "Red Hat Enterprise Linux with HA"):
        assert not mismatch(
            clients, {"InstanceType": "g5.xlarge", "InstancePlatform": "RHEL with HA"}, settings
        )


def test_a_deleted_group_or_template_does_not_hide_when_a_block_ends(rig):
    block = rig.book(1, "block", ends_at=rig.now + 7200)
    compute = rig.fleet(
        no_group={"reservation_group": "arn:aws:resource-groups:us-east-1:123456789012:group/deleted"},
        no_template={"reservations": [block], "launch_template": "deleted"},
    )
    assert [(each.pools, each.reclaimed_at) for each in compute.reservations(())] == [((), rig.now + 5400)]


def test_a_shared_reservation_is_in_the_zone_that_its_id_names_in_this_account(rig):
    name = rig.book(1, zone="us-east-1b", owners_zone="us-east-1a")
    assert read(rig, name)[name].zone == "us-east-1b"


def test_an_ultraserver_block_is_reclaimed_an_hour_before_its_end(rig):
    name = rig.book(1, "block", ends_at=rig.now + 7200, ultraserver=True)
    assert read(rig, name)[name].reclaimed_at == rig.now + 3600


def test_only_an_ordinary_member_is_launched_into_through_its_group(aws, rig):
    ordinary, block = rig.book(1), rig.book(1, "block", ends_at=rig.now + 7200)
    group = rig.group(ordinary, block)
    targets = {}
    for each in rig.fleet(paid={"reservation_group": group}).reservations(()):
        (name,) = rig.launch(reservation=each)
        targets[each.id] = described(aws, name)["CapacityReservationSpecification"][
            "CapacityReservationTarget"
        ]
    assert targets == {
        ordinary: {"CapacityReservationResourceGroupArn": group},
        block: {"CapacityReservationId": block},
    }
    with pytest.raises(LaunchRefusedError, match="ReservationCapacityExceeded"):
        rig.launch(reservation=replace(each, id=ordinary, kind="ordinary"))
