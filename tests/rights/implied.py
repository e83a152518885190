"""What IAM is asked when a call is made. Tags and launch templates are looked up just before the call."""

from threading import Lock

import boto3

from tests.rights.policy import STARTING, Request, arn

_PREFIXES = {"elbv2": "elasticloadbalancing", "stepfunctions": "states"}
_ITEM_ACTIONS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "ConditionCheck": "ConditionCheckItem",
}
_ANY_RESOURCE = {
    "autoscaling:DescribeAutoScalingGroups",
    "autoscaling:DescribeScalingActivities",
    "autoscaling:DescribeWarmPool",
    "cloudwatch:GetMetricData",
    "cloudwatch:GetMetricStatistics",
    "ec2:DescribeAvailabilityZones",
    "ec2:DescribeCapacityReservations",
    "ec2:DescribeImages",
    "ec2:DescribeInstanceTypes",
    "ec2:DescribeInstances",
    "ec2:DescribeLaunchTemplateVersions",
    "ec2:DescribeSpotPriceHistory",
    "ec2:DescribeSubnets",
    "ecs:DescribeTaskDefinition",
    "ecs:ListTasks",
    "elasticloadbalancing:DescribeListeners",
    "elasticloadbalancing:DescribeLoadBalancers",
    "elasticloadbalancing:DescribeRules",
    "elasticloadbalancing:DescribeTags",
    "elasticloadbalancing:DescribeTargetGroupAttributes",
    "elasticloadbalancing:DescribeTargetGroups",
    "elasticloadbalancing:DescribeTargetHealth",
    "pricing:GetProducts",
}
# Only commands make these calls, and the operators' policies allow them on any resource.
_OF_OPERATORS = {
    *(
        f"autoscaling:{name}"
        for name in ("DescribePolicies", "DescribeScheduledActions", "CreateOrUpdateTags", "DeleteTags")
    ),
    *(f"ecs:{name}" for name in ("ListClusters", "ListServices", "TagResource", "UntagResource")),
    "cloudwatch:DescribeAlarms",
    "iam:SimulatePrincipalPolicy",
}
_ARN_PARAMETERS = {
    "resource-groups:ListGroupResources": "Group",
    "secretsmanager:DescribeSecret": "SecretId",
    "secretsmanager:GetSecretValue": "SecretId",
    "sns:Publish": "TopicArn",
    "ssm:GetParameter": "Name",
    "states:DescribeExecution": "executionArn",
    "states:StartExecution": "stateMachineArn",
}
_ON_INSTANCES = {
    *STARTING,
    *(f"ec2:{name}" for name in ("TerminateInstances", "StopInstances", "CreateTags", "DeleteTags")),
}
# AWS documents that RegisterTargets makes these calls with its caller's rights.
_FOR_REGISTERING = ("Instances", "InternetGateways", "Subnets", "Vpcs")
_session_lock = Lock()  # handlers run side by side, and a session makes clients for one thread at a time


def requests_of(client, operation, params):
    """Raises for a call that it does not know, so that a new call cannot pass unchecked."""
    service = client.meta.service_model.service_name
    action = f"{_PREFIXES.get(service, service)}:{operation}"
    if action in _ANY_RESOURCE:
        return [Request(action)]
    if action == "events:PutEvents":
        bus = arn("events", "event-bus/default")
        return [Request(action, bus, {"events:source": each["Source"]}) for each in params["Entries"]]
    if action == "sts:GetCallerIdentity":  # it needs no right
        return []
    if action in _OF_OPERATORS or service == "application-autoscaling":
        return [Request(action)]
    if action in _ARN_PARAMETERS:
        return [Request(action, params[_ARN_PARAMETERS[action]])]
    if found := list(_BY_SERVICE.get(service, lambda *_: ())(client, action, params)):
        return found
    raise NotImplementedError(f"add what {action} asks of IAM to tests/rights/implied.py")


def _dynamodb(_, action, params):
    if action == "dynamodb:TransactWriteItems":
        for write in params["TransactItems"]:
            ((kind, item),) = write.items()
            yield from _dynamodb(_, f"dynamodb:{_ITEM_ACTIONS[kind]}", item)
    elif action == "dynamodb:BatchWriteItem":
        for table, writes in params["RequestItems"].items():
            keys = [_partition(each) for write in writes for each in write.values()]
            yield Request(action, arn("dynamodb", f"table/{table}"), {"dynamodb:LeadingKeys": keys})
    else:
        table = arn("dynamodb", f"table/{params['TableName']}")
        written = {"dynamodb:Attributes": sorted(params["Item"])} if "Item" in params else {}
        yield Request(action, table, {"dynamodb:LeadingKeys": [_partition(params)]} | written)


def _partition(params):
    key = params.get("Key") or params.get("Item")
    return (key["pk"] if key else params["ExpressionAttributeValues"][":pk"])["S"]


def _ec2(client, action, params):
    if action == "ec2:RunInstances":
        yield from _run_instances(client, params)
    elif action in _ON_INSTANCES:
        names = params.get("InstanceIds") or params.get("Resources") or [params["InstanceId"]]
        keys = {"aws:TagKeys": [tag["Key"] for tag in params["Tags"]]} if "Tags" in params else {}
        for reservation in client.describe_instances(InstanceIds=names)["Reservations"]:
            for each in reservation["Instances"]:
                tags = _tags("Resource", each.get("Tags", ()))
                yield Request(action, arn("ec2", f"instance/{each['InstanceId']}"), tags | keys)
                yield from (Request(action, named) for named in _used_by(client, action, each, params))


def _used_by(client, action, instance, params):
    """What a start, or a change of an instance's reservation, is authorized against besides the instance."""
    target = (
        (instance | params).get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    )
    if action == "ec2:StartInstances":
        yield from filter(None, [target.get("CapacityReservationResourceGroupArn")])
        # moto keeps no licences on an instance, so they are read from its template.
        template = {tag["Key"]: tag["Value"] for tag in instance["Tags"]}["aws:ec2launchtemplate:id"]
        for version in client.describe_launch_template_versions(LaunchTemplateId=template)[
            "LaunchTemplateVersions"
        ]:
            licences = version["LaunchTemplateData"].get("LicenseSpecifications", ())
            yield from (each["LicenseConfigurationArn"] for each in licences)
    elif "CapacityReservationSpecification" in params and "CapacityReservationId" in target:
        yield arn("ec2", f"capacity-reservation/{target['CapacityReservationId']}")


def _run_instances(client, params):
    template = dict(params["LaunchTemplate"])
    wanted = {"Versions": [template.pop("Version")], **template}
    (version,) = client.describe_launch_template_versions(**wanted)["LaunchTemplateVersions"]
    data = version["LaunchTemplateData"]
    tags = {"instance": [], "volume": [], "network-interface": []}
    if (data | params).get("InstanceMarketOptions", {}).get("MarketType") == "spot":
        tags["spot-instances-request"] = []
        role = arn("iam", "role/aws-service-role/spot.amazonaws.com/AWSServiceRoleForEC2Spot", region="")
        yield Request("iam:CreateServiceLinkedRole", role, {"iam:AWSServiceName": "spot.amazonaws.com"})
    if data.get("SecondaryInterfaces"):
        tags["secondary-interface"] = []
    for each in (*data.get("TagSpecifications", ()), *params.get("TagSpecifications", ())):
        tags.setdefault(each["ResourceType"], []).extend(each["Tags"])
    for kind, given in tags.items():
        made, context = arn("ec2", f"{kind}/*"), _tags("Request", given)
        yield Request("ec2:RunInstances", made, context)
        if given:
            yield Request("ec2:CreateTags", made, context | {"ec2:CreateAction": "RunInstances"})
    for named in _named_by(data | params | {"LaunchTemplateId": version["LaunchTemplateId"]}):
        yield Request(
            "ec2:RunInstances", named, _known_of(client, named, version["LaunchTemplateId"], params)
        )
    if profile := data.get("IamInstanceProfile"):
        name = profile.get("Name") or profile["Arn"].rpartition("/")[2]
        for role in _client("iam").get_instance_profile(InstanceProfileName=name)["InstanceProfile"]["Roles"]:
            yield Request("iam:PassRole", role["Arn"], {"iam:PassedToService": "ec2.amazonaws.com"})


def _known_of(client, named, template, params):
    context = {"ec2:LaunchTemplate": arn("ec2", f"launch-template/{template}")}
    if ":image/" in named:
        context["ec2:IsLaunchTemplateResource"] = str("ImageId" not in params).lower()
    if ":subnet/" in named:
        (subnet,) = client.describe_subnets(SubnetIds=[named.rpartition("/")[2]])["Subnets"]
        context["ec2:Vpc"] = arn("ec2", f"vpc/{subnet['VpcId']}")
    return context


def _named_by(launch):
    interfaces = launch.get("NetworkInterfaces", ())
    groups = [
        *launch.get("SecurityGroupIds", ()),
        *(g for each in interfaces for g in each.get("Groups", ())),
    ]
    reservation = launch.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
    owned = {
        "launch-template": [launch["LaunchTemplateId"]],
        "subnet": [each.get("SubnetId") for each in (launch, *interfaces)],
        "secondary-subnet": [each["SecondarySubnetId"] for each in launch.get("SecondaryInterfaces", ())],
        "security-group": groups or ["default"],
        "key-pair": [launch.get("KeyName")],
        "placement-group": [launch.get("Placement", {}).get("GroupName")],
        "capacity-reservation": [reservation.get("CapacityReservationId")],
    }
    ownerless = {
        "image": [launch["ImageId"]],
        "snapshot": [each.get("Ebs", {}).get("SnapshotId") for each in launch.get("BlockDeviceMappings", ())],
    }
    yield from (arn("ec2", f"{kind}/{name}") for kind in owned for name in owned[kind] if name)
    yield from (arn("ec2", f"{k}/{name}", account="") for k in ownerless for name in ownerless[k] if name)
    yield from filter(None, [reservation.get("CapacityReservationResourceGroupArn")])
    yield from (each["LicenseConfigurationArn"] for each in launch.get("LicenseSpecifications", ()))


def _ecs(client, action, params):
    if action == "ecs:DescribeClusters":
        yield from (
            Request(action, arn("ecs", f"cluster/{c.rpartition('/')[2]}")) for c in params["clusters"]
        )
        return
    cluster = params["cluster"]
    in_cluster = {"ecs:cluster": arn("ecs", f"cluster/{cluster.rpartition('/')[2]}")}

    def within(kind, name):
        return name if name.startswith("arn:") else arn("ecs", f"{kind}/{cluster.rpartition('/')[2]}/{name}")

    if action == "ecs:RunTask":
        definition = client.describe_task_definition(taskDefinition=params["taskDefinition"])[
            "taskDefinition"
        ]
        tags = _tags("Request", params.get("tags", ()))
        yield Request(action, definition["taskDefinitionArn"], tags | in_cluster)
        if tags:
            yield Request("ecs:TagResource", within("task", "*"), tags | {"ecs:CreateAction": "RunTask"})
        for role in filter(None, map(definition.get, ("taskRoleArn", "executionRoleArn"))):
            yield Request("iam:PassRole", role, {"iam:PassedToService": "ecs-tasks.amazonaws.com"})
    elif action == "ecs:StopTask":
        (task,) = client.describe_tasks(cluster=cluster, tasks=[params["task"]], include=["TAGS"])["tasks"]
        yield Request(action, task["taskArn"], _tags("Resource", task.get("tags", ())))
    elif action == "ecs:UpdateTaskProtection":
        for task in client.describe_tasks(cluster=cluster, tasks=params["tasks"], include=["TAGS"])["tasks"]:
            yield Request(action, task["taskArn"], _tags("Resource", task.get("tags", ())) | in_cluster)
    elif action == "ecs:UpdateService":
        found = client.describe_services(cluster=cluster, services=[params["service"]], include=["TAGS"])
        (service,) = found["services"]
        yield Request(action, service["serviceArn"], _tags("Resource", service.get("tags", ())))
    else:
        kinds = {"tasks": "task", "services": "service", "containerInstances": "container-instance"}
        yield from (
            Request(action, within(kinds[key], name)) for key in kinds for name in params.get(key, ())
        )


def _autoscaling(client, action, params):
    if not (name := params.get("AutoScalingGroupName")):
        # A tick and a drain may both stop it. The group forgets it after the first, but its tag stays.
        (found,) = _client("ec2").describe_instances(InstanceIds=[params["InstanceId"]])["Reservations"]
        tags = {tag["Key"]: tag["Value"] for tag in found["Instances"][0]["Tags"]}
        name = tags["aws:autoscaling:groupName"]
    for group in client.describe_auto_scaling_groups(AutoScalingGroupNames=[name])["AutoScalingGroups"]:
        yield Request(action, group["AutoScalingGroupARN"], _tags("Resource", group["Tags"]))


def _elbv2(client, action, params):
    if action.endswith(":RegisterTargets"):
        yield from (Request(f"ec2:Describe{what}") for what in _FOR_REGISTERING)
    if named := params.get("RuleArn") or params.get("ListenerArn") or params.get("TargetGroupArn"):
        (found,) = client.describe_tags(ResourceArns=[named])["TagDescriptions"]
        yield Request(action, named, _tags("Resource", found["Tags"]))


def _sqs(_, action, params):
    name = params.get("QueueName") or params["QueueUrl"].rpartition("/")[2]
    yield Request(action.removesuffix("Batch"), arn("sqs", name))


def _lambda(_, action, params):
    if action in ("lambda:Invoke", "lambda:GetFunctionConfiguration"):
        yield Request(
            action.replace("Invoke", "InvokeFunction"), arn("lambda", f"function:{params['FunctionName']}")
        )


def _servicediscovery(client, action, params):
    service = arn("servicediscovery", f"service/{params.get('ServiceId') or params['Id']}")
    tags = client.list_tags_for_resource(ResourceARN=service).get("Tags", ())
    yield Request(action, service, _tags("Resource", tags))


def _cloudformation(_, action, params):
    yield Request(action, arn("cloudformation", f"stack/{params['StackName']}/0123"))


def _client(service):
    with _session_lock:
        return boto3.client(service)


def _tags(whose, tags):
    pairs = ({key.lower(): value for key, value in tag.items()} for tag in tags)
    return {f"aws:{whose}Tag/{tag['key']}": tag.get("value", "") for tag in pairs}


_BY_SERVICE = {
    "autoscaling": _autoscaling,
    "cloudformation": _cloudformation,
    "dynamodb": _dynamodb,
    "ec2": _ec2,
    "ecs": _ecs,
    "elbv2": _elbv2,
    "lambda": _lambda,
    "servicediscovery": _servicediscovery,
    "sqs": _sqs,
}
