import math
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from tests.scenarios.fleets import SPOT_POOLS, VERSION_2, warm, with_three_parked
from tests.scenarios.story import CHAT, fleet
from trimtab.model.facts import Notice
from trimtab.model.machine import Launch, Refusal
from trimtab.ports import LaunchRefusedError, PortError


def stopped(story):
    return story.cloud.stopped("chat")


def instances(story):
    return len({server.id for server in story.cloud.history})


def test_scale_in_stops_drained_instances_and_scale_out_starts_them_before_it_launches():
    story = with_three_parked()
    assert [(in_flight, routed) for _, in_flight, routed in story.stops] == [(0, False)] * 3
    story.load = 125
    story.run(195)
    assert (len(story.ids("serving")), len(story.ids("starting")), instances(story)) == (4, 1, 5)
    assert not stopped(story)
    assert not story.state.parked
    assert 150 <= story.state.warm_boot_s(story.entry.spec.fleet) <= 165
    assert 480 <= story.state.boot_s(0) <= 495


def test_instances_above_the_max_are_terminated_and_a_lower_max_discards_more():
    story = warm(warm_pool={"max": 2})
    story.run(1200)
    story.load = 25
    story.run(300)
    assert (len(story.alive), len(stopped(story))) == (1, 2)
    story.edit(warm_pool=None)
    story.run(45)
    assert not stopped(story)
    assert not story.state.parked


def test_min_is_filled_with_instances_that_pass_a_check_and_never_get_requests():
    story = warm(load=25, serving=1, warm_pool={"min": 2, "max": 4})
    routed = set()
    for _ in range(80):
        story.run(15)
        routed |= story.router.registered
    assert (len(story.alive), len(stopped(story)), len(routed), instances(story)) == (1, 2, 1, 3)
    assert all(server.stopped_at >= server.ready_at for server in stopped(story))


def test_an_instance_that_boots_for_the_warm_pool_is_taken_over_when_load_rises():
    story = warm(load=25, serving=1, warm_pool={"min": 1, "max": 1})
    story.run(300)
    story.load = 50
    story.run(225)
    assert len(story.ids("serving")) == 2


def test_a_fleet_at_zero_keeps_its_min_stopped_and_wakes_from_it():
    signals = [{"cloudwatch": {"sqs_backlog": "jobs"}, "target": 25}, *CHAT["signals"]]
    story = warm(load=0, warm_pool={"min": 1, "max": 1}, replicas={"min": 0, "max": 4}, signals=signals)
    key = story.entry.spec.fleet.signals[0].source.key
    story.world.outside.totals[key] = 0
    assert set(story.run(900)) == {0}
    assert (len(story.alive), len(stopped(story))) == (0, 1)
    story.world.outside.totals[key] = 10
    story.run(195)
    assert len(story.ids("serving")) == 1


@pytest.mark.parametrize("refusal", [Refusal.CAPACITY, Refusal.PERMISSION])
def test_a_refused_start_is_launched_by_the_next_tick_and_the_instance_is_kept(refusal):
    story = with_three_parked()
    story.cloud.start_refusal, story.load = LaunchRefusedError(refusal, "No", "not now"), 50
    story.run(30)
    assert (len(story.alive), len(stopped(story))) == (2, 3)


def test_a_start_that_falls_back_to_stopped_is_launched_by_the_next_tick():
    story = with_three_parked()
    story.load = 50
    story.run(15)
    story.cloud.switch_off(fallen := story.cloud.history[-1])
    story.run(15)
    assert (len(story.alive), instances(story)) == (2, 5)
    story.run(60)
    assert fallen not in stopped(story)
    assert len(stopped(story)) == 2
    assert [(s.kind, s.code) for s in story.state.setbacks] == [("warm", "StartFellBack")]


def test_a_stale_listing_does_not_pass_for_a_start_that_fell_back():
    story = with_three_parked()
    story.run(300)
    story.load, story.cloud.listing_lag_s = 50, 240
    story.run(600)
    assert (len(story.ids("serving")), instances(story), len(stopped(story))) == (2, 4, 2)


def test_warm_starts_that_never_become_healthy_give_way_to_launches_even_at_max():
    story = with_three_parked(replicas={"min": 1, "max": 4})
    story.cloud.warm_boot_s, story.load = math.inf, 100
    story.run(1380)
    assert len(story.ids("serving")) == 4
    assert [(s.kind, s.code) for s in story.state.setbacks] == [("warm", "WarmStartUnhealthy")]


def test_an_instance_that_cannot_be_stopped_is_terminated_and_not_bought_again(monkeypatch):
    story = warm(load=25, serving=1, warm_pool={"min": 1, "max": 1})

    def refuse(server, parked):
        raise PortError("it has stop protection")

    monkeypatch.setattr(story.cloud, "switch_off", refuse)
    story.run(3600)
    assert (len(story.alive), instances(story)) == (1, 2)


def test_an_instance_that_someone_else_stopped_is_never_started():
    story = warm()
    story.run(1200)
    stranger = story.cloud.add("chat", "zone-a", offer=story.alive[0].machine.offer)
    for server in (stranger, story.alive[0]):
        story.cloud.switch_off(server)
    story.run(600)
    story.load = 150
    story.run(60)
    assert stopped(story) == [stranger]
    assert not any(server.earlier for server in story.cloud.history)


def test_a_parked_instance_that_someone_starts_is_adopted():
    story = with_three_parked(scale_down={"window": "1m"})
    story.run(300)
    parked = story.state.parked[0]
    story.load = 50
    story.cloud.launch(
        "chat", Launch("by hand", 1, "subnet-a", fleet().compute.ec2, 0, instance=parked.id), {}
    )
    story.run(195)
    assert parked.id in story.ids("serving")
    assert len(story.alive) == 2


def test_stopped_instances_of_an_old_version_are_discarded_once_the_new_one_serves():
    story = with_three_parked()
    story.edit(compute=VERSION_2)
    story.run(240)
    assert len(stopped(story)) == 3  # the fleet would still grow with them
    story.run(600)
    assert not stopped(story)
    assert len(story.alive) == 1


def test_a_renamed_pool_keeps_its_stopped_instances():
    story = with_three_parked()
    story.edit(pools={"main": {"price": 1}})
    story.load = 100
    story.run(195)
    assert (len(story.ids("serving")), instances(story)) == (4, 4)


def test_the_warm_pool_is_found_again_after_the_state_is_lost():
    story = with_three_parked()
    story.entry.state = None
    vars(story.store)["records"] = lambda *_: []
    story.run(330)
    story.load = 100
    story.run(195)
    assert (len(story.ids("serving")), instances(story)) == (4, 4)


def test_a_deleted_fleet_is_forgotten_only_when_nothing_is_left_stopped():
    story = with_three_parked()
    spec = story.entry.spec
    story.store.put_spec(replace(spec, retiring=True, revision=spec.revision + 1))
    story.load = None
    story.alive[0].reading = story.alive[0].reading._replace(value=0)
    while "chat" in story.store.entries:
        story.run(15)
    assert not story.alive
    assert not stopped(story)


def test_a_late_notice_about_the_stop_does_not_end_the_next_run():
    story = with_three_parked()
    server, story.load = stopped(story)[0], 100
    story.run(30)
    story.tick(Notice(server.stopped_at, server.id, "stopping"))
    assert server.id in story.ids("starting")


def test_only_the_on_demand_instances_of_a_mixed_fleet_are_kept():
    story = warm(pools=SPOT_POOLS, spot={"on_demand_base": 2})
    story.run(1200)
    story.load = 25
    story.run(300)
    assert [server.machine.offer.partition("/")[0] for server in stopped(story)] == ["steady"]


@pytest.mark.parametrize(("least", "lead_s"), [(4, 150), (5, 480)])
def test_ready_by_begins_a_warm_boot_early_only_if_the_pool_can_meet_it(least, lead_s):
    story = with_three_parked(warm_pool={"max": 8, "boot_time": 150})
    ready_at = (story.world.now + 1200) // 60 * 60
    ready_by, end = (datetime.fromtimestamp(at, UTC).strftime("%H:%M") for at in (ready_at, ready_at + 3600))
    story.edit(schedules=[{"min": least, "ready_by": ready_by, "end": end, "time_zone": "UTC"}])
    targets = story.run(int(ready_at - story.world.now) + 30)
    assert targets == sorted(targets)
    assert len(story.ids("serving")) == least
    assert lead_s <= ready_at - story.cloud.history[-1].launched_at <= lead_s + 45


def test_an_objective_looks_less_far_ahead_while_it_has_stopped_instances():
    def horizon_s(**settings):
        signals = [{"scrape": "vllm", "objective": {"slots": 32}}]
        story = warm(load=20, serving=1, signals=signals, **settings)
        story.run(900)
        [learned] = story.state.sizing.learned.values()
        return learned.forecaster.guesses[-1].due - story.world.now

    assert horizon_s(warm_pool={"min": 2, "max": 2, "boot_time": 150}) < 180 < horizon_s(warm_pool={"max": 0})
