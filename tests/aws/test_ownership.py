"""Two stacks in one account have a fleet of the same name, and each leaves the other's machines alone."""

from types import SimpleNamespace

import pytest

from tests.contract.backends import spec
from tests.contract.rigs import fresh_name
from tests.local.driving import launch
from trimtab.aws.adapters import compute_for
from trimtab.aws.admin.leaks import find_tagged
from trimtab.aws.admin.preflight import resolve
from trimtab.aws.admin.takeover import hand_back, take_over
from trimtab.aws.clients import Clients
from trimtab.aws.compute.ownership import Owner
from trimtab.aws.runtime.notices import Notices
from trimtab.local import workloads
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.config.rejection import RejectedError
from trimtab.model.machine import Launch, Steering
from trimtab.ports import PortError


@pytest.fixture(scope="module")
def chat(aws):
    """A fleet in the first subnet, and an instance with its tag in each place where one can be."""
    ec2, name = aws.client("ec2"), fresh_name()
    vpc = ec2.create_vpc(CidrBlock="127.22.0.0/16")["Vpc"]["VpcId"]
    far = ec2.create_subnet(VpcId=vpc, CidrBlock="127.22.1.0/24")["Subnet"]["SubnetId"]

    def instance(subnet, stack=None):
        tags = [{"Key": key, "Value": v} for key, v in {FLEET_TAG: name, STACK_TAG: stack}.items() if v]
        tagging = [{"ResourceType": "instance", "Tags": tags}]
        return launch(aws, SubnetId=subnet, TagSpecifications=tagging)[0]["InstanceId"]

    first, second = aws.subnets
    return SimpleNamespace(
        spec=spec(name, compute={"ec2": {"launch_template": aws.launch_template, "subnets": [first]}}),
        ours={instance(first), instance(second), instance(first, "prod"), instance(far, "prod")},
        foreign={instance(far), instance(first, "staging")},
    )


def test_an_instance_is_ours_by_its_stack_or_else_by_its_vpc(clients, chat):
    listing = compute_for(clients, "prod", chat.spec).listing()
    assert ({machine.id for machine in listing.machines}, set(listing.foreign)) == (chat.ours, chat.foreign)


def test_a_foreign_instance_is_neither_found_nor_stopped(aws, clients, chat):
    compute = compute_for(clients, "prod", chat.spec)
    for name in chat.foreign:
        assert compute.find(name) is None
        with pytest.raises(PortError, match="not terminated"):
            compute.stop(name)
    assert chat.foreign <= {each.id for each in aws.instances()}


def test_the_fleets_vpc_is_looked_up_once_in_a_process(aws, chat):
    clients, calls = Clients(aws.session), []
    clients.ec2.meta.events.register("before-call", lambda model, **_: calls.append(model.name))
    for _ in range(2):
        compute_for(clients, "prod", chat.spec).listing()
    assert calls == ["DescribeInstances", "DescribeSubnets", "DescribeInstances"]


def test_an_adopted_instance_is_seen_to_end_although_ec2_no_longer_names_its_vpc(clients):
    ended = {"State": {"Name": "terminated"}, "Tags": [{"Key": FLEET_TAG, "Value": "chat"}]}
    assert Owner(clients, "prod", "chat", ("subnet-0a",)).owns(ended)


def test_apply_says_which_instances_it_leaves_alone(aws, clients, chat):
    (warning,) = resolve(chat.spec.fleet, clients, aws.vpc, "prod").warnings
    assert f"left alone: 2 now, such as {min(chat.foreign)}" in warning


def test_leaks_leaves_out_foreign_instances(aws, clients, chat):
    found, _ = find_tagged(clients, "prod", aws.vpc)
    assert {each.id for each in found if each.fleet == chat.spec.fleet.name} == chat.ours


def test_a_notice_about_a_foreign_instance_is_ignored(clients, chat):
    notices = Notices(clients, "prod", lambda *_: False, lambda _: SimpleNamespace(spec=chat.spec))

    def heard(name):
        event = {"detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": name}}
        return notices.request(event, 0)

    assert set(filter(heard, chat.ours | chat.foreign)) == chat.ours


def test_another_stacks_tasks_are_neither_listed_nor_stopped(aws, clients):
    definition = workloads.task_definition(aws)
    tasks = {"cluster": aws.cluster, "task_definition": definition, "subnets": aws.subnets}
    both = spec(fresh_name(), compute={"ecs_tasks": tasks})
    first = Launch("token", 1, aws.subnets[0], both.fleet.compute.ecs_tasks, 0)
    (task,) = compute_for(clients, "prod", both).launch(first)
    staging = compute_for(clients, "staging", both)
    assert not staging.listing().machines
    with pytest.raises(PortError, match="not stopped"):
        staging.stop(task.id)


@pytest.fixture(scope="module", params=["asg", "ecs_service"])
def prods_group(request, aws, clients):
    name = fresh_name()
    if request.param == "asg":
        where = {"name": workloads.auto_scaling_group(aws, name, tagged=False)}
    else:
        where = {"cluster": aws.cluster, "service": workloads.ecs_service(aws, name, tagged=False)}
    taken = spec(name, compute={request.param: where}, endpoint={"port": aws.port})
    take_over(clients, taken.fleet, "prod")
    return taken


def test_another_stacks_group_is_watched_but_not_changed(clients, prods_group):
    staging, prod = (compute_for(clients, stack, prods_group) for stack in ("staging", "prod"))
    (member,) = staging.listing().machines
    assert staging.listing().group.obstacle.endswith("belongs to stack prod")
    assert (staging.find(member.id), prod.find(member.id).id) == (None, member.id)
    with pytest.raises(PortError, match="belongs to stack prod"):
        staging.steer(Steering(2, (member.id,)))
    assert (prod.listing().group.desired, prod.listing().group.obstacle) == (1, "")


def test_apply_refuses_another_stacks_group_except_in_shadow_mode(aws, clients, prods_group):
    fleet = prods_group.fleet
    resolve(fleet, clients, aws.vpc, "prod")
    with pytest.raises(RejectedError, match=f"handback {fleet.name} --stack prod"):
        resolve(fleet, clients, aws.vpc, "staging")
    shadow = fleet.model_copy(update={"mode": "shadow"})
    assert "belongs to stack prod" in resolve(shadow, clients, aws.vpc, "staging").warnings[0]


def test_only_its_own_stack_hands_a_group_back(clients, prods_group):
    assert hand_back(clients, prods_group.fleet, stack="staging") == []
    assert hand_back(clients, prods_group.fleet, stack="prod", dry_run=True)
