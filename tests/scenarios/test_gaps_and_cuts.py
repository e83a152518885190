"""Time in which no tick ran shows nothing, and no count is reported that was not seen."""

import pytest

from tests.scenarios.fleets import gauge, state_of, stopped, under_load
from tests.scenarios.story import Story
from trimtab.model.facts import Notice
from trimtab.model.machine import Power
from trimtab.model.observation import Reading


def test_replicas_that_stayed_in_routing_through_a_gap_get_their_whole_drain():
    history = under_load(4, scale_down={"window": 0})
    history.workload.worth = 0.9
    history.stop_ticking(3 * 3600, after_a_crash=True)
    assert len(history.workload.working) == 4
    history.run(4)
    assert not stopped(history)
    history.run(8)
    assert len(stopped(history)) == 3


def test_a_boot_that_ends_in_a_gap_is_not_timed():
    history = under_load(1)
    history.workload.worth = 3
    history.run(1)
    history.stop_ticking(7200, after_a_crash=False)
    history.run(4)
    assert (state_of(history).boots_s, len(history.workload.working)) == ((60,), 3)


def test_a_gap_does_not_count_towards_the_time_that_a_replica_fails():
    story = Story(serving=4, load=100)
    story.run()
    story.servers[0].healthy = False
    story.tick()
    story.wait(3600)
    story.tick()
    assert not story.ids("unhealthy")


def test_a_gap_does_not_count_towards_the_start_up_timeout():
    story = Story(load=25, boot_s=3700)
    story.run(30)
    story.wait(3600)
    story.run(120)
    assert (len(story.launched), len(story.ids("serving"))) == (1, 1)


@pytest.mark.parametrize("warned", [False, True])
def test_requests_on_a_replica_that_aws_ends_are_counted_once(warned):
    story = Story(serving=2, load=None)
    for server in story.servers:
        server.reading = Reading(21)
    story.run(30)
    if warned:
        story.tick(Notice(story.world.now, story.servers[0].id, "interruption"))
        story.run(120)
    story.cloud.terminate(story.servers[0])
    story.run(90)
    assert (gauge(story.store, "requests_cut"), gauge(story.store, "cuts_unknown")) == (21, 0)


@pytest.mark.parametrize("power", [Power.STOPPED, Power.TERMINATED])
def test_a_replica_that_ends_with_no_reading_is_reported_as_unknown(power):
    story = Story(serving=3, load=None)
    for n, server in enumerate(story.servers):
        server.reading = Reading(25 if n else None)
    story.run(30)
    story.servers[0].machine = story.servers[0].machine._replace(
        power=power, reason="Client.UserInitiatedShutdown"
    )
    story.run(120)
    assert (gauge(story.store, "requests_cut"), gauge(story.store, "cuts_unknown")) == (0, 1)
    assert not story.said("drained")
    assert "Client.UserInitiatedShutdown" in story.said("lost")[0]
