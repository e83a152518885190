"""When a router really starts and stops sending requests to a replica."""

import pytest

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.traffic.cloud_map import CloudMap
from trimtab.aws.traffic.target_group import NETWORK_LAG_S, TargetGroup
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import LaggingTraffic


@pytest.mark.parametrize(
    ("health", "override", "route"),
    [
        ({"State": "initial", "Reason": "Elb.RegistrationInProgress"}, "no_override", Route.UNCHECKED),
        ({"State": "unused", "Reason": "Target.NotInUse"}, "no_override", Route.UNCHECKED),
        ({"State": "unused", "Reason": "Target.InvalidState"}, "no_override", Route.UNHEALTHY),
        ({"State": "unavailable", "Reason": "Target.HealthCheckDisabled"}, "no_override", Route.HEALTHY),
        ({"State": "healthy"}, "no_override", Route.HEALTHY),
        ({"State": "healthy"}, "zonal_shift_active", Route.UNCHECKED),
    ],
)
def test_a_target_is_healthy_only_if_it_gets_requests(health, override, route):
    described = {
        "Target": {"Id": "i-1", "Port": 80},
        "TargetHealth": health,
        "AdministrativeOverride": {"State": override},
    }
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_response("describe_target_health", {"TargetHealthDescriptions": [described]})
        assert TargetGroup(CLIENTS, "arn").routes([Target("i-1", "", 80)]) == {"i-1": route}


@pytest.mark.parametrize(
    ("protocol", "lag_s"), [("HTTP", 0), ("HTTPS", 0), ("TCP", NETWORK_LAG_S), ("TLS", NETWORK_LAG_S)]
)
def test_only_a_network_load_balancer_lags_and_aws_is_asked_once(protocol, lag_s):
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_response("describe_target_groups", {"TargetGroups": [{"Protocol": protocol}]})
        for router in (TargetGroup(CLIENTS, f"arn-{protocol}") for _ in range(2)):
            assert isinstance(router, LaggingTraffic)
            assert router.lag_s() == lag_s


def test_a_deleted_target_group_does_not_lag():
    with stubbed("elbv2") as stubs:
        stubs.elbv2.add_client_error("describe_target_groups", "TargetGroupNotFound")
        assert TargetGroup(CLIENTS, "arn-deleted").lag_s() == 0


@pytest.mark.parametrize(
    ("service", "lag_s"),
    [({}, 0), ({"DnsConfig": {"DnsRecords": [{"Type": "A", "TTL": 10}, {"Type": "SRV", "TTL": 60}]}}, 60)],
)
def test_cloud_map_lags_for_as_long_as_its_dns_answers_live(service, lag_s):
    with stubbed("servicediscovery") as stubs:
        stubs.servicediscovery.add_response("get_service", {"Service": service})
        assert CloudMap(CLIENTS, "srv-1").lag_s() == lag_s
