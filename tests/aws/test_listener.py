"""A target group per pool, behind one listener or rule."""

import pytest

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.traffic.listener import WeightedGroups
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import PortError

ELB = "arn:aws:elasticloadbalancing:us-east-1:123456789012"
RULE, LISTENER = f"{ELB}:listener-rule/app/a/1/2/3", f"{ELB}:listener/app/a/1/2"
GROUPS = {name: TargetGroup(CLIENTS, name) for name in ("large", "small")}
OIDC = dict.fromkeys(
    ("Issuer", "AuthorizationEndpoint", "TokenEndpoint", "UserInfoEndpoint", "ClientId"), "x"
)


def forward(**weights):
    groups = [{"TargetGroupArn": arn, "Weight": weight} for arn, weight in weights.items()]
    sticky = {"Enabled": True, "DurationSeconds": 60}
    config = {"TargetGroups": groups, "TargetGroupStickinessConfig": sticky}
    return {"Type": "forward", "Order": 2, "ForwardConfig": config}


def login(**more):
    return {"Type": "authenticate-oidc", "Order": 1, "AuthenticateOidcConfig": OIDC | more}


def test_weighing_keeps_the_login_the_stickiness_and_a_foreign_group():
    with stubbed("elbv2") as stubs:
        actions = [login(), forward(large=1, other=7, small=1)]
        stubs.elbv2.add_response("describe_rules", {"Rules": [{"Actions": actions}]})
        actions = [login(UseExistingClientSecret=True), forward(large=40, other=7, small=0)]
        stubs.elbv2.add_response("modify_rule", {}, {"RuleArn": RULE, "Actions": actions})
        WeightedGroups(CLIENTS, RULE, GROUPS).weigh({"large": 40, "small": 0})


def test_a_listener_is_weighed_through_its_default_actions():
    traffic = WeightedGroups(CLIENTS, LISTENER, GROUPS)
    with stubbed("elbv2") as stubs:
        for _ in range(2):
            listener = {"DefaultActions": [forward(large=3, small=0)]}
            stubs.elbv2.add_response("describe_listeners", {"Listeners": [listener]})
        expected = {"ListenerArn": LISTENER, "DefaultActions": [forward(large=3, small=2)]}
        stubs.elbv2.add_response("modify_listener", {}, expected)
        assert traffic.weights() == {"large": 3, "small": 0}
        traffic.weigh({"large": 3, "small": 2})


def test_no_weight_is_lowered_in_favour_of_a_group_that_left_the_rule():
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_response("describe_rules", {"Rules": [{"Actions": [forward(large=1)]}]})
        with pytest.raises(PortError, match="no longer forwards to small"):
            WeightedGroups(CLIENTS, RULE, GROUPS).weigh({"large": 0, "small": 5})


class Group:
    def __init__(self, route=None, broken=False):
        self.route, self.broken, self.calls = route, broken, []

    def routes(self, targets):
        return {target.id: self.route for target in targets}

    def register(self, targets):
        if self.broken:
            raise PortError("throttled")
        self.calls += [target.id for target in targets]

    deregister = register


TARGETS = [Target("i-1", "", 80, "small/v1"), Target("i-2", "", 80), Target("i-3", "", 80, "renamed/v1")]


@pytest.mark.parametrize(
    ("change", "in_small"), [("register", ["i-1"]), ("deregister", ["i-1", "i-2", "i-3"])]
)
def test_a_target_of_no_known_pool_joins_the_first_group_and_leaves_every_group(change, in_small):
    large, small = Group(), Group()
    getattr(WeightedGroups(CLIENTS, RULE, {"large": large, "small": small}), change)(TARGETS)
    assert (large.calls, small.calls) == (["i-2", "i-3"], in_small)


def test_one_groups_failure_does_not_hold_up_another():
    large, small = Group(), Group(broken=True)
    with pytest.raises(PortError, match="throttled"):
        WeightedGroups(CLIENTS, RULE, {"large": large, "small": small}).register(TARGETS)
    assert large.calls == ["i-2", "i-3"]


@pytest.mark.parametrize("routes", [(Route.HEALTHY, Route.LEAVING), (Route.LEAVING, Route.HEALTHY)])
def test_a_target_has_left_only_once_it_has_left_every_group(routes):
    groups = dict(zip(GROUPS, map(Group, routes), strict=True))
    assert WeightedGroups(CLIENTS, RULE, groups).routes([TARGETS[1]]) == {"i-2": Route.HEALTHY}
