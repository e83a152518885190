import json

import pytest
from click.testing import CliRunner

from trimtab.cli.commands.plan import command

PLAIN = "name: chat\nreplicas: {max: 20}\nsignals: [{scrape: vllm, target: 25}]\n"
MIXED = PLAIN + "pools:\n  large: {capacity: 40, price: 1.9}\n  small: {capacity: 16, price: 1}\n"
ROUTED = (
    "compute: {ec2: {launch_template: chat, subnets: [subnet-a, subnet-b]}}\ntraffic: {cloud_map: srv-1}\n"
)


@pytest.fixture
def run(tmp_path):
    def plan(text, *arguments):
        (tmp_path / "chat.yaml").write_text(text)
        return CliRunner().invoke(command, [str(tmp_path / "chat.yaml"), *arguments])

    return plan


def test_json_lists_every_pool(run):
    data = json.loads(run(MIXED, "--load", "80", "--json").stdout)
    assert (data["pools"], data["hourly_cost"], data["infeasible"]) == ({"large": 2, "small": 0}, 3.8, [])


def test_an_infeasible_load_is_an_answer(run):
    result = run(MIXED, "--load", "1000", "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["infeasible"] == [{"shortfall": 200, "limit": "replicas.max"}]
    assert "200 short of a load of 1,000, held by replicas.max" in run(MIXED, "--load", "1000").stdout


def test_a_load_has_no_unit_if_capacity_is_learned(run):
    result = run(PLAIN.replace("target: 25", "objective: {ttft: 2s}"), "--load", "10")
    assert result.exit_code == 2
    assert "--load has no unit" in result.stderr


def test_a_fleet_with_no_pools_has_a_count_and_no_cost(run):
    data = json.loads(run(PLAIN, "--load", "101", "--json").stdout)
    assert (data["pools"], data["hourly_cost"], data["zone_loss"]) == ({"default": 5}, None, None)
    assert "has no price" in run(PLAIN, "--load", "101").stdout


def test_it_says_what_an_unweighted_router_costs_and_how_zones_are_counted(run):
    text = run(MIXED + ROUTED, "--load", "96").stdout
    assert "sized as the weakest, at 40" in text
    assert "would save $0.90 an hour" in text
    assert "Each subnet is taken for a zone" in text


@pytest.mark.parametrize("load", ["-1", "nan", "inf", "1e30", "many"])
def test_a_bad_load_is_refused(run, load):
    result = run(MIXED, "--load", load)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--load" in result.stderr


@pytest.mark.parametrize(
    ("more", "what"),
    [
        ("  cheap: {market: spot}\n", "price"),
        ("  cheap: {price: 1, instance_type: g6.xlarge}\ncapacities: {L4: 2}\n", "accelerator"),
    ],
)
def test_what_only_ec2_knows_is_asked_for_by_line(run, more, what):
    result = run(MIXED + more, "--load", "1")
    assert result.exit_code == 2
    assert f"chat.yaml:7: pools.cheap: has no {what}" in result.stderr


def test_an_unknown_accelerator_gets_a_warning(run):
    result = run(MIXED + "  odd: {price: 1, accelerator: B9}\ncapacities: {L4: 2}\n", "--load", "1")
    assert "B9 is not in capacities" in result.stderr
