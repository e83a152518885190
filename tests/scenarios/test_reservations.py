from collections import Counter
from dataclasses import replace

import pytest

from tests.scenarios.fleets import AT_ONCE, RESERVED, VERSION_2, in_a_block, reserved
from tests.scenarios.story import Story, fleet
from trimtab.model.facts import Notice
from trimtab.sim.fakes.cloud import Cloud
from trimtab.sim.fakes.reservations import Booking

SPOT = {"market": "spot", "price": 0.5}
GROUP = "arn:aws:resource-groups:us-east-1:123456789012:group/gpus"


def where(story):
    return dict(Counter(server.machine.reservation or "outside" for server in story.alive))


def fewest_carrying(story, seconds):
    first = len(story.decisions)
    story.run(seconds)
    return min(sum(r.carries for r in decision.state.replicas) for decision in story.decisions[first:])


def test_paid_places_are_filled_first_and_emptied_last_though_another_pool_is_cheaper():
    story = reserved(50)
    assert where(story) == {"cr-1": 2}
    story.load = 125
    story.run(15)
    assert where(story) == {"cr-1": 3, "outside": 2}
    story.run(120)
    story.load = 50
    story.run(120)
    assert where(story) == {"cr-1": 2}
    assert not story.said("launch_refused_capacity")


def test_paid_places_come_before_spot_and_displace_it_when_they_come_free():
    pools = RESERVED | {"spot": {"market": "spot", "price": 0.5}}
    story = reserved(100, booking=Booking("zone-b", 3, taken=2), pools=pools)
    assert where(story) == {"cr-1": 1, "outside": 3}
    story.booking.taken = 0
    assert fewest_carrying(story, 1200) == 4
    assert where(story) == {"cr-1": 3, "outside": 1}
    assert len(story.cloud.history) == 6


def test_a_group_is_spread_over_its_zones():
    story = Story(load=100, boot_s=60, pools={"all": {"reservation_group": GROUP}}, **AT_ONCE)
    story.cloud.reservations.booked |= {f"cr-{z}": Booking(f"zone-{z}", 4, group=GROUP) for z in "abc"}
    story.run(300)
    assert where(story) == {"cr-a": 2, "cr-b": 2}  # the fleet has no subnet in the third zone


def test_a_fleet_that_has_only_its_reservation_says_so_and_asks_ec2_for_nothing_more():
    story = reserved(125, pools=RESERVED)
    assert (story.state.shortfall.cause, story.state.shortfall.missing) == ("reservation", 2)
    assert len(story.cloud.history) == 3
    assert not story.said("launch_refused_capacity")


def test_the_cost_cap_leaves_out_paid_places_until_their_reservation_ends():
    story = reserved(150, max_hourly_cost=2)
    assert where(story) == {"cr-1": 3, "outside": 2}
    story.booking.ends_at = story.world.now
    story.run(300)
    assert story.mix() == {"other": 2}


def test_instances_whose_reservation_ends_are_kept():
    story = reserved(75)
    story.booking.ends_at = story.world.now
    story.run(1800)
    assert where(story) == {"outside": 3}
    assert len(story.cloud.history) == 3


def test_an_instance_that_lands_in_a_reservation_by_chance_is_not_replaced():
    story = reserved(50, booking=Booking("zone-b", 2, taken=2))
    for server, name in zip(story.alive, ("cr-1", "cr-unnamed"), strict=True):
        server.machine = server.machine._replace(reservation=name)
    story.booking.taken = 1
    story.run(1800)
    assert len(story.cloud.history) == 2


def test_a_listing_that_leaves_out_the_reservation_replaces_nothing():
    story = reserved(50)
    for server in story.alive:
        server.machine = server.machine._replace(reservation="")
    story.run(1800)
    assert len(story.cloud.history) == 2


def test_reservations_that_cannot_be_read_are_not_taken_for_full_or_ended():
    story = reserved(50, max_hourly_cost=1)
    story.cloud.reservations.readable, story.load = False, 75
    story.run(300)
    assert where(story) == {"cr-1": 3}
    assert story.said("reservations_unread")


def test_naming_a_reservation_changes_no_version():
    assert fleet(pools={"reserved": {}}).offers[0].key == fleet(pools=RESERVED).offers[0].key


def test_a_stopped_instance_returns_to_its_reservation():
    story = reserved(75, warm_pool={"max": 4})
    story.load = 25
    story.run(300)
    story.load = 75
    story.run(60)
    assert where(story) == {"cr-1": 3}
    assert len({server.id for server in story.cloud.history}) == 3


@pytest.mark.parametrize("most", [4, 50])
def test_a_block_is_left_with_no_loss_of_capacity_and_is_not_launched_into_again(most):
    story = in_a_block(100, replicas={"min": 1, "max": most})
    assert fewest_carrying(story, 1800) == 4
    assert where(story) == {"cr-1": 4}
    assert fewest_carrying(story, 1785) == 4
    assert where(story) == {"outside": 4}
    assert len(story.cloud.history) == 8
    assert [(in_flight, routed) for _, in_flight, routed in story.stops] == [(0, False)] * 4


def test_a_block_with_no_replacement_serves_as_long_as_a_drain_can_still_finish():
    story = in_a_block(100, pools=RESERVED)
    assert fewest_carrying(story, 3600 - 1260) == 4
    story.run(120)
    assert not story.alive
    assert [routed for _, _, routed in story.stops] == [False] * 4


def test_a_block_that_is_extended_keeps_its_instances():
    story = in_a_block(100)
    while not story.said("block_ending"):
        story.run(15)
    story.booking.ends_at += 86400
    assert fewest_carrying(story, 3600) == 4
    assert story.alive == story.cloud.history[:4]


def test_a_block_that_was_taken_out_of_the_file_is_still_left_in_time():
    story = in_a_block(100)
    story.edit(pools={"reserved": {"price": 2}})
    assert fewest_carrying(story, 3585) == 4
    assert where(story) == {"outside": 4}


def test_a_block_is_moved_into_when_it_begins():
    story = reserved(100, booking=Booking("zone-b", 4, "block", starts_at=1_001_000, ends_at=1_100_000))
    assert where(story) == {"outside": 4}
    assert fewest_carrying(story, 1200) == 4
    assert where(story) == {"cr-1": 4}


def test_an_interruptible_reservation_is_left_as_spot_is():
    story = reserved(50, booking=Booking("zone-b", 3, "interruptible"))
    story.tick(Notice(story.world.now, story.alive[0].id, "interruption"))
    assert story.mix("draining") == {"reserved": 1}
    assert story.mix("requested") == {"other": 1}
    assert "its reservation is being taken back" in story.said("interruption")[0]


def full_fleet(limit, **rollout):
    if limit == "reservation":
        return reserved(100, places=4, pools=RESERVED, rollout=rollout)
    cap = {"max_hourly_cost": 4} if limit == "cap" else {}
    story = reserved(100, pools={"main": {"price": 1}}, rollout=rollout, **cap)
    story.cloud.quota = 4 if limit == "quota" else None
    story.cloud.room = {"main": 0} if limit == "zone" else {}
    return story


@pytest.mark.parametrize("limit", ["reservation", "quota", "cap"])
@pytest.mark.parametrize("unavailable", [1, 3])
def test_a_fleet_with_no_room_rolls_out_within_max_unavailable(limit, unavailable):
    story = full_fleet(limit, max_unavailable=unavailable)
    story.edit(compute=VERSION_2)
    assert fewest_carrying(story, 1500) == 4 - unavailable
    assert story.alive == story.cloud.history[4:]
    assert len(story.alive) == 4


@pytest.mark.parametrize(("limit", "unavailable"), [("reservation", 0), ("zone", 1)])
def test_nothing_stops_first_by_default_or_where_the_zone_may_not_give_the_instance_back(limit, unavailable):
    story = full_fleet(limit, max_unavailable=unavailable)
    story.edit(compute=VERSION_2)
    assert fewest_carrying(story, 1800) == 4
    assert story.state.rollout.stalled
    assert len(story.said("launch")) < 25


def test_max_unavailable_is_not_used_while_there_is_room():
    story = full_fleet("none", max_unavailable=2)
    story.edit(compute=VERSION_2)
    assert fewest_carrying(story, 900) == 4
    assert story.alive == story.cloud.history[4:]


def test_a_new_version_that_never_starts_gives_its_place_back_to_the_old():
    story = full_fleet("reservation", max_unavailable=1, max_failures=1)
    story.edit(compute=VERSION_2, startup_timeout="3m")
    story.cloud.boot_s = 1e9
    assert fewest_carrying(story, 240) == 3
    story.cloud.boot_s = 60
    assert fewest_carrying(story, 600) == 3
    assert story.state.rollout.abandoned
    assert len(story.ids("serving")) == 4


@pytest.mark.parametrize("limit", ["reservation", "quota"])
def test_the_old_version_does_not_take_the_room_back_for_a_buffer_that_never_fitted(limit):
    story = full_fleet(limit, max_unavailable=1)
    story.edit(compute=VERSION_2, replicas={"min": 1, "max": 50, "buffer": 1})
    assert fewest_carrying(story, 1500) == 3
    assert story.alive == story.cloud.history[4:]


def test_a_fleet_with_room_grows_in_full_beside_a_new_version_that_never_starts():
    story = full_fleet("none", max_unavailable=3)
    story.cloud.boot_s = 1e9
    story.edit(compute=VERSION_2)
    story.run(30)
    story.cloud.boot_s, story.load = 60, 175
    story.run(300)
    assert len(story.ids("serving")) >= 7


def test_a_block_that_ends_during_a_bad_rollout_is_replaced_with_the_old_version(monkeypatch):
    story, add = in_a_block(100), Cloud.add
    good = {offer.key for offer in story.state.rollout.current}
    monkeypatch.setattr(
        Cloud, "add", lambda *args, offer: add(*args, boot_s=None if offer in good else 1e9, offer=offer)
    )
    story.run(1800)
    story.edit(compute=VERSION_2)
    assert fewest_carrying(story, 1785) == 4


def test_a_pools_own_max_makes_it_leave_one_block_for_the_next_sooner():
    pools = {"reserved": {"reservations": ["cr-1", "cr-2"], "max": 4}}
    story = in_a_block(100, pools=pools, rollout={"surge": 1}, drain={"timeout": 120}, boot_time=480)
    story.cloud.boot_s, story.entry.state = 480, replace(story.state, boots_s=(480,))
    story.cloud.reservations.booked["cr-2"] = Booking("zone-a", 4, "block", ends_at=2e6)
    assert fewest_carrying(story, 3585) == 4
    assert where(story) == {"cr-2": 4}


def test_a_pools_min_beside_spot_does_not_make_paid_places_look_spare():
    story = reserved(100, places=4, pools=RESERVED | {"spot": SPOT, "other": {"price": 1, "min": 1}})
    launched = len(story.cloud.history)
    story.run(1800)
    assert where(story) == {"cr-1": 3, "outside": 1}
    assert len(story.cloud.history) == launched


def test_a_place_that_comes_free_holds_the_buffer_while_spot_is_refused():
    story = reserved(0, booking=Booking("zone-b", 1, taken=1), pools=RESERVED | {"other": {"price": 1}})
    story.cloud.room, story.load = {"spot": 0}, 75
    story.edit(pools=RESERVED | {"spot": SPOT, "other": {"price": 1}}, replicas={"max": 9, "buffer": 1})
    story.run(600)
    story.booking.taken, launched = 0, len(story.cloud.history)
    story.run(1800)
    assert where(story)["cr-1"] == 1
    assert len(story.cloud.history) == launched + 1


def test_the_old_type_is_not_launched_into_the_new_types_reservation():
    story = reserved(50, pools={"reserved": {"instance_type": "g5.xlarge", "reservations": "cr-1"}})
    story.cloud.reservations.booked["cr-2"] = Booking("zone-a", 8)
    story.edit(pools={"reserved": {"instance_type": "g6.xlarge", "reservations": "cr-2"}})
    story.load = 150
    story.run(600)
    launches = (action.launch for d in story.decisions for action in d.actions if action.kind == "launch")
    assert {(each.settings.instance_type, each.reservation.id) for each in launches} == {
        ("g5.xlarge", "cr-1"),
        ("g6.xlarge", "cr-2"),
    }


def test_no_working_replica_is_drained_to_pay_for_a_protected_instance_that_someone_stopped():
    pools = {"reserved": {"price": 2, "reservations": ["cr-1"]}, "other": {"price": 1}}
    story = reserved(75, places=1, pools=pools, max_hourly_cost=2)
    inside = next(server for server in story.alive if server.machine.reservation)
    inside.machine = inside.machine._replace(protected=True)
    story.run(30)
    story.cloud.switch_off(inside)
    assert fewest_carrying(story, 600) == 2
