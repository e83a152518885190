"""What a machine's tags say of it."""

import pytest

from tests.aws.stubs import CLIENTS
from trimtab.aws.compute.ec2 import machine_of
from trimtab.aws.compute.ecs import Cluster
from trimtab.model.config.compute import OFFER_TAG, PROTECTED_TAG
from trimtab.model.config.offer import pool_of


def machines(tags):
    instance = {"InstanceId": "i-1", "State": {"Name": "running"}}
    instance["Tags"] = [{"Key": key, "Value": value} for key, value in tags.items()]
    task = {"taskArn": "t1", "tags": [{"key": key, "value": value} for key, value in tags.items()]}
    return machine_of(instance), Cluster(CLIENTS, "models", 8000).machine(task)


@pytest.mark.parametrize(("value", "protected"), [("true", True), ("", True), ("no", True), ("False", False)])
def test_any_value_but_false_protects(value, protected):
    assert [machine.protected for machine in machines({PROTECTED_TAG: value})] == [protected] * 2


def test_a_resized_offer_is_read_whole_and_names_its_pool():
    key = "work/0a1b2c3d@0.5x4096"
    for machine in machines({OFFER_TAG: key}):
        assert (machine.offer, pool_of(machine.offer), machine.protected) == (key, "work", False)
