import math
from dataclasses import replace
from random import Random

import pytest

from tests.contract.backends import record, spec
from trimtab.aws.clients import Clients
from trimtab.aws.runtime import table_layout
from trimtab.aws.runtime.store import DynamoStore
from trimtab.local.aws import LocalAws
from trimtab.model.codec import NewerFormatError
from trimtab.model.state import State
from trimtab.ports import PortError


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


@pytest.fixture
def store(aws):
    store = DynamoStore(Clients(aws.session), aws.table, lambda: 1000)
    store.remove("chat")
    store.put_spec(spec("chat"))
    return store


def damage(store, sort, format_version=1):
    item = {
        "body": {"B": b"junk"},
        "format": table_layout.number(format_version),
        "version": table_layout.number(7),
    }
    store.clients.dynamodb.put_item(TableName=store.table, Item=table_layout.fleet_key("chat", sort) | item)


def test_a_corrupt_state_can_be_written_over(store):
    damage(store, "state")
    assert (store.load("chat").state, store.load("chat").version) == (None, 7)
    assert store.commit("chat", 7, State(), record(1))


def test_a_missing_state_is_made_by_exactly_one_tick(store):
    store.clients.dynamodb.delete_item(TableName=store.table, Key=table_layout.fleet_key("chat", "state"))
    assert (store.load("chat").state, store.load("chat").version) == (None, 0)
    assert [store.commit("chat", 0, State(), record(2)) for _ in range(2)] == [True, False]


def test_a_corrupt_fact_is_dropped(store):
    damage(store, "fact#1")
    assert store.load("chat").facts == {}
    assert "Item" not in store.clients.dynamodb.get_item(
        TableName=store.table, Key=table_layout.fleet_key("chat", "fact#1")
    )


def test_a_corrupt_spec_says_what_to_do(store):
    damage(store, "spec")
    with pytest.raises(PortError, match="apply the fleet again"):
        store.load("chat")


@pytest.mark.parametrize("sort", ["spec", "state", "fact#1"])
def test_a_newer_format_is_not_mistaken_for_damage(store, sort):
    damage(store, sort, format_version=99)
    with pytest.raises(NewerFormatError):
        store.load("chat")


def test_a_retry_of_a_write_that_had_landed_succeeds(store, monkeypatch):
    send = store.clients.dynamodb.transact_write_items
    monkeypatch.setattr(
        store.clients.dynamodb, "transact_write_items", lambda **call: [send(**call), send(**call)]
    )
    assert store.commit("chat", 1, State(), record(3))
    assert store.put_spec(spec("chat", 2))


def test_a_record_too_large_to_keep_does_not_block_the_commit(store):
    huge = replace(record(5000), before=State(folded=(Random(0).randbytes(450_000).hex(),)))
    assert store.commit("chat", 1, State(), huge)
    assert store.records("chat", 5000, math.inf)[0].reasons[-1].code == "inputs_dropped"
