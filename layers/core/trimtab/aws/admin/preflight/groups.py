"""Checks of a fleet that is an ECS service or an Auto Scaling group."""

import shlex
from collections.abc import Mapping
from typing import Any

from trimtab.aws.admin.preflight.ecs import check_ports, task_definition
from trimtab.aws.admin.preflight.findings import Findings, check_subnets
from trimtab.aws.compute.asg import carries_tag, described_group
from trimtab.aws.compute.ecs import Cluster, short_name, tags_of
from trimtab.aws.compute.ecs_service import active_service
from trimtab.model.config.compute import FLEET_TAG, Asg, EcsService, Traffic
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import Place

Described = Mapping[str, Any]


def resolve_service(found: Findings, fleet: Fleet, settings: EcsService, place: Place) -> EcsService:
    cluster = Cluster(found.clients, settings.cluster, fleet.endpoint.port)
    with found.looking_up((*place, "cluster"), f"cluster {settings.cluster}"):
        if service := active_service(cluster, settings.service):
            _check_service(found, fleet, service, (*place, "service"))
        else:
            text = f"{settings.service} was not found in cluster {settings.cluster} in {found.region}; correct it"
            found.refuse((*place, "service"), text)
    return EcsService(cluster=short_name(settings.cluster), service=short_name(settings.service))


def _check_service(found: Findings, fleet: Fleet, service: Described, place: Place) -> None:
    if service.get("schedulingStrategy") == "DAEMON":
        found.refuse(place, "is a DAEMON service, which has no count to set; use a REPLICA service")
    if (controller := service.get("deploymentController", {}).get("type", "ECS")) != "ECS":
        found.refuse(
            place, f"is deployed by {controller}, whose task sets share the count; use the ECS controller"
        )
        return
    if definition := task_definition(found, service["taskDefinition"], place):
        check_ports(found, fleet, definition)
    network = service.get("networkConfiguration", {}).get("awsvpcConfiguration", {})
    check_subnets(found, tuple(network.get("subnets", ())), place)
    found.security_groups += network.get("securityGroups", [])
    _note_service_routers(found, fleet, service)
    arn = service["serviceArn"]
    if tags_of(service).get(FLEET_TAG) != fleet.name:
        _warn_untagged(found, "service", fleet)
    if service.get("availabilityZoneRebalancing") == "ENABLED":
        which = ("--cluster", short_name(service["clusterArn"]), "--service", short_name(arn))
        _warn_rebalancing(
            found, "ecs", "update-service", *which, "--availability-zone-rebalancing", "DISABLED"
        )


def _note_service_routers(found: Findings, fleet: Fleet, service: Described) -> None:
    balancers = [each for each in service.get("loadBalancers", ()) if each.get("targetGroupArn")]
    arns = [each["targetGroupArn"] for each in balancers if each.get("containerPort") == fleet.endpoint.port]
    if balancers and not arns:
        text = f"is {fleet.endpoint.port}, but the service's tasks get requests on {balancers[0].get('containerPort')}"
        found.refuse(
            ("endpoint", "port"), f"{text}; use that, with `metrics_port` if metrics are served apart"
        )
    found.attached += [Traffic(target_group=arn, registered_by="group") for arn in arns]
    for registry in service.get("serviceRegistries", ()):
        found.attached.append(Traffic(cloud_map=short_name(registry["registryArn"]), registered_by="group"))


def resolve_asg(found: Findings, fleet: Fleet, asg: Asg, place: Place) -> Asg:
    place = (*place, "name")
    with found.looking_up(place, f"Auto Scaling group {asg.name}"):
        if group := described_group(found.clients, asg.name):
            _check_asg(found, fleet, group, place)
        else:
            found.refuse(
                place, f"{asg.name} was not found in {found.region}; correct it, or check the region"
            )
    return asg


def _check_asg(found: Findings, fleet: Fleet, group: Described, place: Place) -> None:
    name = group["AutoScalingGroupName"]
    overrides = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {}).get("Overrides", ())
    weighted = any(each.get("WeightedCapacity", "1") != "1" for each in overrides)
    if weighted or group.get("DesiredCapacityType", "units") != "units":
        found.refuse(
            place, f"{name} counts capacity by weight, but a fleet counts instances; remove the weights"
        )
    check_subnets(
        found, tuple(filter(None, group.get("VPCZoneIdentifier", "").replace(" ", "").split(","))), place
    )
    found.attached += [
        Traffic(target_group=a, registered_by="group") for a in group.get("TargetGroupARNs", ())
    ]
    if not carries_tag(group, fleet.name):
        _warn_untagged(found, "group", fleet)
    suspended = {each["ProcessName"] for each in group.get("SuspendedProcesses", ())}
    if len(group.get("AvailabilityZones", ())) > 1 and "AZRebalance" not in suspended:
        which = ("--auto-scaling-group-name", name)
        _warn_rebalancing(
            found, "autoscaling", "suspend-processes", *which, "--scaling-processes", "AZRebalance"
        )
    if group["MinSize"] > fleet.replicas.min or group["MaxSize"] < fleet.replicas.max:
        found.warnings.append(
            f"{name} allows {group['MinSize']} to {group['MaxSize']} instances, so the fleet cannot use all of its "
            f"{fleet.replicas.min} to {fleet.replicas.max}; widen the group's bounds"
        )


def _warn_untagged(found: Findings, what: str, fleet: Fleet) -> None:
    if fleet.mode != "shadow":
        found.warnings.append(f"the {what} is only watched until `trimtab takeover {fleet.name}` tags it")


def _warn_rebalancing(found: Findings, *command: str) -> None:
    found.warnings.append(
        f"zone rebalancing may replace a busy replica after a scale-in; to turn it off:{_aws(found, command)}"
    )


def _aws(found: Findings, command: tuple[str, ...]) -> str:
    return "\n  " + shlex.join(("aws", *command, "--region", found.region))
