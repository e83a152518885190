"""The objective's rules, on a fleet that is a single fluid queue."""

import math
from dataclasses import replace
from itertools import pairwise

import pytest

from tests.scenarios.story import Story, fleet
from trimtab import Recommender
from trimtab.model.codec import encode
from trimtab.model.observation import Reading
from trimtab.model.state import Sizing

SIGNALS = [{"scrape": "vllm", "objective": {"slots": 32, "max_queued": "1%"}}]
SERVICE_S, TICK_S, BOOT_S, HOUR, DAY = 10, 30, 300, 3600, 86400


class Pond:
    def __init__(self, serving=12, most=400, signals=SIGNALS):
        self.sizer = Recommender(fleet(signals=signals, replicas={"max": most}, interval=TICK_S))
        self.now, self.ready_at, self.load = 0, [0] * serving, 0.0
        self.waiting = 0.0

    def run(self, seconds, demand, blind=False):
        """`demand` is in replicas, or a function of time. Callers wait 20 s, then give up."""
        targets = []
        for _ in range(int(seconds) // TICK_S):
            self.now += TICK_S
            serving = sum(at <= self.now for at in self.ready_at)
            wanted = 32 * (demand(self.now) if callable(demand) else demand)
            excess = (wanted - 32 * serving) * TICK_S / SERVICE_S
            self.waiting = waiting = min(2 * wanted, max(0, self.waiting + excess))
            load = min(wanted, 32 * serving) + waiting
            finished = max(0, wanted / SERVICE_S * TICK_S - (load - self.load))
            readings = [None if blind else load / serving] * serving
            self.answer = self.sizer.observe(
                self.now, readings, len(self.ready_at) - serving, waiting, finished
            )
            self.load, target = load, self.answer.target
            self.ready_at = (self.ready_at + [self.now + BOOT_S] * target)[:target]
            targets.append(target)
        return targets

    @property
    def learned(self):
        return self.sizer._memory.learned["vllm"]


def test_it_settles_just_above_steady_demand_and_says_so_in_numbers():
    pond = Pond(serving=30)
    targets = pond.run(HOUR, 10)
    assert set(targets[:10]) == {30}
    assert targets[-1] == 11
    assert "32.0 requests/s of 10.0s need 320 slots" in pond.answer.reasons[0].text


def test_a_backlog_does_not_inflate_the_fleet():
    pond = Pond()
    pond.run(8 * HOUR, 10)
    assert 20 <= max(pond.run(HOUR, 20)) <= 30  # the gauge alone reads 51 replicas' worth


def test_without_counts_it_falls_back_to_the_gauge_and_says_so():
    answer = Recommender(fleet(signals=SIGNALS)).observe(0, [31.0] * 10)
    assert answer.target > 10
    assert "gauge alone" in answer.reasons[0].text


def test_an_outage_holds_the_fleet_teaches_nothing_and_a_first_zero_is_not_believed():
    pond = Pond()
    held = pond.run(8 * HOUR, 10)[-1]
    before = pond.learned
    assert set(pond.run(1200, 10, blind=True)) == {held}
    assert pond.learned == before
    assert min(pond.run(TICK_S, 0) + pond.run(240, 10)) == held


def test_queueing_at_max_does_not_widen_the_margin():
    pond = Pond(most=12)
    pond.run(2 * HOUR, 10)
    before = pond.learned.margin.lean
    assert pond.run(3 * HOUR, 30)[-1] == 12
    assert pond.learned.margin.lean < before + 0.3


def test_one_terrible_hour_is_soon_forgotten():
    pond = Pond()
    calm = pond.run(DAY, 10)[-1]
    pond.run(HOUR, 50)
    assert pond.run(4 * HOUR, 10)[-1] <= calm + 3


def test_a_daily_step_is_met_with_replicas_already_booted():
    def office(now):
        return 24 if 9 * HOUR <= now % DAY < 17 * HOUR else 8

    pond = Pond()
    first_day = pond.run(9 * HOUR - BOOT_S, office)[-1]
    assert first_day < 12
    assert pond.run(3 * DAY, office)[-1] >= 20


def test_what_is_learned_stays_within_a_few_kilobytes():
    pond = Pond()
    pond.run(8 * DAY, lambda now: 10 + 5 * math.sin(now / 5000))
    assert len(encode(Sizing, pond.sizer._memory)) < 4000


def test_bounds_and_lost_state_apply_to_an_objective_too():
    story = Story(serving=10, load=32, signals=SIGNALS, replicas={"min": 4, "max": 50})
    story.run(60)
    story.entry.state = None
    assert set(story.run(300)) == {10}
    assert story.run(60)[-1] == 4


@pytest.mark.parametrize("bad", [math.nan, math.inf, -5.0])
def test_an_absurd_count_spoils_nothing_that_was_learned(bad):
    sizer = Recommender(fleet(signals=SIGNALS))
    for step in range(60):
        count = bad if step == 30 else 300
        answer = sizer.observe(15 * step, [20.0] * 10, waiting=bad if step == 31 else 0, finished=count)
    assert answer.target == 8


def test_a_hung_engines_queue_is_not_demand():
    story = Story(serving=4, load=None, signals=SIGNALS, replicas={"min": 4, "max": 50})
    for step in range(12):
        for server in story.servers:
            server.reading = Reading(20, waiting=0, finished=30 * step, progress=step)
        if step > 4:
            story.servers[0].reading = Reading(
                32 + 30 * (step - 4), waiting=30 * (step - 4), finished=120, progress=4
            )
        story.run()
    assert max(decision.target for decision in story.decisions) <= 5


def observe(sizer, step, load, serving, waiting=0, finished=0):
    return sizer.observe(15 * step, [load / serving] * serving, waiting=waiting, finished=finished).target


def test_one_request_after_a_quiet_day_needs_one_replica():
    sizer = Recommender(fleet(signals=SIGNALS))
    for step in range(3000):
        observe(sizer, step, load=step < 50, serving=1, finished=2 * (step < 50))
    assert {observe(sizer, step, load=1, serving=1) for step in range(3000, 4000)} == {1}


def test_requests_that_are_still_running_are_not_shrunk_away():
    sizer, count = Recommender(fleet(signals=SIGNALS)), 8
    for step in range(400):
        count = observe(sizer, step, load=200, serving=count, finished=300 * (step < 100))
        assert count >= 7


def test_a_counter_that_jumps_does_not_multiply_the_fleet():
    sizer = Recommender(fleet(signals=SIGNALS))
    assert (
        max(observe(sizer, step, 200, 8, finished=10**6 if step == 200 else 300) for step in range(300)) <= 16
    )


def test_callers_with_a_fixed_concurrency_are_served():
    sizer, count = Recommender(fleet(signals=SIGNALS, replicas={"max": 400})), 4
    for step in range(60):
        running = min(2000, 32 * count)
        count = observe(sizer, step, 2000, count, waiting=2000 - running, finished=running * 1.5)
    assert 63 <= count <= 110


def test_a_surge_is_followed_while_it_is_still_rising():
    pond = Pond()
    pond.run(8 * HOUR, 10)
    began = pond.now

    def surge(now):
        return 10 + (now - began) / 120

    targets = pond.run(40 * 60, surge)
    # From the seventh minute on, what is asked for covers the demand at the time when it will have booted.
    ahead = [surge(began + (n + 1) * TICK_S + BOOT_S) for n in range(len(targets))]
    assert all(target >= demand for target, demand in zip(targets[12:], ahead[12:], strict=True))
    assert targets[-1] <= 1.5 * surge(pond.now)


def test_without_slots_it_settles_where_the_right_slots_would():
    given, learning = (
        Pond(serving=4),
        Pond(serving=4, signals=[{"scrape": "vllm", "objective": {"max_queued": "1%"}}]),
    )
    assert learning.run(2 * HOUR, 10)[-1] == given.run(2 * HOUR, 10)[-1]
    assert learning.learned.sustained.throughput == 32


def test_without_slots_a_fleet_that_is_too_large_shrinks_in_steps_until_it_finds_them():
    pond = Pond(serving=40, signals=[{"scrape": "vllm", "objective": {"max_queued": "1%"}}])
    targets = pond.run(4 * HOUR, 10)
    assert max(targets) == 40
    assert min(targets) >= 7
    assert 11 <= targets[-1] <= 13


@pytest.mark.parametrize(("count", "gauge", "power"), [(8, 196, 1.2), (8, 196, 2), (5, 110, 3)])
def test_a_scale_in_that_raises_the_gauge_and_is_undone_is_not_repeated(count, gauge, power):
    sizer, counts = Recommender(fleet(signals=SIGNALS, interval=TICK_S)), [count]
    for step in range(2 * HOUR // TICK_S):
        # Requests take longer on fewer replicas, so more of them are in flight.
        load = gauge * (count / counts[-1]) ** power
        counts.append(sizer.observe(TICK_S * step, [load / counts[-1]] * counts[-1]).target)
    assert sum(after > before for before, after in pairwise(counts)) == 1


def test_a_fleet_that_its_own_headroom_has_taken_to_max_comes_down_again():
    pond = Pond(most=20)
    pond.run(HOUR, 10)
    learned = pond.learned
    wide = replace(learned, margin=replace(learned.margin, lean=2.5))
    pond.sizer._memory = replace(pond.sizer._memory, learned={"vllm": wide})
    assert pond.run(2 * HOUR, 10)[-1] == 20
    assert pond.learned.margin.lean < 2.5
