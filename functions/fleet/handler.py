"""Create, update or delete a fleet for CloudFormation or Terraform."""

from typing import Any

import boto3

from trimtab import wiring
from trimtab.aws.clients import Clients
from trimtab.aws.deadline import within_timeout
from trimtab.manage import cloudformation, terraform
from trimtab.manage.deployment import Deployment


def handler(event: dict[str, Any], context: Any) -> dict[str, Any] | None:
    with within_timeout(context):
        if "ResponseURL" not in event:
            return terraform.handle(_deployment(), event, context)
        cloudformation.handle(_deployment, event, context)
        return None


def _deployment() -> Deployment:
    return Deployment.find(Clients(boto3.Session()), wiring.Settings.from_env().stack)
