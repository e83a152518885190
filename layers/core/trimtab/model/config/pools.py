"""Pools, which are the kinds of replica that one fleet may mix, and the rules for Spot, rollouts and swaps."""

from typing import Annotated, Literal

from pydantic import Field

from trimtab.model.config.compute import Market, Subnet, TargetGroupArn, TemplateVersion
from trimtab.model.config.demand import Label, Resources
from trimtab.model.config.section import Section
from trimtab.model.config.units import Amount, Count, Cpu, Duration, Memory, Share

PoolName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,31}$", examples=["large"])]


class ResizeRules(Section):
    max_cpu: Cpu
    max_memory: Memory
    timeout: Duration = Field(default=600.0, gt=0)
    """For the task of the new size to be serving."""
    shrink_after: Duration = 1800.0
    """A larger task goes back to the baseline once it has been idle for this long."""


class Pool(Section):
    capacity: Amount | None = None
    """What one replica carries, in the first signal's unit. The default is that signal's own figure."""
    accelerator: str | None = None
    """Such as A100:8, to look the capacity up in `capacities`. `apply` reads it from the instance type."""
    price: Amount | None = None
    """Dollars an hour. `apply` looks up a spot pool's."""
    market: Market | None = None
    """on_demand or spot. The default follows `compute`."""
    min: Count = 0
    max: Count | None = None
    target_group: TargetGroupArn | None = None
    """Its own, under `traffic.listener_rule`."""
    resources: Resources = Field(default_factory=dict)
    """What one node offers to demand. `apply` reads CPU, GPU and memory from the instance type if absent."""
    labels: dict[str, Label] = Field(default_factory=dict)
    protected: bool = False
    """Its nodes are never removed, as a head node must not be."""
    resize: ResizeRules | None = None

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


OVERRIDES = tuple(Pool.model_fields)[tuple(Pool.model_fields).index("instance_type") :]


class SpotRules(Section):
    on_demand_base: Count = 0
    """On-demand replicas that are kept whatever spot offers."""
    cover: bool = True
    """Run on-demand in place of spot that cannot be had."""
    max_share: Share = Field(default=0.5, gt=0, le=1)
    """The most of the spot capacity that goes to one pool, while another has room."""


class RolloutRules(Section):
    strategy: Literal["rolling", "blue_green"] = "rolling"
    surge: Count = Field(default=2, ge=1)
    """Old replicas that a rolling update replaces at once. They may take the fleet past `max`."""
    max_failures: Count = Field(default=3, ge=1)
    """Failed starts in a row that halt a new version."""


class SwapRules(Section):
    payback: Duration = 3600.0
    """Replicas are swapped for cheaper ones if the saving repays the boot within this time. 0 turns it off."""
