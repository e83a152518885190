"""Ways of setting up a group that `apply` must refuse or adapt to, and that a tick must notice later."""

import pytest

from tests.contract.backends import spec
from tests.contract.rigs import fresh_name
from trimtab.aws.adapters import compute_for
from trimtab.aws.admin.preflight import resolve
from trimtab.local import workloads
from trimtab.model.config.compute import Traffic
from trimtab.model.config.rejection import RejectedError
from trimtab.model.machine import Steering
from trimtab.model.spec import Spec
from trimtab.ports import PortError

CONNECT = {"serviceConnectConfiguration": {"enabled": True, "services": [{"portName": workloads.PORT_NAME}]}}
LATTICE = {
    "vpcLatticeConfigurations": [{"roleArn": "role", "targetGroupArn": "tg", "portName": workloads.PORT_NAME}]
}


def service_fleet(aws, traffic=None, **settings):
    name = fresh_name()
    workloads.ecs_service(aws, name, 0, **settings)
    compute = {"ecs_service": {"cluster": aws.cluster, "service": name}}
    return spec(name, compute=compute, endpoint={"port": aws.port}, traffic=traffic or {}).fleet


def update(aws, fleet, **settings):
    aws.client("ecs").update_service(cluster=aws.cluster, service=fleet.name, **settings)


@pytest.mark.parametrize(
    "change", ["BLUE_GREEN", "LINEAR", "CANARY", "alternate target group", "CODE_DEPLOY"]
)
def test_a_deployment_that_shifts_traffic_is_refused_and_is_noticed_if_it_comes_later(aws, clients, change):
    fleet = resolve(service_fleet(aws, target_group=aws.ip_target_group), clients).fleet
    compute = compute_for(clients, "prod", Spec(fleet))
    assert compute.listing().group.obstacle == ""
    if change == "CODE_DEPLOY":
        update(aws, fleet, deploymentController={"type": change})
    elif change.isupper():
        update(aws, fleet, deploymentConfiguration={"strategy": change})
    else:
        balancer = {"targetGroupArn": aws.ip_target_group, "containerPort": aws.port}
        advanced = {"advancedConfiguration": {"alternateTargetGroupArn": "green"}}
        update(aws, fleet, loadBalancers=[balancer | advanced])
    assert change in compute.listing().group.obstacle
    with pytest.raises(PortError, match=change):
        compute.steer(Steering(1))
    with pytest.raises(RejectedError, match=change):
        resolve(fleet, clients)


def test_workers_with_no_router_may_use_any_deployment_strategy(aws, clients):
    fleet = resolve(service_fleet(aws, deploymentConfiguration={"strategy": "BLUE_GREEN"}), clients).fleet
    assert compute_for(clients, "prod", Spec(fleet)).listing().group.obstacle == ""


def test_a_service_that_leaves_its_target_group_is_left_alone(aws, clients):
    fleet = resolve(service_fleet(aws, target_group=aws.ip_target_group), clients).fleet
    update(aws, fleet, loadBalancers=[])
    obstacle = compute_for(clients, "prod", Spec(fleet)).listing().group.obstacle
    assert f"no longer registers its replicas with {aws.ip_target_group}" in obstacle


@pytest.mark.parametrize(("mesh", "name"), [(CONNECT, "Service Connect"), (LATTICE, "VPC Lattice")])
def test_a_service_in_a_mesh_routes_its_own_tasks(aws, clients, mesh, name):
    resolved = resolve(service_fleet(aws, **mesh), clients)
    assert resolved.fleet.traffic == Traffic(registered_by="group")
    assert name in resolved.warnings[0]
    assert resolve(resolved.fleet, clients).fleet == resolved.fleet
    assert compute_for(clients, "prod", Spec(resolved.fleet)).listing().group.obstacle == ""


def test_a_client_of_service_connect_has_no_router(aws, clients):
    fleet = service_fleet(aws, serviceConnectConfiguration={"enabled": True})
    assert resolve(fleet, clients).fleet.traffic == Traffic()


def test_a_mesh_does_not_displace_the_router_that_the_file_names(aws, clients):
    resolved = resolve(service_fleet(aws, {"cloud_map": aws.cloud_map}, **CONNECT), clients)
    assert resolved.fleet.traffic == Traffic(cloud_map=aws.cloud_map)
    assert "also come through Service Connect" in resolved.warnings[0]
