"""Each role allows every call that its function makes, and nothing that it does not need."""

import re
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import requests

from tests.rights.implied import requests_of
from tests.rights.policy import (
    ACCOUNT,
    PARAMETERS,
    Request,
    Statement,
    allows,
    arn,
    is_only_named,
    roles,
    unused,
)
from tests.rights.recording import recording
from tests.rights.tour import touring
from tests.stack.as_code import fleet_text, stack_of
from trimtab.aws.runtime.table_layout import SPEC, STATE, fleet_key
from trimtab.local import workloads
from trimtab.local.aws import STACK, LocalAws
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.facts import Woken
from trimtab.model.lifecycle import Phase
from trimtab.operate.apply import retire

# Rights that AWS uses on a function's behalf, so that no call of ours shows them.
LAMBDA_LOGS = {"logs:CreateLogStream", "logs:PutLogEvents"}
LAMBDA_POLLS = {"sqs:ReceiveMessage", "sqs:DeleteMessage", "sqs:GetQueueAttributes"}
LAMBDA_JOINS_THE_VPC = {
    *(f"ec2:{verb}NetworkInterface" for verb in ("Create", "Delete")),
    *(f"ec2:Describe{what}" for what in ("NetworkInterfaces", "Subnets")),
    *(f"ec2:{verb}PrivateIpAddresses" for verb in ("Assign", "Unassign")),
}
CLOUD_MAP_KEEPS_RECORDS = {
    *(f"route53:{name}" for name in ("GetHostedZone", "ListHostedZonesByName", "ChangeResourceRecordSets")),
    *(f"route53:{verb}HealthCheck" for verb in ("Get", "Create", "Update", "Delete")),
}
EC2_RESOLVES_AN_IMAGE = {"ssm:GetParameters"}
GROUPS_FIND_THEIR_MEMBERS = {
    "cloudformation:DescribeStacks",
    "cloudformation:ListStackResources",
    "tag:GetResources",
}
SERVICES_USE_KEYS = {
    *(f"kms:{name}" for name in ("Decrypt", "DescribeKey", "CreateGrant", "GenerateDataKeyWithoutPlaintext")),
    *(f"kms:ReEncrypt{way}" for way in ("From", "To")),
}
USED_BY_AWS = {
    "dispatch": LAMBDA_LOGS,
    "tick": LAMBDA_LOGS
    | LAMBDA_POLLS
    | CLOUD_MAP_KEEPS_RECORDS
    | EC2_RESOLVES_AN_IMAGE
    | SERVICES_USE_KEYS
    | GROUPS_FIND_THEIR_MEMBERS,
    "probe": LAMBDA_LOGS | LAMBDA_JOINS_THE_VPC,
    "drain": LAMBDA_LOGS | CLOUD_MAP_KEEPS_RECORDS | {"kms:Decrypt"},
    # Its own call of DescribeStacks uses another statement than the one that Resource Groups needs.
    "fleet": LAMBDA_LOGS | GROUPS_FIND_THEIR_MEMBERS,
    "agent": CLOUD_MAP_KEEPS_RECORDS,
}
READS = re.compile(r"[\w-]+:(Describe|Get|List|Query)\w*")
OWN_PLUMBING = re.compile(r"dynamodb:\w+|sqs:SendMessage|sns:Publish|events:PutEvents|lambda:InvokeFunction")
CHANGES_WHAT_EXISTS = re.compile(
    r"(autoscaling|ec2|ecs|elasticloadbalancing|servicediscovery):(?!Describe|Get|List|Run|CreateTags|TagResource)\w+"
)
WHOSE = f"aws:ResourceTag/{STACK_TAG}"


@pytest.fixture(scope="module")
def toured():
    with recording() as made, touring() as tour:
        tour.checks_new_fleets = True
        for visit in (
            instances,
            reserved_and_warm,
            adopted,
            weighted_pools,
            tasks,
            service,
            group,
            signals,
            as_code,
            alerts,
        ):
            visit(tour)
        tour.invoke("Dispatch", {})
        templates = tour.aws.client("ec2").describe_launch_templates()["LaunchTemplates"]
        recommended = {
            "StrictRights": "true",
            "VpcId": tour.aws.vpc,
            "LaunchTemplateArns": tuple(
                arn("ec2", f"launch-template/{t['LaunchTemplateId']}") for t in templates
            ),
            "ClusterArns": (arn("ecs", f"cluster/{tour.aws.cluster}"),),
        }
        spec = tour.aws.client("dynamodb").get_item(TableName=tour.aws.table, Key=fleet_key("signals", SPEC))
    return SimpleNamespace(made=made, in_shadow=tour.in_shadow, recommended=recommended, spec=spec["Item"])


@pytest.fixture
def made(toured):
    return toured.made


def test_every_call_is_allowed(made):
    assert made.problems() == []


@pytest.mark.parametrize("function", roles())
def test_every_right_is_used(made, function):
    assert set(unused(roles()[function], made.requests[function])) == USED_BY_AWS[function]


def changes_what_exists(request):
    tags_later = request.action == "ec2:CreateTags" and "ec2:CreateAction" not in request.context
    return tags_later or (CHANGES_WHAT_EXISTS.fullmatch(request.action) and not is_only_named(request))


def tagged_for(stack, request):
    return request._replace(context={**request.context, WHOSE: stack})


def denied(given, made):
    return [each for name, asked in made.items() for each in asked if not allows(given[name], each)]


def test_no_change_is_allowed_once_its_resource_carries_another_stacks_tag(made):
    for role in ("tick", "drain", "fleet", "agent"):
        changes = [each for each in made.requests[role] if changes_what_exists(each)]
        assert changes
        assert [each for each in changes if allows(roles()[role], tagged_for("staging", each))] == []


def test_the_recommended_parameters_allow_every_call_once_the_user_has_added_the_stacks_tag(toured):
    tagged = {
        role: [tagged_for(STACK, each) for each in asked] for role, asked in toured.made.requests.items()
    }
    assert denied(roles(**toured.recommended), tagged) == []


def test_the_recommended_parameters_deny_only_changes_to_what_lacks_the_stacks_tag(toured):
    """The tour's routers and groups have no such tag, as in a set-up made for the first release."""
    untagged = [
        each
        for asked in toured.made.requests.values()
        for each in asked
        if changes_what_exists(each) and WHOSE not in each.context
    ]
    # A service's tasks need not carry its tags, so their protection is limited by cluster.
    expected = [each for each in untagged if each.action != "ecs:UpdateTaskProtection"]
    assert expected
    assert denied(roles(**toured.recommended), toured.made.requests) == expected


@pytest.mark.parametrize(
    ("elsewhere", "actions"),
    [
        ({"VpcId": "vpc-0another"}, {"ec2:RunInstances"}),
        ({"LaunchTemplateArns": (arn("ec2", "launch-template/lt-0another"),)}, {"ec2:RunInstances"}),
        ({"ClusterArns": (arn("ecs", "cluster/another"),)}, {"ecs:RunTask", "ecs:UpdateTaskProtection"}),
    ],
)
def test_a_stack_that_names_another_vpc_template_or_cluster_is_denied_these(toured, elsewhere, actions):
    tagged = {"tick": [tagged_for(STACK, each) for each in toured.made.requests["tick"]]}
    assert {each.action for each in denied(roles(**toured.recommended | elsewhere), tagged)} == actions


@pytest.mark.parametrize("kind", ["capacity-reservation/", "group/"])
def test_a_launch_may_use_a_reservation_or_a_group_even_of_another_account(made, kind):
    (used, *_) = (
        each for each in made.requests["tick"] if each.action == "ec2:RunInstances" and kind in each.resource
    )
    shared = used._replace(resource=used.resource.replace(ACCOUNT, "210987654321"))
    assert allows(roles()["tick"], used)
    assert allows(roles()["tick"], shared)


def test_the_drain_may_not_put_the_item_that_apply_stores(toured):
    written = {"dynamodb:LeadingKeys": [toured.spec["pk"]["S"]], "dynamodb:Attributes": list(toured.spec)}
    put = Request("dynamodb:PutItem", arn("dynamodb", f"table/{STACK}-Table"), written)
    assert allows(roles()["tick"], put)
    assert not allows(roles()["drain"], put)


def test_a_repeated_stop_is_checked_though_the_group_has_forgotten_the_instance():
    with LocalAws() as aws:
        workloads.auto_scaling_group(aws)
        client, stop = aws.client("autoscaling"), {"InstanceId": aws.instances()[0].id}
        first = requests_of(client, "TerminateInstanceInAutoScalingGroup", stop)
        client.terminate_instance_in_auto_scaling_group(**stop, ShouldDecrementDesiredCapacity=True)
        assert not aws.instances()
        assert requests_of(client, "TerminateInstanceInAutoScalingGroup", stop) == first


def test_read_only_allows_every_call_of_a_shadow_tick(toured):
    in_shadow = toured.in_shadow
    services = {request.action.partition(":")[0] for request in in_shadow.requests["tick"]}
    assert services >= {"ec2", "ecs", "autoscaling", "elasticloadbalancing", "servicediscovery", "cloudwatch"}
    assert in_shadow.problems(roles(read_only=True)) == []


@pytest.mark.parametrize("function", ["tick", "drain"])
def test_read_only_denies_every_changing_call(made, function):
    changing = [
        request
        for request in made.requests[function]
        if not READS.fullmatch(request.action) and not OWN_PLUMBING.fullmatch(request.action)
    ]
    assert {"ec2:TerminateInstances", "ecs:StopTask"} <= {request.action for request in changing}
    assert [each for each in changing if allows(roles(read_only=True)[function], each)] == []


@pytest.mark.parametrize("function", ["dispatch", "tick", "drain", "fleet", "agent"])
def test_the_check_fails_when_any_right_is_removed(made, function):
    for action in {request.action for request in made.requests[function]}:
        less = [s._replace(actions=[each for each in s.actions if each != action]) for s in roles()[function]]
        problems = made.problems(roles() | {function: less})
        assert problems
        assert all(each.startswith(f"{function} may not {action} on ") for each in problems)


@pytest.mark.parametrize(
    ("action", "resources", "spare"),
    [
        ("ec2:RebootInstances", ["*"], "ec2:RebootInstances"),
        ("ec2:RunInstances", ["arn:*:subnet/*", "arn:*:dedicated-host/*"], "arn:*:dedicated-host/*"),
    ],
)
def test_the_check_fails_when_a_spare_right_is_added(made, action, resources, spare):
    more = [*roles()["tick"], Statement("Allow", [action], resources, {})]
    assert set(unused(more, made.requests["tick"])) == USED_BY_AWS["tick"] | {spare}


def test_a_handler_that_stops_an_untagged_instance_or_makes_an_unknown_call_is_caught():
    with recording() as made, LocalAws() as aws:
        ec2 = aws.client("ec2")
        (foreign,) = ec2.run_instances(ImageId=aws.image, MinCount=1, MaxCount=1)["Instances"]

        def careless(*_):
            ec2.describe_vpcs()
            ec2.terminate_instances(InstanceIds=[foreign["InstanceId"]])

        aws.functions.add("DrainFunction", careless)
        aws.functions.invoke("DrainFunction", {})
    unknown, denied = made.problems()
    assert unknown.startswith("drain called DescribeVpcs, which was not checked")
    assert denied.startswith("drain may not ec2:TerminateInstances")


def instances(tour):
    aws = tour.aws
    compute = {"ec2": {"launch_template": full_launch_template(aws), "subnets": list(aws.subnets)}}
    settings = {"compute": compute, "traffic": {"target_group": aws.target_group}}
    tour.grow("plain", 2, **settings)
    tour.run_agent("plain")
    tour.start_drain("plain", 1, **settings)
    tour.kill_drains()
    tour.tick_until("plain", lambda: tour.replicas("plain", Phase.DRAINING)[0].drain.attempt, every_s=10)
    tour.run_drain("plain", tour.replicas("plain", Phase.DRAINING)[0])
    aws.client("dynamodb").delete_item(TableName=aws.table, Key=fleet_key("plain", STATE))
    tour.tick_until("plain", lambda: tour.replicas("plain", Phase.SERVING))
    warn(tour, "plain")
    tour.delete_while_drains_die("plain")


def reserved_and_warm(tour):
    """An instance is parked and started twice: through its group, and then by its reservation's ID."""
    aws, name = tour.aws, "warm"
    member = aws.reservations.add(3)
    settings = {
        "compute": {"ec2": {"launch_template": "full", "subnets": list(aws.subnets)}},
        "warm_pool": {"max": 1},
    }
    in_group = settings | {
        "pools": {"paid": {"price": 1, "reservation_group": aws.reservations.group("paid", member)}}
    }
    by_id = settings | {"pools": {"paid": {"price": 1, "reservations": [member.id]}}}
    tour.grow(name, 2, **in_group)
    for size, later in ((2, in_group), (3, by_id)):
        tour.run_drain(name, tour.start_drain(name, 1, **in_group))
        tour.tick_until(
            name, lambda: any(each.ready for each in tour.ports.store.load(name).state.parked), every_s=160
        )
        tour.grow(name, size, **later)
    # With its drain dead, a tick parks the instance itself.
    tour.start_drain(name, 2, **by_id)
    tour.tick_until(name, lambda: tour.kill_drains() or aws.instances(("stopping", "stopped")), every_s=250)


def adopted(tour):
    """An instance that was tagged by hand, in a subnet that the fleet does not name, so its VPC must be checked."""
    aws = tour.aws
    tags = [{"ResourceType": "instance", "Tags": [{"Key": FLEET_TAG, "Value": "adopted"}]}]
    aws.client("ec2").run_instances(
        ImageId=aws.image, SubnetId=aws.subnets[1], MinCount=1, MaxCount=1, TagSpecifications=tags
    )
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": [aws.subnets[0]]}}
    tour.apply("adopted", 1, compute=compute)
    tour.tick_until("adopted", lambda: tour.replicas("adopted", Phase.SERVING))
    retire(tour.ports.store, "adopted", tour.now)
    tour.tick_until("adopted", lambda: tour.replicas("adopted", Phase.DRAINING))
    tour.run_drain("adopted", tour.replicas("adopted", Phase.DRAINING)[0])


def weighted_pools(tour):
    aws, elb = tour.aws, tour.aws.client("elbv2")
    listener, groups = aws.weighted_listener("steady", "cheap")
    (described,) = elb.describe_listeners(ListenerArns=[listener])["Listeners"]
    (rule,) = elb.create_rule(
        ListenerArn=listener,
        Priority=1,
        Conditions=[{"Field": "path-pattern", "Values": ["/v1/*"]}],
        Actions=described["DefaultActions"],
    )["Rules"]
    pools = {
        "steady": {"price": 1, "target_group": groups["steady"]},
        "cheap": {"price": 0.4, "market": "spot", "target_group": groups["cheap"]},
    }
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets)}}
    for name, router in (("listener", listener), ("rule", rule["RuleArn"])):
        elb.add_tags(ResourceArns=[router], Tags=[{"Key": FLEET_TAG, "Value": name}])
        tour.grow(name, 1, compute=compute, pools=pools, traffic={"listener_rule": router})


def tasks(tour):
    aws, cloud_map = tour.aws, tour.aws.client("servicediscovery")
    definition = aws.client("ecs").register_task_definition(
        family="with-roles",
        networkMode="awsvpc",
        requiresCompatibilities=["FARGATE"],
        containerDefinitions=[{"name": "server", "image": "stand-in", "memory": 512}],
        cpu="256",
        memory="512",
        taskRoleArn=arn("iam", "role/replica-task", region=""),
        executionRoleArn=arn("iam", "role/replica-execution", region=""),
    )["taskDefinition"]["taskDefinitionArn"]
    namespace = cloud_map.get_service(Id=aws.cloud_map)["Service"]["NamespaceId"]
    checked = cloud_map.create_service(
        Name="checked", NamespaceId=namespace, HealthCheckCustomConfig={"FailureThreshold": 1}
    )["Service"]["Id"]
    own = {"cluster": aws.cluster, "task_definition": definition, "subnets": list(aws.subnets)}
    settings = {"compute": {"ecs_tasks": own}, "traffic": {"cloud_map": checked}}
    tour.grow("tasks", 2, **settings)
    tour.run_agent("tasks", aws.cluster)
    tour.life("tasks", **settings)


def service(tour):
    workloads.ecs_service(tour.aws, "service", 0, network_mode="bridge")
    tour.life("service", compute={"ecs_service": {"cluster": tour.aws.cluster, "service": "service"}})


def group(tour):
    compute = {"asg": {"name": workloads.auto_scaling_group(tour.aws, "group", 0)}}
    # While its launches are refused, a tick asks the group why.
    tour.apply("group", 2, compute=compute)
    with patch.object(tour.aws.launches, "refusal", "InsufficientInstanceCapacity"):
        for _ in range(2):
            tour.tick_until("group", lambda: True)
    tour.grow("group", 2, compute=compute)
    # A drain that is called off, which takes its instance back out of standby.
    tour.apply("group", 1, compute=compute, replicas={"min": 1, "max": 2}, scale_down={"window": "20s"})
    tour.tick_until("group", tour.aws.groups.standby)
    tour.apply("group", 2, compute=compute)
    tour.tick_until("group", lambda: not tour.aws.groups.standby())
    # Ticks and drains read a group's warm pool if it has one.
    tour.aws.client("autoscaling").put_warm_pool(AutoScalingGroupName="group", MaxGroupPreparedCapacity=0)
    tour.life("group", compute=compute)


def signals(tour):
    aws = tour.aws
    secret = aws.client("secretsmanager").create_secret(Name="prometheus-token", SecretString="token")["ARN"]
    aws.client("ssm").put_parameter(Name="prometheus", Value="user:password", Type="SecureString")
    aws.client("sqs").create_queue(QueueName="jobs")
    servers = (
        {"url": aws.endpoint, "bearer": secret},
        {"url": aws.endpoint, "basic": PARAMETERS["CredentialArns"][1]},
        {"url": "https://aps-workspaces.us-east-1.amazonaws.com/workspaces/ws-1"},
    )
    sources = [
        *({"promql": f"sum(jobs{n})", "prometheus": server} for n, server in enumerate(servers)),
        {"cloudwatch": {"sqs_backlog": "jobs"}},
        {"cloudwatch": {"namespace": "App", "metric": "Sessions"}},
    ]
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets)}}
    with patch.object(requests.adapters.HTTPAdapter, "send", side_effect=requests.ConnectionError):
        tour.watch("signals", 1, compute=compute, signals=[each | {"target": 5} for each in sources])
    key = aws.client("secretsmanager").create_secret(Name="engine", SecretString="key")["ARN"]
    headers = {"X-Team": PARAMETERS["CredentialArns"][1], "X-Token": secret}
    keyed = {"port": aws.port, "bearer": key, "headers": headers}
    tour.grow("keyed", 2, compute=compute, endpoint=keyed)
    draining = tour.start_drain("keyed", 1, compute=compute, endpoint=keyed)
    tour.run_drain("keyed", draining)


def as_code(tour):
    """A stack's fleet has a model-aware router and a Spot price to look up, and is deleted in both ways."""
    aws = tour.aws
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets)}}
    with stack_of(tour) as stack:
        router = {"vllm_router": {"urls": [aws.endpoint]}}
        routed = fleet_text(tour, "routed", traffic=router, pools={"spot": {"market": "spot"}})
        assert stack.create(routed, "Routed").ok
        stack.hurry_on(stack.request("Delete", routed, "Routed"))
        warm = fleet_text(
            tour, "kept", compute=compute, replicas={"min": 1, "max": 2}, warm_pool={"min": 1, "max": 1}
        )
        assert stack.create(warm).ok
        tour.tick_until("kept", lambda: tour.kill_drains() or tour.ports.store.load("kept").state.parked, 250)
        tour.ports.store.add_fact("kept", Woken(tour.now, "left over"))
        assert stack.delete(warm, OnDelete="keep-running").ok
        workloads.container_instance(aws)
        aws.client("ecs").put_cluster_capacity_providers(
            cluster=aws.cluster, capacityProviders=["FARGATE", "hosts"], defaultCapacityProviderStrategy=[]
        )
        tasks = {"cluster": aws.cluster, "task_definition": workloads.task_definition(aws, "bridge")}
        left = fleet_text(tour, "left", compute={"ecs_tasks": tasks | {"capacity_provider": "hosts"}})
        for _ in range(2):  # the second create finds the task of the first
            assert stack.create(left, "Left").ok
            tour.tick_until("left", lambda: tour.replicas("left", Phase.SERVING))
            assert stack.delete(left, "Left", OnDelete="keep-running").ok


def alerts(tour):
    """The fleet's own topic does not exist, so its alert also goes to the stack's."""
    aws = tour.aws
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets)}}
    tour.apply("alerts", 1, compute=compute, alert_topic=arn("sns", "team-chat"))
    with patch.object(aws.launches, "refusal", "InsufficientInstanceCapacity"):
        tour.tick_until("alerts", lambda: "short" in tour.ports.store.load("alerts").troubles, every_s=60)


def warn(tour, name):
    replica = tour.replicas(name, Phase.SERVING)[0]
    event = {"detail-type": "EC2 Spot Instance Interruption Warning", "detail": {"instance-id": replica.id}}
    assert tour.invoke("Tick", event)["fleet"] == name


def full_launch_template(aws):
    """It names one of every kind of resource that a launch is authorized against."""
    ec2, iam = aws.client("ec2"), aws.client("iam")
    iam.create_role(RoleName="replica-instance", AssumeRolePolicyDocument="{}")
    iam.create_instance_profile(InstanceProfileName="replica")
    iam.add_role_to_instance_profile(InstanceProfileName="replica", RoleName="replica-instance")
    volume = ec2.create_volume(AvailabilityZone="us-east-1a", Size=8)["VolumeId"]
    snapshot = ec2.create_snapshot(VolumeId=volume)["SnapshotId"]
    data = {
        "ImageId": aws.image,
        "InstanceType": "g5.xlarge",
        "KeyName": ec2.create_key_pair(KeyName="replica", KeyType="ed25519")["KeyName"],
        "IamInstanceProfile": {"Name": "replica"},
        "Placement": {"GroupName": "close"},
        "SecondaryInterfaces": [{"SecondarySubnetId": "ss-0abc", "DeviceIndex": 1}],
        "BlockDeviceMappings": [{"DeviceName": "/dev/sdf", "Ebs": {"SnapshotId": snapshot, "VolumeSize": 8}}],
        "CapacityReservationSpecification": {
            "CapacityReservationTarget": {
                "CapacityReservationResourceGroupArn": arn("resource-groups", "group/gpus")
            }
        },
        "LicenseSpecifications": [
            {"LicenseConfigurationArn": arn("license-manager", "license-configuration:lic-0abc")}
        ],
        "TagSpecifications": [{"ResourceType": "volume", "Tags": [{"Key": "team", "Value": "ml"}]}],
    }
    made = ec2.create_launch_template(LaunchTemplateName="full", LaunchTemplateData=data)
    return made["LaunchTemplate"]["LaunchTemplateId"]
