"""A valid file reaches its plan, a rollout ends or halts, and a correction takes effect at once."""

from dataclasses import replace

import pytest

from tests.scenarios.fleets import (
    DEMAND_POOLS,
    GROUP_KINDS,
    LARGE,
    SMALL,
    Cluster,
    compute,
    started,
    state_of,
    under_load,
    watch,
)
from tests.scenarios.story import Story
from trimtab.model.config.demand import Demand, Posted
from trimtab.model.machine import Refusal
from trimtab.planning.for_load import plan_for_load
from trimtab.ports import LaunchRefusedError
from trimtab.sim.drill.troubles import Fault, Starts


@pytest.mark.parametrize(("base", "cover"), [(0, False), (2, False), (0, True)])
def test_an_even_router_with_weaker_spot_runs_what_plan_says(base, cover):
    pools = {"large": LARGE, "small": SMALL | {"market": "spot", "price": 0.8}}
    story = Story(
        load=160,
        boot_s=60,
        pools=pools,
        spot={"cover": cover, "on_demand_base": base},
        scale_up={"tolerance": 0},
    )
    story.run(900)
    assert story.mix() == {
        pool: n for pool, n in plan_for_load(story.entry.spec.fleet, 160).pools.items() if n
    }


def test_a_fleet_at_max_behind_an_even_router_moves_to_stronger_replicas():
    story = Story(
        load=30, boot_s=60, pools={"large": LARGE, "small": SMALL | {"price": 0.5}}, replicas={"max": 4}
    )
    story.run(600)
    assert story.mix() == {"small": 2}
    story.load = 160
    story.run(1200)
    assert story.mix() == {"large": 4}


def test_plan_copes_with_an_on_demand_pool_below_the_level():
    pools = {
        "weak": SMALL,
        "strong": LARGE | {"market": "spot"},
        "other": LARGE | {"market": "spot", "instance_type": "p4"},
    }
    assert plan_for_load(Story(pools=pools).entry.spec.fleet, 160).capacity == 160


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
def test_a_rollout_at_a_pools_max_ends_within_the_surge(strategy):
    history = under_load(9, pools={"gpu": {"max": 4}}, rollout={"strategy": strategy})
    history.edit(1, 1)
    for _ in range(60):
        history.run(1)
        assert (
            4
            <= len(history.workload.working)
            <= len(history.world.cloud.alive("chat"))
            <= (6 if strategy == "rolling" else 8)
        )
    assert not state_of(history).rollout.previous


def test_a_rollout_that_cannot_move_halts_with_the_reason_and_goes_on_when_it_can():
    story = started()
    story.cloud.refusal = LaunchRefusedError(Refusal.QUOTA, "VcpuLimitExceeded", "no more vCPUs")
    story.run(630)
    assert "VcpuLimitExceeded: no more vCPUs" in story.state.rollout.halted
    story.cloud.refusal = None
    story.run(1500)
    assert not story.state.rollout.halted
    assert not any(server in story.alive for server in story.old)


def test_a_halt_lifts_when_the_setting_that_caused_it_is_corrected():
    story = started()
    story.cloud.boot_s = 240
    story.run(900)
    story.edit(replicas={"max": 40})
    story.run(60)
    assert story.state.rollout.abandoned
    story.edit(startup_timeout="10m")
    story.run(1800)
    assert not any(server in story.alive for server in story.old)


@pytest.mark.parametrize(("size", "strategy"), [(8, "rolling"), (1, "rolling"), (4, "blue_green")])
def test_a_version_that_dies_after_it_serves_is_halted(size, strategy):
    history = under_load(size, rollout={"strategy": strategy})
    history.spoil_starts(Starts.DIE_YOUNG)
    history.edit(1, 1)
    for _ in range(120):
        history.run(1)
        if state_of(history).rollout.abandoned:
            break
    assert "failed after they had begun to serve" in state_of(history).rollout.halted
    history.spoil_starts(None)
    assert watch(history, 1500)[-1] == size


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
def test_a_fix_does_not_wait_behind_a_broken_version(strategy):
    history = under_load(6, rollout={"strategy": strategy})
    history.break_servers(Fault.REFUSES, "all")
    history.run(4)
    history.edit(1, 1)
    assert watch(history, 105)[-1] == 6
    assert len({server.machine.offer for server in history.world.cloud.history[7:]}) == 1


@pytest.mark.parametrize("kind", [{}, GROUP_KINDS["asg"]], ids=["ec2", "asg"])
@pytest.mark.parametrize("mistake", ["max", "delete"])
def test_apply_calls_off_the_drains_of_a_mistake(mistake, kind):
    story = Story(serving=12, load=300, **kind)
    story.run(60)
    right = story.entry.spec
    if mistake == "max":
        story.edit(replicas={"max": 1})
    else:
        story.store.put_spec(replace(right, retiring=True, revision=2))
    story.run()
    assert len(story.ids("draining")) >= 11
    story.store.put_spec(replace(right, revision=3))
    story.run(120)
    assert (story.stops, story.launched, len(story.router.registered)) == ([], [], 12)


def test_going_back_calls_off_the_drains_of_the_old_version():
    story = started(drain={"settle": "2m"})
    while not story.ids("draining"):
        story.run()
    story.edit(compute=compute(1))
    story.run(600)
    assert story.alive == story.old


def busy_cluster():
    story = Cluster(pools={"gpu": DEMAND_POOLS["gpu"]})
    story.ask((3, {"GPU": 1}))
    story.run(120)
    story.ask()
    story.using, story.old = {server.id: {"GPU": 1} for server in story.alive}, list(story.alive)
    return story


def test_a_demand_fleet_replaces_its_nodes_one_for_one():
    story = busy_cluster()
    story.edit(compute=compute(2), idle_timeout="2h", drain={"timeout": "1m"})
    for _ in range(40):
        story.run()
        assert 3 <= len(story.ids("serving")) <= len(story.alive) <= 5
    assert not any(server in story.alive for server in story.old)
    assert len(story.alive) == 3


def test_an_upgrade_does_not_start_to_replace_a_demand_fleets_old_nodes():
    story = busy_cluster()
    story.edit(compute=compute(2), mode="shadow")
    story.run()
    story.entry.state = replace(story.state, rollout=replace(story.state.rollout, moved_at=None))
    story.edit(mode="active")
    story.run(900)
    assert story.alive == story.old


def test_a_rollout_keeps_the_nodes_that_a_floor_needs():
    story = Cluster(pools={"gpu": DEMAND_POOLS["gpu"]})
    floor = Demand(floor=[{"resources": {"GPU": 1}, "count": 3}])
    story.store.put_demand("chat", Posted(floor, story.world.now, None))
    story.run(120)
    story.cloud.boot_s = 10**6
    story.edit(compute=compute(2))
    for _ in range(200):
        story.run()
        assert len(story.ids("serving")) == 3
    assert story.state.rollout.abandoned


def test_at_max_a_version_that_the_router_refuses_is_halted_and_a_fix_rolls_out():
    story = started(replicas={"max": 8})
    story.router.doubts = lambda server: server not in story.old
    story.run(1800)
    assert "the router did not use it" in story.state.rollout.halted
    story.router.doubts = lambda server: False
    story.edit(compute=compute(3))
    story.run(900)
    assert not any(server in story.alive for server in story.old)


def test_a_version_that_hangs_from_its_first_request_never_takes_over():
    history = under_load(1)
    (old,) = history.workload.working
    history.edit(1, 1)
    for _ in range(120):
        history.troubles.faults = {s.id: Fault.HANGS for s in history.world.cloud.history[2:]}
        history.run(1)
        assert old in history.workload.working
