"""The functions' roles as template.yaml writes them, and as much of IAM's logic as they use."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from moto.core.models import DEFAULT_ACCOUNT_ID as ACCOUNT

from trimtab.local.aws import STACK
from trimtab.local.isolation import REGION
from trimtab.local.template import Template


def arn(service, resource, region=REGION, account=ACCOUNT):
    return f"arn:aws:{service}:{region}:{account}:{resource}"


# Every optional parameter is given, so every optional statement is checked.
PARAMETERS = {
    "ReplicaRoleArns": [arn("iam", "role/replica-*", region="")],
    "CredentialArns": [
        arn("secretsmanager", "secret:prometheus-*"),
        arn("ssm", "parameter/prometheus"),
        arn("secretsmanager", "secret:engine-*"),
    ],
    "AlertTopicArns": [arn("sns", "team-*")],
    "KmsKeyArns": [arn("kms", "key/volumes")],
    "CloudMapZoneArns": [arn("route53", "hostedzone/Z0123", region="", account="")],
}
_ARNS = {
    "AWS::DynamoDB::Table": arn("dynamodb", "table/{}"),
    "AWS::Logs::LogGroup": arn("logs", "log-group:{}:*"),
    "AWS::SNS::Topic": arn("sns", "{}"),
    "AWS::SQS::Queue": arn("sqs", "{}"),
    "AWS::Serverless::Function": arn("lambda", "function:{}"),
    "AWS::Serverless::StateMachine": arn("states", "stateMachine:{}"),
}
STARTING = ("ec2:StartInstances", "ec2:ModifyInstanceCapacityReservationAttributes")
_COMPARISONS = {
    "StringEquals": str.__eq__,
    "Bool": str.__eq__,
    "StringLike": fnmatchcase,
    "ArnLike": fnmatchcase,
}


class Request(NamedTuple):
    """One question that AWS puts to IAM. A call may raise several."""

    action: str
    resource: str = "*"
    context: Mapping[str, str | list[str]] = {}


def is_only_named(request):
    """Whether it is about a reservation or licence that an instance uses, and so changes nothing by itself."""
    return request.action in STARTING and ":instance/" not in request.resource


class Statement(NamedTuple):
    effect: str
    actions: list[str]
    resources: list[str]
    condition: Mapping[str, Mapping]
    spared: tuple[str, ...] = ()  # NotAction

    @classmethod
    def of(cls, written):
        if unknown := written.keys() - {"Sid", "Effect", "Action", "NotAction", "Resource", "Condition"}:
            raise NotImplementedError(f"cannot evaluate a statement with {min(unknown)}")
        spared = tuple(_listed(written.get("NotAction", [])))
        actions, resources = _listed("*" if spared else written["Action"]), _listed(written["Resource"])
        return cls(written["Effect"], actions, resources, written.get("Condition", {}), spared)

    def names(self, action):
        return bool(_naming(action, self.actions))

    def matches(self, request):
        """The action and resource patterns by which it applies. Empty if it does not."""
        actions = [] if _naming(request.action, self.spared) else _naming(request.action, self.actions)
        resources = [each for each in self.resources if fnmatchcase(request.resource, each)]
        tests = ((op, key, wanted) for op, keys in self.condition.items() for key, wanted in keys.items())
        applies = actions and resources and all(_holds(*test, request.context) for test in tests)
        return [*actions, *resources] if applies else []


def allows(statements, request):
    return {each.effect for each in statements if each.matches(request)} == {"Allow"}


def unused(statements, requests):
    """Actions that no request needed, and resources that none needed of a statement that is in use."""
    for statement in (each for each in statements if each.effect == "Allow"):
        used = {pattern for request in requests for pattern in statement.matches(request)}
        yield from (each for each in statement.actions if each not in used)
        yield from (each for each in statement.resources if used and each not in used)


@cache
def roles(read_only=False, **parameters):
    """Each function's statements, by the name of its folder, and the agent's."""
    template = deployed(Template.load(), PARAMETERS | parameters | {"ReadOnly": str(read_only).lower()})
    functions = template.resources("AWS::Serverless::Function")
    holders = {short_name(name): role_of(template, name) for name in functions} | {"agent": "AgentPolicy"}
    return {name: statements_of(template, holder) for name, holder in holders.items()}


def role_of(template, function):
    target = template.document["Resources"][function]["Properties"]["Role"]["Fn::GetAtt"]
    return _listed(target)[0].partition(".")[0]


def statements_of(template, holder):
    """The statements of a role, a managed policy or a state machine, with those of its managed policies."""
    written = template.document["Resources"][holder]["Properties"]
    policies = [written] if "PolicyDocument" in written else written.get("Policies", [])
    documents = [each.get("PolicyDocument", each) for each in policies]
    own = [Statement.of(s) for each in documents for s in template.evaluate(each["Statement"])]
    attached = [each["Ref"] for each in written.get("ManagedPolicyArns", ())]
    managed = template.resources("AWS::IAM::ManagedPolicy")
    attached += [
        n
        for n in managed
        if {"Ref": holder} in template.document["Resources"][n]["Properties"].get("Roles", ())
    ]
    return own + [s for name in attached for s in statements_of(template, name)]


def short_name(function):
    return function.removeprefix(f"{STACK}-").removesuffix("Function").lower()


def deployed(template, parameters):
    """A copy with those parameters, and with the names that the local cloud gives."""
    template = Template(template.document, template.values | parameters)
    given = {"AWS::StackName": STACK, "AWS::Region": REGION, "AWS::Partition": "aws"}
    stack_id = arn("cloudformation", f"stack/{STACK}/0123")
    template.values.update(given | {"AWS::AccountId": ACCOUNT, "AWS::StackId": stack_id})
    for kind, shape in _ARNS.items():
        for name in template.resources(kind):
            physical = f"{STACK}-{name}"
            template.values.update({f"{name}.Arn": shape.format(physical), f"{name}.Name": physical})
            template.values[name] = (
                shape.format(physical) if kind.endswith(("StateMachine", "Topic")) else physical
            )
    return template


def _naming(action, patterns):
    return _matching(action, tuple(patterns))


@cache
def _matching(action, patterns):
    return tuple(each for each in patterns if fnmatchcase(action.lower(), each.lower()))


def _holds(operator, key, wanted, context):
    given, wanted = _listed(context.get(key, [])), _listed(wanted)
    if operator == "Null":
        return wanted == ["false" if given else "true"]
    if "Not" in operator:
        return not _holds(operator.replace("Not", ""), key, wanted, context)
    every, plain = operator.startswith("ForAllValues:"), operator.removeprefix("ForAllValues:")
    compare = _COMPARISONS[plain.removesuffix("IfExists")]
    if not given:
        return every or plain.endswith("IfExists")
    return all(any(compare(value, each) for each in wanted) for value in given)


def _listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]
