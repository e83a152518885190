"""Tasks that run on EC2 instances: how they are reached, and where they are placed."""

import pytest

from tests.aws.stubs import CLIENTS
from tests.contract.backends import spec
from trimtab.aws.adapters import compute_for
from trimtab.aws.clients import Clients
from trimtab.aws.compute.ecs import Cluster
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.local import workloads
from trimtab.local.aws import LocalAws
from trimtab.model.machine import Launch


@pytest.fixture
def aws():
    with LocalAws() as aws:
        yield aws


def compute(aws, **kind):
    chat = spec("chat", compute=kind, endpoint={"port": aws.port})
    return compute_for(Clients(aws.session), "prod", chat), chat.fleet


def own_tasks(aws, mode, **more):
    definition = workloads.task_definition(aws, mode)
    settings = {"cluster": aws.cluster, "task_definition": definition, "capacity_provider": "gpus"}
    return compute(aws, ecs_tasks=settings | more)


def test_a_services_tasks_in_host_mode_are_reached_and_routed_through_their_hosts(aws):
    workloads.ecs_service(aws, count=2, network_mode="host", target_group=aws.target_group)
    service, fleet = compute(aws, ecs_service={"cluster": aws.cluster, "service": "chat"})
    targets = [machine.target(fleet.endpoint) for machine in service.listing().machines]
    assert {(t.address, t.port) for t in targets} == {(i.private_ip, aws.port) for i in aws.instances()}
    assert len(TargetGroup(Clients(aws.session), aws.target_group).routes(targets)) == 2


def test_a_standalone_task_in_host_mode_has_its_hosts_address_only_once_it_runs(aws):
    workloads.container_instance(aws)
    tasks, fleet = own_tasks(aws, "host")
    aws.ecs.start_s = 3600
    (task,) = tasks.launch(Launch("token", 1, "", fleet.compute.ecs_tasks, 0))
    assert tasks.find(task.id).address == ""
    aws.ecs.start_s = 0
    assert tasks.find(task.id).address == aws.instances()[0].private_ip


def test_a_task_whose_own_interface_has_no_ipv4_address_is_not_given_its_hosts():
    interface = {"type": "ElasticNetworkInterface", "details": [{"name": "ipv6Address", "value": "::1"}]}
    task = {"taskArn": "t", "lastStatus": "RUNNING", "containerInstanceArn": "h", "attachments": [interface]}
    assert Cluster(CLIENTS, "models", 8000).machine(task, "127.0.0.9").address == ""


def test_a_host_that_ec2_hides_as_managed_is_still_found(aws):
    workloads.ecs_service(aws, network_mode="bridge", target_group=aws.target_group)
    (host,) = aws.instances()
    aws.launches.managed.add(host.id)
    assert not aws.client("ec2").describe_instances()["Reservations"]
    service, fleet = compute(aws, ecs_service={"cluster": aws.cluster, "service": "chat"})
    (task,) = service.listing().machines
    assert task.address == host.private_ip
    assert TargetGroup(Clients(aws.session), aws.target_group).routes([task.target(fleet.endpoint)])


def test_a_task_starts_in_whichever_zone_its_capacity_provider_has_a_host(aws):
    workloads.container_instance(aws, aws.subnets[1])
    tasks, fleet = own_tasks(aws, "awsvpc", subnets=aws.subnets)
    (task,) = tasks.launch(Launch("token", 1, aws.subnets[0], fleet.compute.ecs_tasks, 0))
    assert task.zone == "us-east-1b"


def test_a_fargate_task_starts_in_the_subnet_that_was_chosen_for_it(aws):
    tasks, fleet = own_tasks(aws, "awsvpc", subnets=aws.subnets, capacity_provider="FARGATE")
    made = tasks.launch(Launch("token", 2, aws.subnets[1], fleet.compute.ecs_tasks, 0))
    assert {task.zone for task in made} == {"us-east-1b"}
