"""An Auto Scaling group's own warm pool. Its members carry the group's tags, but the group does not list them."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError

from trimtab.local.shims.power import Transitions


class GroupPools:
    def __init__(self, power: Transitions, now: Callable[[], float]) -> None:
        self.warming_s = 30.0  # how long a new member runs before it is stopped
        self._power, self._now = power, now
        self._members: dict[str, list[Any]] = {}  # by group
        self._warmed_at: dict[str, float] = {}  # by instance

    def members(self, group: str) -> list[Any]:
        return self._members.setdefault(group, [])

    def describe(self, original: Callable[[Any], Any], call: Any) -> ActionResult:
        members = self.members(call.params["AutoScalingGroupName"])
        return ActionResult(original(call).result | {"Instances": members})

    def shortfall(self, group: Any) -> int:
        """How many members the pool lacks, or has too many if this is negative."""
        if not (pool := group.warm_pool):
            return -len(self.members(group.name))
        prepared = pool.max_group_prepared_capacity
        most = group.max_size if prepared in (None, -1) else int(prepared)
        return int(max(int(pool.min_size), most - group.desired_capacity)) - len(self.members(group.name))

    def reuses(self, group: Any) -> bool:
        policy = group.warm_pool and group.warm_pool.instance_reuse_policy
        return bool(policy and policy.get("ReuseOnScaleIn"))

    def take_in(self, group: Any, member: Any) -> None:
        group.instance_states.remove(member)
        member.lifecycle_state = "Warmed:Pending"
        self.members(group.name).append(member)
        self._warmed_at[member.instance_id] = self._now() + self.warming_s

    def give_out(self, group: Any) -> bool:
        """Move a member into the group. False if none is ready, or EC2 starts none of them."""
        for member in self.members(group.name):
            if member.lifecycle_state != "Warmed:Pending":
                with suppress(EC2ClientError):
                    self._power.start(member.instance)
                    self.members(group.name).remove(member)
                    member.lifecycle_state = "Pending"
                    group.instance_states.append(member)
                    return True
        return False

    def step(self, group: Any) -> None:
        members = self.members(group.name)
        members[:] = [member for member in members if member.instance.state != "terminated"]
        for _ in range(-self.shortfall(group)):
            group.autoscaling_backend.ec2_backend.terminate_instances([members.pop().instance_id])
        for member in members:
            if (
                member.lifecycle_state == "Warmed:Pending"
                and self._warmed_at[member.instance_id] <= self._now()
            ):
                if group.warm_pool.pool_state != "Running":
                    self._power.stop(member.instance)
                if member.instance.state != "stopping":
                    member.lifecycle_state = f"Warmed:{group.warm_pool.pool_state}"
        group.warm_pool_size = len(members) if group.warm_pool else None
