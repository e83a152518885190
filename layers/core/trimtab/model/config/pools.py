"""Pools, which are the kinds of replica that one fleet may mix, and the rules for Spot, rollouts and swaps."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trimtab.model.config.compute import Market, Subnet, TargetGroupArn, TemplateVersion
from trimtab.model.config.demand import Label, Resources
from trimtab.model.config.section import Section, is_unset
from trimtab.model.config.units import Amount, Count, Cpu, Duration, Memory, Share

PoolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,31}$", examples=["large"])]
ReservationId = Annotated[str, Field(pattern=r"^cr-[0-9a-z]+$", examples=["cr-0abc1234def567890"])]
GroupArn = Annotated[
    str,
    Field(
        pattern=r"^arn:[^:]+:resource-groups:[^:]+:\d+:group/",
        examples=["arn:aws:resource-groups:us-east-1:123456789012:group/gpus"],
    ),
]


class ResizeRules(Section):
    max_cpu: Cpu
    max_memory: Memory
    timeout: Duration = Field(default=600.0, gt=0)
    """The longest wait for the task of the new size to start serving."""
    shrink_after: Duration = 1800.0
    """A larger task goes back to the baseline once it has been idle for this long."""


class Pool(Section):
    capacity: Amount | None = None
    """The load that one replica should carry, in the first signal's unit. The default is that signal's `target`,
    `target_rate` or `objective.slots`."""
    accelerator: str | None = None
    """The key to look up in `capacities`, such as A100:8. `apply` reads it from the instance type."""
    price: Amount | None = None
    """The price of one replica in dollars an hour. On EC2, `apply` looks it up if it is left out."""
    market: Market | None = None
    """on_demand or spot. The default follows `compute`."""
    min: Count = 0
    max: Count | None = None
    target_group: TargetGroupArn | None = None
    """The pool's own target group, which `traffic.listener_rule` forwards to."""
    resources: Resources = Field(default_factory=dict)
    """The resources of one node. If they are left out, `apply` reads CPU, GPU and memory from the instance type."""
    labels: dict[str, Label] = Field(default_factory=dict)
    protected: bool = False
    """If true, trimtab never removes this pool's nodes. Use it for a cluster's head node."""
    resize: ResizeRules | None = None
    reservations: tuple[ReservationId, ...] | None = Field(
        default=None, min_length=1, max_length=20, exclude_if=is_unset
    )
    """The IDs of capacity reservations or Capacity Blocks. The pool launches only into these, and is filled first."""
    reservation_group: GroupArn | None = Field(default=None, exclude_if=is_unset)
    """The ARN of a resource group of reservations, in place of `reservations`."""

    # Each field from here on overrides the setting of the same name under `compute`. The order matters: OVERRIDES is
    # `instance_type` and every field after it, so put any other new field above this comment.
    instance_type: str | None = None
    launch_template: str | None = None
    version: TemplateVersion | None = None
    task_definition: str | None = None
    capacity_provider: str | None = None
    cpu: Cpu | None = None
    memory: Memory | None = None
    subnets: tuple[Subnet, ...] | None = Field(default=None, min_length=1)
    security_groups: tuple[str, ...] | None = None
    public_ip: bool | None = None

    @property
    def spot(self) -> bool:
        return self.market == "spot" or self.capacity_provider == "FARGATE_SPOT"

    @property
    def reserved(self) -> bool:
        return bool(self.reservations or self.reservation_group)

    @field_validator("reservations", mode="before")
    @classmethod
    def _allow_just_one(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_way_to_reserve(self) -> Self:
        self.one_of("reservations", "reservation_group", required=False)
        return self


OVERRIDES = tuple(Pool.model_fields)[tuple(Pool.model_fields).index("instance_type") :]


class SpotRules(Section):
    on_demand_base: Count = 0
    """The number of replicas that run on-demand even when Spot is available."""
    cover: bool = True
    """If true, on-demand replicas run in place of Spot replicas that cannot be launched."""
    max_share: Share = Field(default=0.5, gt=0, le=1)
    """The largest share of the Spot capacity that one pool may have, while another pool has room."""


class RolloutRules(Section):
    strategy: Literal["rolling", "blue_green"] = "rolling"
    surge: Count = Field(default=2, ge=1)
    """How many replicas a rolling update replaces at once. The fleet may exceed `max` by this many."""
    max_failures: Count = Field(default=3, ge=1)
    """A new version is halted after this many of its replicas in a row fail to start."""
    max_unavailable: Count = Field(default=0, exclude_if=lambda count: not count)
    """How many old replicas may stop first, when a reservation, a quota or the cost cap has no room for new ones."""

    @field_validator("max_unavailable")
    @classmethod
    def _only_when_rolling(cls, count: int, info: ValidationInfo) -> int:
        if count and info.data.get("strategy") == "blue_green":
            raise ValueError("blue_green runs both versions in full; remove it, or use `strategy: rolling`")
        return count


class SwapRules(Section):
    payback: Duration = 3600.0
    """Replicas are swapped for cheaper ones if the saving repays the boot within this time. 0 turns it off."""
