"""What the demo can show."""

from dataclasses import replace
from typing import TYPE_CHECKING

from trimtab.local import workloads
from trimtab.local.adoption import ADOPT
from trimtab.local.batch_scenarios import BATCH_SCENARIOS
from trimtab.local.capacity_scenarios import CAPACITY_SCENARIOS
from trimtab.local.census import census
from trimtab.local.load import NOBODY, Crowd
from trimtab.local.script import Scenario, Stage
from trimtab.local.server import Model
from trimtab.model.config.compute import FLEET_TAG

if TYPE_CHECKING:
    from trimtab.local.cloud import LocalCloud


_EVERY_FLEET = """\
name: chat
endpoint: {port: $port, health_path: /health}
signals:
  - scrape: vllm
    target: 6
scale_down: {window: 20s}
interval: 10s
boot_time: 20s
"""

_OWNED = (
    _EVERY_FLEET
    + """\
replicas: {min: 1, max: 8}
traffic: {target_group: "$target_group"}
drain: {timeout: 10m, settle: 5s, poll: 10s}
"""
)

EC2_FLEET = (
    _OWNED
    + """\
compute:
  ec2:
    launch_template: $launch_template
    subnets: $subnets
"""
)

ECS_TASKS_FLEET = (
    _OWNED
    + """\
compute:
  ecs_tasks:
    cluster: models
    task_definition: model-server-awsvpc
    subnets: $subnets
"""
)

# A group waits out the whole deregistration delay, so it is only a little longer than the longest stream.
GROUP_DELAY_S = 90
_GROUP = (
    _EVERY_FLEET
    + f"""\
replicas: {{min: 1, max: 8}}
drain: {{timeout: {GROUP_DELAY_S}s, settle: 5s, poll: 10s}}
"""
)

ECS_SERVICE_FLEET = _GROUP + "compute:\n  ecs_service: {cluster: models, service: chat}\n"
ASG_FLEET = _GROUP + "compute:\n  asg: {name: chat}\n"
ZERO_FLEET = EC2_FLEET.replace("min: 1", "min: 0") + "zero: {idle: 1m, wake_on: [alb_503]}\n"

MIXED_FLEET = (
    EC2_FLEET.replace('target_group: "$target_group"', 'listener_rule: "$listener"')
    + """\
pools:
  small: {instance_type: g5.xlarge, capacity: 6, price: 1.00, target_group: "$small_group"}
  large: {instance_type: g6e.xlarge, capacity: 14, price: 1.90, target_group: "$large_group"}
"""
)

# A tick may try Spot while it is sold out, after which spare instances would by default be kept for 15 minutes.
SPOT_FLEET = (
    EC2_FLEET.replace("{window: 20s}", "{window: 20s, when_scarce: 1m}")
    + """\
pools:
  steady: {price: 1.00}
  cheap: {market: spot, price: 0.40}
spot: {on_demand_base: 1}
"""
)

ROLLOUT_FLEET = EC2_FLEET + "    version: $Latest\nrollout: {strategy: rolling, surge: 2}\n"

RUSH = (
    Stage("The first replica boots", NOBODY, lambda sight: sight.steady_at(1)),
    Stage("Quiet: 3 users", Crowd(3, stream_s=10), lambda sight: sight.in_flight > 0, then_s=10),
    Stage("A rush: 28 users", Crowd(28, stream_s=10), lambda sight: sight.steady_at(5), then_s=10),
    # The balancer takes turns, so each replica gets one, and every victim has a stream to finish.
    Stage(
        "The rush ends, leaving a long stream on each replica",
        Crowd(5, stream_s=75, once=True),
        lambda sight: sight.steady_at(1) and not sight.in_flight,
    ),
)

WAKE = (
    Stage("Asleep: no replicas", NOBODY, lambda sight: sight.target == 0, then_s=10),
    Stage(
        "10 users arrive, and get 503 until the fleet wakes",
        Crowd(10, stream_s=10),
        lambda sight: sight.steady_at(2),
        then_s=10,
    ),
    Stage(
        "They leave, and the fleet goes back to sleep",
        NOBODY,
        lambda sight: sight.steady_at(0),
        then_s=30,
    ),
)

MIX = (
    Stage(
        "The cheapest replica boots, and the empty group's weight goes to 0",
        NOBODY,
        lambda sight: sight.made_of({"g5.xlarge": 1}) and not sight.weights["large"],
    ),
    Stage(
        "A rush: 32 users, for whom two large replicas are the cheapest addition",
        Crowd(32, stream_s=40),
        lambda sight: sight.made_of({"g5.xlarge": 1, "g6e.xlarge": 2}),
        then_s=20,
    ),
    Stage(
        "3 users stay, and one small replica is the cheapest again",
        Crowd(3, stream_s=10),
        lambda sight: sight.made_of({"g5.xlarge": 1}),
        patience_s=4800,  # a swap waits for six calm boot times, and slow ticks make each boot look longer
        need=1,
    ),
)

# At a target of 6 each, they need 3 replicas. Their streams are shorter than Spot's notice.
REGULARS = Crowd(16, stream_s=60)
LEAVE = Stage("The users leave", NOBODY, lambda sight: sight.steady_at(1) and not sight.in_flight)


def _interrupt_all_spot(cloud: "LocalCloud") -> None:
    # Or a tick that falls between two notices would rightly buy spot in the other zone.
    cloud.aws.launches.spot_sold_out = True
    for host in census(cloud.aws):
        if host.market == "spot":
            cloud.aws.spot.interrupt(host.id)


def _offer_spot_again(cloud: "LocalCloud") -> None:
    cloud.aws.launches.spot_sold_out = False


INTERRUPTION = (
    RUSH[0],
    Stage(
        "16 users: spot is added to the on-demand base",
        REGULARS,
        lambda sight: sight.made_of({"on-demand": 1, "spot": 2}),
        then_s=25,
    ),
    Stage(
        "Every spot instance gets two minutes' notice, and on-demand covers",
        REGULARS,
        lambda sight: sight.made_of({"on-demand": 3}),
        begin=_interrupt_all_spot,
        need=1,
    ),
    Stage(
        "After 5 minutes spot is tried again, and the cover drains once it serves",
        REGULARS,
        lambda sight: sight.made_of({"on-demand": 1, "spot": 2}),
        begin=_offer_spot_again,
        need=3,
    ),
    LEAVE,
)

UPDATE = (
    RUSH[0],
    Stage("16 users, who need 3 replicas", REGULARS, lambda sight: sight.made_of({"version 1": 3})),
    Stage(
        "A new version of the launch template is applied",
        REGULARS,
        lambda sight: sight.made_of({"version 2": 3}),
        begin=lambda cloud: cloud.aws.new_template_version(),
        apply_again=True,
        need=3,
    ),
    LEAVE,
)


def _with_ecs_tasks(cloud: "LocalCloud") -> None:
    aws = cloud.aws
    _ = aws.cluster  # made on first use
    workloads.task_definition(aws)
    cloud.balancer.forward_to(aws.ip_target_group)


def _with_ecs_service(cloud: "LocalCloud") -> None:
    aws = cloud.aws
    workloads.set_deregistration_delay(aws, aws.ip_target_group, GROUP_DELAY_S)
    cloud.balancer.forward_to(aws.ip_target_group)
    workloads.ecs_service(aws, target_group=aws.ip_target_group)


def _with_weighted_listener(cloud: "LocalCloud") -> None:
    cloud.balancer.split_between("small", "large")
    tag = {"Key": FLEET_TAG, "Value": "chat"}  # without it, the tick's role may not set the weights
    cloud.aws.client("elbv2").add_tags(ResourceArns=[cloud.balancer.listener], Tags=[tag])


def _with_asg(cloud: "LocalCloud") -> None:
    aws = cloud.aws
    workloads.set_deregistration_delay(aws, aws.target_group, GROUP_DELAY_S)
    workloads.auto_scaling_group(aws, target_group=aws.target_group)


VLLM = Model(boot_s=15, slots=8)

SCENARIOS = {
    "ec2": Scenario("An EC2 fleet, sized on vLLM's requests in flight", EC2_FLEET, RUSH, VLLM),
    "ecs-service": Scenario(
        "An ECS service, shrunk by protecting the tasks that stay",
        ECS_SERVICE_FLEET,
        RUSH,
        VLLM,
        _with_ecs_service,
    ),
    "ecs-tasks": Scenario(
        "Fargate tasks that trimtab runs itself", ECS_TASKS_FLEET, RUSH, VLLM, _with_ecs_tasks
    ),
    "asg": Scenario(
        "An Auto Scaling group, whose leavers drain in standby", ASG_FLEET, RUSH, VLLM, _with_asg
    ),
    "zero": Scenario("An EC2 fleet at zero, woken by its load balancer's 503s", ZERO_FLEET, WAKE, VLLM),
    "mixed": Scenario(
        "Two instance types, behind listener weights that follow their capacity",
        MIXED_FLEET,
        MIX,
        replace(VLLM, slots_by_type={"g6e.xlarge": 18}),
        _with_weighted_listener,
        kind=lambda host: host.instance_type,
    ),
    "spot": Scenario(
        "Spot on an on-demand base, interrupted",
        SPOT_FLEET,
        INTERRUPTION,
        VLLM,
        kind=lambda host: host.market,
    ),
    "rollout": Scenario(
        "A rolling update under load",
        ROLLOUT_FLEET,
        UPDATE,
        VLLM,
        kind=lambda host: f"version {host.version}",
    ),
    **BATCH_SCENARIOS,
    **CAPACITY_SCENARIOS,
    "adopt": ADOPT,
}
