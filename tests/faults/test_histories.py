"""A quick, seeded sample of the drill. Hypothesis plays events in any order, and `soak.py` plays many more."""

from itertools import product

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.faults.fleets import FLEETS
from tests.faults.soak import broken_by
from trimtab.model.config.fleet import Fleet
from trimtab.sim.drill.fleets import fleet_for
from trimtab.sim.drill.history import History
from trimtab.sim.drill.script import ALL_EVENTS, EVENTS, EVENTS_PER_HISTORY, extra_kinds

HISTORIES = 60


def event_rule(name):
    def happen(self, arguments, ticks):
        getattr(self.history, name)(*arguments)
        self.history.run(ticks)

    happen.__name__ = name
    arguments = st.tuples(*map(st.sampled_from, ALL_EVENTS[name]))
    return rule(arguments=arguments, ticks=st.sampled_from([0, 1, 4]))(happen)


def machine_for(fleet):
    class Life(RuleBasedStateMachine):
        history = None

        @initialize(load=st.sampled_from([0.1, 0.6, 1]), ticks=st.sampled_from([0, 12]))
        def begin(self, load, ticks):
            self.history = History(fleet)
            self.history.set_load(load)
            self.history.run(ticks)

        def teardown(self):
            if self.history:
                self.history.recover()

    return type("Life", (Life,), {name: event_rule(name) for name in EVENTS | extra_kinds(fleet)})


@pytest.mark.parametrize("kind", FLEETS)
def test_the_guarantees_hold_through_any_history(kind):
    examples = HISTORIES // len(FLEETS)
    # Shrinking a history takes Hypothesis many minutes, so a failure is shown as it was found.
    budget = settings(max_examples=examples, stateful_step_count=EVENTS_PER_HISTORY, phases=[Phase.generate])
    run_state_machine_as_test(machine_for(FLEETS[kind]), settings=budget)


@pytest.mark.parametrize("first", range(0, 90, 30))
def test_the_guarantees_hold_on_generated_fleets(first):
    assert [seed for seed in range(first, first + 30) if broken_by(seed)] == []


def test_the_generator_has_each_objective_that_learns_on_each_server_that_allows_it():
    found = {
        (scrape, bool(objective.ttft), bool(objective.tpot))
        for seed in range(300)
        for scrape, objective in fleet_for(seed).learning.items()
    }
    assert found == {*product(("vllm", "sglang"), (False, True), (False, True)), ("llamacpp", False, False)}


def test_the_generator_uses_every_section_of_a_fleet_file():
    used = {name for seed in range(300) for name in fleet_for(seed).model_fields_set}
    # These say where to connect, send alerts or look capacities up, or switch every change off.
    assert set(Fleet.model_fields) - used == {"endpoint", "alert_topic", "capacities", "mode"}
