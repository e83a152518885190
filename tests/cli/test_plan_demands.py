import json

import pytest
from click.testing import CliRunner

from trimtab.cli.commands.plan import command

HEAD = "name: train\nreplicas: {min: 0, max: 10}\nsignals: [{demand: {}}]\n"
POOLS = """pools:
  cpu: {price: 0.36, resources: {CPU: 8, memory: 16Gi}}
  gpu: {price: 0.8, resources: {CPU: 4, GPU: 1, memory: 16Gi}}
"""
TASKS = """compute: {ecs_tasks: {cluster: c, task_definition: work, subnets: [subnet-a]}}
pools:
  work: {cpu: 1, memory: 2Gi, price: 0.05, resize: {max_cpu: 8, max_memory: 32Gi}}
"""
GPU_WORK = "bundles: [{resources: {GPU: 1}, count: 3}]"


@pytest.fixture
def run(tmp_path):
    def plan(fleet, demand, *arguments):
        (tmp_path / "train.yaml").write_text(fleet)
        (tmp_path / "jobs").write_text(demand)
        files = [str(tmp_path / "train.yaml"), "--demands", str(tmp_path / "jobs")]
        return CliRunner().invoke(command, [*files, *arguments])

    return plan


def answer(run, fleet, demand):
    result = run(fleet, demand, "--json")
    assert result.exit_code == 0, result.output
    data = json.loads(result.stdout)
    return data["pools"], data["hourly_cost"], data["infeasible"]


def test_json_lists_every_pool(run):
    assert answer(run, HEAD + POOLS, GPU_WORK) == ({"cpu": 0, "gpu": 3}, 2.4, [])


def test_any_signal_will_do(run):
    head = HEAD.replace("min: 0", "min: 1").replace("demand: {}", "scrape: vllm, target: 25")
    assert answer(run, head + POOLS, GPU_WORK)[0] == {"cpu": 0, "gpu": 3}


@pytest.mark.parametrize(("least", "cpu"), [(3, 0), (5, 2)])
def test_the_fleets_min_is_made_up_with_the_cheapest(run, least, cpu):
    assert answer(run, HEAD.replace("min: 0", f"min: {least}") + POOLS, GPU_WORK)[0] == {"cpu": cpu, "gpu": 3}


def test_a_pools_min_holds_work_and_counts_against_its_max(run):
    pools, _, [unmet] = answer(run, HEAD + POOLS.replace("0.8,", "0.8, min: 1, max: 2,"), GPU_WORK)
    assert (pools["gpu"], unmet["count"], unmet["limit"]) == (2, 1, "the max of pool gpu")


def test_a_resizable_pool_starts_a_larger_task(run):
    assert answer(run, HEAD + TASKS, "bundles: [{resources: {CPU: 4}}]") == ({"work": 1}, 0.2, [])


def test_what_cannot_be_placed_is_an_answer(run):
    result = run(HEAD + POOLS, "bundles: [{resources: {GPU: 8}}]")
    assert (result.exit_code, "1 x {GPU: 8}: too large for any pool" in result.stdout) == (0, True)


@pytest.mark.parametrize(
    ("pools", "demand", "extra", "message"),
    [
        (POOLS, "bundels: []", [], "did you mean `bundles`"),
        (POOLS, "{}", ["--load", "1"], "exactly one of"),
        ("pools: {main: {price: 1}}", "{}", [], "has no resources"),
    ],
)
def test_bad_input_is_refused(run, pools, demand, extra, message):
    result = run(HEAD + pools, demand, *extra)
    assert (result.exit_code, message in " ".join(result.output.split())) == (2, True)
