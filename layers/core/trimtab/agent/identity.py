"""Which instance or task this is, and which fleet's tag it carries."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from http.client import HTTPException
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

from botocore.utils import IMDSFetcher

from trimtab.aws.clients import Clients, port_errors
from trimtab.model.config.compute import FLEET_TAG
from trimtab.ports import PortError

METADATA_TIMEOUT_S = 2


@dataclass(frozen=True, slots=True)
class Identity:
    id: str
    address: str = ""  # empty for a task behind its host's address, which only a tick can look up
    region: str | None = None
    cluster: str = ""  # only a task has one


def discover() -> Identity | None:
    """None if there is no metadata service to ask."""
    try:
        if url := os.environ.get("ECS_CONTAINER_METADATA_URI_V4"):
            return _task(json.loads(_fetch(f"{url}/task")))
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            return None
        return _instance()
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        raise PortError(
            f"reading this machine's metadata failed ({error}); pass --replica and --address"
        ) from error


def fleet_tag(clients: Clients, identity: Identity) -> str | None:
    with port_errors(f"reading the tags of {identity.id}"):
        if identity.cluster:
            tasks = clients.ecs.describe_tasks(
                cluster=identity.cluster, tasks=[identity.id], include=["TAGS"]
            )["tasks"]
            found = [{tag["key"]: tag["value"] for tag in task.get("tags", [])} for task in tasks]
        else:
            reservations = clients.ec2.describe_instances(InstanceIds=[identity.id])["Reservations"]
            instances = [each for reservation in reservations for each in reservation["Instances"]]
            found = [{tag["Key"]: tag["Value"] for tag in each.get("Tags", [])} for each in instances]
    if not found:
        raise PortError(f"AWS does not list {identity.id} yet")
    return found[0].get(FLEET_TAG)


def _task(task: Mapping[str, Any]) -> Identity:
    addresses = [
        address
        for container in task.get("Containers", [])
        for network in container.get("Networks", [])
        if network.get("NetworkMode") == "awsvpc"
        for address in network.get("IPv4Addresses", [])
    ]
    arn = task["TaskARN"]
    return Identity(arn.rpartition("/")[2], next(iter(addresses), ""), arn.split(":")[3], task["Cluster"])


def _instance() -> Identity:
    overrides = {
        "ec2_metadata_service_endpoint": os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT"),
        "ec2_metadata_service_endpoint_mode": os.environ.get(
            "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", ""
        ).lower(),
    }
    base = IMDSFetcher(config=overrides).get_base_url().rstrip("/")
    token = _fetch(f"{base}/latest/api/token", "PUT", {"X-aws-ec2-metadata-token-ttl-seconds": "60"})
    page = _fetch(
        f"{base}/latest/dynamic/instance-identity/document", "GET", {"X-aws-ec2-metadata-token": token}
    )
    document = json.loads(page)
    return Identity(document["instanceId"], document["privateIp"], document["region"])


def _fetch(url: str, method: str = "GET", headers: Mapping[str, str] | None = None) -> str:
    # A proxy would answer with its own machine's metadata.
    request = Request(url, method=method, headers=dict(headers or {}))
    with build_opener(ProxyHandler({})).open(request, timeout=METADATA_TIMEOUT_S) as answer:
        return str(answer.read().decode())
