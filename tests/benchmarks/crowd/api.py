"""AWS's rate limits and latency. This takes the place of botocore's HTTP request, so the SDK's own retries run."""

from collections import Counter
from contextlib import contextmanager
from contextvars import ContextVar
from unittest.mock import patch

from botocore import xform_name
from botocore.awsrequest import AWSResponse
from botocore.client import BaseClient
from botocore.endpoint import Endpoint

from trimtab.local.shims.patching import around

# Each limit's burst, its rate a second, and the calls that draw on it. They are written here apart from the product's
# own table, so that a mistake in that shows. AWS does not publish the one for Auto Scaling.
LIMITS = {
    "ec2_describe": (100, 20, ("ec2:Describe",)),
    "ec2_run": (5, 2, ("ec2:RunInstances",)),
    "ec2_run_instances": (1000, 2, ("ec2:RunInstances",)),
    "ec2_terminate": (100, 5, ("ec2:TerminateInstances",)),
    "ec2_terminate_instances": (1000, 20, ("ec2:TerminateInstances",)),
    "elb": (40, 10, ("elbv2:",)),
    "elb_register": (20, 4, ("elbv2:RegisterTargets", "elbv2:DeregisterTargets")),
    "ecs_read": (100, 20, ("ecs:ListTasks", "ecs:DescribeTasks")),
    "ecs_update": (50, 5, ("ecs:UpdateService",)),
    "ecs_run_and_stop": (100, 40, ("ecs:RunTask", "ecs:StopTask")),
    "fargate_run": (20, 20, ("ecs:RunTask",)),
    "ecs_protection": (200, 80, ("ecs:GetTaskProtection", "ecs:UpdateTaskProtection")),
    "autoscaling": (40, 10, ("autoscaling:",)),
}
THROTTLING = {"ec2": (503, "RequestLimitExceeded"), "ecs": (400, "ThrottlingException")}
# Assumed. The probe is called from threads of the handler's own, so its time is charged elsewhere.
LATENCY_S, USUAL_LATENCY_S = {"dynamodb": 0.01, "lambda": 0}, 0.1

_request = ContextVar("request")


class AwsError(Exception):
    def __init__(self, code, status=400, **more):
        self.status, self.answer = status, {"Error": {"Code": code, "Message": code}, **more}


class Api:
    def __init__(self, timeline, services):
        """A service has a method for each of its calls."""
        self.timeline, self.services = timeline, services
        self.calls, self.refused = Counter(), Counter()  # attempts by call, and refusals by limit
        self._levels = {name: (burst, timeline.now) for name, (burst, _, _) in LIMITS.items()}

    @contextmanager
    def installed(self):
        def with_request(original, client, operation, params):
            token = _request.set(params)
            try:
                return original(client, operation, params)
            finally:
                _request.reset(token)

        with (
            around(BaseClient, "_make_api_call", with_request),
            patch.object(Endpoint, "_do_get_response", self._send),
        ):
            yield

    def take(self, call, params):
        """Return the limit that refuses the call, if one does."""
        now, levels = self.timeline.now, {}
        for name, (burst, per_s, calls) in LIMITS.items():
            if call.startswith(calls):
                cost = (
                    params.get("MaxCount") or len(params["InstanceIds"]) if name.endswith("_instances") else 1
                )
                level, at = self._levels[name]
                if (left := min(burst, level + (now - at) * per_s) - cost) < 0:
                    return name
                levels[name] = left, now
        self._levels |= levels
        return None

    def _send(self, request, model, context):
        service, params = model.service_model.service_name, _request.get()
        self.timeline.sleep(LATENCY_S.get(service, USUAL_LATENCY_S))
        self.calls[call := f"{service}:{model.name}"] += 1
        try:
            if limit := self.take(call, params):
                self.refused[limit] += 1
                status, code = THROTTLING.get(service, (400, "Throttling"))
                raise AwsError(code, status)
            status, answer = 200, getattr(self.services[service], xform_name(model.name))(**params) or {}
        except AwsError as error:
            status, answer = error.status, error.answer
        response = AWSResponse(request.url, status, {}, None)
        response._content = b""
        return (response, answer | {"ResponseMetadata": {"HTTPStatusCode": status}}), None
