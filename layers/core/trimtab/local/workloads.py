"""What a user has before trimtab arrives: a cluster, a service or an Auto Scaling group."""

import json
from typing import TYPE_CHECKING, Any

from trimtab.model.config.compute import FLEET_TAG

if TYPE_CHECKING:  # `trimtab demo --help` reaches this module, and must not need moto
    from trimtab.local.aws import LocalAws

CONTAINER = "server"
PORT_NAME = "http"


def task_definition(aws: "LocalAws", network_mode: str = "awsvpc") -> str:
    """A new revision's ARN. In bridge mode each task gets a host port of its own."""
    container = {
        "name": CONTAINER,
        "image": "stand-in",
        "memory": 512,
        "portMappings": [{"name": PORT_NAME, "containerPort": aws.port}],
    }
    made = aws.client("ecs").register_task_definition(
        family=f"model-server-{network_mode}",
        networkMode=network_mode,
        requiresCompatibilities=["EC2", "FARGATE"] if network_mode == "awsvpc" else ["EC2"],
        containerDefinitions=[container],
        cpu="256",
        memory="512",
    )
    return str(made["taskDefinition"]["taskDefinitionArn"])


def container_instance(aws: "LocalAws", subnet: str | None = None) -> str:
    """Add an instance to the cluster, and return its EC2 ID."""
    (instance,) = aws.client("ec2").run_instances(
        LaunchTemplate={"LaunchTemplateId": aws.launch_template},
        SubnetId=subnet or aws.subnets[0],
        MinCount=1,
        MaxCount=1,
    )["Instances"]
    identity = json.dumps({"instanceId": instance["InstanceId"]})
    aws.client("ecs").register_container_instance(cluster=aws.cluster, instanceIdentityDocument=identity)
    return str(instance["InstanceId"])


def ecs_service(
    aws: "LocalAws",
    name: str = "chat",
    count: int = 1,
    *,
    target_group: str | None = None,
    network_mode: str = "awsvpc",
    tagged: bool = True,
    **more: Any,
) -> str:
    """A service in `aws.cluster`, tagged for the fleet of the same name. Returns its ARN.

    Further keywords are passed to CreateService.
    """
    settings: dict[str, Any] = {"launchType": "FARGATE" if network_mode == "awsvpc" else "EC2"}
    if network_mode == "awsvpc":
        settings["networkConfiguration"] = {"awsvpcConfiguration": {"subnets": list(aws.subnets)}}
    else:
        # In host mode, each task takes the server's port on a host of its own.
        for _ in range(max(1, count) if network_mode == "host" else 1):
            container_instance(aws)
    if target_group:
        settings["loadBalancers"] = [
            {"targetGroupArn": target_group, "containerName": CONTAINER, "containerPort": aws.port}
        ]
    made = aws.client("ecs").create_service(
        cluster=aws.cluster,
        serviceName=name,
        taskDefinition=task_definition(aws, network_mode),
        desiredCount=count,
        tags=[{"key": FLEET_TAG, "value": name}] if tagged else [],
        **(settings | more),
    )
    return str(made["service"]["serviceArn"])


def auto_scaling_group(
    aws: "LocalAws",
    name: str = "chat",
    count: int = 1,
    *,
    bounds: tuple[int, int] = (0, 10),
    target_group: str | None = None,
    tagged: bool = True,
) -> str:
    """A group over both subnets, tagged for the fleet of the same name. Returns its name."""
    aws.client("autoscaling").create_auto_scaling_group(
        AutoScalingGroupName=name,
        LaunchTemplate={"LaunchTemplateId": aws.launch_template, "Version": "1"},
        MinSize=bounds[0],
        MaxSize=bounds[1],
        DesiredCapacity=count,
        VPCZoneIdentifier=",".join(aws.subnets),
        TargetGroupARNs=[target_group] if target_group else [],
        Tags=[{"Key": FLEET_TAG, "Value": name, "PropagateAtLaunch": False}] if tagged else [],
    )
    return name


def set_deregistration_delay(aws: "LocalAws", target_group: str, seconds: int) -> None:
    delay = {"Key": "deregistration_delay.timeout_seconds", "Value": str(seconds)}
    aws.client("elbv2").modify_target_group_attributes(TargetGroupArn=target_group, Attributes=[delay])
