"""How a service or an Auto Scaling group is set up: the routers that it feeds, and what trimtab cannot work with.

`apply` and every tick ask the same questions here, so a set-up that `apply` refuses is also noticed if it comes later.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from trimtab.aws.compute.ecs import short_name
from trimtab.model.config.compute import Traffic

Described = Mapping[str, Any]


class Unsupported(NamedTuple):
    what: str  # it follows the group's name, as in "is a DAEMON service"
    fix: str


class MeshRouter(NamedTuple):
    """A router that a service feeds by itself, and that trimtab does not read."""

    name: str
    port_name: str  # of a port mapping in the task definition


def unsupported_in_service(service: Described, traffic: Traffic) -> Unsupported | None:
    if service.get("schedulingStrategy") == "DAEMON":
        return Unsupported("is a DAEMON service, which has no count to set", "use a REPLICA service")
    if (controller := service.get("deploymentController", {}).get("type", "ECS")) != "ECS":
        what = f"is deployed by {controller}, whose task sets share the count"
        return Unsupported(what, "use the ECS controller")
    balancers, fix = service.get("loadBalancers", ()), "use the ROLLING strategy, with one target group"
    strategy = service.get("deploymentConfiguration", {}).get("strategy", "ROLLING")
    # Workers that no router feeds have no traffic to shift, so any strategy suits them.
    routed = traffic.routed or balancers or service.get("serviceRegistries") or any(mesh_routers(service))
    if strategy != "ROLLING" and routed:
        return Unsupported(f"uses {strategy} deployments, which shift traffic between two sets of tasks", fix)
    if any(each.get("advancedConfiguration", {}).get("alternateTargetGroupArn") for each in balancers):
        return Unsupported("has an alternate target group, to which blue/green deployments move tasks", fix)
    return None


def unsupported_in_asg(group: Described) -> Unsupported | None:
    overrides = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
    weighted = any(each.get("WeightedCapacity", "1") != "1" for each in overrides)
    if weighted or group.get("DesiredCapacityType", "units") != "units":
        return Unsupported("counts capacity by weight, but a fleet counts instances", "remove the weights")
    return None


def mesh_routers(service: Described) -> Iterator[MeshRouter]:
    """ECS describes these with each deployment, and not with the service."""
    for deployment in service.get("deployments", ()):
        connect = deployment.get("serviceConnectConfiguration", {})
        # A service that lists no endpoints is only a client of Service Connect.
        for endpoint in connect.get("services", ()) if connect.get("enabled") else ():
            yield MeshRouter("Service Connect", endpoint["portName"])
        for lattice in deployment.get("vpcLatticeConfigurations", ()):
            yield MeshRouter("VPC Lattice", lattice["portName"])


def service_routers(service: Described) -> set[str]:
    """Return the target groups and Cloud Map services that the service registers its tasks with."""
    registries = {short_name(each["registryArn"]) for each in service.get("serviceRegistries", ())}
    return registries | {each.get("targetGroupArn", "") for each in service.get("loadBalancers", ())}


def obstacle(stack: str, unsupported: Unsupported | None, traffic: Traffic, routers: Collection[str]) -> str:
    """Return the words that follow a group's name to say why it must be left alone, or "" if it need not be.

    `stack` is the other stack that has taken the group over, if one has.
    """
    if stack:
        return f"belongs to stack {stack}"
    if unsupported:
        return unsupported.what
    router = traffic.target_group or traffic.cloud_map
    if traffic.group_routes and router and router not in routers:
        return f"no longer registers its replicas with {router} (apply the fleet's file again)"
    return ""
