import math
from dataclasses import replace

import pytest

from tests.contract.backends import order, record
from trimtab.model.config.demand import Demand, Posted
from trimtab.model.facts import DrainEnded, Notice
from trimtab.model.state import State
from trimtab.operate.decision_log import spec_of
from trimtab.ports import Snapshot, Verdict


@pytest.fixture
def store(backend, name):
    assert backend.ports.store.put_spec(backend.spec(name))
    return backend.ports.store


def test_a_new_fleet_is_listed_and_has_an_empty_state(backend, store, name):
    assert store.load(name) == Snapshot(backend.spec(name), State(), 1, {})
    assert store.fleets()[name] == 15
    assert store.load("absent") is None


def test_only_the_next_revision_is_stored_and_it_keeps_the_state(backend, store, name):
    store.commit(name, 1, State(ticked_at=5), record(5))
    assert not store.put_spec(backend.spec(name, 1, interval=20))
    assert not store.put_spec(backend.spec(name, 3, interval=20))
    assert store.fleets()[name] == 15
    assert store.put_spec(backend.spec(name, 2, interval=12.5))
    assert (store.fleets()[name], store.load(name).state.ticked_at) == (12.5, 5)


def test_the_loser_of_a_race_writes_neither_state_nor_record(store, name):
    assert store.commit(name, 1, State(ticked_at=5), record(5))
    assert not store.commit(name, 1, State(ticked_at=6), record(6))
    assert (store.load(name).version, store.load(name).state.ticked_at) == (2, 5)
    assert store.records(name, 0, math.inf) == [record(5)]


@pytest.mark.parametrize("loser_at", [5, 6])
def test_a_tick_that_changes_nothing_is_logged_only_if_it_wins(store, name, loser_at):
    won, lost = (replace(record(at), before=State(), trigger=by) for at, by in ((5, "a"), (loser_at, "b")))
    assert store.commit(name, 1, State(ticked_at=5), won)
    assert not store.commit(name, 1, State(ticked_at=6), lost)
    store.remove(name)
    assert not store.commit(name, 2, State(ticked_at=6), lost)
    assert (store.load(name), store.records(name, 0, math.inf)) == (None, [won])


@pytest.mark.parametrize("version", [0, 1, 2])
def test_a_late_commit_does_not_bring_back_a_removed_fleet(store, name, version):
    store.commit(name, 1, State(), record(5))
    store.remove(name)
    assert not store.commit(name, version, State(), record(6))
    assert store.load(name) is None
    assert name not in store.fleets()
    assert store.records(name, 0, 10) == [record(5)]


def test_records_come_newest_first_with_both_ends_included(store, name):
    for version, now in enumerate([9, 10, 99.5, 100, 101], start=1):
        store.commit(name, version, State(), record(now))
    assert store.records(name, 10, 100) == [record(100), record(99.5), record(10)]
    assert store.records(name, -math.inf, math.inf, limit=2) == [record(101), record(100)]
    assert store.records(name, 100, 10) == []


def test_facts_outlast_commits_until_they_are_dropped(store, name):
    facts = [DrainEnded(at, "i-1", 0) for at in range(30)]
    for fact in facts:
        store.add_fact(name, fact)
    store.commit(name, 1, State(), record(5))
    stored = store.load(name).facts
    assert list(stored.values()) == facts
    store.drop_facts(name, [*list(stored)[1:], "unknown"])
    assert list(store.load(name).facts.values()) == facts[:1]


def test_a_fact_comes_back_equal_so_that_a_tick_can_find_its_own_news(store, name):
    notice = Notice(1_798_207_573.123456789, "i-1", "interruption", "größer")
    store.add_fact(name, notice)
    assert list(store.load(name).facts.values()) == [notice]


def test_a_fleet_made_again_has_none_of_its_old_facts(backend, store, name):
    store.add_fact(name, DrainEnded(1, "i-1", 0))
    store.remove(name)
    assert store.put_spec(backend.spec(name))
    assert store.load(name).facts == {}


def test_the_first_verdict_stands_over_all_attempts(store, name):
    assert store.settle(order(name), Verdict.CALL_OFF) is Verdict.CALL_OFF
    assert store.settle(order(name, attempt=1), Verdict.STOP) is Verdict.CALL_OFF
    assert store.settle(order(f"{name}-b"), Verdict.STOP) is Verdict.STOP


def test_removing_an_old_revision_leaves_a_later_apply_whole(backend, store, name):
    store.add_fact(name, DrainEnded(1, "i-1", 0))
    assert store.put_spec(backend.spec(name, 2))
    before = store.load(name)
    store.remove(name, revision=1)
    assert store.load(name) == before
    assert name in store.fleets()
    for _ in range(2):
        store.remove(name, revision=2)
        assert store.load(name) is None


def test_demand_is_replaced_whole_and_goes_with_its_fleet(backend, store, name):
    bundle = {"resources": {"CPU": "1500m", "memory": "8Gi"}, "labels": {"gpu": ["L4"], "zone": "!a"}}
    demand = Demand.model_validate({"bundles": [bundle], "groups": [{"bundles": [bundle]}]})
    for posted in (Posted(demand, 5, 305), Posted(Demand(), 6, None)):
        store.put_demand(name, posted)
        assert store.load(name).demand == posted
    store.remove(name)
    store.put_demand(name, Posted(demand, 7, 307))
    store.put_spec(backend.spec(name))
    assert store.load(name).demand is None


def test_a_record_finds_its_spec_after_edits_and_after_the_fleet_is_made_again(backend, store, name):
    second = replace(backend.spec(name, 2, interval=20), applied_at=100)
    store.put_spec(second)
    store.commit(name, 1, State(ticked_at=150), record(150))
    store.remove(name)
    # The clock of whoever applies it again is ahead of the tick's.
    again = replace(backend.spec(name, interval=30), applied_at=505)
    store.put_spec(again)
    assert spec_of(store, name, record(50)) == backend.spec(name)
    assert spec_of(store, name, replace(record(150), revision=2)) == second
    assert spec_of(store, name, record(500)) == again
    assert spec_of(store, name, replace(record(500), revision=3)) is None


def test_digests_come_oldest_first_with_both_ends_included(store, name):
    for version, at in enumerate((5, 6, 7, 8), 1):
        store.commit(name, version, State(count=1 if at == 7 else None), record(at))
    assert list(store.digests(name, 6, 7)) == [(6, 1, 0, None, None, False), (7, 1, 0, None, None, True)]
    assert list(store.digests(name, 7, 6)) == []
