"""What `InstanceCompute` adds: parking, starting and reservations."""

from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.contract.instance_rigs import ZONE, Local, Simulated
from trimtab.model.machine import Power, Refusal
from trimtab.model.reservation import Reservation
from trimtab.ports import LaunchRefusedError, PortError


@pytest.fixture(params=["sim", "ec2"])
def rig(request, aws, clients):
    return Simulated() if request.param == "sim" else Local(aws, clients)


def seen(rig, name):
    machine = rig.compute.find(name)
    return machine.power, machine.parked


def refusal(rig, **launch):
    with pytest.raises(LaunchRefusedError) as refused:
        rig.launch(**launch)
    return refused.value.refusal, refused.value.code


def test_a_parked_instance_can_start_only_once_it_has_stopped_and_both_calls_are_safe_to_repeat(rig):
    (name,) = rig.launch()
    for _ in range(2):
        rig.compute.park(name)
    assert (seen(rig, name), rig.compute.find(name).returnable) == ((Power.STOPPED, True), False)
    assert refusal(rig, instance=name) == (Refusal.INVALID, "IncorrectInstanceState")
    rig.settle()
    assert rig.compute.find(name).returnable
    assert rig.launch(instance=name) == rig.launch(instance=name) == [name]
    rig.settle()
    assert [(m.id, m.power, m.parked) for m in rig.compute.listing().machines] == [
        (name, Power.RUNNING, False)
    ]


def test_an_instance_that_someone_else_stopped_never_gets_the_mark(rig):
    (name,) = rig.launch()
    rig.stop_by_hand(name)
    rig.compute.park(name)
    assert seen(rig, name) == (Power.STOPPED, False)


def test_a_refused_start_leaves_the_mark_and_one_that_falls_back_does_not(rig):
    name = rig.parked()
    with patch.dict(rig.room, {rig.subnet: 0}):
        assert refusal(rig, instance=name) == (Refusal.CAPACITY, "InsufficientInstanceCapacity")
    assert seen(rig, name) == (Power.STOPPED, True)
    rig.fall_back(rig.order(instance=name))
    rig.settle()
    assert seen(rig, name) == (Power.STOPPED, False)


def test_a_parked_instance_can_be_terminated_and_then_never_starts(rig):
    name = rig.parked()
    rig.compute.stop(name)
    assert refusal(rig, instance=name) == (Refusal.INVALID, "IncorrectInstanceState")
    assert rig.compute.find(name).power is Power.TERMINATED


def test_only_the_fleets_own_instances_can_be_parked(rig):
    (name,) = rig.launch()
    with pytest.raises(PortError, match=name):
        rig.stranger().park(name)
    assert seen(rig, name) == (Power.RUNNING, False)


@pytest.mark.parametrize("kind", ["ordinary", "block", "interruptible"])
def test_a_launch_into_a_reservation_takes_its_free_places_and_never_overflows(rig, kind):
    name = rig.book(2, kind, ends_at=rig.now + 7200)
    (reservation,) = rig.fleet(paid={"reservations": [name]}).reservations(())
    reclaimed_at = rig.now + 5400 if kind == "block" else None
    assert reservation == Reservation(name, ("paid",), ZONE, 2, 2, kind=kind, reclaimed_at=reclaimed_at)
    assert len(rig.launch(3, reservation=reservation)) == 2
    assert [machine.reservation for machine in rig.compute.listing().machines] == [name, name]
    assert rig.compute.reservations(()) == [replace(reservation, free=0)]
    assert refusal(rig, reservation=reservation) == (Refusal.CAPACITY, "ReservationCapacityExceeded")


def test_a_group_gives_its_members_and_a_reservation_that_no_pool_names_is_given_on_request(rig):
    member, occupied, _ = rig.book(1), rig.book(1), rig.book(1)
    group = rig.group(member)
    found = rig.fleet(paid={"reservation_group": group}).reservations([occupied])
    assert {each.id: (each.pools, each.group) for each in found} == {
        member: (("paid",), group),
        occupied: ((), ""),
    }


def test_an_unknown_or_expired_reservation_does_not_hide_the_others(rig):
    live, expired = rig.book(1), rig.book(1, ends_at=rig.now - 1)
    found = rig.fleet(paid={"reservations": ["cr-0123456789abcdef0", expired, live]}).reservations(())
    assert {each.id: each.active for each in found} == {live: True, expired: False}


def test_the_extension_of_a_block_shows_in_the_next_answer(rig):
    name = rig.book(1, "block", ends_at=rig.now + 7200)
    (before,) = rig.fleet(paid={"reservations": [name]}).reservations(())
    rig.booking(name).ends_at += 86400
    assert rig.compute.reservations(())[0].reclaimed_at == before.reclaimed_at + 86400


def test_a_parked_instance_gives_up_its_place_and_starts_only_into_one(rig):
    first, second = rig.book(1), rig.book(1)
    by_id = {each.id: each for each in rig.fleet(paid={"reservations": [first, second]}).reservations(())}
    name = rig.parked(reservation=by_id[first])
    assert rig.compute.find(name).reservation == ""
    rig.launch(reservation=by_id[first])
    assert refusal(rig, instance=name, reservation=by_id[first]) == (
        Refusal.CAPACITY,
        "ReservationCapacityExceeded",
    )
    rig.launch(instance=name, reservation=by_id[second])
    assert rig.compute.find(name).reservation == second


def test_a_parked_instance_starts_as_on_demand_once_its_pool_names_no_reservation(rig):
    booked = rig.book(1)
    name = rig.parked(reservation=rig.fleet(paid={"reservations": [booked]}).reservations(())[0])
    rig.booking(booked).ends_at = rig.now - 1
    rig.change(paid={})
    assert rig.launch(instance=name) == [name]
    assert rig.compute.find(name).reservation == ""
