"""The custom resource `Custom::TrimtabFleet`. CloudFormation waits for an answer by HTTP, so every request gets one."""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any

import requests
from requests.adapters import HTTPAdapter, Retry

from trimtab.aws.clients import port_errors
from trimtab.aws.runtime.telemetry import logger
from trimtab.files.fleet_files import FleetFile
from trimtab.manage.applying import Claim
from trimtab.manage.deployment import Deployment
from trimtab.manage.owned import (
    SPARE_S,
    OnDelete,
    has_gone_by,
    last_moment,
    log,
    put,
    release,
    still_draining,
)
from trimtab.model.ownership import Owner
from trimtab.model.spec import Spec
from trimtab.operate.owners import owned_by, owner_in
from trimtab.ports import PortError

Event = Mapping[str, Any]

PROPERTIES = ("Fleet", "OnDelete", "ServiceTimeout", "ServiceToken")
MOST_ANSWER_BYTES = 4096
SERVICE_TIMEOUT_S = 3600  # CloudFormation's default
# A drain can outlast the function, which then passes the request on to itself with this key added.
DEADLINE = "TrimtabDeadline"
NOT_CREATED = "(not created)"  # no fleet can have this name


def handle(find: Callable[[], Deployment], event: Event, context: Any) -> None:
    try:
        deployment = find().signed_by(lambda: _owner(event).title)
        answer = (
            _delete(deployment, event, context)
            if event["RequestType"] == "Delete"
            else _put(deployment, event)
        )
    except (ValueError, PortError) as error:
        answer = {"Status": "FAILED", "Reason": str(error)}
    except Exception as error:
        logger().exception("fleet")
        answer = {"Status": "FAILED", "Reason": f"unexpected {type(error).__name__}: {error}"}
    if answer is not None:
        _send(event, answer)


def _owner(event: Event, mark: str = "") -> Owner:
    stack, resource = event["StackId"], event["LogicalResourceId"]
    return Owner(f"{stack}#{resource}", f"resource {resource} of stack {stack.split('/')[1]}", stack, mark)


def _on_delete(properties: Event) -> OnDelete:
    return OnDelete.read(properties.get("OnDelete", OnDelete.DRAIN), "OnDelete")


def _put(deployment: Deployment, event: Event) -> dict[str, Any]:
    properties = event["ResourceProperties"]
    if unknown := sorted(properties.keys() - PROPERTIES):
        raise ValueError(f"there is no property {unknown[0]}; the properties are {', '.join(PROPERTIES)}")
    if not isinstance(text := properties.get("Fleet"), str):
        raise ValueError(
            "Fleet must hold the fleet file as one string; write `Fleet: !Sub |` above its lines"
        )
    _on_delete(properties)
    owner = _owner(event, hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16])
    try:
        claim = Claim(owner, is_new=event["RequestType"] == "Create")
        return _success(event, put(deployment, FleetFile.of(text, "Fleet"), claim).applied.spec)
    except (ValueError, PortError) as error:
        # A rollback must succeed, or the stack is stuck. The account or the fleet may have changed too much for that.
        if (spec := owned_by(deployment.ports.store, owner.id)) is None:
            raise
        if owner_in(spec, owner.id) == owner:
            return _success(event, spec)
        if _rolls_back(deployment, event):
            return _success(event, spec) | {"Reason": f"the fleet keeps its newer settings, because: {error}"}
        raise


def _rolls_back(deployment: Deployment, event: Event) -> bool | None:
    """Whether the resource's stack is undoing a change that failed. None if that cannot be read."""
    try:
        with port_errors("reading the resource's stack"):
            stack = deployment.clients.cloudformation.describe_stacks(StackName=event["StackId"])["Stacks"][0]
    except PortError as error:
        log(str(error))
        return None
    # A stack that was created with `--on-failure DELETE` has no rollback in its status.
    return "ROLLBACK" in stack["StackStatus"] or "failed to create" in stack.get("StackStatusReason", "")


def _success(event: Event, spec: Spec) -> dict[str, Any]:
    # The ID never changes, since CloudFormation would take that for a replacement and send a Delete.
    physical = event.get("PhysicalResourceId", spec.fleet.name)
    return {"Status": "SUCCESS", "PhysicalResourceId": physical, "Data": {"Name": spec.fleet.name}}


def _delete(deployment: Deployment, event: Event, context: Any) -> dict[str, Any] | None:
    """None if a later call of the function will answer."""
    if event["PhysicalResourceId"] == NOT_CREATED:  # an earlier resource of this name may still own a fleet
        return {"Status": "SUCCESS"}
    properties, owner_id = event["ResourceProperties"], _owner(event).id
    timeout_s = float(properties.get("ServiceTimeout", SERVICE_TIMEOUT_S))
    deadline = event.get(DEADLINE) or deployment.ports.clock() + timeout_s - min(SPARE_S, timeout_s / 4)
    spec = owned_by(deployment.ports.store, owner_id, event["PhysicalResourceId"])
    if spec is None or not (DEADLINE in event or _release(deployment, spec, event)):
        return {"Status": "SUCCESS"}
    if has_gone_by(deployment, spec.fleet.name, owner_id, min(deadline, last_moment(deployment, context))):
        return {"Status": "SUCCESS"}
    if deployment.ports.clock() >= deadline:
        raise still_draining(spec.fleet.name)
    with port_errors("going on waiting for the drains"):
        deployment.clients.lambda_.invoke(
            FunctionName=context.function_name,
            InvocationType="Event",
            Payload=json.dumps({**event, DEADLINE: deadline}),
        )
    return None


def _release(deployment: Deployment, spec: Spec, event: Event) -> bool:
    asked = _on_delete(event["ResourceProperties"])
    safer = asked.undoing_creation(spec.ownership) if spec.ownership else asked
    deliberate = safer is asked or _rolls_back(deployment, event) is False
    return release(deployment, spec, _owner(event).id, asked if deliberate else safer)


def _send(event: Event, answer: Mapping[str, Any]) -> None:
    body = {key: event[key] for key in ("StackId", "RequestId", "LogicalResourceId")}
    body |= {"PhysicalResourceId": event.get("PhysicalResourceId", NOT_CREATED), **answer}
    logger().info("fleet", extra={"request": event["RequestType"], **body})
    while len(json.dumps(body)) > MOST_ANSWER_BYTES and len(body.get("Reason", "")) > 100:
        body["Reason"] = (
            f"{body['Reason'][: len(body['Reason']) * 9 // 10]}... (the function's log has the rest)"
        )
    with requests.Session() as session:
        session.mount(
            "https://", HTTPAdapter(max_retries=Retry(5, backoff_factor=1, status_forcelist=(500, 503)))
        )
        try:
            # The URL is signed for an empty content type.
            sent = session.put(
                event["ResponseURL"], json.dumps(body), headers={"Content-Type": ""}, timeout=10
            )
            sent.raise_for_status()
        except requests.RequestException as error:
            # Its text holds the URL, with which anyone who reads the log could answer in our place.
            raise PortError(f"answering CloudFormation failed: {type(error).__name__}") from None
