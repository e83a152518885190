"""`trimtab plan` for fleets with reservations, a warm pool, or pools that have no price."""

import json

import pytest
from click.testing import CliRunner

from trimtab.cli.commands.plan import command

HEAD = "name: chat\nreplicas: {max: 20}\nsignals: [{scrape: vllm, target: 10}]\n"
# The reserved pool is the dearer one, so only its being paid for can make it the first choice.
RESERVED = """pools:
  extra: {price: 1, resources: {GPU: 1}}
  paid: {price: 2, resources: {GPU: 1}, reservations: cr-1}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def plan(text, words, status=0):
        (tmp_path / "chat.yaml").write_text(HEAD + text)
        result = CliRunner().invoke(command, ["chat.yaml", *words.split()])
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in words else " ".join(result.output.split())

    return plan


@pytest.fixture(params=["load", "demands"])
def replicas(request, tmp_path):
    """The option that asks for so many replicas."""

    def option(count):
        (tmp_path / "jobs").write_text(f"bundles: [{{resources: {{GPU: 1}}, count: {count}}}]")
        return f"--load {10 * count}" if request.param == "load" else "--demands jobs"

    return option


def test_paid_places_are_filled_before_a_cheaper_pool(run, replicas):
    plan = run(RESERVED, f"{replicas(5)} --places paid=3 --json")
    assert (plan["pools"], plan["hourly_cost"], plan["total_hourly_cost"]) == ({"paid": 3, "extra": 2}, 8, 8)


def test_unused_places_are_in_the_total_and_not_in_the_cost_of_the_replicas(run, replicas):
    plan = run(RESERVED, f"{replicas(1)} --places paid=3 --json")
    assert (plan["hourly_cost"], plan["total_hourly_cost"]) == (2, 6)
    assert plan["standing"]["reservations"] == [{"pool": "paid", "places": 3, "unused": 2, "hourly_cost": 4}]
    assert "paid 2 unused 4.00" in run(RESERVED, f"{replicas(1)} --places paid=3")


def test_paid_places_leave_the_whole_cost_cap_to_other_pools(run, replicas):
    plan = run(RESERVED + "max_hourly_cost: 2\n", f"{replicas(9)} --places paid=3 --json")
    assert (plan["pools"], plan["infeasible"][0]["limit"]) == ({"paid": 3, "extra": 2}, "max_hourly_cost")


def test_a_pools_max_stands_in_for_its_places_and_also_bounds_them(run, replicas):
    bounded = RESERVED.replace("cr-1", "cr-1, max: 2")
    assert run(bounded, f"{replicas(5)} --json")["pools"] == {"paid": 2, "extra": 3}
    assert run(bounded, f"{replicas(5)} --places paid=3 --json")["total_hourly_cost"] == 3 * 2 + 3


def test_a_full_reservation_is_named_as_the_limit(run, replicas):
    alone = "pools: {paid: {price: 2, resources: {GPU: 1}, reservations: cr-1}}\n"
    limit = run(alone, f"{replicas(5)} --places paid=3 --json")["infeasible"][0]["limit"]
    assert limit in ("pools.paid.reservations", "the free places of pool paid")


def test_paid_places_come_before_spot(run):
    spot = RESERVED.replace("price: 1,", "price: 0.3, market: spot,")
    assert run(spot, "--load 50 --places paid=3 --json")["pools"] == {"paid": 3, "extra": 2}


def test_the_warm_pool_adds_its_disks_and_no_replicas(run, replicas):
    warm = "pools: {main: {price: 2, resources: {GPU: 1}}}\nwarm_pool: {min: 2, max: 5, price: 0.05}\n"
    plan = run(warm, f"{replicas(3)} --json")
    assert (plan["pools"], plan["hourly_cost"], plan["total_hourly_cost"]) == ({"main": 3}, 6, 6.1)
    assert "When it is full, their disks cost $0.25 an hour." in run(warm, replicas(3))


def test_a_pool_with_no_price_is_the_last_choice_and_leaves_the_cost_unknown(run, replicas):
    pools = """instance_types: [g5.xlarge, g6.xlarge]
pools:
  g5.xlarge: {resources: {GPU: 1}}
  g6.xlarge: {resources: {GPU: 1}, price: 0.8, max: 2}
"""
    within, beyond = (run(pools, f"{replicas(count)} --json") for count in (2, 3))
    assert (within["pools"], within["hourly_cost"]) == ({"g5.xlarge": 0, "g6.xlarge": 2}, 1.6)
    assert (beyond["hourly_cost"], beyond["total_hourly_cost"]) == (None, None)
    assert beyond["unpriced"] == ["g5.xlarge"]
    assert "no price for g5.xlarge" in run(pools, replicas(3))
    assert "has no price" in run(pools + "max_hourly_cost: 5\n", replicas(3), status=2)


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("", "give --places paid=N, or set pools.paid.max"),
        ("--places extra=2", "not a pool with reservations; choose from paid"),
        ("--places paid=-1", "write it like"),
        ("--places 3", "write it like"),
        ("--places paid=1 --places paid=2", "given twice"),
    ],
)
def test_places_that_are_missing_or_wrong_are_named(run, words, said):
    assert said in run(RESERVED, f"--load 10 {words}", status=2)
