"""Nothing is made in an account until its user has typed that account's number."""

import os
import shutil
import sys

_WHERE = """\
  Account  {account}, as {caller}
  Region   {region}
"""
RUN = f"""\
This makes two CloudFormation stacks, {{name}} and {{name}}-network,
up to three t3.micro instances at a time, an Auto Scaling group, and an ECS
cluster with a service of one Fargate task, and then removes them.

{_WHERE}\
  Cost     under $0.25, estimated from us-east-1 list prices
  Time     allow an hour: Lambda can be slow to leave a VPC
"""
REMOVAL = "This removes the stacks {name} and {name}-network, and what else that run made.\n\n" + _WHERE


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


def ask(session, name, offer):
    if not session.region_name:
        raise RefusedError("no Region is set; set AWS_DEFAULT_REGION, or give your profile one")
    caller = session.client("sts").get_caller_identity()
    print(
        offer.format(name=name, account=caller["Account"], caller=caller["Arn"], region=session.region_name)
    )
    try:
        answer = input("Type the account's number to go on: ")
    except EOFError:
        answer = ""
    if answer.strip() != caller["Account"]:
        raise RefusedError("that is not the account's number")
