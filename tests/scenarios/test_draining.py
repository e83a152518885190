from dataclasses import replace

from tests.scenarios.story import Story
from trimtab.model.observation import Reading
from trimtab.ports import PortError
from trimtab.sim.fakes.network import SimTraffic


def refuse(*_):
    raise PortError("refused")


def draining(streams=3, **settings):
    """Two replicas, one of which has just begun to drain with streams open."""
    story = Story(serving=2, load=None, scale_down={"window": 0}, **settings)
    keeper, victim = story.servers
    keeper.reading, victim.reading = Reading(10), Reading(streams)
    story.run()
    story.tick()
    assert story.ids("draining") == {victim.id}
    return story, victim


def test_a_victim_leaves_routing_first_and_stops_soon_after_its_last_stream():
    story, victim = draining()
    began = story.world.now
    assert victim.id not in story.router.registered
    for seconds, left in ((15, 2), (75, 1), (315, 0)):
        story.run(seconds)
        assert not story.stops
        victim.reading = Reading(left)
    story.run(30)
    assert story.stops == [(victim, 0, False)]
    assert 405 <= victim.stopped_at - began <= 415
    assert story.state.gone[-1].drain.cut == 0


def test_a_zero_is_not_believed_until_routing_has_settled_and_the_grace_period_follows():
    story, victim = draining(streams=0, drain={"grace_period": "40s"})
    began = story.world.now
    story.run(120)
    assert victim.stopped_at - began == 70


def test_a_request_that_arrives_in_the_grace_period_is_waited_for():
    story, victim = draining(streams=0, drain={"grace_period": "40s"})
    story.run(45)
    victim.reading = Reading(1)
    story.run(300)
    assert not story.stops


def test_a_failed_scrape_is_not_idleness():
    story, victim = draining()
    victim.reading = Reading(None, "timed out")
    story.run(885)
    assert not story.stops
    story.run(45)
    assert story.state.gone[-1].drain.cut is None
    assert "no reading" in story.said("drain_deadline")[0]


def test_a_drain_that_reaches_its_deadline_records_what_it_cut():
    story, _ = draining(drain={"timeout": "2m"})
    story.run(150)
    assert story.state.gone[-1].drain.cut == 3


def test_a_later_tick_restarts_a_dead_execution():
    story, victim = draining()
    story.world.drainer.running.clear()
    victim.reading = Reading(0)
    story.run(90)
    assert story.said("drain_restarted")
    assert story.stops == [(victim, 0, False)]


def test_the_tick_finishes_the_job_if_no_execution_can_run(monkeypatch):
    story, victim = draining(drain={"timeout": "2m"})
    monkeypatch.setattr(story.world.drainer, "run_due", lambda ports: None)
    story.run(120)
    assert not story.stops
    story.run(120)
    assert story.stops == [(victim, 3, False)]
    assert story.state.gone[-1].drain.cut == 3


def test_a_failed_stop_is_recorded_and_retried(monkeypatch):
    def protected(server):
        raise PortError("OperationNotPermitted")

    story, victim = draining(streams=0)
    with monkeypatch.context() as patch:
        patch.setattr(story.cloud, "terminate", protected)
        story.run(300)
    assert [r.drain.stop_error for r in story.state.replicas if r.drain] == ["OperationNotPermitted"]
    story.run(30)
    assert story.stops == [(victim, 0, False)]


def test_a_victim_that_a_late_tick_registered_again_is_not_stopped_while_routed():
    story, victim = draining(streams=0)
    story.wait(20)
    story.router.registered.add(victim.id)
    story.wait(120)
    assert story.stops == [(victim, 0, False)]


def test_victims_are_the_starting_then_the_unhealthy_then_the_least_loaded():
    story = Story(serving=5, load=None, zones=["zone-a"], replicas={"min": 6, "max": 9})
    for server, value in zip(story.servers, [30, 12, 0, 20, 5], strict=True):
        server.reading = Reading(value)
    story.servers[0].healthy = False
    story.run(60)
    order = []
    for most in (5, 4, 3, 2):
        story.edit(replicas={"max": most})
        story.tick()
        order += story.ids("draining") - set(order)
    assert order == [story.launched[0].id, *(story.servers[n].id for n in (0, 2, 4))]


def test_shrinking_keeps_zones_balanced():
    story = Story(serving=8, load=None, replicas={"max": 4})
    for server in story.servers:
        server.reading = Reading(1 if server.machine.zone == "zone-a" else 40)
    story.run()
    zones = [replica.zone for replica in story.state.replicas if replica.drain]
    assert sorted(zones) == ["zone-a", "zone-a", "zone-b", "zone-b"]


def test_a_retiring_fleet_drains_and_is_forgotten():
    story = Story(serving=3, load=60)
    story.run()
    story.store.put_spec(replace(story.entry.spec, revision=2, retiring=True))
    story.run(120)
    assert [(cut, routed) for _, cut, routed in story.stops] == [(0, False)] * 3
    assert story.store.load("chat") is None


def test_a_replica_that_has_just_begun_to_fail_goes_before_healthy_ones():
    story = Story(serving=3, load=60)
    story.run()
    story.servers[1].healthy = False
    story.edit(replicas={"max": 1})
    story.run()
    assert story.servers[1].id in story.ids("draining")


def test_shrinking_does_not_leave_only_the_silent():
    story = Story(serving=4, load=None, replicas={"max": 2})
    for server in story.servers[:2]:
        server.reading = Reading(None)
    story.run(30)
    assert story.state.sizing.blind_since is None


def test_requests_that_the_balancer_closed_at_the_deadline_are_counted_as_cut():
    story, victim = draining(drain={"timeout": "2m"})
    story.wait(120)
    victim.reading = Reading(0)
    story.run(45)
    assert story.state.gone[-1].drain.cut == 3


def test_the_wait_begins_when_the_replica_has_left_routing(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(SimTraffic, "deregister", refuse)
        story, _ = draining(drain={"timeout": "2m"})
        story.run(600)
    story.run(105)
    assert not story.stops


def test_a_router_that_was_deleted_does_not_keep_a_victim_for_ever(monkeypatch):
    story, victim = draining(streams=0, drain={"timeout": "2m"})
    monkeypatch.setattr(story.router, "routes", refuse)
    story.run(240)
    assert victim not in story.alive
