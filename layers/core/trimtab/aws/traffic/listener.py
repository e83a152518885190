"""Routing through one target group per pool, behind an ALB listener or rule whose weights we keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from trimtab.aws.clients import Clients, port_errors
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.model.config.offer import pool_of
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import PortError

Action = Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class WeightedGroups:
    clients: Clients
    arn: str  # of the listener or the rule
    groups: Mapping[str, TargetGroup]  # by pool

    def routes(self, targets: Sequence[Target]) -> Mapping[str, Route]:
        routes: dict[str, Route] = {}
        for group, members in self._split(targets, strays_to=tuple(self.groups)):
            # A replica has left only once it has left every group.
            found = group.routes(members).items()
            routes |= {name: r for name, r in found if routes.get(name, Route.LEAVING) is Route.LEAVING}
        return routes

    def register(self, targets: Sequence[Target]) -> None:
        self._change("register", targets, strays_to=tuple(self.groups)[:1])

    def deregister(self, targets: Sequence[Target]) -> None:
        self._change("deregister", targets, strays_to=tuple(self.groups))

    def weights(self) -> Mapping[str, int]:
        with port_errors("reading the listener's weights"):
            forwarded = forwarded_to(self._actions())
        return {pool: forwarded.get(group.arn, 0) for pool, group in self.groups.items()}

    def weigh(self, weights: Mapping[str, int]) -> None:
        ours = {group.arn: weights[pool] for pool, group in self.groups.items() if pool in weights}
        with port_errors("setting the listener's weights"):
            actions = self._actions()
            forwarded = forwarded_to(actions)
            # To lower the others without raising this one could leave requests nowhere to go.
            if lost := [arn for arn, weight in ours.items() if weight and arn not in forwarded]:
                raise PortError(f"the listener no longer forwards to {lost[0]}; add it to {self.arn}")
            wanted = {arn: ours.get(arn, weight) for arn, weight in forwarded.items()}
            if wanted != forwarded:
                self._write([_restated(action, wanted) for action in actions])

    def _actions(self) -> Sequence[Action]:
        return actions_of(described(self.clients, self.arn))

    def _write(self, actions: list[Any]) -> None:
        if is_rule(self.arn):
            self.clients.elbv2.modify_rule(RuleArn=self.arn, Actions=actions)
        else:
            self.clients.elbv2.modify_listener(ListenerArn=self.arn, DefaultActions=actions)

    def _split(
        self, targets: Sequence[Target], strays_to: Sequence[str]
    ) -> list[tuple[TargetGroup, list[Target]]]:
        """A target of no known pool goes to each pool in `strays_to`."""
        members: dict[str, list[Target]] = {}
        for target in targets:
            own = pool_of(target.offer)
            for pool in (own,) if own in self.groups else strays_to:
                members.setdefault(pool, []).append(target)
        return [(self.groups[pool], each) for pool, each in members.items()]

    def _change(
        self, change: Literal["register", "deregister"], targets: Sequence[Target], strays_to: Sequence[str]
    ) -> None:
        """One group's trouble does not hold up the others."""
        failures = []
        for group, members in self._split(targets, strays_to):
            try:
                (group.register if change == "register" else group.deregister)(members)
            except PortError as error:
                failures.append(str(error))
        if failures:
            raise PortError("; ".join(failures))


def is_rule(arn: str) -> bool:
    return ":listener-rule/" in arn


def described(clients: Clients, arn: str) -> Mapping[str, Any]:
    """Empty if AWS lists no such listener or rule."""
    found: Sequence[Mapping[str, Any]]
    if is_rule(arn):
        found = clients.elbv2.describe_rules(RuleArns=[arn])["Rules"]
    else:
        found = clients.elbv2.describe_listeners(ListenerArns=[arn])["Listeners"]
    return found[0] if found else {}


def actions_of(listener_or_rule: Mapping[str, Any]) -> Sequence[Action]:
    return listener_or_rule.get("Actions") or listener_or_rule.get("DefaultActions") or ()


def forwarded_to(actions: Sequence[Action]) -> dict[str, int]:
    """Weights by target group. A rule has at most one forward action."""
    forward: Action = next((action for action in actions if action["Type"] == "forward"), {})
    if groups := forward.get("ForwardConfig", {}).get("TargetGroups"):
        return {group["TargetGroupArn"]: group.get("Weight", 1) for group in groups}
    return {arn: 1} if (arn := forward.get("TargetGroupArn")) else {}


def _restated(action: Action, weights: Mapping[str, int]) -> Action:
    """A change replaces every action, so each is sent back in a form that AWS accepts."""
    if oidc := action.get("AuthenticateOidcConfig"):  # its secret is never described
        return {**action, "AuthenticateOidcConfig": {**oidc, "UseExistingClientSecret": True}}
    if action["Type"] != "forward":
        return action
    groups = [{"TargetGroupArn": arn, "Weight": weight} for arn, weight in weights.items()]
    kept = {key: value for key, value in action.items() if key != "TargetGroupArn"}
    return kept | {"ForwardConfig": {**action.get("ForwardConfig", {}), "TargetGroups": groups}}
