"""Pools and rollouts through the commands, against moto and the real tick handler."""

import json
from dataclasses import replace

import pytest
import yaml

from tests.cli.driving import rewrite_state, run
from trimtab.aws.adapters import compute_for, traffic_for
from trimtab.aws.admin.preflight import pools as preflight_pools
from trimtab.aws.clients import Clients
from trimtab.model.learned import Learned, Margin, Profile, Service
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.policy.sizing.objective.forecast import first_forecaster

POOLS = {
    "large": {"instance_type": "p4d.24xlarge", "price": 30, "min": 1},
    "cheap": {"instance_type": "g5.xlarge", "market": "spot", "min": 1},
}


@pytest.fixture
def write(aws, store, tmp_path):
    def write(pools=POOLS, **more):
        fleet = {
            "name": "chat",
            "replicas": {"min": 2, "max": 9},
            "signals": [{"scrape": "vllm", "target": 25}],
            "compute": {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets[:2])}},
            "pools": pools,
            "capacities": {"A100": 40, "A10G": 16},
        }
        (file := tmp_path / "chat.yaml").write_text(yaml.safe_dump(fleet | more, sort_keys=False))
        return file

    yield write
    ec2 = aws.client("ec2")
    for reservation in ec2.describe_instances()["Reservations"]:  # or the next test would adopt them
        ec2.terminate_instances(InstanceIds=[each["InstanceId"] for each in reservation["Instances"]])


@pytest.fixture(scope="module")
def routing(aws):
    elb, groups = aws.client("elbv2"), []
    for name in ("pool-a", "pool-b", "pool-c"):
        made = elb.create_target_group(Name=name, Protocol="HTTP", Port=8000, VpcId=aws.vpc)
        groups.append(made["TargetGroups"][0]["TargetGroupArn"])
    balancer = elb.create_load_balancer(Name="pools", Subnets=list(aws.subnets))["LoadBalancers"][0]
    weighted = [{"TargetGroupArn": arn, "Weight": 1} for arn in groups[:2]]
    listener = elb.create_listener(
        LoadBalancerArn=balancer["LoadBalancerArn"],
        Protocol="HTTP",
        Port=80,
        DefaultActions=[{"Type": "forward", "ForwardConfig": {"TargetGroups": weighted}}],
    )["Listeners"][0]
    return {"traffic": {"listener_rule": listener["ListenerArn"]}, "drain": {"timeout": 60}}, groups


def edited(name, **changes):
    return POOLS | {name: POOLS[name] | changes}


def grouped(*arns):
    return {name: pool | {"target_group": arn} for (name, pool), arn in zip(POOLS.items(), arns, strict=True)}


def test_apply_reads_accelerators_and_launches_each_pool_with_its_tag_and_market(aws, store, write):
    run("apply", write())
    spec = store.load("chat").spec
    assert [pool.accelerator for pool in spec.fleet.pools.values()] == ["A100:8", "A10G:1"]
    assert [offer.capacity for offer in spec.fleet.offers] == [320, 16]
    machines = compute_for(Clients(aws.session), "trimtab", spec).listing().machines
    ids = {machine.offer: machine.id for machine in machines}
    found = aws.client("ec2").describe_instances(InstanceIds=[ids[spec.fleet.offers[1].key]])
    assert found["Reservations"][0]["Instances"][0]["InstanceLifecycle"] == "spot"
    assert spec.fleet.offers[0].key in ids


def spot_prices(monkeypatch, prices):
    left = iter(prices)
    monkeypatch.setattr(preflight_pools, "_price_in", lambda *_: next(left))


def test_a_spot_pool_gets_the_highest_price_of_its_zones_or_is_refused(store, write, monkeypatch):
    spot_prices(monkeypatch, [None, None, 0.4, 0.7])
    assert "no spot price for g5.xlarge" in run("apply", write(), exits=2).output
    run("apply", write())
    assert store.load("chat").spec.fleet.pools["cheap"].price == 0.7


def test_an_unknown_type_is_refused_and_an_unknown_accelerator_is_warned_of(write):
    refused = run("apply", write(edited("large", instance_type="p0.huge")), exits=2).output
    assert "pools.large.instance_type" in refused
    assert "T4:1, which is not in" in run("apply", write(edited("large", instance_type="g4dn.xlarge"))).stderr


def test_validate_says_that_one_target_group_sizes_for_the_weakest(aws, write):
    file = write(edited("large", capacity=99), traffic={"target_group": aws.target_group})
    assert "sized as the weakest member" in run("validate", file).stderr


def test_a_listener_must_forward_to_every_pool_within_its_delay(write, routing):
    settings, (a, _, c) = routing
    output = run("apply", write(grouped(a, c), **settings | {"drain": {"timeout": "2h"}}), exits=2).output
    assert "pools.cheap.target_group: traffic.listener_rule does not forward" in output
    assert output.count("deregistration delay (") == 2


def test_weights_reach_the_listener_and_a_pool_with_replicas_keeps_its_group(aws, store, write, routing):
    settings, (a, b, _) = routing
    assert "aws elbv2 add-tags" in run("apply", write(grouped(a, b), **settings)).stderr
    traffic = traffic_for(Clients(aws.session), store.load("chat").spec.fleet)
    traffic.weigh({"large": 320, "cheap": 16})
    assert traffic.weights() == {"large": 320, "cheap": 16}
    assert "cannot be moved" in run("apply", write(grouped(b, a), **settings), exits=2).output
    renamed = dict(zip(("big", "cheap"), grouped(a, b).values(), strict=True))
    assert "rollout" not in run("apply", write(renamed, **settings)).stdout


def test_undo_goes_back_to_the_version_that_worked_and_keeps_todays_thresholds(store, write):
    run("apply", write())
    first = store.load("chat").spec.fleet
    assert "no earlier version" in run("rollout", "undo", "chat", exits=2).output
    assert (
        "starts a rolling rollout" in run("apply", write(edited("large", instance_type="g5.2xlarge"))).stdout
    )
    run(
        "apply",
        write(edited("large", instance_type="g5.4xlarge", price=2, max=3), replicas={"min": 2, "max": 7}),
    )
    rewrite_state(store, rollout=replace(store.load("chat").state.rollout, halted="3 starts failed"))
    shown = run("rollout", "status", "chat").stdout
    assert "halted, since 3 starts failed" in shown
    assert "p4d.24xlarge" in shown
    assert "halted, since 3 starts failed" in run("status", "chat").stdout
    assert "g5.4xlarge -> p4d.24xlarge" in run("rollout", "undo", "chat").stdout
    fleet = store.load("chat").spec.fleet
    assert [offer.key for offer in fleet.offers] == [offer.key for offer in first.offers]
    assert (fleet.replicas.max, fleet.pools["large"].max, fleet.pools["large"].price) == (7, 3, 30)
    assert "no earlier version" in run("rollout", "undo", "chat", exits=2).output


def test_replicas_have_the_weights_that_an_objective_has_learned(store, write):
    run("apply", write(capacities={}, signals=[{"scrape": "vllm", "objective": {"ttft": "2s"}}]))
    snapshot = store.load("chat")
    large, cheap = (offer.key for offer in snapshot.spec.fleet.offers)
    replicas = tuple(
        Replica(name, Phase.SERVING, 0, address="127.0.0.1", offer=offer)
        for name, offer in (("i-1", large), ("i-2", cheap))
    )
    profiles = {large: Profile(weight=2.5), cheap: Profile()}
    learned = Learned(0, 0, 1, 0, 0, Service(), first_forecaster(0), Margin(), profiles=profiles)
    rewrite_state(store, replicas=replicas, sizing=replace(snapshot.state.sizing, learned={"vllm": learned}))
    listed = json.loads(run("replicas", "chat", "--json").stdout)["replicas"]
    assert [(each["pool"], each["weight"]) for each in listed] == [("large", 2.5), ("cheap", 1)]


def test_replicas_have_weights_and_status_counts_both_replicas_and_capacity(store, write):
    run("apply", write())
    snapshot = store.load("chat")
    large, cheap = (offer.key for offer in snapshot.spec.fleet.offers)
    replicas = tuple(
        Replica(name, Phase.SERVING, 0, address="127.0.0.1", offer=offer, held_back=name == "i-3")
        for name, offer in (("i-1", large), ("i-2", cheap), ("i-3", cheap))
    )
    sizing = replace(snapshot.state.sizing, target=3360, unit=0.1, mixed=True)
    rewrite_state(store, replicas=replicas, sizing=sizing, count=2)
    listed = json.loads(run("replicas", "chat", "--json").stdout)["replicas"]
    assert [(each["pool"], each["weight"]) for each in listed] == [("large", 320), ("cheap", 16)]
    status = json.loads(run("status", "chat", "--json").stdout)
    assert (status["target"], status["capacity"]["target"]) == (2, 336)
