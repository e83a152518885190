"""The module's example, run by real OpenTofu against the real handler in the local cloud."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.deploy.processes import ROOT
from tests.rights.tour import touring
from tests.stack.as_code import stack_of
from trimtab.local.isolation import aws_environment
from trimtab.model.lifecycle import Phase
from trimtab.operate.mode import set_mode
from trimtab.ports import PortError

PREFIX = Path(os.environ.get("TOFU_PREFIX", ROOT / ".venv/tofu"))
NO_CHANGES, CHANGES = 0, 2
PROVIDER = """provider "aws" {
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
}
"""


@pytest.fixture
def tour():
    with touring() as tour, stack_of(tour):
        delay = [{"Key": "deregistration_delay.timeout_seconds", "Value": "300"}]  # as a new group has
        tour.aws.client("elbv2").modify_target_group_attributes(
            TargetGroupArn=tour.aws.target_group, Attributes=delay
        )
        yield tour


@pytest.fixture
def tofu(tour, tmp_path):
    folder, aws = shutil.copytree(ROOT / "infra/terraform", tmp_path / "module") / "example", tour.aws
    (folder / "provider.tf").write_text(PROVIDER)
    given = {"launch_template": aws.launch_template, "subnets": aws.subnets, "target_group": aws.target_group}
    (folder / "terraform.tfvars.json").write_text(json.dumps(given))
    environment = aws_environment(aws.endpoint) | {"HOME": str(tmp_path), "TF_CLI_ARGS": "-no-color"}

    def run(*arguments, status=0):
        command = [PREFIX / "bin/tofu", *arguments]
        done = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    # The package files the provider under another registry's name than the one that OpenTofu looks for.
    run("get")
    wanted = tmp_path / "plugins" / re.search(r"provider\[(\S+/aws)\]", run("providers"))[1]
    (binary,) = PREFIX.glob("plugins/*/hashicorp/aws/*/*/*")
    link = wanted.joinpath(*binary.parts[-3:])
    link.parent.mkdir(parents=True)
    link.symlink_to(binary)
    run("init", f"-plugin-dir={tmp_path / 'plugins'}")
    return run


def test_create_no_op_update_rejected_and_failed_updates_drift_and_destroy(tour, tofu):
    def apply(most, status=0):
        return tofu("apply", "-auto-approve", f"-var=max_replicas={most}", status=status)

    def plan(most, status):
        return tofu("plan", "-detailed-exitcode", f"-var=max_replicas={most}", status=status)

    def stored():
        spec = tour.ports.store.load("chat").spec
        assert not spec.retiring
        return spec.fleet.replicas.max

    tofu("fmt", "-check", "-recursive", "..")
    apply(2)
    tour.tick_until("chat", lambda: tour.replicas("chat", Phase.SERVING))
    running = [each.id for each in tour.aws.instances()]
    plan(2, NO_CHANGES)

    assert "0 to destroy" in apply(3)
    assert stored() == 3
    plan(3, NO_CHANGES)

    for _ in range(2):  # the second run must not find the rejected file in the state
        assert "file:2: replicas" in apply(0, status=1)
    plan(3, NO_CHANGES)

    with patch.object(type(tour.ports.store), "put_spec") as put:
        put.side_effect = PortError("the table is throttled")
        assert "the table is throttled" in apply(4, status=1)
    assert stored() == 3
    plan(4, CHANGES)
    apply(4)
    assert stored() == 4

    set_mode(tour.ports.store, "chat", "shadow", tour.now)
    plan(4, CHANGES)
    apply(4)
    assert (stored(), [each.id for each in tour.aws.instances()]) == (4, running)

    tofu("destroy", "-auto-approve", "-var=max_replicas=0")
    assert (tour.ports.store.fleets(), tour.aws.instances()) == ({}, [])
