import pytest
from botocore.exceptions import ClientError

from tests.local.driving import described, eventually, ids, launch
from trimtab.local.aws import LocalAws
from trimtab.local.shims.reservations import BLOCK, INTERRUPTIBLE


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


def launch_into(aws, booking, count=1):
    target = {"CapacityReservationTarget": {"CapacityReservationId": booking.id}}
    market = {"MarketType": booking.market} if booking.market else None
    return ids(launch(aws, count, CapacityReservationSpecification=target, InstanceMarketOptions=market))


def read(aws, *names):
    return aws.client("ec2").describe_capacity_reservations(CapacityReservationIds=names)[
        "CapacityReservations"
    ]


def test_an_open_reservation_takes_any_matching_instance_and_a_targeted_one_does_not(aws):
    aws.reservations.add(1)
    open_one = aws.reservations.add(1, open=True)
    made = launch(aws, CapacityReservationSpecification={"CapacityReservationPreference": "none"}) + launch(
        aws, 2
    )
    assert [each.get("CapacityReservationId") for each in made] == [None, open_one.id, None]


def test_a_place_becomes_free_only_some_time_after_its_instance_has_ended(aws):
    booking = aws.reservations.add(1)
    aws.client("ec2").terminate_instances(InstanceIds=launch_into(aws, booking, 2))
    with pytest.raises(ClientError, match="ReservationCapacityExceeded"):
        launch_into(aws, booking)
    assert booking.free_at(aws.clock.now() + aws.reservations.freeing_s) == 1


def test_one_unknown_id_fails_a_description_and_an_ordinary_reservation_lacks_the_interruptible_field(aws):
    booking = aws.reservations.add(1)
    assert "Interruptible" not in read(aws, booking.id)[0]
    with pytest.raises(ClientError, match=r"InvalidCapacityReservationId\.NotFound"):
        read(aws, booking.id, "cr-0123456789abcdef0")


def test_a_block_needs_its_market_type_and_ends_its_instances_half_an_hour_early(aws):
    block = aws.reservations.add(1, market=BLOCK, ends_at=aws.clock.now() + 1900)
    with pytest.raises(ClientError, match="do not match"):
        launch(
            aws,
            CapacityReservationSpecification={
                "CapacityReservationTarget": {"CapacityReservationId": block.id}
            },
        )
    (name,) = launch_into(aws, block)
    assert described(aws, name)["InstanceLifecycle"] == "capacity-block"
    block.ends_at -= 101
    assert described(aws, name)["State"]["Name"] == "terminated"
    assert (aws.reservations.reclaimed, read(aws, block.id)[0]["State"]) == ([name], "active")


def test_an_instance_moves_within_its_group_as_reservations_end_and_then_runs_on_demand(aws):
    members = aws.reservations.add(1), aws.reservations.add(1)
    target = {"CapacityReservationResourceGroupArn": aws.reservations.group("moving", *members)}
    (name,) = ids(launch(aws, CapacityReservationSpecification={"CapacityReservationTarget": target}))
    for member in members:
        assert described(aws, name)["CapacityReservationId"] == member.id
        member.state = "cancelled"
    assert (described(aws, name).get("CapacityReservationId"), described(aws, name)["State"]["Name"]) == (
        None,
        "running",
    )


def test_an_interruptible_reservation_warns_its_instances_before_it_ends_them(aws):
    lent, inbox = aws.reservations.add(1, market=INTERRUPTIBLE), aws.bus.subscribe()
    (name,) = launch_into(aws, lent)
    aws.reservations.take_back(lent)
    assert [(event["detail-type"], event["detail"]["instance-id"]) for event in inbox] == [
        ("EC2 Capacity Reservation Instance Interruption Warning", name)
    ]
    assert described(aws, name)["State"]["Name"] == "running"
    aws.spot.deadlines[name] = 0
    eventually(lambda: aws.spot.reclaimed == [name])
