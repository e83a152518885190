"""Capacity is what the router uses."""

import pytest

from tests.scenarios.fleets import GROUP_KINDS, LARGE, LISTENER, SMALL, state_of, stopped, under_load, watch
from tests.scenarios.story import TARGET_GROUP, Story
from trimtab.model.observation import Reading
from trimtab.sim.drill.troubles import Doubt


@pytest.mark.parametrize("strategy", ["rolling", "blue_green"])
def test_a_rollout_waits_for_a_slow_balancer(strategy):
    history = under_load(4, rollout={"strategy": strategy})
    old = list(history.workload.working)
    history.slow_router(300, 120)
    history.edit(1, 1)
    assert min(watch(history, 1500)) >= 4
    assert stopped(history) == old


def test_a_boot_lasts_until_the_router_uses_the_replica():
    history = under_load(1)
    history.slow_router(180, 0)
    history.workload.worth = 2
    history.run(25)
    assert state_of(history).boots_s[-1] == pytest.approx(60 + 180, abs=15)


@pytest.mark.parametrize("kind", [{}, GROUP_KINDS["service-we-route"]], ids=["ec2", "service"])
def test_replicas_that_the_router_finds_unhealthy_are_not_capacity(kind):
    history = under_load(6, **kind)
    history.confuse_router(Doubt.ZONE_BLOCKED)
    history.run(2)
    assert (state_of(history).shortfall.missing, state_of(history).shortfall.cause) == (3, "routing")
    assert watch(history, 420)[-1] > 3


def test_when_the_router_reaches_no_replica_none_is_replaced_and_nothing_shrinks():
    story = Story(serving=4, load=100)
    story.run(60)
    story.router.doubts, story.load = lambda server: True, 0
    assert set(story.run(1800)) == {4}
    assert not story.launched
    assert story.state.shortfall.detail == "the router finds 4 unhealthy"


def test_a_router_that_fails_open_still_gives_capacity():
    history = under_load(4)
    history.confuse_router(Doubt.WRONG_CHECK)
    history.run(80)
    assert state_of(history).shortfall is None
    assert not stopped(history)


def test_scale_in_takes_what_the_router_does_not_use_first():
    story = Story(serving=4, load=100, scale_down={"window": 0})
    story.run(30)
    shunned = story.servers[0]
    story.router.doubts, story.load = lambda server: server is shunned, None
    for server in story.servers:
        server.reading = Reading(0 if server is shunned else 16)
    story.run(60)
    assert [server for server, _, _ in story.stops] == [shunned]


def test_a_pool_gets_no_weight_before_it_can_take_requests_and_keeps_its_replicas_until_it_has_none():
    pools = {
        "small": SMALL | {"target_group": f"{TARGET_GROUP}a"},
        "large": LARGE | {"target_group": f"{TARGET_GROUP}b"},
    }
    history = under_load(0.5, pools=pools, traffic=LISTENER, scale_down={"window": 0})
    history.slow_router(200, 0)
    for worth in (4, 0.5):
        history.workload.worth = worth
        for _ in range(120):
            history.run(1)
            history.workload.advance()
            used = {server.machine.offer.partition("/")[0] for server in history.workload.working}
            assert {pool for pool, weight in history.world.listener.in_force().items() if weight} == used


@pytest.mark.parametrize("timeout", ["30s", "15m"])
def test_a_drain_outlasts_a_balancer_that_is_slow_to_stop(timeout):
    story = Story(serving=2, load=0, scale_down={"window": 0}, drain={"timeout": timeout})
    story.router.stop_delay_s = 150
    while not story.ids("draining"):
        story.run()
    story.run(120)
    assert not story.stops
    story.run(60)
    assert len(story.stops) == 1


def test_a_drain_waits_while_a_deregistered_replica_is_seen_to_get_requests():
    story = Story(serving=2, load=0, scale_down={"window": 0})
    while not story.ids("draining"):
        story.run()
    story.load, victim = None, story.cloud.servers[min(story.ids("draining"))]
    for finished in range(8):
        victim.reading = Reading(0, finished=5.0 * finished)
        story.run()
    assert not story.stops
    story.run(45)
    assert len(story.stops) == 1


def test_a_member_that_cannot_leave_standby_is_replaced_at_once():
    story = Story(serving=3, load=None, scale_down={"window": 0}, **GROUP_KINDS["asg"])
    for server in story.servers:
        server.reading = Reading(5)
    story.run(60)
    for server in story.servers:
        server.machine = server.machine._replace(returnable=not server.machine.withdrawn)
        server.reading = Reading(5 if server.machine.withdrawn else 75)
    story.load = None
    story.run(30)
    assert len(story.launched) == 2
    assert not story.said("call_off")


def test_one_listing_that_leaves_a_member_out_does_not_deregister_it():
    story = Story(serving=2, load=50, **GROUP_KINDS["asg-we-route"])
    story.run(30)
    story.cloud.listing_lag_s = 240
    story.run(30)
    assert len(story.router.registered) == 2


@pytest.mark.parametrize(("protected", "lost"), [(2, 0), (4, 2)])
def test_members_without_scale_in_protection_go_first(protected, lost):
    story = Story(serving=4, load=None, scale_down={"window": 0}, **GROUP_KINDS["asg"])
    for n, server in enumerate(story.servers):
        server.machine = server.machine._replace(scale_in_protected=n < protected)
        server.reading = Reading(0 if n < 2 else 20)
    story.run(30)
    assert len(story.ids("draining")) == 2
    assert sum(s.machine.scale_in_protected for s in story.servers if s.id in story.ids("draining")) == lost
