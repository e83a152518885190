"""Groups that keep their bounds, spread over their subnets, and drain members through their target groups."""

import threading
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any
from unittest.mock import patch

from moto.autoscaling.exceptions import ValidationError
from moto.autoscaling.models import (
    AutoScalingBackend,
    EnterStandbyActivity,
    ExitStandbyActivity,
    FakeAutoScalingGroup,
    TerminateInstanceActivity,
    autoscaling_backends,
)
from moto.autoscaling.responses import AutoScalingResponse
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.ec2.exceptions import EC2ClientError

from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION
from trimtab.local.shims.ec2 import Launches
from trimtab.local.shims.elb import TargetHealth
from trimtab.local.shims.group_pools import GroupPools
from trimtab.local.shims.patching import around
from trimtab.local.shims.power import Transitions

# A launch that keeps failing is recorded once in this time.
FAILURE_EVERY_S = 60


class Groups:
    def __init__(
        self,
        targets: TargetHealth,
        lock: "threading.RLock",
        launches: Launches | None = None,
        now: Callable[[], float] = time.time,
        power: Transitions | None = None,
    ) -> None:
        self._targets, self._lock, self._now = targets, lock, now
        self._launches = launches or Launches(lock)
        self.pools = GroupPools(power or Transitions(Clock(), self._launches, lock), now)
        self._activities: dict[str, list[dict[str, Any]]] = {}  # by group, the newest first

    @contextmanager
    def installed(self) -> Iterator[None]:
        with (
            around(AutoScalingResponse, "call_action", self._call),
            around(AutoScalingResponse, "describe_scaling_activities", self._describe_activities),
            around(AutoScalingResponse, "describe_warm_pool", self.pools.describe),
            around(AutoScalingResponse, "terminate_instance_in_auto_scaling_group", _terminate_several),
            patch.object(FakeAutoScalingGroup, "set_desired_capacity", _set_desired),
            patch.multiple(
                AutoScalingBackend,
                enter_standby_instances=_enter_standby,
                exit_standby_instances=_exit_standby,
                terminate_instance=_terminate,
                update_attached_target_groups=_register_members,
                notify_terminate_instances=lambda *_: None,  # `step` finds them
            ),
        ):
            yield

    def standby(self) -> list[str]:
        members = (member for group in _groups() for member in group.instance_states)
        return [member.instance_id for member in members if "Standby" in member.lifecycle_state]

    def retain(self, instance_id: str) -> None:
        """Keep a member running outside the group's count, as when its termination hook is abandoned."""
        with self._lock:
            for group in _groups():
                for member in group.instance_states:
                    if member.instance_id == instance_id:
                        _withdraw(group, member, "Terminating:Retained")

    def step(self) -> None:
        for group in _groups():
            for member in list(group.instance_states):
                self._advance(group, member)
            group.desired_capacity = min(max(group.desired_capacity, group.min_size), group.max_size)
            starting = sum(member.lifecycle_state == "Pending" for member in group.instance_states)
            for _ in range(len(group.active_instances()) - group.desired_capacity):
                _shed(group)
            for _ in range(group.desired_capacity - len(group.active_instances()) - starting):
                if not self.pools.give_out(group):
                    self._launch(group)
            for _ in range(self.pools.shortfall(group)):
                self._launch(group, warm=True)
            self.pools.step(group)

    def _launch(self, group: Any, *, warm: bool = False) -> None:
        """Launch in the emptiest subnet that EC2 allows, and record the outcome as an activity."""
        used = [member.instance.subnet_id for member in group.active_instances()]
        for subnet in sorted((group.vpc_zone_identifier or "").split(","), key=used.count):
            try:
                self._launches.admit(group.autoscaling_backend.ec2_backend, subnet)
            except EC2ClientError as error:
                refusal = f"{error.code} - {error.message} Launching EC2 instance failed."
            else:
                _launch_in(group, subnet)
                if warm:
                    self.pools.take_in(group, group.instance_states[-1])
                _register_members(group.autoscaling_backend, group.name)
                self._record(group, "Successful")
                return
        self._record(group, "Failed", refusal)

    def _record(self, group: Any, status: str, message: str | None = None) -> None:
        activities, now = self._activities.setdefault(group.name, []), self._now()
        last = activities[0] if activities else {}
        repeated = message and last.get("StatusMessage") == message
        if repeated and now - last["StartTime"].timestamp() < FAILURE_EVERY_S:
            return
        activity = {
            "ActivityId": str(uuid.uuid4()),
            "AutoScalingGroupName": group.name,
            "Description": "Launching a new EC2 instance",
            "Cause": "An instance was started in response to a difference between desired and actual capacity.",
            "StartTime": datetime.fromtimestamp(now, UTC),
            "StatusCode": status,
            "StatusMessage": message,
        }
        activities.insert(0, activity)

    def _describe_activities(self, _: object, call: Any) -> ActionResult:
        activities = self._activities.get(call.params.get("AutoScalingGroupName"), [])
        return ActionResult({"Activities": activities[: int(call.params.get("MaxRecords", 100))]})

    def _call(self, original: Callable[[Any], Any], call: Any) -> Any:
        with self._lock:
            self.step()
            answer = original(call)
            self.step()
            return answer

    def _advance(self, group: Any, member: Any) -> None:
        instance = member.instance
        if member.lifecycle_state == "Pending" and instance.state != "pending":
            member.lifecycle_state = "InService"
            _register_members(group.autoscaling_backend, group.name)
        if instance.state == "terminated" or (
            member.lifecycle_state == "InService"
            and (instance.state, member.health_status) != ("running", "Healthy")
        ):
            _withdraw(group, member, "Terminating")
        if any(key.id == instance.id for arn in group.target_group_arns for key in self._targets.states(arn)):
            return
        if member.lifecycle_state == "EnteringStandby":
            member.lifecycle_state = "Standby"
        elif member.lifecycle_state == "Terminating" and self._is_reused(group, member):
            self.pools.take_in(group, member)
        elif member.lifecycle_state == "Terminating":
            group.instance_states.remove(member)
            if instance.state != "terminated":
                group.autoscaling_backend.ec2_backend.terminate_instances([instance.id])

    def _is_reused(self, group: Any, member: Any) -> bool:
        """AWS does not say whether a member that is terminated by name is reused. Here it is, as the harder case."""
        sound = (member.instance.state, member.health_status) == ("running", "Healthy")
        return sound and self.pools.reuses(group) and self.pools.shortfall(group) > 0


def _groups() -> list[Any]:
    return list(autoscaling_backends[DEFAULT_ACCOUNT_ID][REGION].autoscaling_groups.values())


def _set_desired(group: Any, count: int | None) -> None:
    count = group.min_size if count is None else count
    if count > group.max_size:
        raise ValidationError(f"New SetDesiredCapacity value {count} is above max value {group.max_size}.")
    if count < group.min_size:
        raise ValidationError(f"New SetDesiredCapacity value {count} is below min value {group.min_size}.")
    group.desired_capacity = count


def _launch_in(group: Any, subnet: str) -> None:
    backend = group.autoscaling_backend
    zones = [backend.ec2_backend.get_subnet(subnet).availability_zone] if subnet else group.availability_zones
    # moto launches in the first subnet, and names any zone.
    with patch.multiple(group, vpc_zone_identifier=subnet, availability_zones=zones):
        group.replace_autoscaling_group_instances(1, group.get_propagated_tags())


def _shed(group: Any) -> None:
    """From the fullest zone, the oldest first. The group knows nothing of their load."""
    zones = Counter(member.availability_zone for member in group.active_instances())
    if free := [member for member in group.active_instances() if not member.protected_from_scale_in]:
        _withdraw(group, max(free, key=lambda member: zones[member.availability_zone]), "Terminating")


def _register_members(backend: Any, name: str) -> None:
    group = backend.autoscaling_groups[name]
    targets = [{"Id": m.instance_id} for m in group.active_instances() if m.instance.state == "running"]
    for arn in group.target_group_arns:
        backend.elbv2_backend.register_targets(arn, targets)


def _withdraw(group: Any, member: Any, state: str) -> None:
    member.lifecycle_state = state
    for arn in group.target_group_arns:
        group.autoscaling_backend.elbv2_backend.deregister_targets(arn, [{"Id": member.instance_id}])


def _members(backend: Any, name: str, ids: Sequence[str], state: str) -> tuple[Any, list[Any]]:
    if name not in backend.autoscaling_groups or len(ids) > 20:
        raise ValidationError(f"The group {name} was not found, or more than 20 instances were named.")
    group = backend.autoscaling_groups[name]
    members = {member.instance_id: member for member in group.instance_states}
    for each in ids:
        if each not in members:
            raise ValidationError(f"The instance {each} is not part of Auto Scaling group {name}.")
        if members[each].lifecycle_state != state:
            raise ValidationError(f"The instance {each} is not in {state}.")
    return group, [members[each] for each in ids]


def _enter_standby(backend: Any, name: str, ids: Sequence[str], decrement: bool) -> list[Any]:
    group, members = _members(backend, name, ids, "InService")
    before = group.desired_capacity
    _set_desired(group, before - decrement * len(members))
    for member in members:
        _withdraw(group, member, "EnteringStandby")
    return [EnterStandbyActivity(member.instance, before) for member in members]


def _exit_standby(backend: Any, name: str, ids: Sequence[str]) -> list[Any]:
    group, members = _members(backend, name, ids, "Standby")
    before = group.desired_capacity
    _set_desired(group, before + len(members))
    for member in members:
        member.lifecycle_state = "InService"
    _register_members(backend, name)
    return [ExitStandbyActivity(member.instance, before) for member in members]


def _terminate(_: Any, instance_id: str, decrement: bool) -> Any:
    """It has no token, so each call that asks for a decrement gets one."""
    for group in _groups():
        for member in group.instance_states:
            if member.instance_id == instance_id:
                before = group.desired_capacity
                _set_desired(group, before - decrement)
                _withdraw(group, member, "Terminating")
                return TerminateInstanceActivity(member.instance, before)
    raise ValidationError(f"Instance Id not found - No managed instance found for instance ID: {instance_id}")


def _terminate_several(original: Any, call: Any) -> Any:
    """moto knows only the call's form for one instance. Here, one that is not in the group fails the whole call."""
    if not (ids := call._get_param("InstanceIds")):
        return original(call)
    group = call.autoscaling_backend.autoscaling_groups[call._get_param("AutoScalingGroupName")]
    if unknown := set(ids) - {member.instance_id for member in group.instance_states}:
        raise ValidationError(f"The instance {min(unknown)} is not part of Auto Scaling group {group.name}.")
    decrement = call._get_bool_param("ShouldDecrementDesiredCapacity", False)
    return ActionResult({"Activities": [_terminate(None, each, decrement) for each in ids]})
