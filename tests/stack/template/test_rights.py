"""What no role or policy may do, whatever the code calls. tests/rights checks the calls that it does make."""

import re
from itertools import product

from tests.rights.policy import ACCOUNT, PARAMETERS, Request, allows, arn, deployed, role_of, statements_of
from tests.stack.template.mutations import add_statement, amend, broken_by, drop, grant, properties, put
from trimtab.local.aws import STACK
from trimtab.local.isolation import REGION
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG

HOLDERS = ("AWS::IAM::Role", "AWS::IAM::ManagedPolicy", "AWS::Serverless::StateMachine")
READING = re.compile(r"\w+:(Describe|Get|List|Query)\w*|kms:Decrypt")
OWN_PLUMBING = re.compile(r"(logs|dynamodb|sqs):\w+|lambda:InvokeFunction")
ROUTING = re.compile(r"(elasticloadbalancing|servicediscovery):(Register|Deregister)\w+|route53:\w+")
JOINING_THE_VPC = re.compile(r"ec2:((Create|Delete)NetworkInterface|(Assign|Unassign)PrivateIpAddresses)")

# In a request's context, an empty list stands for a key that the request lacks.
ABSENT = []
FROM_CODE = {"lambda:SourceFunctionArn": arn("lambda", "function:any")}
FLEET_TAGGED = {"Null": {f"aws:ResourceTag/{FLEET_TAG}": "false"}}


def tags(whose, fleet=ABSENT, stack=ABSENT):
    return {f"aws:{whose}Tag/{FLEET_TAG}": fleet, f"aws:{whose}Tag/{STACK_TAG}": stack}


def not_ours(whose):
    return [tags(whose), tags(whose, stack=STACK), tags(whose, fleet="chat", stack="another")]


def holders(template, read_only=("false", "true")):
    """Each holder of rights with its statements, under every choice of the optional parameters."""
    names, found = [name for kind in HOLDERS for name in template.resources(kind)], []
    for mode, *values in product(read_only, *([value, [""]] for value in PARAMETERS.values())):
        stack = deployed(template, dict(zip(PARAMETERS, values, strict=True), ReadOnly=mode))
        found += [each for name in names if (each := (name, statements_of(stack, name))) not in found]
    return found


def could(statements, action, context=(), resource=None):
    """Whether any such request is allowed. What the question leaves open is taken in the caller's favour."""
    context, judged = dict(context), []
    for each in statements:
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
    a_policy_that_attaches_itself=put("AgentPolicy.Roles", [{"Ref": "ProbeRole"}]),
    a_separate_policy=put("/Resources.Extra", {"Type": "AWS::IAM::RolePolicy"}),
    a_role_that_sam_writes=drop("DrainFunction.Role"),
    a_connector=put("/Resources.Extra", {"Type": "AWS::Serverless::Connector"}),
)
def test_every_right_is_written_where_these_rules_look(template):
    kinds = {each["Type"] for each in template.document["Resources"].values()}
    assert {kind for kind in kinds if "::IAM::" in kind or kind.endswith("::Connector")} <= set(HOLDERS)
    managed = properties(template, "AWS::IAM::ManagedPolicy")
    for name, policy in managed.items():
        assert not policy.keys() & {"Roles", "Users", "Groups"}, name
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
    # Launches and their tags have rules of their own, below.
    launching = r"ec2:(RunInstances|CreateTags)|ecs:(RunTask|TagResource)"
    # Target groups need no tag, and tasks need not carry their service's.
    needing_no_tag = (ROUTING, "ecs:UpdateTaskProtection")
    for (name, statements), context in product(holders(template), not_ours("Resource")):
        changes = apart_from(rights(statements, context | FROM_CODE), READING, launching, *needing_no_tag)
        assert not [each for each in changes if re.match("ec2|ecs|autoscaling|elasticloadbalancing", each)], (
            name
        )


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
def test_no_role_may_change_the_tags_of_what_already_exists(template):
    after_launch = {"ec2:CreateAction": ABSENT, "ecs:CreateAction": ABSENT}
    for name, statements in holders(template):
        changes = apart_from(rights(statements, after_launch), READING)
        assert not [each for each in changes if "tag" in each.lower()], name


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
    another_role=grant("DrainPolicy", "kms:Decrypt", Condition={"StringEquals": {"kms:ViaService": "ssm"}}),
)
def test_only_the_tick_uses_keys_and_only_through_the_services_that_need_them(template):
    def users(service):
        found = ((name, rights(statements, service)) for name, statements in holders(template))
        return {name for name, actions in found if any(each.startswith("kms:") for each in actions)}

    assert users({}) == {"TickRole"}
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
    any_account=drop("TickFromTopic.SourceAccount"),
    anyone=put("TickFromAlarmAction.Principal", "*"),
    a_url=put("TickFunction.FunctionUrlConfig", {"AuthType": "NONE"}),
)
def test_no_other_account_may_invoke_a_function(template):
    stack = deployed(template, PARAMETERS)
    for name in stack.resources("AWS::Lambda::Permission"):
        permission = stack.properties(name, "Principal", "SourceAccount")
        assert permission["Principal"].endswith(".amazonaws.com"), name
        assert permission.get("SourceAccount") == ACCOUNT, name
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
