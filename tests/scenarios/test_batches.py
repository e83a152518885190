"""Drains that begin together share an execution and its calls, and each still ends by itself."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.scenarios.story import Story
from trimtab.control.drain import Progress, Step
from trimtab.model.decision import DrainOrder
from trimtab.model.observation import Reading
from trimtab.ports import PortError
from trimtab.sim.drill.sabotage import Throttling, _proxy, throttled


def draining(count=3, **settings):
    """One replica stays, and `count` have just begun to drain with a stream open."""
    story = Story(
        serving=count + 1, load=None, replicas={"min": 1, "max": 300}, scale_down={"window": 0}, **settings
    )
    keeper = story.servers[0]
    for server in story.servers:
        server.reading = Reading(2 if server is keeper else 0.05)
    while not story.ids("draining"):
        story.tick()
        story.world.now += 15 * (not story.ids("draining"))
    assert len(story.ids("draining")) == count
    return story, [server for server in story.servers if server.id in story.ids("draining")]


def counting(story):
    calls, ports = Counter(), story.world.ports

    def wrap(method):
        return lambda *given: calls.update([method.__name__]) or method(*given)

    story.ports = story.world.ports = replace(
        ports,
        compute=lambda spec: _proxy(ports.compute(spec), wrap),
        traffic=lambda fleet: _proxy(ports.traffic(fleet), wrap),
        drainer=_proxy(ports.drainer, wrap),
    )
    return calls


def stopped(story):
    return [(server.id, busy) for server, busy, _ in story.stops]


def test_busy_replicas_cost_no_call_beyond_the_ticks_own_and_are_stopped_by_the_hundred():
    story, victims = draining(150)
    story.run(45)
    calls = counting(story)
    story.run(150)
    assert (len(story.world.drainer.running), calls) == (2, {"listing": 10, "routes": 10})
    for server in victims:
        server.reading = Reading(0)
    story.run(30)
    assert (len(story.stops), calls["stop_all"], calls["ensure"]) == (150, 2, 0)


def test_without_ticks_each_stops_when_it_is_idle_or_at_its_deadline():
    story, (first, second, third) = draining(drain={"timeout": "5m"})
    for server, expected in ((second, [second.id]), (first, [second.id, first.id])):
        server.reading = Reading(0)
        story.wait(60)
        assert stopped(story) == [(name, 0) for name in expected]
    story.wait(190)
    assert (stopped(story)[2:], story.world.drainer.running) == ([(third.id, 0.05)], {})


def test_a_later_deadline_of_one_holds_only_that_one():
    story, (first, second, third) = draining(drain={"timeout": "5m"})
    story.run(120)
    story.router.registered.add(first.id)
    story.run(240)
    assert {name for name, _ in stopped(story)} == {second.id, third.id}


def test_one_is_called_off_and_the_rest_go_on():
    story, victims = draining()
    story.run(30)
    story.servers[0].reading = Reading(45)
    story.run(30)
    (back,) = (server for server in victims if server.id not in story.ids("draining"))
    for server in victims:
        server.reading = Reading(0 if server is not back else 20)
    story.servers[0].reading = Reading(25)
    story.run(60)
    assert {name for name, _ in stopped(story)} == {server.id for server in victims if server is not back}
    assert back.id in story.router.registered


def test_the_others_keep_their_waits_when_the_one_that_was_due_has_gone():
    story, (busy, idle, _) = draining(drain={"grace_period": "5m"})
    idle.reading = Reading(0)
    story.run(60)
    for server in (busy, _):
        story.cloud.terminate(server)
    story.run(240)
    assert idle.id not in dict(stopped(story))
    story.run(60)
    assert idle.id in dict(stopped(story))


def test_a_dead_execution_is_restarted_while_its_replicas_are_still_busy():
    story, victims = draining()
    story.world.drainer.running.clear()
    story.run(345)
    for server in victims:
        server.reading = Reading(0)
    story.wait(90)
    assert len(story.stops) == 3


def test_hours_of_throttling_use_up_none_of_the_timeout():
    story, victims = draining()
    usual = story.ports
    story.ports = story.world.ports = throttled(usual, Throttling.SHRINKING)
    story.router.registered.update(server.id for server in victims)
    story.run(7200)
    story.ports = story.world.ports = usual
    story.run(840)
    assert story.stops == []


def test_a_replica_that_cannot_be_stopped_holds_up_no_other(monkeypatch):
    story, (stuck, *others) = draining()
    terminate = story.cloud.terminate

    def protected(server):
        if server is stuck:
            raise PortError("OperationNotPermitted")
        terminate(server)

    monkeypatch.setattr(story.cloud, "terminate", protected)
    for server in (stuck, *others):
        server.reading = Reading(0)
    story.run(90)
    assert {name for name, _ in stopped(story)} == {server.id for server in others}
    assert [r.drain.stop_error for r in story.state.replicas if r.drain] == ["OperationNotPermitted"]


def test_the_first_releases_executions_each_finish_their_own_drain():
    story, victims = draining()
    story.entry.state = story.state.with_replicas(
        lambda r: replace(r, drain=r.drain and replace(r.drain, batch=""))
    )
    orders = (DrainOrder("chat", server.id, story.world.now) for server in victims)
    story.world.drainer.running = {
        each: (0, Progress(each, Step.POLL, cut=1, polled=True)) for each in orders
    }
    for server in victims:
        server.reading = Reading(0)
    story.wait(45)
    assert sorted(stopped(story)) == [(server.id, 0) for server in victims]


@pytest.mark.parametrize("ticking", [True, False])
def test_throttling_only_delays_the_stops(ticking):
    story, victims = draining(drain={"timeout": "1m"})
    usual = story.ports
    story.ports = story.world.ports = throttled(story.world.ports, Throttling.SHRINKING)
    for server in victims:
        server.reading = Reading(0)
    go_on = story.run if ticking else story.wait
    go_on(600)
    assert story.stops == []
    story.ports = story.world.ports = usual
    go_on(60)
    assert (len(story.stops), story.said("action_failed")) == (3, [])


def test_a_throttled_launch_counts_against_nothing_and_follows_the_load():
    story = Story(serving=2, load=200, scale_down={"window": 0})
    usual = story.ports
    story.ports = story.world.ports = throttled(story.world.ports, Throttling.ALL)
    story.run(1200)
    assert (story.state.setbacks, story.state.tally["launches"]) == ((), 6)
    assert not {"launch_failures", "action_errors"} & story.state.tally.keys()
    assert "launch waits: injected" in story.decisions[-1].summary
    assert story.state.shortfall.stuck_s > 0
    story.load = 75
    story.run(30)
    story.ports = story.world.ports = usual
    story.run(30)
    assert len(story.cloud.alive("chat")) == 3
