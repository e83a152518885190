"""What DynamoDB adds to the store's contract: expiry, and the registry's services."""

from secrets import token_hex

import pytest

from tests.contract.backends import order, record, spec
from trimtab.aws.clients import Clients
from trimtab.aws.runtime import table_layout
from trimtab.aws.runtime.store import DynamoStore
from trimtab.local.aws import LocalAws
from trimtab.local.template import Template
from trimtab.model.config.demand import Bundle, Demand, Posted
from trimtab.model.facts import Woken
from trimtab.model.state import State
from trimtab.ports import PortError, Verdict


@pytest.fixture
def store():
    with LocalAws() as aws:
        yield DynamoStore(Clients(aws.session), aws.table, lambda: 1000.5)


def test_what_piles_up_expires_after_thirty_days_and_a_fleet_never_does(store):
    store.put_spec(spec("chat"))
    store.commit("chat", 1, State(), record(1000))
    store.add_fact("chat", Woken(1000, "command"))
    store.settle(order("chat"), Verdict.STOP)
    ttl = Template.load().properties("Table", "TimeToLiveSpecification")["TimeToLiveSpecification"]
    stored = store.clients.dynamodb.scan(TableName=store.table)["Items"]
    expiries = {(item["pk"]["S"], item["sk"]["S"][:4]): item.get(ttl["AttributeName"]) for item in stored}
    in_thirty_days = {"N": str(1000 + 30 * 86400)}
    assert expiries == {
        ("fleets", "chat"): None,
        ("fleet#chat", "spec"): None,
        ("fleet#chat", "stat"): None,
        ("fleet#chat", "fact"): in_thirty_days,
        ("log#chat", "0000"): in_thirty_days,
        ("verdict#chat", "i-0a"): in_thirty_days,
    }


def test_a_service_is_known_by_name_or_arn_until_its_fleet_is_removed(store):
    cluster = "arn:aws:ecs:us-east-1:123456789012:cluster/main"
    service = "arn:aws:ecs:us-east-1:123456789012:service/main/web"
    store.put_spec(spec("chat", compute={"ecs_service": {"cluster": "main", "service": service}}))
    assert store.scales_service(cluster, "web")
    assert not store.scales_service(cluster, "api")
    assert not store.scales_service("other", "web")
    store.remove("chat")
    assert not store.scales_service(cluster, "web")


def test_demand_too_large_is_refused_and_corrupt_demand_is_missing(store):
    store.put_spec(spec("chat"))
    store.put_demand("chat", cleared := Posted(Demand(), 1, None))
    bundles = [Bundle(resources={"CPU": 1}, labels={"job": token_hex(64)}) for _ in range(7000)]
    with pytest.raises(PortError, match="at most 399 KB"):
        store.put_demand("chat", Posted(Demand(bundles=bundles), 2, 302))
    assert store.load("chat").demand == cleared
    damaged = table_layout.fleet_key("chat", table_layout.DEMAND) | {"body": {"B": b"noise"}}
    store.clients.dynamodb.put_item(TableName=store.table, Item=damaged)
    assert (store.load("chat").demand, store.load("chat").state) == (None, State())


def test_a_spec_begins_to_expire_only_when_it_is_replaced(store):
    store.put_spec(spec("chat"))
    months_later = 1000 + 90 * 86400
    DynamoStore(store.clients, store.table, lambda: months_later).put_spec(spec("chat", 2))
    stored = store.clients.dynamodb.scan(TableName=store.table)["Items"]
    expiries = {item["pk"]["S"]: int(item["expires_at"]["N"]) for item in stored if "expires_at" in item}
    assert expiries == {"specs#chat": months_later + 31 * 86400}
