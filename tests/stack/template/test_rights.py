"""What no role or policy may do, whatever the code calls. tests/rights checks the calls that it does make."""

import json
import re
from itertools import product

from tests.rights.policy import (
    ACCOUNT,
    PARAMETERS,
    STARTING,
    Request,
    allows,
    arn,
    deployed,
    role_of,
    statements_of,
)
from tests.stack.template.mutations import add_statement, amend, broken_by, drop, grant, properties, put
from trimtab.local.aws import STACK
from trimtab.local.isolation import REGION
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG, WARM_TAG

HOLDERS = ("AWS::IAM::Role", "AWS::IAM::ManagedPolicy", "AWS::Serverless::StateMachine")
READING = re.compile(r"[\w-]+:(Describe|Get|List|Query)\w*|kms:Decrypt")
OWN_PLUMBING = re.compile(r"(logs|dynamodb|sqs):\w+|lambda:InvokeFunction|sns:Publish|events:PutEvents")
ROUTING = re.compile(r"(elasticloadbalancing|servicediscovery):(Register|Deregister)\w+|route53:\w+")
JOINING_THE_VPC = re.compile(r"ec2:((Create|Delete)NetworkInterface|(Assign|Unassign)PrivateIpAddresses)")

# In a request's context, an empty list stands for a key that the request lacks.
ABSENT = []
INSTANCE = arn("ec2", "instance/i-0abc")
FROM_CODE = {"lambda:SourceFunctionArn": arn("lambda", "function:any")}
RECOMMENDED = {
    "StrictRights": "true",
    "VpcId": "vpc-0ours",
    "LaunchTemplateArns": [arn("ec2", "launch-template/lt-0ours")],
    "ClusterArns": [arn("ecs", "cluster/ours")],
}
AFTER_LAUNCH = {"ec2:CreateAction": ABSENT, "ecs:CreateAction": ABSENT}
ONLY_WARM = {"StringEquals": {"aws:TagKeys": WARM_TAG}}
FLEET_TAGGED = {"Null": {f"aws:ResourceTag/{FLEET_TAG}": "false"}}
STACK_TAGGED = {"StringEquals": {f"aws:ResourceTag/{STACK_TAG}": STACK}}


def tags(whose, fleet=ABSENT, stack=ABSENT):
    return {f"aws:{whose}Tag/{FLEET_TAG}": fleet, f"aws:{whose}Tag/{STACK_TAG}": stack}


def not_ours(whose):
    return [tags(whose), tags(whose, stack=STACK), tags(whose, fleet="chat", stack="another")]


def holders(template, read_only=("false", "true")):
    """Each holder of rights with its statements, under every choice of the optional parameters that grant rights."""
    names, found = [name for kind in HOLDERS for name in template.resources(kind)], []
    lists = product(*([value, [""]] for value in PARAMETERS.values()))
    choices = [*(dict(zip(PARAMETERS, each, strict=True)) for each in lists), PARAMETERS | RECOMMENDED]
    for mode, choice in product(read_only, choices):
        stack = deployed(template, choice | {"ReadOnly": mode})
        found += [each for name in names if (each := (name, statements_of(stack, name))) not in found]
    return found


def could(statements, action, context=(), resource=None):
    """Whether any such request is allowed. What the question leaves open is taken in the caller's favour."""
    context, judged = dict(context), []
    if action in (
        *STARTING,
        "ec2:DeleteTags",
    ):  # such a call does nothing unless it is allowed on its instance
        resource = resource or INSTANCE
    for each in (each for each in statements if each.names(action)):
        known = {op: {k: v for k, v in keys.items() if k in context} for op, keys in each.condition.items()}
        if each.effect == "Allow":
            judged.append(each._replace(condition=known, resources=each.resources if resource else ["*"]))
        elif known == each.condition:
            judged.append(each)
    return allows(judged, Request(action, resource or "*", context))


def rights(statements, context=()):
    named = {action for each in statements if each.effect == "Allow" for action in each.actions}
    return {action for action in named if could(statements, action, context)}


def who_could(template, action, context=(), resource=None):
    return {name for name, statements in holders(template) if could(statements, action, context, resource)}


def of_role(template, name, **parameters):
    return statements_of(deployed(template, PARAMETERS | parameters), name)


def changes_to_what_exists(statements, context):
    launching = r"ec2:(RunInstances|CreateTags)|ecs:(RunTask|TagResource)"  # these have rules of their own
    changes = apart_from(rights(statements, context | FROM_CODE), READING, launching)
    return {
        each
        for each in changes
        if re.match("ec2|ecs|autoscaling|elasticloadbalancing|servicediscovery", each)
    }


def apart_from(actions, *patterns):
    return {action for action in actions if not any(re.fullmatch(each, action) for each in patterns)}


def granted(template):
    """Each holder, action and resource of every statement that allows something."""
    return {
        (name, action, resource)
        for name, statements in holders(template)
        for each in statements
        if each.effect == "Allow"
        for action, resource in product(each.actions, each.resources)
    }


@broken_by(
    a_policy_from_aws=put("TickRole.ManagedPolicyArns", ["arn:aws:iam::aws:policy/PowerUserAccess"]),
    a_policy_for_an_outside_role=put("AgentPolicy.Roles", ["admin"]),
    a_policy_for_a_user=put("AgentPolicy.Users", ["admin"]),
    a_separate_policy=put("/Resources.Extra", {"Type": "AWS::IAM::RolePolicy"}),
    a_role_that_sam_writes=drop("DrainFunction.Role"),
    a_connector=put("/Resources.Extra", {"Type": "AWS::Serverless::Connector"}),
)
def test_every_right_is_written_where_these_rules_look(template):
    kinds = {each["Type"] for each in template.document["Resources"].values()}
    assert {kind for kind in kinds if "::IAM::" in kind or kind.endswith("::Connector")} <= set(HOLDERS)
    managed = properties(template, "AWS::IAM::ManagedPolicy")
    for name, policy in managed.items():
        assert not policy.keys() & {"Users", "Groups"}, name
        own_roles = [{"Ref": role} for role in template.resources("AWS::IAM::Role")]
        assert all(each in own_roles for each in policy.get("Roles", ())), name
    for name, role in properties(template, "AWS::IAM::Role").items():
        assert all(each in [{"Ref": own} for own in managed] for each in role.get("ManagedPolicyArns", ())), (
            name
        )
    for name, function in properties(template, "AWS::Serverless::Function").items():
        assert "Role" in function, name


@broken_by(
    no_condition=amend("ec2:TerminateInstances", Condition={}),
    any_stacks=amend("ecs:StopTask", Condition=FLEET_TAGGED),
    another_verb=grant("DrainRole", "ec2:StopInstances"),
    a_pattern=grant("DispatchRole", "ec2:Terminate*"),
    one_instance=grant("AgentPolicy", "ec2:TerminateInstances", arn("ec2", "instance/i-0123")),
    another_condition=grant(
        "DrainStateMachine", "ecs:StopTask", Condition={"Bool": {"aws:SecureTransport": "true"}}
    ),
    only_without_keys=add_statement(
        "TickRole",
        {
            "Fn::If": [
                "UsesKeys",
                {"Ref": "AWS::NoValue"},
                {"Effect": "Allow", "Action": "ecs:StopTask", "Resource": "*"},
            ]
        },
    ),
)
def test_no_role_may_stop_an_instance_or_task_that_is_untagged_or_another_stacks(template):
    stops = [f"ec2:{verb}Instances" for verb in ("Terminate", "Stop", "Reboot")]
    stops += ["ecs:StopTask", "autoscaling:TerminateInstanceInAutoScalingGroup"]
    for (name, statements), action, context in product(holders(template), stops, not_ours("Resource")):
        assert not could(statements, action, context), (name, action, context)


@broken_by(
    any_group=amend("autoscaling:SetDesiredCapacity", Condition={}),
    any_stacks_service=amend("ecs:UpdateService", Condition=FLEET_TAGGED),
    any_listener=amend("elasticloadbalancing:ModifyListener", Condition={}),
    a_new_right=grant("DrainRole", "autoscaling:DeleteAutoScalingGroup"),
)
def test_no_role_may_change_a_group_service_or_listener_that_is_untagged_or_another_stacks(template):
    # Target groups need no tag, and tasks need not carry their service's.
    needing_no_tag = (ROUTING, "ecs:UpdateTaskProtection")
    for (name, statements), context in product(holders(template), not_ours("Resource")):
        assert not apart_from(changes_to_what_exists(statements, context), *needing_no_tag), name


@broken_by(
    any_target_group=amend("elasticloadbalancing:DeregisterTargets", Condition={}),
    any_cloud_map_service=grant("TickRole", "servicediscovery:RegisterInstance"),
    any_task=amend("ecs:UpdateTaskProtection", Condition={}),
    the_agent=grant("AgentPolicy", "elasticloadbalancing:DeregisterTargets"),
)
def test_no_role_may_change_anything_that_carries_another_stacks_tag(template):
    for (name, statements), fleet in product(holders(template), ("chat", ABSENT)):
        assert not changes_to_what_exists(statements, tags("Resource", fleet, "another")), name


@broken_by(
    strict_by_default=put("/Parameters.StrictRights.Default", "true"),
    hand_tagged_instances=amend("ec2:TerminateInstances", Condition=STACK_TAGGED),
    untagged_target_groups=amend("elasticloadbalancing:RegisterTargets", Condition=FLEET_TAGGED),
)
def test_by_default_nothing_needs_a_tag_that_the_first_release_did_not_ask_for(template):
    default = template.document["Parameters"]["StrictRights"]["Default"]
    for name in ("TickRole", "DrainRole", "AgentPolicy"):
        role = of_role(template, name, StrictRights=default, VpcId="vpc-0ours")
        every = changes_to_what_exists(role, tags("Resource", "chat", STACK))
        assert every == changes_to_what_exists(role, tags("Resource", "chat")), name
        routing = {each for each in every if ROUTING.fullmatch(each)}
        assert routing <= changes_to_what_exists(role, tags("Resource")), name


@broken_by(
    never_strict=put("/Conditions.IsStrict", {"Fn::Equals": ["", "never"]}),
    a_right_that_the_denial_omits=grant("DrainPolicy", "ec2:RebootInstances", Condition=FLEET_TAGGED),
    the_agent=grant("AgentPolicy", "servicediscovery:DeregisterInstance"),
)
def test_strict_rights_reach_what_names_this_stack_and_nothing_else(template):
    for name in ("TickRole", "DrainRole", "AgentPolicy"):
        usual, strict = of_role(template, name), of_role(template, name, **RECOMMENDED)
        ours = tags("Resource", "chat", STACK)
        assert changes_to_what_exists(strict, ours) == changes_to_what_exists(usual, ours), name
        assert changes_to_what_exists(strict, tags("Resource", "chat")) <= {"ecs:UpdateTaskProtection"}, name


@broken_by(
    any_vpc=put("/Conditions.IsStrict", {"Fn::Equals": ["", "never"]}),
    any_image=put("/Conditions.LimitsImages", {"Fn::Equals": ["", "never"]}),
    any_template=put("/Conditions.NamesLaunchTemplates", {"Fn::Equals": ["", "never"]}),
    any_cluster=put("/Conditions.NamesClusters", {"Fn::Equals": ["", "never"]}),
    nothing_at_all=add_statement("TickRole", {"Effect": "Deny", "Action": "ecs:RunTask", "Resource": "*"}),
)
def test_the_recommended_parameters_confine_launches_to_the_vpc_templates_and_clusters_named(template):
    role = of_role(template, "TickRole", **RECOMMENDED)
    proper = tags("Request", "chat", STACK) | {
        "ec2:Vpc": arn("ec2", "vpc/vpc-0ours", account="999999999999"),  # it is shared from another account
        "ec2:LaunchTemplate": RECOMMENDED["LaunchTemplateArns"],
        "ec2:IsLaunchTemplateResource": "true",
        "ecs:cluster": RECOMMENDED["ClusterArns"],
    }
    image = arn("ec2", "image/ami-0abc", account="")
    for action, resource, key, other in (
        ("ec2:RunInstances", arn("ec2", "subnet/subnet-0abc"), "ec2:Vpc", arn("ec2", "vpc/vpc-0theirs")),
        ("ec2:RunInstances", image, "ec2:IsLaunchTemplateResource", "false"),
        ("ec2:RunInstances", image, "ec2:LaunchTemplate", arn("ec2", "launch-template/lt-0theirs")),
        ("ecs:RunTask", arn("ecs", "task-definition/chat:1"), "ecs:cluster", arn("ecs", "cluster/theirs")),
        (
            "ecs:UpdateTaskProtection",
            arn("ecs", "task/ours/0abc"),
            "ecs:cluster",
            arn("ecs", "cluster/theirs"),
        ),
    ):
        assert allows(role, Request(action, resource, proper)), action
        for value in (other, ABSENT):
            assert not allows(role, Request(action, resource, proper | {key: value})), key


@broken_by(
    any_item=amend("dynamodb:PutItem", Condition={}),
    any_update=amend("dynamodb:UpdateItem", Condition={}),
    a_delete=grant("DrainRole", "dynamodb:DeleteItem"),
)
def test_the_drain_may_write_only_verdicts_and_items_shaped_like_facts(template):
    role, fact = of_role(template, "DrainRole"), ["pk", "sk", "format", "body", "expires_at"]

    def writes(partition, attributes):
        context = {"dynamodb:LeadingKeys": [partition], "dynamodb:Attributes": attributes}
        return {each for each in apart_from(rights(role, context), READING) if each.startswith("dynamodb:")}

    assert writes("fleet#chat", fact) == {"dynamodb:PutItem"}
    assert writes("verdict#chat", ["pk", "sk", "verdict"]) == {"dynamodb:UpdateItem"}
    assert not writes("fleet#chat", [*fact, "version"])
    assert not any(writes(partition, fact) for partition in ("fleets", "log#chat", "specs#chat"))


@broken_by(a_long_list=grant("DrainPolicy", "ec2:DescribeInstances", [arn("ec2", "instance/*")] * 100))
def test_every_policy_is_within_iams_limit_on_size(template):
    """IAM counts characters other than white space. The longest names that AWS allows are assumed."""
    stack = deployed(template, PARAMETERS | RECOMMENDED | {"ReadOnly": "false"})
    stack.values.update({"AWS::StackName": "s" * 128, "AWS::Region": "ap-southeast-7"})
    for kind, key, most in (("ManagedPolicy", "PolicyDocument", 6144), ("Role", "Policies", 10240)):
        for name, mode in product(stack.resources(f"AWS::IAM::{kind}"), ("false", "true")):
            stack.values["ReadOnly"] = mode
            assert len(json.dumps(stack.properties(name, key)[key], separators=(",", ":"))) <= most, name


@broken_by(
    any_instance=amend("ec2:RunInstances", Condition={}),
    any_resource=grant("TickRole", "ec2:RunInstances"),
    any_stacks_task=amend("ecs:RunTask", Condition={"Null": {f"aws:RequestTag/{FLEET_TAG}": "false"}}),
    another_role=grant("DrainRole", "ecs:RunTask"),
)
def test_only_the_tick_launches_and_only_with_the_tags_of_a_fleet_and_this_stack(template):
    for action, resource in (("ec2:RunInstances", arn("ec2", "instance/*")), ("ecs:RunTask", None)):
        assert who_could(template, action, tags("Request", "chat", STACK), resource) == {"TickRole"}
        for context in (*not_ours("Request"), tags("Request", fleet="chat")):
            assert not who_could(template, action, context, resource), (action, context)


@broken_by(
    an_instance=amend("ec2:CreateTags", Condition={}),
    a_task=amend("ecs:TagResource", Condition={}),
    a_group=grant("TickRole", "autoscaling:CreateOrUpdateTags"),
    the_stack_tag=grant("DrainPolicy", "ec2:DeleteTags", Condition=FLEET_TAGGED),
)
def test_no_role_may_change_any_tag_but_the_warm_one_of_what_already_exists(template):
    for (name, statements), keys in product(holders(template), ([STACK_TAG], [WARM_TAG, FLEET_TAG], ABSENT)):
        changes = apart_from(rights(statements, AFTER_LAUNCH | {"aws:TagKeys": keys}), READING)
        assert not [each for each in changes if "tag" in each.lower()], name


@broken_by(
    added_anywhere=amend("ec2:CreateTags", Condition=ONLY_WARM),
    removed_anywhere=grant("TickRole", "ec2:DeleteTags", Condition=ONLY_WARM),
    never_strict=put("/Conditions.IsStrict", {"Fn::Equals": ["", "never"]}),
)
def test_the_warm_tag_may_be_changed_only_on_this_stacks_instances(template):
    call, usual = AFTER_LAUNCH | {"aws:TagKeys": [WARM_TAG]}, of_role(template, "TickRole")
    for action in ("ec2:CreateTags", "ec2:DeleteTags"):
        assert could(usual, action, call | tags("Resource", "chat"), INSTANCE)
        assert not could(usual, action, call | tags("Resource", "chat"), arn("ec2", "volume/vol-0abc"))
        assert not could(
            of_role(template, "TickRole", **RECOMMENDED), action, call | tags("Resource", "chat")
        )
        for context in not_ours("Resource"):
            assert not who_could(template, action, call | context), (action, context)


@broken_by(
    any_tagged_instance=grant("TickRole", "ec2:StartInstances", Condition=FLEET_TAGGED),
    the_drain=grant(
        "DrainRole", "ec2:StartInstances", Condition={"Null": {f"aws:ResourceTag/{WARM_TAG}": "false"}}
    ),
)
def test_only_the_tick_starts_an_instance_and_only_one_that_was_parked(template):
    ours, mark = tags("Resource", "chat", STACK), f"aws:ResourceTag/{WARM_TAG}"
    for action in STARTING:
        assert who_could(template, action, ours | {mark: "true"}) == {"TickRole", "CapacityPolicy"}
        assert not who_could(template, action, ours | {mark: ABSENT})


@broken_by(no_grant=amend("kms:CreateGrant", Action="kms:DescribeKey"))
def test_the_role_that_starts_instances_may_let_ec2_use_their_volumes_keys(template):
    """Without this, a start succeeds and the instance falls back to stopped."""
    by_ec2 = {"kms:ViaService": f"ec2.{REGION}.amazonaws.com", "kms:GrantIsForAWSResource": "true"}
    assert allows(
        of_role(template, "TickRole"), Request("kms:CreateGrant", PARAMETERS["KmsKeyArns"][0], by_ec2)
    )


@broken_by(
    a_service=grant("TickRole", "sqs:*"),
    a_prefix=grant("AgentPolicy", "ec2:Describe*"),
    one_letter=grant("DrainStateMachine", "s3:?etObject"),
    all_but_one=add_statement("ProbeRole", {"Effect": "Allow", "NotAction": "iam:PassRole", "Resource": "*"}),
)
def test_no_role_is_allowed_a_wildcard_action(template):
    assert not [each for each in granted(template) if {"*", "?"} & set(each[1])]


@broken_by(
    any_table=amend("dynamodb:PutItem", Resource="*"),
    any_function=grant("DrainRole", "lambda:InvokeFunction"),
)
def test_a_right_to_change_something_names_its_resources(template):
    anywhere = {action for _, action, resource in granted(template) if resource == "*"}
    # These two kinds make resources whose ids cannot be known beforehand.
    assert not apart_from(anywhere, READING, JOINING_THE_VPC, r"route53:\w+HealthCheck")


@broken_by(
    its_own_policy=grant("TickRole", "iam:PutRolePolicy"),
    another_role=grant("AgentPolicy", "sts:AssumeRole"),
    anothers_code=grant("DispatchRole", "lambda:UpdateFunctionCode"),
    the_stack=grant("DrainRole", "cloudformation:UpdateStack"),
    any_services_role=amend("iam:CreateServiceLinkedRole", Condition={}),
    a_role_for_lambda=amend("iam:PassRole", Condition={}),
)
def test_no_role_may_widen_its_own_rights(template):
    elsewhere = {"iam:PassedToService": "lambda.amazonaws.com", "iam:AWSServiceName": "ecs.amazonaws.com"}
    for name, statements in holders(template):
        changes = apart_from(rights(statements, elsewhere), READING, "lambda:InvokeFunction")
        assert not [each for each in changes if re.match("(iam|sts|lambda|cloudformation):", each)], name


@broken_by(
    any_role=amend("iam:PassRole", Resource=arn("iam", "role/*", region="")),
    any_secret=amend("secretsmanager:GetSecretValue", Resource="*"),
    any_parameter=amend("ssm:GetParameters", Resource=arn("ssm", "parameter/*")),
    any_key=amend("kms:CreateGrant", Resource="*"),
    any_zone=amend("route53:ChangeResourceRecordSets", Resource="*"),
    the_wrong_list=amend("iam:PassRole", Resource={"Ref": "CredentialArns"}),
)
def test_only_the_roles_credentials_keys_and_zones_that_the_user_names_are_in_reach(template):
    public = arn("ssm", "parameter/aws/service/*", account="")
    reach = {
        "iam:PassRole": PARAMETERS["ReplicaRoleArns"],
        r"(secretsmanager|ssm):\w+": [*PARAMETERS["CredentialArns"], public],
        r"kms:\w+": PARAMETERS["KmsKeyArns"],
        "route53:ChangeResourceRecordSets": PARAMETERS["CloudMapZoneArns"],
    }
    grants = granted(template)
    for actions, named in reach.items():
        assert {resource for _, action, resource in grants if re.fullmatch(actions, action)} == set(named)


@broken_by(
    directly=amend("kms:Decrypt", Condition={}),
    through_s3=amend("kms:CreateGrant", Condition={"StringLike": {"kms:ViaService": "*.amazonaws.com"}}),
    another_role=grant("AgentPolicy", "kms:Decrypt", Condition={"StringEquals": {"kms:ViaService": "ssm"}}),
)
def test_only_ticks_and_drains_use_keys_and_only_through_the_services_that_need_them(template):
    def users(service):
        found = ((name, rights(statements, service)) for name, statements in holders(template))
        return {name for name, actions in found if any(each.startswith("kms:") for each in actions)}

    assert users({}) == {"TickRole", "DrainRole"}
    assert users({"kms:ViaService": f"ec2.{REGION}.amazonaws.com"}) == {"TickRole"}
    assert not users({"kms:ViaService": ABSENT})
    assert not users({"kms:ViaService": f"s3.{REGION}.amazonaws.com"})


@broken_by(
    state=grant("AgentPolicy", "dynamodb:PutItem"),
    a_tagged_instance=grant("AgentPolicy", "ec2:TerminateInstances", Condition=FLEET_TAGGED),
)
def test_an_agent_can_neither_write_state_nor_start_or_stop_anything(template):
    actions = {action for name, action, _ in granted(template) if name == "AgentPolicy"}
    assert actions
    assert not apart_from(actions, READING, ROUTING, "lambda:InvokeFunction")


@broken_by(
    the_tick_joins=put("TickFunction.VpcConfig", {}),
    every_function_joins=put("/Globals.Function.VpcConfig", {}),
    the_code_keeps_lambdas_rights=amend("ec2:*", Action="ec2:DescribeSubnets"),
    a_right_to_read=grant("ProbeRole", "dynamodb:Query"),
)
def test_only_the_probe_is_in_the_vpc_and_its_code_may_only_log(template):
    shared = template.document["Globals"]["Function"]
    functions = properties(template, "AWS::Serverless::Function")
    assert [name for name, each in functions.items() if "VpcConfig" in shared | each] == ["ProbeFunction"]
    for name, statements in holders(template):
        if name == role_of(template, "ProbeFunction"):
            assert not apart_from(rights(statements, FROM_CODE), r"logs:\w+")


@broken_by(
    a_shared_role=put("DispatchFunction.Role", {"Fn::GetAtt": "TickRole.Arn"}),
    the_whole_account=put("TickRole.AssumeRolePolicyDocument.Statement.0.Principal", {"AWS": ACCOUNT}),
)
def test_each_role_belongs_to_one_function_and_only_lambda_may_assume_it(template):
    roles = properties(template, "AWS::IAM::Role")
    functions = template.resources("AWS::Serverless::Function")
    assert sorted(role_of(template, name) for name in functions) == sorted(roles)
    for name, role in roles.items():
        for trust in role["AssumeRolePolicyDocument"]["Statement"]:
            assert trust["Principal"] == {"Service": "lambda.amazonaws.com"}, name


@broken_by(
    any_account=put("TickFromTopic.SourceArn", arn("sns", "*", account="*")),
    anyone=put("TickFromAlarmAction.Principal", "*"),
    a_url=put("TickFunction.FunctionUrlConfig", {"AuthType": "NONE"}),
)
def test_no_other_account_may_invoke_a_function(template):
    stack = deployed(template, PARAMETERS)
    for name in stack.resources("AWS::Lambda::Permission"):
        permission = stack.properties(name, "Principal", "SourceArn")
        assert permission["Principal"].endswith(".amazonaws.com"), name
        assert permission["SourceArn"].split(":")[4] == ACCOUNT, name
    for name, function in properties(template, "AWS::Serverless::Function").items():
        assert "FunctionUrlConfig" not in function, name


@broken_by(
    no_denial=put("/Conditions.MakesChanges", {"Fn::Equals": ["", ""]}),
    a_role_without_the_denial=drop("TickRole.ManagedPolicyArns"),
    the_agent_routes=grant("AgentPolicy", "elasticloadbalancing:RegisterTargets"),
)
def test_read_only_leaves_no_right_to_change_compute_or_routing(template):
    for name, statements in holders(template, read_only=["true"]):
        left = rights(statements, FROM_CODE)
        assert left, name
        assert not apart_from(left, READING, OWN_PLUMBING), name


@broken_by(
    on_by_default=put("/Parameters.ReadOnly.Default", "true"),
    a_read_that_the_denial_does_not_spare=grant("TickRole", "s3:GetObject"),
)
def test_read_only_is_off_by_default_and_keeps_what_a_shadow_tick_needs(template):
    def of_the_tick(read_only):
        return rights(statements_of(deployed(template, PARAMETERS | {"ReadOnly": read_only}), "TickRole"))

    usual = of_the_tick(template.document["Parameters"]["ReadOnly"]["Default"])
    changes = apart_from(usual, READING, OWN_PLUMBING)
    assert changes
    only_for_changes = r"kms:DescribeKey|ssm:GetParameters|route53:\w+"
    assert not apart_from(usual - changes - of_the_tick("true"), only_for_changes)


@broken_by(a_denial=add_statement("AgentPolicy", {"Effect": "Deny", "Action": "ec2:*", "Resource": "*"}))
def test_the_agents_policy_denies_nothing_to_the_users_own_roles(template):
    effects = {each.effect for name, found in holders(template) if name == "AgentPolicy" for each in found}
    assert effects == {"Allow"}
