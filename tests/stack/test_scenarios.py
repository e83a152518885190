"""Each kind of compute, zero, pools, spot and a rollout, on the real handlers and state machine."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.cli.driving import run
from trimtab.local import capacity_scenarios, scenarios
from trimtab.local.cloud import LocalCloud
from trimtab.local.demo import Demo
from trimtab.local.load import NOBODY, Crowd
from trimtab.local.scenarios import RUSH, SCENARIOS
from trimtab.local.script import Stage
from trimtab.policy.supply import swaps


def play(name, speed, interval_s=20, poll_s=10, **changes):
    # Ticks and drain polls run at the wall's pace, so their number sets what a test costs.
    scenario = replace(SCENARIOS[name], **changes)
    fleet_file = scenario.fleet_file.replace("interval: 10s", f"interval: {interval_s}s")
    fleet_file = fleet_file.replace("poll: 10s", f"poll: {poll_s}s")
    # The window must still reach the tick before, or one scrape between requests would shrink the fleet.
    fleet_file = fleet_file.replace("window: 20s", f"window: {interval_s * 3 // 2}s")
    with LocalCloud(speed, scenario.model) as cloud:
        report = Demo(cloud, replace(scenario, fleet_file=fleet_file)).play()
    assert (report.problems, report.requests_cut, report.leaked) == ((), 0, 0)
    return report


@pytest.mark.parametrize("name", ["ecs-service", "ecs-tasks", "asg"])
def test_the_fleet_grows_and_comes_back_under_long_streams(name, monkeypatch):
    # Fewer ticks take longer to shrink the fleet, so the last streams must last longer too.
    monkeypatch.setattr(scenarios, "GROUP_DELAY_S", 180)
    fleet_file = SCENARIOS[name].fleet_file.replace("timeout: 90s", "timeout: 180s")
    stages = (*RUSH[:-1], replace(RUSH[-1], crowd=Crowd(5, stream_s=170, once=True)))
    report = play(name, speed=100, interval_s=30, poll_s=30, fleet_file=fleet_file, stages=stages)
    assert report.peak_replicas >= 5
    assert (report.final_replicas, report.requests_refused) == (1, 0)
    assert report.requests_finished_while_draining >= 1


def test_a_fleet_at_zero_refuses_its_first_callers_wakes_and_sleeps_again():
    report = play("zero", speed=100)
    assert 10 <= report.requests_refused < report.requests
    assert report.peak_replicas >= 2
    assert report.final_replicas == 0


def test_a_mixed_fleet_grows_with_both_types_under_weights_that_follow_capacity(monkeypatch):
    monkeypatch.setattr(swaps, "CALM_BOOTS", 1)  # or half of the test is spent waiting for the swap
    report = play("mixed", speed=100, interval_s=60, poll_s=30)
    _, rush, end = report.stages
    assert rush.serving == {"g5.xlarge": 1, "g6e.xlarge": 2}
    assert rush.weights["large"] / rush.weights["small"] == pytest.approx(2 * 14 / 6, rel=0.05)
    assert report.requests_by_kind.keys() == rush.serving.keys()
    assert (report.final_by_kind, end.weights["large"]) == ({"g5.xlarge": 1}, 0)
    assert report.requests_refused == 0


def test_on_demand_covers_for_interrupted_spot_until_spot_serves_again():
    report = play("spot", speed=100, interval_s=60, poll_s=15)  # streams and polls must fit the notice
    _, before, covered, back, _ = report.stages
    assert before.serving == back.serving == {"on-demand": 1, "spot": 2}
    assert (covered.serving, back.least_serving) == ({"on-demand": 3}, 3)
    assert (report.interruptions, report.reclaimed, report.requests_refused) == (2, 0, 0)
    assert report.final_by_kind == {"on-demand": 1}


def test_a_rollout_under_load_replaces_every_replica_and_never_serves_with_too_few():
    report = play("rollout", speed=100, interval_s=60, poll_s=30)
    _, before, update, _ = report.stages
    assert (before.serving, update.serving) == ({"version 1": 3}, {"version 2": 3})
    assert (update.least_serving, report.requests_refused) == (3, 0)
    assert report.final_by_kind == {"version 2": 1}


def test_a_second_rush_is_met_by_warm_starts_which_beat_cold_launches():
    report = play("warm", speed=100, interval_s=60, poll_s=30)
    assert (len(report.cold_boots_s), len(report.warm_boots_s), report.final_stopped) == (3, 2, 2)
    assert max(report.warm_boots_s) < min(report.cold_boots_s)


def test_reserved_places_are_filled_first_and_emptied_last_and_a_block_is_left_in_time(monkeypatch):
    monkeypatch.setattr(capacity_scenarios, "BLOCK_MINUTES_LEFT", 14)  # slower ticks need more time
    report = play("reserved", speed=100, interval_s=60, poll_s=30)
    _, overflowing, left, _ = report.stages
    assert overflowing.serving == {"reservation": 2, "block": 1, "on-demand": 1}
    assert (left.serving, left.least_serving) == ({"reservation": 2, "on-demand": 2}, 4)
    assert report.block_left_early_s > 0
    assert report.final_by_kind == {"reservation": 1}


def test_waiting_jobs_buy_cpu_and_gpu_nodes_which_go_when_idle():
    report = play("demand", speed=100, interval_s=30, poll_s=30)
    assert report.requests_by_kind == {"c5.2xlarge": 4, "g5.xlarge": 1}
    assert (report.peak_replicas, report.final_by_kind) == (4, {"m5.large": 1})


def test_a_task_is_replaced_by_a_larger_one_for_a_big_job_and_then_shrinks_back():
    report = play("resize", speed=100, interval_s=30, poll_s=30)
    small, large = {"1 vCPU and 2 GiB": 1}, {"4 vCPU and 8 GiB": 1}
    assert [stage.serving for stage in report.stages] == [small, large, small]
    assert report.requests_by_kind == small | large
    assert (report.peak_replicas, report.final_replicas, report.drains) == (2, 1, 2)


def test_serving_with_fewer_than_a_stage_needs_is_a_problem():
    stage = Stage("Nothing has booted", NOBODY, lambda _: True, need=1)
    with LocalCloud(100) as cloud:
        report = Demo(cloud, replace(SCENARIOS["ec2"], stages=(stage,))).play()
    assert "fewer replicas served than were needed in the stage 'Nothing has booted'" in report.problems


def test_leftover_protection_counts_as_a_leak():
    with LocalCloud(50) as cloud:
        demo, aws = Demo(cloud, SCENARIOS["ecs-service"]), cloud.aws
        assert cloud.wait(aws.ecs.running, 400)
        (task,) = aws.ecs.running()
        aws.client("ecs").update_task_protection(cluster=aws.cluster, tasks=[task.id], protectionEnabled=True)
        assert f"protection of {task.id}" in demo.leaks()


def test_an_instance_left_in_standby_or_stopped_with_no_record_counts_as_a_leak():
    with LocalCloud(1) as cloud:
        demo, aws = Demo(cloud, SCENARIOS["asg"]), cloud.aws
        instance = aws.instances()[0].id
        aws.client("autoscaling").enter_standby(
            AutoScalingGroupName="chat", InstanceIds=[instance], ShouldDecrementDesiredCapacity=True
        )
        aws.client("ec2").stop_instances(InstanceIds=[instance])
        assert {f"standby {instance}", f"stopped instance {instance}"} <= set(demo.leaks())


def test_help_lists_the_scenarios_without_moto():
    script = (
        "import sys; sys.modules['moto'] = None; from trimtab.cli.main import main; main(['demo', '--help'])"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, timeout=180
    )
    assert "ec2|ecs-service|ecs-tasks|asg|zero|mixed|spot|rollout|demand|resize|warm|reserved" in done.stdout


def test_a_service_is_adopted_and_handed_back_with_its_own_scaling_as_it_was():
    report = json.loads(run("demo", "--scenario", "adopt", "--speed", "50", "--json").stdout)
    assert (report["problems"], report["requests_cut"]) == ([], 0)
    assert report["peak_replicas"] >= 4
    assert report["requests_finished_while_draining"]
