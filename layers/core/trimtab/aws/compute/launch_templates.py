"""The version of a launch template that a pool launches from."""

from collections.abc import Mapping
from typing import Any

from trimtab.aws.clients import Clients
from trimtab.model.config.compute import Ec2


def reference(settings: Ec2) -> dict[str, Any]:
    by = "LaunchTemplateId" if settings.launch_template.startswith("lt-") else "LaunchTemplateName"
    return {by: settings.launch_template}


def template_data(clients: Clients, settings: Ec2) -> Mapping[str, Any]:
    """Empty if the template has no such version."""
    answer = clients.ec2.describe_launch_template_versions(**reference(settings), Versions=[settings.version])
    versions = answer["LaunchTemplateVersions"]
    return versions[0]["LaunchTemplateData"] if versions else {}
