import boto3
import pytest
from botocore.stub import Stubber
from moto import mock_aws
from moto.core import DEFAULT_ACCOUNT_ID
from moto.elbv2.models import elbv2_backends

from trimtab.aws.admin.preflight import resolve
from trimtab.aws.admin.preflight.traffic import DELAY_ATTRIBUTE
from trimtab.aws.clients import Clients
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.ports import PortError


class Account:
    def __init__(self):
        self.clients = Clients(boto3.Session())
        self.vpc, self.subnet = self.network()
        data = {"ImageId": "ami-12345678", "InstanceType": "g5.xlarge", "SecurityGroupIds": ["sg-1"]}
        made = self.clients.ec2.create_launch_template(LaunchTemplateName="good", LaunchTemplateData=data)
        self.template = made["LaunchTemplate"]["LaunchTemplateId"]
        self.clients.ec2.create_launch_template(
            LaunchTemplateName="bare", LaunchTemplateData={"KeyName": "k"}
        )

    def network(self):
        vpc = self.clients.ec2.create_vpc(CidrBlock="127.9.0.0/16")["Vpc"]["VpcId"]
        made = self.clients.ec2.create_subnet(
            VpcId=vpc, CidrBlock="127.9.1.0/24", AvailabilityZone="us-east-1b"
        )
        return vpc, made["Subnet"]["SubnetId"]

    def group(self, delay_s):
        made = self.clients.elbv2.create_target_group(
            Name=f"g{delay_s}", Protocol="HTTP", Port=80, VpcId=self.vpc
        )
        arn = made["TargetGroups"][0]["TargetGroupArn"]
        # Set directly, because moto refuses 3600, which AWS allows.
        groups = elbv2_backends[DEFAULT_ACCOUNT_ID]["us-east-1"].target_groups
        groups[arn].attributes[DELAY_ATTRIBUTE] = str(delay_s)
        return {"target_group": arn}

    def resolve(self, ec2=None, **more):
        compute = {"ec2": {"launch_template": "good", "subnets": [self.subnet], **(ec2 or {})}}
        fleet = {"name": "chat", "replicas": {"max": 5}, "signals": [{"scrape": "vllm", "target": 1}]}
        return resolve(Fleet.model_validate({**fleet, "compute": compute, **more}), self.clients, self.vpc)

    def problems(self, ec2=None, **more):
        with pytest.raises(RejectedError) as caught:
            self.resolve(ec2, **more)
        return caught.value.problems


@pytest.fixture(scope="module")
def account():
    with mock_aws():
        yield Account()


def test_the_template_is_pinned_and_the_zones_are_found(account):
    resolved = account.resolve(traffic=account.group(900))
    ec2 = resolved.fleet.compute.ec2
    assert (ec2.launch_template, ec2.version) == (account.template, "1")
    assert (resolved.zones, resolved.security_groups) == ({account.subnet: "us-east-1b"}, ("sg-1",))
    assert "no load balancer" in resolved.warnings[0]


def test_all_problems_are_reported_together(account):
    other_vpc, stranger = account.network()
    problems = account.problems(
        {"launch_template": "bare", "subnets": ["subnet-0dead", stranger, stranger]},
        traffic={"target_group": "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/x/1"},
    )
    expected = ["not found", other_vpc, "twice", "no image", "no instance type", "not found"]
    for (_, text), words in zip(problems, expected, strict=True):
        assert words in text


def test_an_unknown_template_is_the_files_problem(account):
    ((place, text),) = account.problems({"launch_template": "nope"})
    assert place == ("compute", "ec2", "launch_template")
    assert "not found in us-east-1" in text


def test_compute_is_required(account):
    assert account.problems(compute=None)[0][0] == ("compute",)


@pytest.mark.parametrize(
    ("delay_s", "timeout", "fixes"),
    [
        (300, "15m", ["drain: {timeout: 5m}", f"Key={DELAY_ATTRIBUTE},Value=900"]),
        (60, "2h", ["drain: {timeout: 1m}", "drain: {timeout: 1h}", "Value=3600"]),
        (3600, "2h", ["drain: {timeout: 1h}", "AWS allows no longer delay"]),
    ],
)
def test_a_drain_may_not_outlast_the_deregistration_delay(account, delay_s, timeout, fixes):
    ((place, text),) = account.problems(traffic=account.group(delay_s), drain={"timeout": timeout})
    assert place == ("drain", "timeout")
    assert [fix for fix in fixes if fix not in text] == []


def test_a_denied_call_is_not_blamed_on_the_file(account):
    with Stubber(account.clients.ec2) as ec2:
        ec2.add_client_error("describe_subnets", "UnauthorizedOperation", "not authorized")
        with pytest.raises(PortError, match="not authorized"):
            account.resolve()


def test_a_subnet_in_a_zone_that_the_load_balancer_lacks_is_refused(account):
    traffic, elb = account.group(901), account.clients.elbv2
    made = elb.create_load_balancer(Name="front", Subnets=[account.subnet])
    elb.create_listener(
        LoadBalancerArn=made["LoadBalancers"][0]["LoadBalancerArn"],
        Protocol="HTTP",
        Port=80,
        DefaultActions=[{"Type": "forward", "TargetGroupArn": traffic["target_group"]}],
    )
    apart = account.clients.ec2.create_subnet(
        VpcId=account.vpc, CidrBlock="127.9.77.0/24", AvailabilityZone="us-east-1c"
    )["Subnet"]["SubnetId"]
    assert account.resolve(traffic=traffic).warnings == ()
    ((place, text),) = account.problems({"subnets": [account.subnet, apart]}, traffic=traffic)
    assert place == ("traffic", "target_group")
    assert f"covers only us-east-1b, so replicas in {apart} (us-east-1c)" in text
