"""CloudFormation's side of `Custom::TrimtabFleet`. It calls the real handler, and takes its answers by HTTP."""

import json
import threading
import uuid
from contextlib import contextmanager
from contextvars import Context
from copy import copy
from http.server import BaseHTTPRequestHandler, HTTPServer
from queue import Queue
from unittest.mock import patch

import yaml
from moto.cloudformation.models import CloudFormationBackend

from trimtab.local.aws import STACK
from trimtab.local.shims.functions import Functions
from trimtab.local.shims.patching import around
from trimtab.manage import owned
from trimtab.manage.cloudformation import DEADLINE

PATIENCE_S = 60


class Answer(dict):
    @property
    def ok(self):
        return self["Status"] == "SUCCESS"


class Answers(BaseHTTPRequestHandler):
    def do_PUT(self):
        """S3 refuses another content type than the one that was signed, and CloudFormation a longer answer."""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        fits = not self.headers.get("Content-Type") and len(body) <= 4096
        if fits:
            self.server.answers.put(Answer(json.loads(body)))
        self.send_response(200 if fits else 403)
        self.end_headers()

    def log_message(self, *_):
        pass


class UsersStack:
    def __init__(self, tour, server, name):
        self.tour, self.server = tour, server
        self.id, self.physical = f"arn:aws:cloudformation:us-east-1:123456789012:stack/{name}/0a1b", {}
        self.status = None  # that of the stack, where CloudFormation tells it

    def request(self, kind, text, resource="Fleet", **properties):
        event = {
            "RequestType": kind,
            "RequestId": str(uuid.uuid4()),
            "StackId": self.id,
            "LogicalResourceId": resource,
            "ResponseURL": f"http://127.0.0.1:{self.server.server_port}/signed?secret=1",
            "ResourceProperties": {"ServiceToken": "arn", "Fleet": text, **properties},
        }
        return event if kind == "Create" else event | {"PhysicalResourceId": self.physical.get(resource, "x")}

    def send(self, event):
        def describe(original, backend, name=None):
            if name != self.id or not self.status:
                return original(backend, name)
            described = copy(original(backend, STACK)[0])
            described.status = self.status
            return [described]

        with around(CloudFormationBackend, "describe_stacks", describe):
            self.tour.invoke("Fleet", event)
        answer = self.server.answers.get(timeout=PATIENCE_S)
        assert all(answer[key] == event[key] for key in ("RequestId", "StackId", "LogicalResourceId"))
        assert answer["PhysicalResourceId"] == event.get("PhysicalResourceId", answer["PhysicalResourceId"])
        self.physical[event["LogicalResourceId"]] = answer["PhysicalResourceId"]
        return answer

    def create(self, *given, **properties):
        return self.send(self.request("Create", *given, **properties))

    def update(self, *given, **properties):
        return self.send(self.request("Update", *given, **properties))

    def delete(self, *given, **properties):
        return self.send(self.request("Delete", *given, **properties))

    def hurry_on(self, event):
        """Send a request to a function that has no time left to wait. Return the request that it passes on."""
        passed_on = Queue()

        def held_back(original, functions, name, sent):
            return passed_on.put(sent) if DEADLINE in sent else original(functions, name, sent)

        with patch.object(owned, "SPARE_S", 900), around(Functions, "invoke", held_back):
            self.tour.invoke("Fleet", event)
            return passed_on.get(timeout=PATIENCE_S)


@contextmanager
def stack_of(tour, name="app"):
    """While the function waits, ticks run. They finish the drains too, since the tour's executions take no step."""

    def wait():  # in an empty context, so that its calls are not taken for the function's
        tour.pass_time(100)
        tour.kill_drains()
        for fleet in tour.ports.store.fleets():
            tour.aws.functions.invoke(f"{STACK}-TickFunction", {"fleet": fleet})

    with (
        HTTPServer(("127.0.0.1", 0), Answers) as server,
        patch.object(owned, "sleep", lambda _: Context().run(wait)),
    ):
        server.answers = Queue()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield UsersStack(tour, server, name)
        finally:
            server.shutdown()


def fleet_text(tour, name="chat", most=2, **settings):
    aws = tour.aws
    basics = {
        "name": name,
        "replicas": {"min": 1, "max": most},
        "compute": {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets)}},
        "endpoint": {"port": aws.port},
        "signals": [{"scrape": "vllm", "target": 6}],
        "drain": {"timeout": "60s", "settle": "5s"},
    }
    return yaml.safe_dump(basics | settings, sort_keys=False)
