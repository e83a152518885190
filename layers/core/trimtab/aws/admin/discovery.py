"""What a service, a group or a launch template says about the fleet that it would be."""

import time
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from trimtab.aws.admin.native_scaling import GroupScaling, ServiceScaling
from trimtab.aws.admin.preflight.traffic import DEFAULT_DELAY_S, DELAY_ATTRIBUTE
from trimtab.aws.admin.scheduled_actions import Action
from trimtab.aws.clients import Clients, port_errors
from trimtab.aws.compute.ecs import Cluster, short_name
from trimtab.model.config.endpoint import Endpoint
from trimtab.ports import PortError


@dataclass(frozen=True, slots=True)
class Existing:
    name: str
    kind: str
    settings: Mapping[str, str | Sequence[str]]
    bounds: tuple[int, int] | None = None  # AWS's own
    count: int = 1
    port: int | None = None
    health_path: str | None = None
    delay_s: int | None = None  # the target group's deregistration delay
    images: str = ""  # the images and commands that it runs, which may show what its server is
    actions: Sequence[Action] = ()


def from_service(clients: Clients, cluster: str, name: str) -> Existing:
    scaling = ServiceScaling(Cluster(clients, cluster, Endpoint().port), name)
    with port_errors(f"reading {scaling.title}"):
        service, target = scaling.described(), scaling.target()
        definition = clients.ecs.describe_task_definition(taskDefinition=service["taskDefinition"])
        containers = definition["taskDefinition"]["containerDefinitions"]
        balancers = [each for each in service.get("loadBalancers", ()) if each.get("targetGroupArn")]
        mappings = [*balancers, *(m for each in containers for m in each.get("portMappings", ()))]
        found = Existing(
            name,
            "ecs_service",
            {"cluster": short_name(cluster), "service": name},
            (target["MinCapacity"], target["MaxCapacity"]) if target else None,
            service["desiredCount"],
            mappings[0].get("containerPort") if mappings else None,
            images=" ".join(word for each in containers for word in _words(each)),
            actions=scaling.scheduled(time.time()),
        )
        return _behind(clients, found, balancers[0]["targetGroupArn"]) if balancers else found


def _words(container: Mapping[str, Any]) -> list[str]:
    return [container.get("image", ""), *container.get("entryPoint", ()), *container.get("command", ())]


def from_group(clients: Clients, name: str) -> Existing:
    scaling = GroupScaling(clients, name)
    with port_errors(f"reading {scaling.title}"):
        group = scaling.described()
        bounds = group["MinSize"], group["MaxSize"]
        found = Existing(
            name,
            "asg",
            {"name": name},
            bounds,
            group["DesiredCapacity"],
            actions=scaling.scheduled(time.time()),
        )
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        if template := group.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification"):
            with suppress(PortError):  # it only improves a guess
                which = template.get("LaunchTemplateId") or template["LaunchTemplateName"]
                found = replace(found, images=from_launch_template(clients, which).images)
        return _behind(clients, found, arns[0]) if (arns := group.get("TargetGroupARNs")) else found


def from_launch_template(clients: Clients, template: str) -> Existing:
    """Its subnets are those that the template names, which is often none."""
    which: Any = {"LaunchTemplateId" if template.startswith("lt-") else "LaunchTemplateName": template}
    with port_errors(f"reading launch template {template}"):
        answer = clients.ec2.describe_launch_template_versions(Versions=["$Default"], **which)
    version = answer["LaunchTemplateVersions"][0]
    interfaces = version.get("LaunchTemplateData", {}).get("NetworkInterfaces", ())
    subnets = [each["SubnetId"] for each in interfaces if each.get("SubnetId")][:1]
    settings = {"launch_template": version["LaunchTemplateId"], "subnets": subnets}
    script = b64decode(version.get("LaunchTemplateData", {}).get("UserData", "")).decode(errors="replace")
    return Existing(version["LaunchTemplateName"], "ec2", settings, images=script)


def a_subnet_per_zone(clients: Clients, vpc: str) -> list[str]:
    """Where a zone has several, one that gives no public addresses."""
    with port_errors(f"listing the subnets of {vpc}"):
        pages = clients.ec2.get_paginator("describe_subnets").paginate(
            Filters=[{"Name": "vpc-id", "Values": [vpc]}]
        )
        subnets = [subnet for page in pages for subnet in page["Subnets"]]
    subnets.sort(key=lambda subnet: (not subnet.get("MapPublicIpOnLaunch"), subnet["SubnetId"]))
    return sorted({subnet["AvailabilityZone"]: subnet["SubnetId"] for subnet in subnets}.values())


def _behind(clients: Clients, found: Existing, arn: str) -> Existing:
    group = clients.elbv2.describe_target_groups(TargetGroupArns=[arn])["TargetGroups"][0]
    attributes = clients.elbv2.describe_target_group_attributes(TargetGroupArn=arn)["Attributes"]
    port = found.port or group.get("Port")
    alike = group.get("HealthCheckPort", "traffic-port") in ("traffic-port", str(port))
    return replace(
        found,
        port=port,
        health_path=group.get("HealthCheckPath") if alike else None,
        delay_s=next((int(a["Value"]) for a in attributes if a["Key"] == DELAY_ATTRIBUTE), DEFAULT_DELAY_S),
    )
