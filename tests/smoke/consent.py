"""Nothing is made in an account until its user has typed that account's number."""

import os
import shutil
import sys

_WHERE = """\
  Account  {account}, as {caller}
  Region   {region}
"""
REMOVAL = "This removes the stacks whose names begin with {name}, and what else that run made.\n\n" + _WHERE
# Each part's estimated minutes, and what it runs.
_PARTS = {
    "alb": (9, "two t3.micro instances behind an internal load balancer"),
    "asg": (10, "an Auto Scaling group of two such instances, behind that balancer"),
    "ecs": (12, "an ECS service of two small Fargate tasks, behind that balancer"),
    "warm": (7, "two t3.micro instances, one of which is stopped and started"),
    "resource": (4, "a stack with a Custom::TrimtabFleet of one t3.micro instance"),
    "questions": (5, "a group of one t3.micro instance, and a task that never starts"),
}
_DEPLOY_MIN = 6


class RefusedError(Exception):
    """Its text is fit to show to a user."""


def check_attended():
    """Comes before any call to AWS."""
    if "CI" in os.environ:
        raise RefusedError("CI is set, and this run spends money in a real account")
    if not sys.stdin.isatty():
        raise RefusedError("it has to ask you first; run it in a terminal")


def check_equipped():
    if not shutil.which("sam"):
        raise RefusedError("`sam` is not on the PATH; install the AWS SAM CLI (`pipx install aws-sam-cli`)")


def offer(parts):
    listed = "".join(f"  {each:<10} {_PARTS[each][1]}\n" for each in parts)
    minutes = _DEPLOY_MIN + sum(_PARTS[each][0] for each in parts)
    return f"""\
This deploys trimtab into a new VPC, in stacks whose names begin with {{name}}.
It runs these parts in turn, and then removes everything. PARTS=alb,warm would choose two.

{listed}
{_WHERE}\
  Cost     under $0.25, estimated from us-east-1 list prices
  Time     an estimated {minutes} minutes, and then up to 40 for Lambda to leave the VPC
"""


def ask(session, name, question):
    if not session.region_name:
        raise RefusedError("no Region is set; set AWS_DEFAULT_REGION, or give your profile one")
    caller = session.client("sts").get_caller_identity()
    print(
        question.format(
            name=name, account=caller["Account"], caller=caller["Arn"], region=session.region_name
        )
    )
    try:
        answer = input("Type the account's number to go on: ")
    except EOFError:
        answer = ""
    if answer.strip() != caller["Account"]:
        raise RefusedError("that is not the account's number")
