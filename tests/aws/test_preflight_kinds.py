import pytest

from tests.contract.backends import spec
from tests.contract.rigs import fresh_name
from trimtab.aws.admin.preflight import resolve
from trimtab.aws.clients import Clients
from trimtab.local import workloads
from trimtab.local.aws import LocalAws
from trimtab.model.config.compute import Traffic
from trimtab.model.config.rejection import RejectedError


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


@pytest.fixture
def name():
    return fresh_name()


@pytest.fixture
def check(aws, name):
    def check(compute, **more):
        settings = {"compute": compute, "endpoint": {"port": aws.port}, "replicas": {"max": 9}} | more
        fleet = spec(name, **settings).fleet
        return resolve(fleet, Clients(aws.session), aws.vpc)

    return check


@pytest.fixture
def refused(check):
    def refused(compute, **more):
        with pytest.raises(RejectedError) as caught:
            check(compute, **more)
        return {place[-1]: text for place, text in caught.value.problems}

    return refused


def tasks(aws, definition, **more):
    return {
        "ecs_tasks": {"cluster": aws.cluster, "task_definition": definition, "subnets": aws.subnets} | more
    }


def service(aws, name):
    return {"ecs_service": {"cluster": aws.cluster, "service": name}}


def test_a_task_family_is_pinned_to_its_revision(aws, check):
    arn = workloads.task_definition(aws)
    resolved = check(tasks(aws, "model-server-awsvpc"))
    assert resolved.fleet.compute.ecs_tasks.task_definition == arn.rpartition("/")[2]
    assert sorted(resolved.zones.values()) == ["us-east-1a", "us-east-1b"]


def test_the_network_mode_must_suit_subnets_target_type_and_capacity(aws, refused):
    awsvpc = tasks(aws, workloads.task_definition(aws), subnets=[])
    problems = refused(awsvpc, traffic={"target_group": aws.target_group})
    assert "awsvpc" in problems["subnets"]
    assert problems["target_group"].endswith("of type ip")
    problems = refused(tasks(aws, workloads.task_definition(aws, "bridge")), endpoint={"port": 1})
    assert "Fargate needs" in problems["capacity_provider"]
    assert "does not publish port 1" in problems["port"]


def test_what_is_not_there_is_the_files_problem(aws, refused):
    assert refused(tasks(aws, "nope", cluster="nope")).keys() == {"cluster", "task_definition"}
    assert refused({"ecs_service": {"cluster": "nope", "service": "x"}}).keys() == {"cluster"}
    assert refused(service(aws, "nope")).keys() == {"service"}
    assert refused({"asg": {"name": "nope"}}, traffic={"cloud_map": "srv-0"}).keys() == {"name", "cloud_map"}


def test_a_services_own_target_group_is_filled_in_and_checked(aws, name, check, refused):
    arn = workloads.ecs_service(aws, name, 0, target_group=aws.ip_target_group)
    fleet = check(service(aws, arn)).fleet
    assert fleet.traffic == Traffic(target_group=aws.ip_target_group, registered_by="group")
    assert fleet.compute.ecs_service.service == name
    assert "no load balancer" in refused(service(aws, name), zero={"wake_on": ["alb_503"]})["wake_on"]
    assert "deregistration delay" in refused(service(aws, name), drain={"timeout": "20m"})["timeout"]
    assert "group's own" in refused(service(aws, name), traffic={"cloud_map": aws.cloud_map})["traffic"]
    assert "port" in refused(service(aws, name), endpoint={"port": 1})


def test_an_unattached_group_is_routed_by_us(aws, name, check, refused):
    asg = {"asg": {"name": workloads.auto_scaling_group(aws, name, 0)}}
    assert not check(asg, traffic={"target_group": aws.target_group}).fleet.traffic.group_routes
    problems = refused(asg, traffic={"registered_by": "group"}, zero={"wake_on": ["alb_503"]})
    assert problems.keys() == {"registered_by", "wake_on"}


def test_a_missing_tag_comes_with_its_command(aws, name, check):
    workloads.ecs_service(aws, name, 0, tagged=False)
    (warning,) = check(service(aws, name)).warnings
    assert f"`trimtab takeover {name}`" in warning
    assert not check(service(aws, name), mode="shadow").warnings


def test_a_groups_tag_rebalancing_and_bounds_are_warned_of(aws, name, check):
    workloads.auto_scaling_group(aws, name, 0, bounds=(0, 4), target_group=aws.target_group, tagged=False)
    resolved = check({"asg": {"name": name}})
    assert resolved.fleet.traffic.group_routes
    expected = ["trimtab takeover", "AZRebalance", "allows 0 to 4", "no load balancer"]
    assert all(words in text for words, text in zip(expected, resolved.warnings, strict=True))


@pytest.mark.parametrize(
    ("operation", "settings", "words"),
    [
        ("DescribeServices", {"schedulingStrategy": "DAEMON"}, "DAEMON"),
        ("DescribeServices", {"deploymentController": {"type": "CODE_DEPLOY"}}, "CODE_DEPLOY"),
        ("DescribeAutoScalingGroups", {"DesiredCapacityType": "vcpu"}, "weight"),
        (
            "DescribeAutoScalingGroups",
            {"MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": [{"WeightedCapacity": "4"}]}}},
            "weight",
        ),
    ],
)
def test_a_group_whose_count_is_not_its_members_is_refused(aws, name, operation, settings, words):
    def amend(parsed, **_):
        (parsed.get("services") or parsed["AutoScalingGroups"])[0].update(settings)

    clients = Clients(aws.session)
    if operation == "DescribeServices":
        client, compute = clients.ecs, service(aws, workloads.ecs_service(aws, name, 0))
    else:
        client, compute = clients.autoscaling, {"asg": {"name": workloads.auto_scaling_group(aws, name, 0)}}
    client.meta.events.register(f"after-call.*.{operation}", amend)
    with pytest.raises(RejectedError, match=words):
        resolve(spec(name, compute=compute).fleet, clients)


def test_a_pools_own_task_definition_is_pinned_and_its_fargate_size_is_checked(aws, check, refused):
    name = workloads.task_definition(aws).rpartition("/")[2]
    pool = {"task_definition": name.partition(":")[0], "cpu": 2, "memory": "8Gi"}
    assert check(tasks(aws, name), pools={"a": pool}).fleet.pools["a"].task_definition == name
    assert "3 vCPUs" in refused(tasks(aws, name), pools={"a": pool | {"cpu": 3}})["cpu"]
    assert "2 vCPUs and 1Gi" in refused(tasks(aws, name), pools={"a": pool | {"memory": "1Gi"}})["memory"]


def test_a_problem_that_pools_inherit_is_reported_once_where_it_is_written(aws, check):
    with pytest.raises(RejectedError) as caught:
        check(tasks(aws, "nope"), pools={"a": {"price": 1}, "b": {"price": 2}})
    assert [place for place, _ in caught.value.problems] == [("compute", "ecs_tasks", "task_definition")]


ON_DEMAND = {"signals": [{"demand": {}}]}


def test_a_demand_fleets_absent_resources_come_from_the_instance_type(aws, check):
    ec2 = {"ec2": {"launch_template": aws.launch_template, "subnets": aws.subnets}}
    pools = {"gpu": {"price": 1}, "head": {"instance_type": "m5.large", "price": 1, "resources": {"cpu": 0}}}
    filled = check(ec2, pools=pools, **ON_DEMAND).fleet.pools
    assert filled["gpu"].resources == {"CPU": 4, "GPU": 1, "memory": 16384}
    assert filled["head"].resources == {"CPU": 0, "memory": 8192}
    assert check(ec2, pools=pools).fleet.pools["gpu"].resources == {}


def test_a_demand_fleets_absent_resources_come_from_the_task_definition(aws, check):
    pools = {"a": {"price": 1}, "b": {"price": 1, "memory": "2Gi"}}
    offers = check(tasks(aws, workloads.task_definition(aws)), pools=pools, **ON_DEMAND).fleet.offers
    assert [offer.resources for offer in offers] == [{"CPU": 0.25, "memory": mib} for mib in (512, 2048)]


def test_a_resize_needs_a_fargate_baseline_and_room_to_grow(aws, check, refused):
    compute, resize = tasks(aws, workloads.task_definition(aws)), {"max_cpu": 3, "max_memory": "4Gi"}
    odd = {"resources": {"CPU": 3, "memory": "4Gi"}, "resize": resize}
    assert "3 vCPUs" in refused(compute, pools={"a": odd}, **ON_DEMAND)["resources"]
    tight = {"cpu": 2, "memory": "4Gi", "resize": resize}
    assert any(
        "never be resized" in each for each in check(compute, pools={"a": tight}, **ON_DEMAND).warnings
    )
