"""A fleet that is an Auto Scaling group. Leavers drain in standby, beyond health checks and rebalancing."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from trimtab.aws.batches import batches, in_halves, named
from trimtab.aws.clients import Clients, error_code, is_rejection, port_error, port_errors
from trimtab.aws.compute.ec2 import instances_where, machine_of
from trimtab.aws.compute.group_setup import obstacle, unsupported_in_asg
from trimtab.aws.compute.ownership import ec2_tags, other_stack
from trimtab.aws.compute.reasons import launch_failure
from trimtab.model.config.compute import FLEET_TAG, Traffic
from trimtab.model.machine import Machine, Power, Steering
from trimtab.model.observation import Group, Listing
from trimtab.ports import PortError

_GROUP_FILTER = "tag:aws:autoscaling:groupName"
_PER_STANDBY_CALL = 20
_ACTIVITIES_READ = 20
# The group keeps such a member running, outside its count, until someone terminates it by hand.
_RETAINED = "Terminating:Retained"
_WITHDRAWN = ("EnteringStandby", "Standby", _RETAINED)
_HELD = "because its termination hook did not complete; see what it still holds, then terminate it yourself"
_NOT_YET = "and will be terminated once it is in standby"

Described = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class AsgCompute:
    clients: Clients
    fleet: str
    name: str
    stack: str = ""
    traffic: Traffic = field(default_factory=Traffic)
    clock: Callable[[], float] = time.time

    def listing(self) -> Listing:
        with port_errors(f"listing the instances of group {self.name}"):
            group = self._describe()
            members = _members(group)
            # The group forgets its dead at once, but EC2 goes on listing them under its tag.
            found = self._instances(_GROUP_FILTER, [self.name])
            found |= self._instances("instance-id", [name for name in members if name not in found])
            warm = self._warm_pool(group)
        machines = (_machine(members.get(name), found.get(name), warm) for name in {**members, **found})
        status = Group(
            desired=group["DesiredCapacity"],
            tagged=carries_tag(group, self.fleet),
            keeps_leavers=True,
            min=group["MinSize"],
            max=group["MaxSize"],
            problem=self._problem(group),
            obstacle=self._obstacle(group),
        )
        return Listing(tuple(filter(None, machines)), status)

    def _problem(self, group: Described) -> str:
        in_service = sum(member["LifecycleState"] == "InService" for member in _members(group).values())
        if in_service >= group["DesiredCapacity"]:
            return ""
        for process in group.get("SuspendedProcesses", ()):
            if process["ProcessName"] == "Launch":
                return f"the group's Launch process is suspended: {process.get('SuspensionReason', 'no reason given')}"
        # The listing is of use without the reason, so a failure here must not end the tick.
        with suppress(PortError), port_errors("reading the group's activities"):
            answer = self.clients.autoscaling.describe_scaling_activities(
                AutoScalingGroupName=self.name, MaxRecords=_ACTIVITIES_READ
            )
            return launch_failure(answer["Activities"], self.clock())
        return ""

    def _obstacle(self, group: Described) -> str:
        stack, routers = other_stack(ec2_tags(group), self.stack), group.get("TargetGroupARNs", ())
        why = obstacle(stack, unsupported_in_asg(group), self.traffic, routers)
        return why and f"group {self.name} {why}"

    def find(self, machine_id: str) -> Machine | None:
        return self.find_all([machine_id]).get(machine_id)

    def find_all(self, machine_ids: Sequence[str]) -> Mapping[str, Machine]:
        with port_errors(f"looking up {named(machine_ids)}"):
            group = self._describe()
            return {} if other_stack(ec2_tags(group), self.stack) else self._find(group, machine_ids)

    def stop(self, machine_id: str) -> None:
        for error in self.stop_all([machine_id]).values():
            raise error

    def stop_all(self, machine_ids: Sequence[str]) -> Mapping[str, PortError]:
        with port_errors(f"terminating {named(machine_ids)}"):
            group = self._describe_tagged()
            found, members, ready, errors = self._find(group, machine_ids), _members(group), [], {}
            for name in machine_ids:
                if name not in found:
                    errors[name] = PortError(f"{name} was not terminated: it is not in group {self.name}")
                elif found[name].power is Power.TERMINATED:
                    continue
                elif (state := members[name]["LifecycleState"]) == "Standby":
                    ready.append(name)
                # Entering standby lasts for up to the deregistration delay, and stops repeat until it is gone.
                elif state != "EnteringStandby":
                    errors[name] = PortError(
                        f"{name} is {state}, {_HELD if state == _RETAINED else _NOT_YET}"
                    )
            rejected = dict(in_halves(self._terminate, ready, is_rejection))
        # A tick and a drain may both stop it, and the group refuses one that it no longer has.
        again = [name for name, error in rejected.items() if error_code(error) == "ValidationError"]
        ended = {
            name
            for name, each in (self.find_all(again) if again else {}).items()
            if each.power is Power.TERMINATED
        }
        return errors | {
            name: port_error(f"terminating {name}", e) for name, e in rejected.items() if name not in ended
        }

    def _terminate(self, ids: Sequence[str]) -> None:
        which: Any = (
            {"InstanceIds": ids, "AutoScalingGroupName": self.name} if ids[1:] else {"InstanceId": ids[0]}
        )
        # Standby is already outside the count.
        answer: Described = self.clients.autoscaling.terminate_instance_in_auto_scaling_group(
            **which, ShouldDecrementDesiredCapacity=False
        )
        _check(f"terminating {named(ids)}", answer.get("Activities") or [answer.get("Activity", {})])

    def steer(self, steering: Steering) -> Sequence[str]:
        with port_errors(f"steering group {self.name}"):
            group = self._describe_tagged()
            states = {name: member["LifecycleState"] for name, member in _members(group).items()}
            # Only these states can move, which is also why a repeat cannot decrement twice.
            leavers = [name for name in steering.leaving if states.get(name) == "InService"]
            returners = [name for name in steering.staying if states.get(name) == "Standby"]
            try:
                self._move(group, steering.count, leavers, returners)
            finally:  # trouble with standby must not hold up growth
                self._set_capacity(self._describe() if leavers or returners else group, steering)
        return ()

    def _move(self, group: Described, count: int, leavers: list[str], returners: list[str]) -> None:
        """Leavers beyond the fall in the count go without a decrement, so that the group replaces them."""
        client, desired = self.clients.autoscaling, group["DesiredCapacity"]
        fall = min(len(leavers), max(0, desired - max(count - len(returners), group["MinSize"])))
        for names, decrement in ((leavers[:fall], True), (leavers[fall:], False)):
            for batch in batches(names, _PER_STANDBY_CALL):
                answer = client.enter_standby(
                    AutoScalingGroupName=self.name,
                    InstanceIds=batch,
                    ShouldDecrementDesiredCapacity=decrement,
                )
                _check("entering standby", answer.get("Activities", ()))
        room = group["MaxSize"] - (desired - fall)  # each return adds one to the count
        for batch in batches(returners[:room], _PER_STANDBY_CALL):
            returned = client.exit_standby(AutoScalingGroupName=self.name, InstanceIds=batch)
            _check("leaving standby", returned.get("Activities", ()))

    def _set_capacity(self, group: Described, steering: Steering) -> None:
        states = {name: member["LifecycleState"] for name, member in _members(group).items()}
        inside = sum(
            state not in _WITHDRAWN and not state.startswith("Terminat") for state in states.values()
        )
        # A member in standby adds to the count as it returns. One that is still entering standby cannot return for
        # up to the deregistration delay, so the group must launch another in its place.
        count = steering.count - sum(states.get(name) == "Standby" for name in steering.staying)
        # Below the members inside it, the group would choose victims of its own.
        floor = max(min(group["DesiredCapacity"], inside), group["MinSize"])
        capacity = min(max(count, floor), group["MaxSize"])
        if capacity != group["DesiredCapacity"]:
            self.clients.autoscaling.set_desired_capacity(
                AutoScalingGroupName=self.name, DesiredCapacity=capacity, HonorCooldown=False
            )

    def _find(self, group: Described, machine_ids: Sequence[str]) -> dict[str, Machine]:
        members = _members(group)
        others = [name for name in machine_ids if name not in members]
        found = self._instances("instance-id", [name for name in machine_ids if name in members])
        found |= self._instances("instance-id", others, {_GROUP_FILTER: self.name})
        warm = self._warm_pool(group) if others else ()
        return {
            name: each for name in machine_ids if (each := _machine(members.get(name), found.get(name), warm))
        }

    def _warm_pool(self, group: Described) -> set[str]:
        """Return the IDs in the group's own warm pool. They carry its tags, and may be running."""
        if "WarmPoolConfiguration" not in group:
            return set()
        pages = self.clients.autoscaling.get_paginator("describe_warm_pool").paginate(
            AutoScalingGroupName=self.name
        )
        return {each["InstanceId"] for page in pages for each in page.get("Instances", ())}

    def _instances(
        self, name: str, values: list[str], also: Mapping[str, str] | None = None
    ) -> dict[str, Machine]:
        return {
            each["InstanceId"]: machine_of(each) for each in instances_where(self.clients, name, values, also)
        }

    def _describe(self) -> Described:
        group = described_group(self.clients, self.name)
        if group is None:
            raise PortError(f"there is no Auto Scaling group {self.name}")
        return group

    def _describe_tagged(self) -> Described:
        group = self._describe()
        if why := self._obstacle(group):
            raise PortError(why)
        if not carries_tag(group, self.fleet):
            raise PortError(f"group {self.name} lacks the tag {FLEET_TAG}={self.fleet}")
        return group


def described_group(clients: Clients, name: str) -> Described | None:
    answer = clients.autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=[name])
    return next(iter(answer["AutoScalingGroups"]), None)


def carries_tag(group: Described, fleet: str) -> bool:
    return ec2_tags(group).get(FLEET_TAG) == fleet


def _check(doing: str, activities: Sequence[Described]) -> None:
    """A call succeeds once its activities exist, whatever became of them."""
    for activity in activities:
        if (status := activity.get("StatusCode")) in ("Failed", "Cancelled"):
            raise PortError(f"{doing} failed: {activity.get('StatusMessage', status)}")


def _members(group: Described) -> dict[str, Described]:
    listed = group.get("Instances", ())
    return {
        each["InstanceId"]: each
        for each in listed
        if not each["LifecycleState"].startswith(("Warmed", "Detach"))
    }


def _machine(member: Described | None, instance: Machine | None, warm: Collection[str]) -> Machine | None:
    """The group's word on an instance, with EC2's. Either may be the first to know of a change."""
    if member is None and instance and instance.id in warm:
        # It is no capacity and needs no stop. Unlike a terminated machine it can come back, which `parked` says.
        return instance._replace(
            power=Power.TERMINATED,
            token="",
            returnable=True,
            reason="it is in its group's warm pool",
            parked=True,
        )
    if member is None:
        return instance._replace(token="") if instance and instance.power is Power.TERMINATED else None
    state = member["LifecycleState"]
    machine = instance or Machine(
        member["InstanceId"], Power.PENDING, zone=member.get("AvailabilityZone", "")
    )
    power, reason, withdrawn = machine.power, machine.reason, state in _WITHDRAWN
    if state.startswith("Terminat"):
        power = power if state == _RETAINED else Power.TERMINATED
        reason = reason or f"its group lists it as {state} and {member['HealthStatus']}"
    elif state.startswith("Pending") and power is Power.STOPPED:  # on its way out of a warm pool
        power, reason = Power.PENDING, ""
    return machine._replace(
        power=power,
        token="",
        withdrawn=withdrawn,
        scale_in_protected=member.get("ProtectedFromScaleIn", False),
        returnable=not withdrawn or (state == "Standby" and power is Power.RUNNING),
        reason=reason,
    )
