"""What a fleet runs on, and how requests reach it."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from trimtab.model.config.routers import ModelRouter, SglangGateway
from trimtab.model.config.section import Section, is_unset
from trimtab.model.config.units import Cpu, Memory

FLEET_TAG = "trimtab:fleet"
STACK_TAG = "trimtab:stack"
PROTECTED_TAG = "trimtab:protected"
OFFER_TAG = "trimtab:pool"
# On an instance from just before trimtab stops it until trimtab has started it again.
WARM_TAG = "trimtab:warm"

Subnet = Annotated[str, Field(pattern=r"^subnet-[0-9a-z]+$")]
TargetGroupArn = Annotated[str, Field(pattern=r"^arn:[^:]+:elasticloadbalancing:")]
TemplateVersion = Annotated[str, Field(pattern=r"^(\$Default|\$Latest|\d+)$", coerce_numbers_to_str=True)]
Market = Literal["on_demand", "spot"]


# The names, order and defaults of these fields are hashed into each pool's version (see `offer_for`). Changing one
# can replace every replica of every fleet.
class Ec2(Section):
    most_per_call: ClassVar[int] = 100
    found_by: ClassVar[tuple[str, ...]] = ()  # the settings that determine where replicas are listed

    launch_template: str = Field(min_length=3, max_length=128)
    """The template's ID or name."""
    version: TemplateVersion = "$Default"
    """A number, $Default or $Latest. `apply` pins it to a number."""
    subnets: tuple[Subnet, ...] = Field(min_length=1)
    instance_type: str | None = None
    """Overrides the template's type."""
    market: Market = "on_demand"


# Do not rename or reorder these fields, or change their defaults: as with `Ec2`, they are hashed into the version.
class EcsTasks(Section):
    most_per_call: ClassVar[int] = 10
    found_by: ClassVar[tuple[str, ...]] = ("cluster",)

    cluster: str = Field(min_length=1)
    task_definition: str = Field(min_length=1)
    """A family, family:revision or ARN. `apply` pins it to a revision."""
    capacity_provider: str = Field(default="FARGATE", min_length=1)
    """FARGATE, FARGATE_SPOT, or one of the cluster's EC2 capacity providers."""
    subnets: tuple[Subnet, ...] = ()
    """The tasks' subnets, which only the awsvpc network mode needs."""
    security_groups: tuple[str, ...] = ()
    public_ip: bool = False
    cpu: Cpu | None = None
    """vCPUs, in place of the task definition's."""
    memory: Memory | None = None


class EcsService(Section):
    found_by: ClassVar[tuple[str, ...]] = ("cluster", "service")

    cluster: str = Field(min_length=1)
    service: str = Field(min_length=1)


class Asg(Section):
    found_by: ClassVar[tuple[str, ...]] = ("name",)

    name: str = Field(min_length=1)


class Compute(Section):
    ec2: Ec2 | None = None
    ecs_tasks: EcsTasks | None = None
    ecs_service: EcsService | None = None
    asg: Asg | None = None

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        self.one_of("ec2", "ecs_tasks", "ecs_service", "asg")
        return self

    @property
    def kind(self) -> str:
        return next(name for name in type(self).model_fields if getattr(self, name))

    @property
    def owned(self) -> Ec2 | EcsTasks | None:
        """The settings that trimtab launches replicas from. None for a group, whose replicas AWS launches."""
        return self.ec2 or self.ecs_tasks


class Traffic(Section):
    """With no router, replicas fetch their own work or sit behind a router of the user's."""

    target_group: TargetGroupArn | None = None
    cloud_map: str | None = Field(
        default=None, pattern=r"^srv-[0-9a-z]+$", examples=["srv-0abc1234def567890"]
    )
    """A Cloud Map service's ID."""
    listener_rule: str | None = Field(
        default=None, pattern=r"^arn:[^:]+:elasticloadbalancing:.*:listener(-rule)?/"
    )
    """An ALB listener or rule that forwards to one target group per pool. trimtab sets the weights."""
    vllm_router: ModelRouter | None = Field(default=None, exclude_if=is_unset)
    """The copies of vllm-router that trimtab adds replicas to."""
    sglang_gateway: SglangGateway | None = Field(default=None, exclude_if=is_unset)
    """The copies of SGLang's gateway that trimtab adds replicas to."""
    registered_by: Literal["trimtab", "group"] = "trimtab"
    """`apply` sets it to `group` for a service or group that is attached to the router itself."""

    @model_validator(mode="after")
    def _one_router(self) -> Self:
        self.one_of(
            "target_group", "cloud_map", "listener_rule", "vllm_router", "sglang_gateway", required=False
        )
        if self.model_router and self.group_routes:
            raise ValueError("no group can register its replicas with this router; remove registered_by")
        return self

    @property
    def model_router(self) -> ModelRouter | None:
        return self.vllm_router or self.sglang_gateway

    @property
    def routed(self) -> bool:
        return bool(self.target_group or self.cloud_map or self.listener_rule or self.model_router)

    @property
    def shares_evenly(self) -> bool:
        """Whether the router gives every replica the same share of requests, whatever its capacity."""
        return bool(self.target_group or self.cloud_map or self.model_router)

    @property
    def group_routes(self) -> bool:
        """Whether the ECS service or Auto Scaling group registers its replicas with the router itself."""
        return self.registered_by == "group"

    @property
    def we_route(self) -> bool:
        """Whether trimtab registers and deregisters the replicas."""
        return self.routed and not self.group_routes
