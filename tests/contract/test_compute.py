import pytest

from tests.contract.rigs import GROUPS, OWNED, rig_for
from trimtab.model.machine import Power, Steering
from trimtab.ports import GroupCompute, InstanceCompute, OwnedCompute, PortError

UNKNOWN = "i-0123456789abcdef0"


@pytest.fixture(params=OWNED)
def owned(request, aws, clients):
    return rig_for(request.param, aws, clients)


@pytest.fixture(params=GROUPS)
def group(request, aws, clients):
    return rig_for(request.param, aws, clients)


@pytest.mark.parametrize("kind", OWNED + GROUPS)
def test_a_fleet_sees_its_own_machines_and_no_others(kind, aws, clients):
    rig = rig_for(kind, aws, clients)
    assert isinstance(rig.compute, OwnedCompute) == (kind in OWNED) != isinstance(rig.compute, GroupCompute)
    assert isinstance(rig.compute, InstanceCompute) == (kind in ("sim", "ec2"))
    if kind in OWNED:
        rig.launch(3)
    machines = rig.listing().machines
    assert [machine.power for machine in machines] == [Power.RUNNING] * 3
    assert all(machine.address and machine.zone for machine in machines)
    assert len({machine.target(rig.spec.fleet.endpoint)[1:] for machine in machines}) == 3
    assert rig.compute.find(machines[0].id) == machines[0]
    assert rig.compute.find(UNKNOWN) is None
    assert (rig.stranger.listing().machines, rig.stranger.find(machines[0].id)) == ((), None)


def test_a_repeated_launch_gives_the_same_machines_and_the_listing_names_its_token(owned):
    token = owned.spec.fleet.name
    first, again = owned.launch(2, token), owned.launch(2, token)
    assert sorted(m.id for m in first) == sorted(m.id for m in again) == owned.members()
    assert [machine.token for machine in (*first, *owned.listing().machines)] == [token] * 4


def test_a_stop_is_safe_to_repeat_and_the_dead_stay_listed(owned):
    victim, survivor = (machine.id for machine in owned.launch(2))
    owned.compute.stop(victim)
    owned.compute.stop(victim)
    powers = {machine.id: machine.power for machine in owned.listing().machines}
    assert powers == {victim: Power.TERMINATED, survivor: Power.RUNNING}
    assert owned.compute.find(victim).power is Power.TERMINATED


def test_only_the_fleets_own_machines_can_be_stopped(owned):
    (machine,) = owned.launch(1)
    for name in (machine.id, UNKNOWN):
        with pytest.raises(PortError, match=name):
            owned.stranger.stop(name)
    assert owned.members() == [machine.id]


def test_a_group_grows_to_the_count(group):
    before = group.members()
    assert not group.compute.steer(Steering(4, tuple(before)))
    assert set(group.members()) > set(before)
    assert len(group.members()) == group.listing().group.desired == 4


@pytest.mark.parametrize("position", [0, 1])
def test_the_chosen_member_goes_however_often_it_is_asked(group, position):
    staying = group.members()
    victim, protected = staying.pop(position), ()
    for _ in range(2):
        protected = group.compute.steer(Steering(2, tuple(staying), (victim,), tuple(protected)))
    assert (group.members(), group.listing().group.desired) == (staying, 2)
    for _ in range(2):
        group.compute.stop(victim)
        assert (group.members(), group.listing().group.desired) == (staying, 2)
    assert group.compute.find(victim).power is Power.TERMINATED
    assert not group.compute.steer(Steering(2, tuple(staying), (), tuple(protected)))


def test_a_low_count_never_leaves_the_group_to_pick_victims(group):
    victim, *staying = group.members()
    group.compute.steer(Steering(0, (staying[0],), (victim,)))
    assert group.members() == staying


@pytest.mark.parametrize("kind", GROUPS)
def test_an_untagged_group_is_read_but_not_changed(kind, aws, clients):
    rig = rig_for(kind, aws, clients, members=1, tagged=False)
    with pytest.raises(PortError, match="tag"):
        rig.compute.steer(Steering(2))
    assert (rig.listing().group.tagged, rig.listing().group.desired) == (False, 1)


@pytest.mark.parametrize("kind", ["sim_asg", "asg"])
def test_a_kept_leaver_runs_on_and_can_come_back(kind, aws, clients):
    rig = rig_for(kind, aws, clients)
    leaver, *staying = everyone = rig.members()
    rig.compute.steer(Steering(2, tuple(staying), (leaver,)))
    assert (rig.compute.find(leaver).power, rig.compute.find(leaver).withdrawn) == (Power.RUNNING, True)
    for _ in range(2):
        rig.compute.steer(Steering(3, tuple(everyone)))
    assert (rig.members(), len(rig.listing().machines)) == (everyone, 3)


@pytest.mark.parametrize("kind", ["sim_asg", "asg"])
def test_a_kept_leaver_is_replaced_when_the_count_stays(kind, aws, clients):
    rig = rig_for(kind, aws, clients)
    leaver, *staying = rig.members()
    rig.compute.steer(Steering(3, tuple(staying), (leaver,)))
    assert leaver not in rig.members()
    assert len(rig.members()) == 3


def test_a_batch_is_found_and_stopped_and_a_stranger_in_it_holds_up_no_other(owned):
    *victims, survivor = (machine.id for machine in owned.launch(3))
    assert owned.compute.find_all([*victims, UNKNOWN]) == {name: owned.compute.find(name) for name in victims}
    assert owned.stranger.stop_all(victims).keys() == set(victims)
    for _ in range(2):
        assert owned.compute.stop_all([victims[0], UNKNOWN, victims[1]]).keys() == {UNKNOWN}
        assert owned.members() == [survivor]


def test_a_batch_of_a_groups_leavers_is_stopped(group):
    survivor, *victims = group.members()
    group.compute.steer(Steering(1, (survivor,), tuple(victims)))
    assert group.compute.stop_all(victims) == {}
    assert group.members() == [survivor]
    assert [each.power for each in group.compute.find_all(victims).values()] == [Power.TERMINATED] * 2
