import pytest

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.traffic.cloud_map import CloudMap
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.ports import PortError

ROUTER = CloudMap(CLIENTS, "srv-1")
TARGETS = [Target(name, f"127.0.0.{n}", 8000) for n, name in enumerate("abc", start=1)]


@pytest.fixture
def api():
    with stubbed("servicediscovery") as stubs:
        yield stubs.servicediscovery


@pytest.mark.parametrize(
    ("service", "expected"),
    [
        ({}, [Route.UNCHECKED, Route.UNCHECKED]),
        ({"HealthCheckCustomConfig": {}}, [Route.UNCHECKED, Route.UNHEALTHY]),
        ({"HealthCheckConfig": {"Type": "HTTP"}}, [Route.HEALTHY, Route.UNHEALTHY]),
    ],
)
def test_only_a_real_check_vouches_for_a_replica_on_any_page(api, service, expected):
    second_page = {"ServiceId": "srv-1", "NextToken": "2"}
    api.add_response("list_instances", {"Instances": [{"Id": "a"}], "NextToken": "2"})
    api.add_response("list_instances", {"Instances": [{"Id": "b"}, {"Id": "other"}]}, second_page)
    api.add_response("get_service", {"Service": service})
    if service:
        api.add_response("get_instances_health_status", {"Status": {"a": "HEALTHY"}, "NextToken": "2"})
        api.add_response("get_instances_health_status", {"Status": {"b": "UNHEALTHY"}}, second_page)
    assert ROUTER.routes(TARGETS) == dict(zip("ab", expected, strict=True))


def test_a_change_in_progress_or_already_made_is_no_error(api):
    api.add_client_error("deregister_instance", "DuplicateRequest")
    api.add_client_error("deregister_instance", "InstanceNotFound")
    api.add_response("deregister_instance", {}, {"ServiceId": "srv-1", "InstanceId": "c"})
    ROUTER.deregister(TARGETS)


def test_one_rejected_replica_does_not_hold_up_the_others(api):
    api.add_client_error("register_instance", "InvalidInput")
    api.add_client_error("register_instance", "DuplicateRequest")
    attributes = {"AWS_INSTANCE_IPV4": "127.0.0.3", "AWS_INSTANCE_PORT": "8000"}
    api.add_response(
        "register_instance", {}, {"ServiceId": "srv-1", "InstanceId": "c", "Attributes": attributes}
    )
    with pytest.raises(PortError, match=r"^registering a failed: InvalidInput: $"):
        ROUTER.register(TARGETS)
