"""Checks of a fleet that is an ECS service or an Auto Scaling group."""

import shlex
from collections.abc import Mapping
from typing import Any

from trimtab.aws.admin.preflight.ecs import check_ports, task_definition
from trimtab.aws.admin.preflight.findings import Findings, check_subnets
from trimtab.aws.compute.asg import carries_tag, described_group
from trimtab.aws.compute.ecs import Cluster, short_name, tags_of
from trimtab.aws.compute.ecs_service import active_service
from trimtab.aws.compute.group_setup import mesh_routers, unsupported_in_asg, unsupported_in_service
from trimtab.aws.compute.ownership import ec2_tags, other_stack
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
    _check_stack(found, fleet, tags_of(service), place)
    if unsupported := unsupported_in_service(service, fleet.traffic):
        found.refuse(place, "; ".join(unsupported))
    if "taskDefinition" not in service:  # only the task sets of another controller have one
        return
    if definition := task_definition(found, service["taskDefinition"], place):
        check_ports(found, fleet, definition)
        _note_meshes(found, fleet, service, definition)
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


def _note_meshes(found: Findings, fleet: Fleet, service: Described, definition: Described) -> None:
    """One that is fed only another port, such as that of the metrics, brings the replicas no requests."""
    mappings = (m for each in definition["containerDefinitions"] for m in each.get("portMappings", ()))
    others = {m.get("name") for m in mappings if m.get("containerPort") != fleet.endpoint.port}
    found.meshes += dict.fromkeys(each.name for each in mesh_routers(service) if each.port_name not in others)


def _check_stack(found: Findings, fleet: Fleet, tags: Mapping[str, str], place: Place) -> None:
    if not (stack := other_stack(tags, found.stack)):
        return
    if fleet.mode == "shadow":
        found.warnings.append(f"the group belongs to stack {stack}, so this stack can only watch it")
    else:
        fix = f"run `trimtab handback {tags.get(FLEET_TAG, fleet.name)} --stack {stack}` first"
        found.refuse(place, f"belongs to stack {stack}; {fix}, or watch it with `mode: shadow`")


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
    _check_stack(found, fleet, ec2_tags(group), place)
    if unsupported := unsupported_in_asg(group):
        found.refuse(place, f"{name} {'; '.join(unsupported)}")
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
    if group.get("WarmPoolConfiguration", {}).get("InstanceReusePolicy", {}).get("ReuseOnScaleIn"):
        found.warnings.append(
            f"{name} reuses instances on scale-in, but trimtab terminates each instance that it drains, "
            "so expect the group to refill its warm pool with new ones"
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
