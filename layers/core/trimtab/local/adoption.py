"""The scenario that adopts an ECS service from AWS's own scaling, with the commands that a user would type."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trimtab.local import workloads
from trimtab.local.load import NOBODY, Crowd
from trimtab.local.script import Scenario, Stage
from trimtab.local.server import Model

if TYPE_CHECKING:
    from trimtab.local.cloud import LocalCloud

DELAY_S = 90
_SERVICE = {
    "ServiceNamespace": "ecs",
    "ResourceId": "service/models/chat",
    "ScalableDimension": "ecs:service:DesiredCount",
}
_QUICKER = "scale_down: {window: 20s}\ninterval: 10s\nboot_time: 20s\n"


def _with_scaled_service(cloud: "LocalCloud") -> None:
    """The emulator stores AWS's policy, and does not run it."""
    aws, scaling = cloud.aws, cloud.aws.client("application-autoscaling")
    workloads.set_deregistration_delay(aws, aws.ip_target_group, DELAY_S)
    cloud.balancer.forward_to(aws.ip_target_group)
    workloads.ecs_service(aws, count=2, target_group=aws.ip_target_group, tagged=False)
    running = {
        f"{name}Suspended": False for name in ("DynamicScalingIn", "DynamicScalingOut", "ScheduledScaling")
    }
    scaling.register_scalable_target(MinCapacity=1, MaxCapacity=8, SuspendedState=running, **_SERVICE)
    cpu = {
        "TargetValue": 60,
        "PredefinedMetricSpecification": {"PredefinedMetricType": "ECSServiceAverageCPUUtilization"},
    }
    scaling.put_scaling_policy(
        PolicyName="cpu",
        PolicyType="TargetTrackingScaling",
        TargetTrackingScalingPolicyConfiguration=cpu,
        **_SERVICE,
    )


def _own_scaling(cloud: "LocalCloud") -> Any:
    aws, scaling = cloud.aws, cloud.aws.client("application-autoscaling")
    (service,) = aws.client("ecs").describe_services(cluster="models", services=["chat"], include=["TAGS"])[
        "services"
    ]
    return (
        scaling.describe_scalable_targets(ServiceNamespace="ecs")["ScalableTargets"],
        scaling.describe_scaling_policies(**_SERVICE)["ScalingPolicies"],
        service.get("tags") or [],
    )


def _correct_the_guesses(file: Path) -> str:
    """Do to the file what its user would, and return what that was."""
    file.write_text(file.read_text().replace("target: 25", "target: 6") + _QUICKER)
    return "set the target to 6, and shorten the waits for this demo"


ADOPT = Scenario(
    "An existing ECS service, adopted from AWS's own scaling and handed back",
    "",
    (
        Stage("The service runs 2 tasks", NOBODY, lambda sight: sight.steady_at(2), then_s=20),
        Stage(
            "Shadow mode: 3 users need one task, and trimtab changes nothing",
            Crowd(3, stream_s=10),
            lambda sight: sight.target == 1 and sight.steady_at(2),
            then_s=120,
            need=2,
        ),
        Stage(
            "The takeover, after which the spare task drains",
            Crowd(3, stream_s=10),
            lambda sight: sight.steady_at(1),
            commands=("report chat --price 1.86", "takeover chat"),
        ),
        Stage(
            "A rush: 22 users",
            Crowd(22, stream_s=10),
            lambda sight: sight.steady_at(4) or sight.steady_at(5),
            then_s=10,
        ),
        Stage(
            "The rush ends, leaving a long stream on each task",
            Crowd(4, stream_s=75, once=True),
            lambda sight: sight.steady_at(1) and not sight.in_flight,
        ),
        Stage("The handback", NOBODY, lambda sight: sight.steady_at(1), commands=("handback chat",)),
    ),
    Model(boot_s=15, slots=8),
    _with_scaled_service,
    writes_file=("init --from-ecs models/chat", _correct_the_guesses),
    own_scaling=_own_scaling,
)
