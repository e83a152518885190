"""Each example's fleet file agrees with the stack beside it."""

import re
from configparser import ConfigParser
from pathlib import Path

import pytest
from cfnlint.decode import cfn_yaml

from trimtab.files.fleet_file import load_fleet, parse_fleet
from trimtab.model.config.compute import FLEET_TAG

EXAMPLES = Path(__file__).parents[1] / "infra/examples"
each_example = pytest.mark.parametrize("name", ["vllm-ec2", "ecs-service"])


def load(name):
    template = cfn_yaml.load(str(EXAMPLES / name / "template.yaml"))
    parts = {key: resource.get("Properties") for key, resource in template["Resources"].items()}
    return load_fleet(EXAMPLES / name / "fleet.yaml"), template, parts


def by_key(pairs):
    return {pair["Key"]: pair["Value"] for pair in pairs}


@each_example
def test_the_balancer_and_the_probe_reach_the_fleets_port(name):
    fleet, _, parts = load(name)
    port, group = fleet.endpoint.port, parts["TargetGroup"]
    assert (group["Port"], group["HealthCheckPath"]) == (port, fleet.endpoint.health_path)
    rules = parts["ReplicaSecurityGroup"]["SecurityGroupIngress"]
    admitted = {rule["SourceSecurityGroupId"]["Ref"] for rule in rules if rule["FromPort"] == port}
    assert admitted == {"BalancerSecurityGroup", "ProbeSecurityGroupId"}


@each_example
def test_the_balancer_keeps_a_request_open_for_the_whole_drain(name):
    fleet, _, parts = load(name)
    delay = by_key(parts["TargetGroup"]["TargetGroupAttributes"])["deregistration_delay.timeout_seconds"]
    idle = by_key(parts["Balancer"]["LoadBalancerAttributes"])["idle_timeout.timeout_seconds"]
    assert min(int(delay), int(idle)) >= fleet.drain.timeout


def test_the_probe_reaches_the_router_and_both_reach_the_replicas():
    fleet, template, parts = load("vllm-router")

    def admitted(group, port):
        rules = (rule for rule in parts[group]["SecurityGroupIngress"] if rule["FromPort"] == port)
        return {rule["SourceSecurityGroupId"]["Ref"] for rule in rules if "SourceSecurityGroupId" in rule}

    (url,) = fleet.traffic.vllm_router.urls
    port = int(url.rpartition(":")[2])
    assert (
        template["Outputs"]["RouterUrl"]["Value"]["Fn::Sub"].replace("${AWS::StackName}", fleet.name) == url
    )
    assert admitted("RouterSecurityGroup", port) == {"ProbeSecurityGroupId"}
    assert admitted("ReplicaSecurityGroup", fleet.endpoint.port) == {
        "RouterSecurityGroup",
        "ProbeSecurityGroupId",
    }
    (command,) = parts["RouterTask"]["ContainerDefinitions"][0]["Command"]
    assert f"--port {port}" in command
    assert (
        re.search(r"vllm-router==\S+", command)[0]
        in (EXAMPLES.parents[1] / ".ci/routers.txt").read_text().split()
    )


@pytest.mark.parametrize("name", ["vllm-ec2", "ecs-service", "vllm-router"])
def test_the_outputs_are_those_that_the_fleet_file_asks_for(name):
    _, template, _ = load(name)
    asked = re.findall(r"^ +# (\w+)$", (EXAMPLES / name / "fleet.yaml").read_text(), re.MULTILINE)
    assert set(asked) == set(template["Outputs"]) - {"Url"}


@pytest.mark.parametrize("name", ["vllm-ec2", "ecs-service", "vllm-router"])
def test_the_stacks_own_fleet_is_the_one_in_the_file(name):
    fleet, _, parts = load(name)
    given = parts["Fleet"]["Fleet"]["Fn::Sub"]
    values = {
        "FleetName": "chat",
        "AWS::StackName": "chat",
        "LaunchTemplate": "lt-0abc1234def567890",
        "LaunchTemplate.LatestVersionNumber": "$Latest",
        "Subnets": "subnet-0a1, subnet-0b2",
        "TargetGroup": fleet.traffic.target_group,
        "Cluster": "chat-Cluster-0abc",
        "Service.Name": "chat-Service-0abc",
    }
    text = given[0] if isinstance(given, list) else given
    assert parse_fleet(re.sub(r"\$\{(.+?)\}", lambda found: values[found[1]], text)) == fleet


def test_instances_start_the_server_on_the_fleets_port_at_every_boot():
    fleet, _, parts = load("vllm-ec2")
    script = parts["LaunchTemplate"]["LaunchTemplateData"]["UserData"]["Fn::Base64"]["Fn::Sub"]
    name, text = re.search(r"/etc/systemd/system/(\S+) <<'UNIT'\n(.*)\nUNIT\n", script, re.DOTALL).groups()
    unit = ConfigParser()
    unit.read_string(text)
    assert unit["Service"]["ExecStart"].split()[-2:] == ["--port", str(fleet.endpoint.port)]
    assert unit["Install"]["WantedBy"] == "multi-user.target"
    assert script.splitlines()[-1] == f"systemctl enable --now {name}"
    assert fleet.warm_pool.max


def test_the_service_carries_the_fleets_tag_and_leaves_its_count_to_trimtab():
    fleet, template, parts = load("ecs-service")
    service, (container,) = parts["Service"], parts["TaskDefinition"]["ContainerDefinitions"]
    assert template["Parameters"][by_key(service["Tags"])[FLEET_TAG]["Ref"]]["Default"] == fleet.name
    assert "DesiredCount" not in service
    assert service["AvailabilityZoneRebalancing"] == "DISABLED"
    assert service["HealthCheckGracePeriodSeconds"] >= fleet.startup_timeout
    assert (
        service["LoadBalancers"][0]["ContainerPort"] == int(container["Command"][-1]) == fleet.endpoint.port
    )
