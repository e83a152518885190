"""AWS's own scaling of a service or group, as switches that can be turned off and on again."""

import hashlib
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trimtab.aws.admin.scheduled_actions import Action, of_group, of_service
from trimtab.aws.clients import Clients
from trimtab.aws.compute.asg import described_group
from trimtab.aws.compute.ecs import Cluster, short_name, tags_of
from trimtab.aws.compute.ecs_service import active_service
from trimtab.model.config.fleet import Fleet
from trimtab.ports import PortError

Described = Mapping[str, Any]

_PREDICTIVE = "PredictiveScaling"
_MODES = {True: "ForecastAndScale", False: "ForecastOnly"}
_SERVICE_SWITCHES = ("DynamicScalingIn", "DynamicScalingOut", "ScheduledScaling")
_GROUP_SWITCHES = ("AlarmNotification", "ScheduledActions")


@dataclass(frozen=True)
class ServiceScaling:
    cluster: Cluster
    service: str

    @property
    def title(self) -> str:
        return f"ECS service {self.service}"

    def described(self) -> Described:
        service = active_service(self.cluster, self.service)
        if service is None:
            raise GroupGoneError(f"cluster {self.cluster.name} has no active service {self.service}")
        return service

    def arn(self) -> str:
        return str(self.described()["serviceArn"])

    def tags(self) -> Mapping[str, str]:
        return tags_of(self.described())

    def tag(self, key: str, value: str) -> None:
        self.cluster.clients.ecs.tag_resource(resourceArn=self.arn(), tags=[{"key": key, "value": value}])

    def untag(self, key: str) -> None:
        self.cluster.clients.ecs.untag_resource(resourceArn=self.arn(), tagKeys=[key])

    def target(self) -> Described | None:
        """Its scalable target in Application Auto Scaling."""
        which = {key: value for key, value in self._which.items() if key != "ResourceId"}
        answer = self._client.describe_scalable_targets(ResourceIds=[self._which["ResourceId"]], **which)
        return next(iter(answer["ScalableTargets"]), None)

    def active(self) -> dict[str, str]:
        """The switches that are on and have something behind them, each with what that is."""
        if (target := self.target()) is None:
            return {}
        policies, suspended = self._policies(), target.get("SuspendedState") or {}
        dynamic, scheduled = _dynamic(policies), _scheduled(self._actions())
        behind = zip(_SERVICE_SWITCHES, (dynamic, dynamic, scheduled), strict=True)
        on = {name: what for name, what in behind if what and not suspended.get(f"{name}Suspended")}
        return on | dict(_scaling_ahead(policies, "PredictiveScalingPolicyConfiguration"))

    def turn(self, switches: Collection[str], *, on: bool) -> None:
        if (target := self.target()) is None:  # registering would create one
            return
        if changes := {f"{name}Suspended": not on for name in _SERVICE_SWITCHES if name in switches}:
            state = {**(target.get("SuspendedState") or {}), **changes}
            self._client.register_scalable_target(SuspendedState=state, **self._which)
        for policy in _in_mode(self._policies(), switches, "PredictiveScalingPolicyConfiguration", on):
            self._client.put_scaling_policy(**policy, **self._which)

    @cached_property
    def _client(self) -> Any:
        return self.cluster.clients.session.client("application-autoscaling")

    @property
    def _which(self) -> dict[str, str]:
        return {
            "ServiceNamespace": "ecs",
            "ResourceId": f"service/{short_name(self.cluster.name)}/{self.service}",
            "ScalableDimension": "ecs:service:DesiredCount",
        }

    def _policies(self) -> list[Described]:
        return _listed(self._client, "describe_scaling_policies", "ScalingPolicies", self._which)

    def _actions(self) -> list[Described]:
        return _listed(self._client, "describe_scheduled_actions", "ScheduledActions", self._which)

    def scheduled(self, now: float) -> list[Action]:
        """The scheduled actions that would still run: none while they are suspended."""
        actions = self._actions() if "ScheduledScaling" in self.active() else []
        return [action for each in actions if (action := of_service(each, now))]


@dataclass(frozen=True)
class GroupScaling:
    clients: Clients
    name: str

    @property
    def title(self) -> str:
        return f"Auto Scaling group {self.name}"

    def described(self) -> Described:
        group = described_group(self.clients, self.name)
        if group is None:
            raise GroupGoneError(f"there is no Auto Scaling group {self.name}")
        return group

    def arn(self) -> str:
        return str(self.described()["AutoScalingGroupARN"])

    def tags(self) -> Mapping[str, str]:
        return {tag["Key"]: tag.get("Value", "") for tag in self.described().get("Tags", ())}

    def tag(self, key: str, value: str) -> None:
        self._client.create_or_update_tags(
            Tags=[self._tag(key) | {"Value": value, "PropagateAtLaunch": False}]
        )

    def untag(self, key: str) -> None:
        self._client.delete_tags(Tags=[self._tag(key)])

    def active(self) -> dict[str, str]:
        """The switches that are on and have something behind them, each with what that is."""
        suspended = {each["ProcessName"] for each in self.described().get("SuspendedProcesses", ())}
        policies = [policy for policy in self._policies() if policy.get("Enabled", True)]
        behind = zip(_GROUP_SWITCHES, (_dynamic(policies), _scheduled(self._actions())), strict=True)
        on = {name: what for name, what in behind if what and name not in suspended}
        return on | dict(_scaling_ahead(policies, "PredictiveScalingConfiguration"))

    def turn(self, switches: Collection[str], *, on: bool) -> None:
        if processes := [name for name in _GROUP_SWITCHES if name in switches]:  # none would mean all
            call = self._client.resume_processes if on else self._client.suspend_processes
            call(ScalingProcesses=processes, **self._which)
        for policy in _in_mode(self._policies(), switches, "PredictiveScalingConfiguration", on):
            self._client.put_scaling_policy(**policy, **self._which)

    @property
    def _client(self) -> Any:
        return self.clients.autoscaling

    @property
    def _which(self) -> dict[str, str]:
        return {"AutoScalingGroupName": self.name}

    def _tag(self, key: str) -> dict[str, Any]:
        return {"ResourceId": self.name, "ResourceType": "auto-scaling-group", "Key": key}

    def _policies(self) -> list[Described]:
        return _listed(self._client, "describe_policies", "ScalingPolicies", self._which)

    def _actions(self) -> list[Described]:
        return _listed(self._client, "describe_scheduled_actions", "ScheduledUpdateGroupActions", self._which)

    def scheduled(self, now: float) -> list[Action]:
        """The scheduled actions that would still run: none while they are suspended."""
        actions = self._actions() if "ScheduledActions" in self.active() else []
        return [action for each in actions if (action := of_group(each, now))]


NativeScaling = ServiceScaling | GroupScaling


class GroupGoneError(PortError):
    """The service or group does not exist."""


def native_scaling(clients: Clients, fleet: Fleet) -> NativeScaling | None:
    """None for a fleet that launches its own replicas."""
    if fleet.compute and fleet.compute.asg:
        return GroupScaling(clients, fleet.compute.asg.name)
    if fleet.compute and (settings := fleet.compute.ecs_service):
        cluster = Cluster(clients, settings.cluster, fleet.endpoint.port)
        return ServiceScaling(cluster, short_name(settings.service))
    return None


def _listed(client: Any, call: str, key: str, which: Mapping[str, str]) -> list[Described]:
    return [each for page in client.get_paginator(call).paginate(**which) for each in page.get(key, ())]


def _dynamic(policies: list[Described]) -> str:
    names = ", ".join(each["PolicyName"] for each in policies if each.get("PolicyType") != _PREDICTIVE)
    return names and f"scaling policy {names}"


def _scheduled(actions: list[Described]) -> str:
    names = ", ".join(each["ScheduledActionName"] for each in actions)
    return names and f"scheduled action {names}"


def _scaling_ahead(policies: list[Described], key: str) -> Iterator[tuple[str, str]]:
    for policy in policies:
        if policy.get(key, {}).get("Mode") == _MODES[True]:
            yield _predictive_switch(policy), f"predictive policy {policy['PolicyName']}"


def _in_mode(policies: list[Described], switches: Collection[str], key: str, on: bool) -> Iterator[Described]:
    """A predictive policy uses no alarm, so it is stopped by its mode. It keeps forecasting meanwhile."""
    for policy in policies:
        if policy.get("PolicyType") == _PREDICTIVE and _predictive_switch(policy) in switches:
            kept = {name: policy[name] for name in ("PolicyName", "PolicyType", "Enabled") if name in policy}
            yield kept | {key: {**policy[key], "Mode": _MODES[on]}}


def _predictive_switch(policy: Described) -> str:
    """Fit for a tag's value, which is short and allows few characters."""
    name = policy["PolicyName"]
    plain = re.fullmatch(r"[A-Za-z0-9_.-]{1,40}", name)
    return f"Predictive:{name if plain else hashlib.sha256(name.encode()).hexdigest()[:12]}"
