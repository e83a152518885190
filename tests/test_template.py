import json
import re
from pathlib import Path

import pytest

from trimtab.aws.runtime.notices import SPOT_EVENTS, TASK_EVENT
from trimtab.control.drain import Step
from trimtab.local.template import Template
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG

ROOT = Path(__file__).parents[1]
RESOURCES = Template.load().document["Resources"]


def grants(action, node=RESOURCES):
    """Every statement that allows the action."""
    if isinstance(node, list):
        return [found for each in node for found in grants(action, each)]
    if not isinstance(node, dict):
        return []
    if node.get("Effect") != "Allow":
        return grants(action, list(node.values()))
    actions = node["Action"] if isinstance(node["Action"], list) else [node["Action"]]
    assert not any("*" in each for each in actions)
    return [node] if action in actions else []


def test_only_tagged_instances_can_be_launched_or_terminated():
    (terminate,) = grants("ec2:TerminateInstances")
    assert terminate["Condition"]["Null"] == {f"aws:ResourceTag/{FLEET_TAG}": "false"}
    (launch,) = (each for each in grants("ec2:RunInstances") if ":instance/" in str(each["Resource"]))
    assert launch["Condition"]["Null"] == {f"aws:RequestTag/{FLEET_TAG}": "false"}
    (tag,) = grants("ec2:CreateTags")
    assert tag["Condition"] == {"StringEquals": {"ec2:CreateAction": "RunInstances"}}


@pytest.mark.parametrize(
    "action",
    [
        "ecs:StopTask",
        "ecs:UpdateService",
        "elasticloadbalancing:ModifyListener",
        "elasticloadbalancing:ModifyRule",
        "autoscaling:SetDesiredCapacity",
        "autoscaling:EnterStandby",
        "autoscaling:ExitStandby",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
    ],
)
def test_only_tagged_tasks_and_groups_of_no_other_stack_can_be_changed(action):
    (grant,) = grants(action)
    assert grant["Condition"] == {
        "Null": {f"aws:ResourceTag/{FLEET_TAG}": "false"},
        "StringEqualsIfExists": {f"aws:ResourceTag/{STACK_TAG}": {"Ref": "AWS::StackName"}},
    }


def test_the_stack_cannot_tag_its_way_into_another_task_or_group():
    (run,) = grants("ecs:RunTask")
    assert run["Condition"]["Null"] == {f"aws:RequestTag/{FLEET_TAG}": "false"}
    (tag,) = grants("ecs:TagResource")
    assert tag["Condition"] == {"StringEquals": {"ecs:CreateAction": "RunTask"}}
    assert grants("autoscaling:CreateOrUpdateTags") == []


def test_only_the_roles_that_the_user_names_can_be_passed():
    (grant,) = grants("iam:PassRole")
    assert grant["Resource"] == {"Ref": "ReplicaRoleArns"}
    services = grant["Condition"]["StringEquals"]["iam:PassedToService"]
    assert services == ["ec2.amazonaws.com", "ecs-tasks.amazonaws.com"]


@pytest.mark.parametrize(
    ("action", "parameter"),
    [
        ("secretsmanager:GetSecretValue", "CredentialArns"),
        ("ssm:GetParameter", "CredentialArns"),
        ("route53:ChangeResourceRecordSets", "CloudMapZoneArns"),
    ],
)
def test_only_the_credentials_and_zones_that_the_user_names_are_in_reach(action, parameter):
    assert {each["Resource"]["Ref"] for each in grants(action)} == {parameter}


def test_an_agent_can_neither_write_state_nor_start_or_stop_anything():
    written = json.dumps(RESOURCES["AgentPolicy"])
    actions = set(re.findall(r'"((?:dynamodb|ec2|ecs|autoscaling|iam):\w+)"', written))
    assert actions - {"dynamodb:LeadingKeys"} == {
        "dynamodb:Query",
        "ec2:DescribeInstances",
        "ecs:DescribeTasks",
    }


def test_the_rules_send_the_notices_that_the_tick_reads_and_no_starting_task():
    events = RESOURCES["TickFunction"]["Properties"]["Events"].values()
    patterns = [each["Properties"]["Pattern"] for each in events if each["Type"] == "EventBridgeRule"]
    assert {kind for each in patterns for kind in each["detail-type"]} >= {*SPOT_EVENTS, TASK_EVENT}
    tasks = [each["detail"] for each in patterns if TASK_EVENT in each["detail-type"]]
    assert all(each["desiredStatus"] == ["STOPPED"] and {"group", "startedBy"} & set(each) for each in tasks)


def test_no_replica_is_a_resource_of_the_stack():
    kinds = {each["Type"] for each in RESOURCES.values()}
    holders = re.compile("AWS::(EC2|ECS|AutoScaling|ElasticLoadBalancingV2|ServiceDiscovery)::")
    assert {kind for kind in kinds if holders.match(kind)} == {"AWS::EC2::SecurityGroup"}


def test_only_the_probe_is_in_the_vpc():
    assert [name for name, each in RESOURCES.items() if "VpcConfig" in each.get("Properties", {})] == [
        "ProbeFunction"
    ]


def test_the_state_machine_has_a_state_for_every_step():
    states = json.loads((ROOT / "infra/drain.asl.json").read_text())["States"]
    choices = {each["StringEquals"]: each["Next"] for each in states["NextStep"]["Choices"]}
    assert choices == {step.value: step.value.title() for step in Step}


def test_the_layer_holds_the_versions_that_are_tested():
    tested = {line.split()[0] for line in (ROOT / ".ci/requirements.txt").read_text().splitlines() if line}
    lines = (ROOT / "layers/core/requirements.txt").read_text().splitlines()
    assert {line.split()[0] for line in lines if line and not line.startswith("#")} <= tested


def test_every_output_that_the_docs_send_users_to_exists():
    pages = " ".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    named = {*re.findall(r"output\s`([A-Z]\w+)`", pages), *re.findall(r"`([A-Z]\w+)`\soutput", pages)}
    assert "AgentPolicyArn" in named
    assert named <= Template.load().document["Outputs"].keys()


@pytest.mark.parametrize(
    "action",
    [
        "Decrypt",
        "DescribeKey",
        "GenerateDataKeyWithoutPlaintext",
        "ReEncryptFrom",
        "ReEncryptTo",
        "CreateGrant",
    ],
)
def test_only_the_tick_uses_the_named_keys_and_only_through_a_service(action):
    found = grants(f"kms:{action}")
    assert found
    assert found == grants(f"kms:{action}", RESOURCES["TickRole"])
    for grant in found:
        assert grant["Resource"] == {"Ref": "KmsKeyArns"}
        assert any("kms:ViaService" in test for test in grant["Condition"].values())
