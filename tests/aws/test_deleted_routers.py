import pytest

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.traffic.cloud_map import CloudMap
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.model.machine import Target
from trimtab.ports import PortError

TARGETS = [Target("i-1", "127.0.0.1", 8000)]


@pytest.mark.parametrize(
    ("kind", "service", "code", "calls"),
    [
        (
            TargetGroup,
            "elbv2",
            "TargetGroupNotFound",
            "describe_target_health describe_target_groups describe_target_groups",
        ),
        (
            CloudMap,
            "servicediscovery",
            "ServiceNotFound",
            "list_instances deregister_instance register_instance",
        ),
    ],
)
def test_a_deleted_router_lets_replicas_leave_but_not_join(kind, service, code, calls):
    router, calls = kind(CLIENTS, "deleted"), calls.split()
    with stubbed(service) as stubs:
        api = getattr(stubs, service)
        for call in calls:
            api.add_client_error(call, code)
        assert router.routes(TARGETS) == {}
        router.deregister(TARGETS)
        with pytest.raises(PortError, match=f"registering .* failed: {code}"):
            router.register(TARGETS)

        api.add_client_error(calls[0], "AccessDenied")
        with pytest.raises(PortError, match="AccessDenied"):
            router.routes(TARGETS)
