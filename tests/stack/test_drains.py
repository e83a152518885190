"""Drains that go wrong, on the real handlers and state machine."""

from dataclasses import replace

import pytest

from tests.local.driving import launch
from trimtab.control import drain
from trimtab.local.cloud import LocalCloud
from trimtab.local.demo import Demo
from trimtab.local.load import Crowd
from trimtab.local.scenarios import NOBODY, SCENARIOS, Stage
from trimtab.local.server import Model
from trimtab.local.shims.states import running_executions
from trimtab.model.config.compute import FLEET_TAG

EC2 = SCENARIOS["ec2"]
SETTLE = Stage("settle", NOBODY, lambda sight: sight.steady_at(1) and not sight.in_flight)


@pytest.fixture
def cloud():
    with LocalCloud(speed=50, model=Model(boot_s=1)) as cloud:
        yield cloud


def shrink_under_long_streams(cloud):
    """Two replicas with a stream each, and then a fleet file that allows only one."""
    demo = Demo(cloud, replace(EC2, fleet_file=EC2.fleet_file.replace("min: 1", "min: 2"), stages=(SETTLE,)))
    assert demo.play_stage(Stage("boot", NOBODY, lambda sight: sight.steady_at(2)))
    assert demo.play_stage(Stage("load", Crowd(2, 100, once=True), lambda sight: sight.in_flight == 2))
    demo.fleet = cloud.apply(EC2.fleet_file.replace("max: 8", "max: 1"))
    return demo


def test_the_cut_counter_counts_when_draining_is_bypassed(cloud, monkeypatch):
    monkeypatch.setattr(drain._Run, "_in_flight", lambda _: (0, True))
    report = shrink_under_long_streams(cloud).play()
    assert (report.requests, report.requests_cut) == (2, 1)
    assert report.problems == ("1 of 2 requests cut",)


def test_a_killed_drain_is_finished_by_a_later_tick(cloud):
    states, machine = cloud.aws.client("stepfunctions"), cloud.stack.outputs["DrainStateMachineArn"]
    demo = shrink_under_long_streams(cloud)
    assert cloud.wait(running_executions, 100)
    with cloud.clock.working():  # or a slow computer lets the drain end first
        (execution,) = states.list_executions(stateMachineArn=machine)["executions"]
        named = {"executionArn": execution["executionArn"]}
        # moto loses a stop that comes before the first step.
        assert cloud.wait(lambda: "WaitStateEntered" in str(states.get_execution_history(**named)), 60)
        states.stop_execution(**named)
    report = demo.play()
    assert (report.problems, report.drains, report.requests_finished_while_draining) == ((), 1, 1)
    executions = states.list_executions(stateMachineArn=machine)["executions"]
    assert sorted(each["status"] for each in executions) == ["ABORTED", "SUCCEEDED"]


def test_a_stray_machine_and_its_target_count_as_leaks(cloud):
    demo, aws = Demo(cloud, EC2), cloud.aws
    tags = [{"ResourceType": "instance", "Tags": [{"Key": FLEET_TAG, "Value": "chat"}]}]
    stray = launch(aws, TagSpecifications=tags)[0]["InstanceId"]
    aws.client("elbv2").register_targets(TargetGroupArn=aws.target_group, Targets=[{"Id": stray}])
    assert {f"machine {stray}", f"target {stray}"} <= set(demo.leaks())
