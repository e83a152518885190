"""The real dispatch, tick, probe and drain handlers, run as the schedule, SQS and Step Functions would run them."""

import copy
import io
import json
import os
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext, redirect_stdout
from contextvars import ContextVar
from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import patch

import boto3

from functions.dispatch import handler as dispatch
from functions.drain import handler as drain
from functions.tick import handler as tick
from tests.benchmarks.crowd import services
from tests.benchmarks.crowd.api import Api, AwsError
from tests.benchmarks.crowd.cloud import DEREGISTRATION_DELAY_S, Cloud
from tests.benchmarks.crowd.table import Table
from tests.benchmarks.crowd.timeline import Timeline
from trimtab import wiring
from trimtab.aws.clients import Clients
from trimtab.aws.pacing import Pacer
from trimtab.aws.traffic.target_group import TargetGroup
from trimtab.local.isolation import aws_environment, environment
from trimtab.local.shims.patching import around
from trimtab.local.template import Template
from trimtab.metrics.remote import RemoteMetrics, answer
from trimtab.model.config.compute import FLEET_TAG, OFFER_TAG, STACK_TAG
from trimtab.model.config.fleet import Fleet
from trimtab.operate.apply import apply
from trimtab.ports import PortError

TARGET, PROBE_S = 25, 0.5
PERCENT = Template.load().document["Parameters"]["ApiRatePercent"]["Default"]
_SETTINGS = {
    "TRIMTAB_STACK": "trimtab",
    "TRIMTAB_TABLE": "table",
    "TRIMTAB_QUEUE_URL": "queue",
    "TRIMTAB_PROBE_FUNCTION": "probe",
    "TRIMTAB_STATE_MACHINE": "arn:aws:states:us-east-1:123456789012:stateMachine:drain",
    "TRIMTAB_API_PERCENT": str(PERCENT),
}
_SILENT = SimpleNamespace(**dict.fromkeys(("info", "warning", "exception"), lambda *_, **__: None))
_container = ContextVar("container")


class Stack:
    def __init__(self, kind):
        self.kind, self.timeline = kind, Timeline(1_800_000_000.0)
        self.cloud = cloud = Cloud(self.timeline, of_tasks=kind.startswith("ecs"))
        compute = {
            "ec2": services.Ec2(cloud),
            "autoscaling": services.AutoScaling(cloud),
            "ecs": services.Ecs(cloud),
        }
        own = {"dynamodb": Table(), "sqs": self, "lambda": self, "stepfunctions": self}
        self.api = Api(
            self.timeline, compute | own | {"elbv2": services.Balancer(cloud, kind.startswith("ecs"))}
        )
        self.ticking = True
        self.ticks = Counter()  # by outcome; "blind" and "action_failed" are counted beside "decided"
        self.running = self.most_running = 0  # invocations
        self.executions = {}  # each one's status, by name
        self._clients, self._idle = Clients(boto3.Session()), defaultdict(list)

    def add_fleet(self, name, count, **settings):
        """It adopts so many replicas that already serve."""
        subnets, group = ["subnet-a", "subnet-b"], self.kind in ("asg", "ecs_service")
        compute = {
            "ec2": {"launch_template": "lt-0123", "version": 1, "subnets": subnets},
            "asg": {"name": name},
            "ecs_service": {"cluster": name, "service": name},
            "ecs_tasks": {"cluster": name, "task_definition": "server:1", "subnets": subnets},
        }
        usual = {
            "name": name,
            "compute": {self.kind: compute[self.kind]},
            "traffic": {
                "target_group": services.target_group(name),
                "registered_by": "group" if group else "trimtab",
            },
            "signals": [{"scrape": "vllm", "target": TARGET}],
            "scale_up": {"tolerance": 0},
            "scale_down": {"tolerance": 0, "window": 0},
            "drain": {"timeout": DEREGISTRATION_DELAY_S},
            "boot_time": "90s",
        }
        fleet = Fleet.model_validate(usual | settings)
        tags = {FLEET_TAG: name, STACK_TAG: "trimtab"} | ({} if group else {OFFER_TAG: fleet.offers[0].key})
        for _ in range(count):
            self.cloud.add(name, tags=tags, registered_at=0).launched_at = 0
        self.need(name, count)
        zones = {subnet: subnet[-1] for subnet in subnets}
        self.timeline.start(
            self._invoke, "cli", lambda *_: apply(self.store, fleet, zones, self.timeline.now), None
        )

    @property
    def store(self):
        return wiring.build_ports(wiring.Settings.from_env()).store

    def need(self, name, count):
        self.cloud.load[name] = TARGET * count

    def run_until(self, condition, patience_s=3600):
        give_up_at = self.timeline.now + patience_s
        while not condition():
            assert self.timeline.now < give_up_at, f"it did not happen: {self.ticks}, {self.api.refused}"
            self.timeline.run_for(5)

    def schedule(self):
        while True:
            self.timeline.sleep(60 - self.timeline.now % 60)
            fired = {"time": datetime.fromtimestamp(round(self.timeline.now), UTC).isoformat()}
            self._invoke("dispatch", dispatch.handler, fired)

    def send_message_batch(self, **asked):
        for each in asked["Entries"]:
            self.timeline.start(
                self._deliver, each["MessageBody"], at=self.timeline.now + each["DelaySeconds"]
            )

    def invoke(self, **asked):
        return {"Payload": io.BytesIO(json.dumps(answer(json.loads(asked["Payload"]), self.cloud)).encode())}

    def start_execution(self, **asked):
        if asked["name"] not in self.executions:
            self.executions[asked["name"]] = "RUNNING"
            self.timeline.start(self._execute, asked["name"], json.loads(asked["input"]))
        elif self.executions[asked["name"]] != "RUNNING":
            raise AwsError("ExecutionAlreadyExists")

    def describe_execution(self, **asked):
        return {"status": self.executions[asked["executionArn"].rpartition(":")[2]]}

    def count_tick(self, original, *arguments):
        try:
            result = original(*arguments)
        except Exception:
            self.ticks["failed"] += 1
            raise
        self.ticks[result.outcome.value] += 1
        self.ticks["action_failed"] += bool(result.failures)
        self.ticks["blind"] += bool(result.record and result.record.observation.routing_problem)
        return result

    def _deliver(self, body):
        if self.ticking:
            self._invoke(
                "tick",
                tick.handler,
                {"Records": [{"eventSource": "aws:sqs", "messageId": "1", "body": body}]},
            )

    def _execute(self, name, progress):
        """As the state machine does, it repeats a step that raises five times."""
        failures = 0
        while progress["step"] != "done" and failures <= 5:
            try:
                progress, failures = self._invoke("drain", drain.handler, progress), 0
                assert len(json.dumps(progress)) < 256 * 1024
            except PortError:
                failures += 1
            self.timeline.sleep(2**failures if failures else progress["wait_s"])
        self.executions[name] = "FAILED" if failures else "SUCCEEDED"

    def _invoke(self, function, handler, event):
        """Each container of a function remembers only what it has looked up itself."""
        if not self._idle[function]:
            self._idle[function].append(fresh := copy.copy(self._clients))
            fresh._remembered = {}
        _container.set(container := self._idle[function].pop())
        self.running += 1
        self.most_running = max(self.most_running, self.running)
        try:
            return handler(event, None)
        finally:
            self.running -= 1
            self._idle[function].append(container)


@contextmanager
def running(kind):
    def slow_probe(original, *arguments):
        stack.timeline.sleep(PROBE_S)
        return original(*arguments)

    with ExitStack() as exits, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        exits.enter_context(
            environment(aws_environment("http://127.0.0.1:9") | _SETTINGS)
        )  # nothing is sent there
        stack = Stack(kind)
        for each in (
            stack.api.installed(),
            patch.object(time, "sleep", stack.timeline.sleep),
            patch.object(wiring, "now", lambda: stack.timeline.now),
            patch.object(wiring, "_clients", lambda _: _container.get()),
            around(RemoteMetrics, "survey", slow_probe),
            around(tick, "_tick", stack.count_tick),
            patch.object(tick, "logger", lambda: _SILENT),
            patch.object(drain, "Logger", lambda **_: _SILENT),
            redirect_stdout(nowhere),
            # Before Python 3.12, all instances of a class share a cached property's lock, which a sleeper would hold.
            patch.object(TargetGroup._settings, "lock", nullcontext(), create=True),
            patch.object(Pacer._listings_per_s, "lock", nullcontext(), create=True),
        ):
            exits.enter_context(each)
        random.seed(1)  # for the SDK's pauses between retries
        stack.timeline.start(stack.schedule)
        yield stack
