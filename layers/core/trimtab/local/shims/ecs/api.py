"""The ECS calls about tasks and services, answered from the scheduler's records."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from moto.core.exceptions import ServiceException
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.core.responses import ActionResult
from moto.ecs.exceptions import InvalidParameterException, ServiceNotFoundException
from moto.ecs.models import ecs_backends
from moto.ecs.responses import EC2ContainerServiceResponse

from trimtab.local.isolation import REGION
from trimtab.local.shims.ecs.records import (
    Deployment,
    Json,
    Service,
    Task,
    arn_of,
    describe_service,
    describe_task,
    moment,
    tag_list,
)
from trimtab.local.shims.ecs.scheduler import NoPlaceError, Scheduler
from trimtab.local.shims.patching import serialized

TASK_CALLS = ("run_task", "stop_task", "describe_tasks", "list_tasks")
PROTECTION_CALLS = ("get_task_protection", "update_task_protection")
SERVICE_CALLS = ("create_service", "update_service", "list_services", "describe_services")
TAG_CALLS = ("tag_resource", "untag_resource", "list_tags_for_resource")


@contextmanager
def ecs_calls(scheduler: Scheduler) -> Iterator[None]:
    api = _Api(scheduler)

    def answering(name: str) -> Callable[[Any], Any]:
        motos_own: Any = getattr(EC2ContainerServiceResponse, name, None)

        def answer(call: Any) -> Any:
            asked = json.loads(call.body)
            if name in TAG_CALLS and asked["resourceArn"] not in api.tagged():
                return motos_own(call)
            scheduler.step()
            return ActionResult(getattr(api, name)(asked))

        return answer

    calls: Json = {
        name: answering(name) for name in TASK_CALLS + PROTECTION_CALLS + SERVICE_CALLS + TAG_CALLS
    }
    with (
        serialized(EC2ContainerServiceResponse, "call_action", scheduler.lock),
        patch.multiple(EC2ContainerServiceResponse, create=True, **calls),
    ):
        yield


class _Api:
    def __init__(self, scheduler: Scheduler) -> None:
        self._ecs, self._now = scheduler, scheduler.clock.now
        self._runs: dict[tuple[str, str], tuple[Json, list[Task], list[Json]]] = {}

    def run_task(self, asked: Json) -> Json:
        cluster, token = _cluster(asked), asked.get("clientToken", "")
        count = _within("count", asked.get("count", 1), 10)
        if len(token) > 64 or len(asked.get("startedBy", "")) > 128:
            raise InvalidParameterException("clientToken or startedBy is too long.")
        if "launchType" in asked and asked.get("capacityProviderStrategy"):
            raise InvalidParameterException("Give a launch type or a capacity provider strategy, not both.")
        key = (cluster.name, token)
        if not token or key not in self._runs:
            definition, tasks, failures = _definition(asked), [], []
            for _ in range(count):
                try:
                    tasks.append(self._ecs.start(cluster, definition, asked))
                except NoPlaceError as error:
                    failures.append({"reason": str(error)})
            self._runs[key] = (asked, tasks, failures)
        first_asked, tasks, failures = self._runs[key]
        if asked != first_asked:
            raise ServiceException("ConflictException", "The token was used with other arguments.")
        return {"tasks": [_task(task, tags=True) for task in tasks], "failures": failures}

    def stop_task(self, asked: Json) -> Json:
        task = self._find_task(asked, asked["task"])
        if task is None:
            raise InvalidParameterException("The referenced task was not found.")
        task.tags.clear()
        self._ecs.stop(task, "UserInitiated", asked.get("reason", "Task stopped by user"))
        return {"task": _task(task, tags=False)}

    def describe_tasks(self, asked: Json) -> Json:
        tasks, failures = self._find_tasks(asked, most=100)
        tags = "TAGS" in asked.get("include", ())
        return {"tasks": [_task(task, tags=tags) for task in tasks], "failures": failures}

    def list_tasks(self, asked: Json) -> Json:
        if "startedBy" in asked and asked.keys() & {"serviceName", "family", "launchType", "desiredStatus"}:
            raise InvalidParameterException("startedBy must be the only filter.")
        cluster = _cluster(asked)
        service = self._service(asked, asked["serviceName"]) if "serviceName" in asked else None
        arns = (
            task.arn
            for task in self._ecs.tasks.values()
            if task.cluster is cluster
            and task.desired_status == asked.get("desiredStatus", "RUNNING")
            and service in (None, task.service)
            and asked.get("startedBy") in (None, task.started_by)
            and asked.get("family") in (None, task.definition.family)
        )
        return _page("taskArns", arns, asked, usual=100)

    def get_task_protection(self, asked: Json) -> Json:
        tasks, failures = self._find_protectable(asked, most=100)
        return {"protectedTasks": [self._protection(task) for task in tasks], "failures": failures}

    def update_task_protection(self, asked: Json) -> Json:
        tasks, failures = self._find_protectable(asked, most=10)
        minutes = _within("expiresInMinutes", asked.get("expiresInMinutes", 120), 2880)
        changed = []
        for task in tasks:
            protect = asked["protectionEnabled"]
            if reason := self._ecs.protection_failure or (protect and self._objection(task)):
                failures.append({"arn": task.arn, "reason": reason})
            else:
                task.protected_until = self._now() + 60 * minutes if protect else 0
                changed.append(self._protection(task))
        return {"protectedTasks": changed, "failures": failures}

    def create_service(self, asked: Json) -> Json:
        tags = {each["key"]: each["value"] for each in asked.pop("tags", ())}
        service = Service(
            _cluster(asked), asked, [Deployment(_definition(asked), self._now())], tags, self._now()
        )
        if service.arn in self._ecs.services:
            raise InvalidParameterException("Creation of service was not idempotent.")
        self._ecs.services[service.arn] = service
        try:
            self._ecs.step()
        except ServiceException:
            del self._ecs.services[service.arn]
            raise
        return {"service": self._described(service, tags=True)}

    def update_service(self, asked: Json) -> Json:
        service = self._service(asked, asked["service"])
        _within("desiredCount", asked.get("desiredCount", 0), 5000, least=0)
        current = service.deployments[0].definition
        definition = _definition(asked) if "taskDefinition" in asked else current
        if definition is not current or asked.get("forceNewDeployment"):
            service.deployments.insert(0, Deployment(definition, self._now()))
        service.settings.update(asked)
        service.changed_at = self._now()
        return {"service": self._described(service, tags=False)}

    def list_services(self, asked: Json) -> Json:
        within = arn_of("service", _cluster(asked), "")
        arns = (arn for arn in self._ecs.services if arn.startswith(within))
        return _page("serviceArns", arns, asked, usual=10)

    def describe_services(self, asked: Json) -> Json:
        _within("services", len(asked["services"]), 10)
        arns = [arn_of("service", _cluster(asked), name.rpartition("/")[2]) for name in asked["services"]]
        services, tags = self._ecs.services, "TAGS" in asked.get("include", ())
        return {
            "services": [self._described(services[arn], tags=tags) for arn in arns if arn in services],
            "failures": [{"arn": arn, "reason": "MISSING"} for arn in arns if arn not in services],
        }

    def tagged(self) -> dict[str, dict[str, str]]:
        tasks = {task.arn: task.tags for task in self._ecs.tasks.values()}
        return tasks | {arn: service.tags for arn, service in self._ecs.services.items()}

    def tag_resource(self, asked: Json) -> Json:
        self.tagged()[asked["resourceArn"]].update({each["key"]: each["value"] for each in asked["tags"]})
        return {}

    def untag_resource(self, asked: Json) -> Json:
        for key in asked["tagKeys"]:
            self.tagged()[asked["resourceArn"]].pop(key, None)
        return {}

    def list_tags_for_resource(self, asked: Json) -> Json:
        return {"tags": tag_list(self.tagged()[asked["resourceArn"]])}

    def _described(self, service: Service, *, tags: bool) -> Json:
        described = describe_service(service, self._ecs.members(service))
        return described | {"tags": tag_list(service.tags) if tags else None}

    def _service(self, asked: Json, name: str) -> Service:
        arn = arn_of("service", _cluster(asked), name.rpartition("/")[2])
        if arn not in self._ecs.services:
            raise ServiceNotFoundException
        return self._ecs.services[arn]

    def _find_task(self, asked: Json, name: str) -> Task | None:
        cluster, task = _cluster(asked), self._ecs.tasks.get(name.rpartition("/")[2])
        return task if task and task.cluster is cluster else None

    def _find_tasks(self, asked: Json, most: int) -> tuple[list[Task], list[Json]]:
        _within("tasks", len(asked.get("tasks", ())), most)
        found = {name: self._find_task(asked, name) for name in asked["tasks"]}
        missing = [arn_of("task", _cluster(asked), n.rpartition("/")[2]) for n in found if not found[n]]
        return [*filter(None, found.values())], [{"arn": arn, "reason": "MISSING"} for arn in missing]

    def _find_protectable(self, asked: Json, most: int) -> tuple[list[Task], list[Json]]:
        tasks, failures = self._find_tasks(asked, most)
        valid = [task for task in tasks if task.service and not task.stop_code]
        return valid, failures + [{"arn": t.arn, "reason": "TASK_NOT_VALID"} for t in tasks if t not in valid]

    def _objection(self, task: Task) -> str | None:
        others = sum(each.service is task.service and each is not task for each in self._ecs.protected())
        return "DEPLOYMENT_BLOCKED" if task.service and others >= task.service.desired else None

    def _protection(self, task: Task) -> Json:
        until = task.protected_until if task.protected_until > self._now() else None
        return {"taskArn": task.arn, "protectionEnabled": until is not None, "expirationDate": moment(until)}


def _cluster(asked: Json) -> Any:
    return ecs_backends[DEFAULT_ACCOUNT_ID][REGION]._get_cluster(asked.get("cluster", "default"))


def _definition(asked: Json) -> Any:
    return ecs_backends[DEFAULT_ACCOUNT_ID][REGION].describe_task_definition(asked["taskDefinition"])


def _task(task: Task, *, tags: bool) -> Json:
    return describe_task(task) | {
        "createdAt": moment(task.created_at),
        "stoppedAt": moment(task.stopped_at),
        "tags": tag_list(task.tags if tags else {}),
    }


def _page(key: str, arns: Iterable[str], asked: Json, usual: int) -> Json:
    size = _within("maxResults", asked.get("maxResults", usual), 100)
    rest = sorted(arn for arn in arns if arn > asked.get("nextToken", ""))
    return {key: rest[:size], "nextToken": rest[size - 1] if len(rest) > size else None}


def _within(name: str, value: int, most: int, least: int = 1) -> int:
    if not least <= value <= most:
        raise InvalidParameterException(f"{name} must be from {least} to {most}, not {value}.")
    return value
