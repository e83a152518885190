"""The slow steps of `make smoke-aws`. No one emulator can take them all."""

import os
import pty
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.deploy.emulators import ministack
from tests.deploy.processes import running, wait_for
from tests.smoke import caller, parts
from tests.smoke.run import Run, SmokeError
from trimtab.local import workloads
from trimtab.local.aws import STACK, LocalAws
from trimtab.local.cloud import LocalCloud

PATIENCE_S = 400


def test_it_asks_deploys_fails_and_cleans_up(wheels, tmp_path):
    """The launch template is made in ministack and looked for in moto, so the run fails once it has deployed."""
    keyboard, terminal = pty.openpty()
    log = tmp_path / "smoke.log"
    with LocalAws() as aws, ministack(aws.endpoint, wheels, tmp_path) as cloud, log.open("w") as output:
        command, streams = (
            [sys.executable, "-m", "tests.smoke", "--parts", "alb"],
            {"stdout": output, "stderr": subprocess.STDOUT},
        )
        with running(command, cloud.environment, stdin=terminal, **streams) as process:
            os.write(keyboard, f"{cloud.client('sts').get_caller_identity()['Account']}\n".encode())
            wait_for("the smoke run to end", lambda: process.poll() is not None, PATIENCE_S)
        os.close(keyboard)
        os.close(terminal)
        said = log.read_text()
        assert process.returncode == 1
        assert "SAM has finished" in said, said
        assert re.search(r"\ndeploy +passed.*\nalb +FAILED", said), said
        assert "No instance or stack is left." in said, said
        stacks = cloud.client("cloudformation").list_stacks()["StackSummaries"]
        assert [each["StackStatus"] for each in stacks] == ["DELETE_COMPLETE"] * 3
        assert cloud.client("s3").list_buckets()["Buckets"] == []
        assert cloud.client("lambda").list_functions()["Functions"] == []


@pytest.fixture
def rehearsal():
    with LocalCloud(speed=20) as cloud:
        yield Rehearsal(cloud)


class Rehearsal(Run):
    """The local cloud's servers take the stand-in's place, and the caller runs in this process."""

    def __init__(self, cloud):
        self.cloud, aws = cloud, cloud.aws
        made = {
            "LaunchTemplate": aws.launch_template,
            "Subnet": aws.subnets[0],
            "OtherSubnet": aws.subnets[1],
            "SecurityGroup": aws.client("ec2").create_security_group(
                GroupName="a", Description="a", VpcId=aws.vpc
            )["GroupId"],
            "InstanceGroup": aws.target_group,
            "TaskGroup": aws.ip_target_group,
            **dict.fromkeys(("InstanceUrl", "TaskUrl"), cloud.balancer.url),
        }
        super().__init__(aws.session, STACK, made, aws.port, cloud.clock.now, poll_s=0.1)
        for group in (aws.target_group, aws.ip_target_group):
            workloads.set_deregistration_delay(aws, group, 300)

    def trimtab(self, *command):
        with self.cloud.clock.working():
            super().trimtab(*command)
        self.cloud.start_ticking(SimpleNamespace(demand=None))

    def wait(self, what, condition):
        def loaded_and_met():
            for server in list(self.cloud.hosts.servers.values()):
                server.in_use = {"CPU": 1}
            return condition()

        return super().wait(what, loaded_and_met)

    def call(self, event):
        return caller.handler(event, None)


@pytest.mark.parametrize("part", [parts.alb, parts.asg, parts.ecs, parts.warm])
def test_a_part_passes_in_the_local_cloud(rehearsal, part):
    if part is parts.ecs:
        rehearsal.cloud.balancer.forward_to(rehearsal.made["TaskGroup"])
    part(rehearsal)
    assert any("streams cut, with 4" in each or "serve again" in each for each in rehearsal.notes)
    assert rehearsal.store.fleets() == {}
    assert not rehearsal.cloud.aws.functions.errors


def test_a_cut_stream_fails_its_part(rehearsal, monkeypatch):
    def terminate_while_draining(run, name):
        if draining := [each.id for each in run.state(name).replicas if each.drain]:
            run.session.client("ec2").terminate_instances(InstanceIds=draining)
        return len(draining)

    monkeypatch.setattr(parts, "_busy_and_draining", terminate_while_draining)
    with pytest.raises(SmokeError, match="4 of 8 streams were cut"):
        parts.alb(rehearsal)
