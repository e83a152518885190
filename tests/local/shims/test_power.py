import pytest
from botocore.exceptions import ClientError

from tests.local.driving import described, eventually, ids, launch
from trimtab.local.aws import LocalAws
from trimtab.local.background import Background
from trimtab.local.hosts import Hosts
from trimtab.local.server import Model


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


def stopped(aws):
    named = ids(launch(aws))
    aws.client("ec2").stop_instances(InstanceIds=named)
    aws.power.settle()
    return named


def state(aws, named):
    return described(aws, named[0])["State"]["Name"]


def test_an_instance_cannot_be_started_while_stopping_or_stopped_while_pending(aws):
    ec2, named = aws.client("ec2"), ids(launch(aws))
    for call, opposite, during, after in (
        (ec2.stop_instances, ec2.start_instances, "stopping", "stopped"),
        (ec2.start_instances, ec2.stop_instances, "pending", "running"),
    ):
        call(InstanceIds=named)
        with pytest.raises(ClientError, match="IncorrectInstanceState"):
            opposite(InstanceIds=named)
        assert state(aws, named) == during
        aws.power.settle()
        call(InstanceIds=named)
        assert state(aws, named) == after


def test_a_terminated_instance_cannot_be_started_and_one_time_spot_cannot_be_stopped(aws):
    ec2, named = aws.client("ec2"), ids(launch(aws, InstanceMarketOptions={"MarketType": "spot"}))
    with pytest.raises(ClientError, match="UnsupportedOperation"):
        ec2.stop_instances(InstanceIds=named)
    ec2.terminate_instances(InstanceIds=named)
    with pytest.raises(ClientError, match="IncorrectInstanceState"):
        ec2.start_instances(InstanceIds=named)


def test_a_start_can_succeed_and_fall_back_with_a_reason(aws, monkeypatch):
    named = stopped(aws)
    monkeypatch.setattr(aws.power, "fall_back", "Client.InternalError")
    (answer,) = aws.client("ec2").start_instances(InstanceIds=named)["StartingInstances"]
    aws.power.settle()
    assert (answer["CurrentState"]["Name"], state(aws, named)) == ("pending", "stopped")
    assert described(aws, named[0])["StateReason"]["Code"] == "Client.InternalError"


def test_a_vcpu_quota_covers_a_family_in_every_zone_and_leaves_out_stopped_instances_and_spot(
    aws, monkeypatch
):
    monkeypatch.setattr(aws.launches, "vcpu_quota", {"Inf": 8})
    named = ids(launch(aws, 3, InstanceType="inf2.xlarge"))
    assert len(named) == 2
    with pytest.raises(ClientError, match="VcpuLimitExceeded"):
        launch(aws, InstanceType="inf1.xlarge", SubnetId=aws.subnets[1])
    assert launch(aws)
    assert launch(aws, InstanceType="inf2.xlarge", InstanceMarketOptions={"MarketType": "spot"})
    aws.client("ec2").stop_instances(InstanceIds=named)
    aws.power.settle()
    assert launch(aws, InstanceType="inf1.2xlarge")
    with pytest.raises(ClientError, match="VcpuLimitExceeded"):
        aws.client("ec2").start_instances(InstanceIds=named[:1])


@pytest.mark.parametrize("first_boot_only", [False, True])
def test_a_server_stops_with_its_instance_and_comes_back_quickly_unless_user_data_started_it(
    aws, first_boot_only
):
    ec2, (name,) = aws.client("ec2"), ids(launch(aws))
    hosts = Hosts(aws, Model(boot_s=3600, warm_boot_s=0, first_boot_only=first_boot_only))
    with Background() as background:
        background.start(hosts.run())
        eventually(lambda: name in hosts.servers)
        ec2.stop_instances(InstanceIds=[name])
        eventually(lambda: name not in hosts.servers)
        aws.power.settle()
        ec2.start_instances(InstanceIds=[name])
        aws.power.settle()
        (later,) = ids(launch(aws))
        eventually(lambda: later in hosts.servers)
        assert (name in hosts.servers) != first_boot_only
        assert first_boot_only or eventually(lambda: hosts.servers[name].ready)
