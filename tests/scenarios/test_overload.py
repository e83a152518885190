"""Overload looks neither like idleness nor like a hang."""

import pytest

from tests.scenarios.fleets import GROUP_KINDS, state_of, stopped, under_load, watch
from tests.scenarios.story import Story
from trimtab.model.observation import Reading
from trimtab.sim.drill.troubles import Fault
from trimtab.sim.drill.workload import Overload

SIGNALS = {"target": {"target": 25}, "objective": {"objective": {"slots": 25}}}


@pytest.mark.parametrize("overload", Overload)
@pytest.mark.parametrize("signal", SIGNALS)
@pytest.mark.parametrize("kind", [{}, {"traffic": {}}, GROUP_KINDS["asg"]], ids=["ec2", "own-router", "asg"])
def test_a_fleet_that_chokes_grows_and_never_shrinks(kind, signal, overload):
    history = under_load(
        3, signals=[{"scrape": "vllm"} | SIGNALS[signal]], scale_up={"window": "45s"}, **kind
    )
    history.set_overload(overload)
    history.workload.worth, before = 15, history.decisions[-1].target
    for _ in range(100):
        history.run(1)
        assert history.decisions[-1].target >= before
    assert len(history.workload.working) >= 14
    assert not history.workload.choked


def test_a_fleet_that_chokes_at_max_is_never_emptied():
    history = under_load(4, replicas={"max": 4})
    history.set_overload(Overload.EVERYTHING)
    history.workload.worth = 30
    for _ in range(240):
        history.run(1)
        assert len(history.world.router.registered) >= 4
        assert len(history.world.cloud.alive("chat")) <= 4 + 2 + 1


def test_replicas_that_fail_their_check_while_tokens_flow_stay_in_routing():
    story = Story(serving=4, load=None, replicas={"max": 4})
    for tokens in range(60):
        for server in story.servers:
            server.healthy, server.reading = not tokens, Reading(90, waiting=58, progress=1000.0 * tokens)
        story.run()
        assert len(story.router.registered) == 4
    assert story.said("overloaded")
    assert not story.launched


def test_a_server_that_finishes_requests_is_not_hung_whatever_its_token_counters_say():
    story = Story(serving=2, load=None)
    for finished in range(40):
        for server in story.servers:
            server.reading = Reading(25, waiting=0, finished=float(finished), progress=0)
        story.run()
    assert not story.said("stalled")


@pytest.mark.parametrize("size", [1, 5])
def test_when_all_look_hung_their_replacements_come_first(size):
    history = under_load(size, replicas={"max": size})
    hung = list(history.workload.working)
    history.break_servers(Fault.HANGS, "all")
    for _ in range(80):
        history.run(1)
        assert len(history.world.router.chooses(history.world.cloud.alive("chat"))) > size // 2
    assert stopped(history) == hung
    assert watch(history, 15) == [size]


def test_nothing_shrinks_while_a_queue_stands_on_some_replicas():
    story = Story(serving=6, load=None)
    for n, server in enumerate(story.servers):
        server.reading = Reading(50, waiting=18) if n == 0 else Reading(2, waiting=0)
    assert set(story.run(900)) == {6}
    assert story.said("queueing")
    story.servers[0].reading = Reading(30, waiting=0)
    assert story.run(330)[-1] == 2


def test_a_queue_that_is_the_signal_may_stand_at_its_target():
    story = Story(serving=6, load=None, signals=[{"scrape": "triton", "target": 4}])
    for server in story.servers:
        server.reading = Reading(1, waiting=1)
    assert story.run(330)[-1] == 2


def test_dead_servers_that_refuse_connections_do_not_double_the_fleet():
    history = under_load(4)
    history.break_servers(Fault.REFUSES, "all")
    watch(history, 900)
    assert max(decision.target for decision in history.decisions) == state_of(history).count == 4
    assert len(history.world.cloud.history) == 1 + 8


@pytest.mark.parametrize(
    "limit", [{"replicas": {"max": 1}}, {"pools": {"gpu": {"price": 4}}, "max_hourly_cost": 5}]
)
def test_a_replacement_that_chokes_too_shows_that_the_fleet_is_overloaded_and_not_dead(limit):
    history = under_load(1, interval="1m", **limit)
    history.set_overload(Overload.EVERYTHING)
    history.workload.worth = 20
    watch(history, 3 * 3600)
    assert len(stopped(history)) <= (1 if "pools" in limit else 3)


def test_overload_does_not_halt_a_sound_rollout():
    history = under_load(2)
    history.set_overload(Overload.EVERYTHING)
    history.edit(1, 1)
    history.run(7)
    history.workload.worth = 10
    watch(history, 1800)
    assert not state_of(history).rollout.halted


def test_a_shrink_that_a_rate_limit_spreads_out_stops_when_the_fleet_goes_blind():
    story = Story(
        serving=8, load=25, scale_down={"window": "30s", "limits": [{"replicas": 1, "period": "30s"}]}
    )
    before = story.run(90)[-1]
    story.load = None
    for server in story.servers:
        server.reading = Reading(None)
    assert set(story.run(300)) == {before}
    assert before > 1
