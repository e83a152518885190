"""One smoke run's handle on its account: its commands, its waits, and what its parts have found."""

import io
import json
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import boto3
import click
import yaml
from botocore.config import Config

from tests.smoke.cleanup import outputs
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.store import DynamoStore
from trimtab.cli.main import main as cli

PATIENCE_S = 600


class SmokeError(Exception):
    """Its text is fit to show to a user."""


@dataclass
class Run:
    session: boto3.Session
    name: str
    made: dict[str, str] = field(default_factory=dict)  # the outputs of the stacks that the fleets use
    port: int = 8000
    clock: Callable[[], float] = time.time
    poll_s: float = 5
    notes: list[str] = field(default_factory=list)  # for the report, from the part that is running

    @cached_property
    def store(self):
        return DynamoStore(Clients(self.session), outputs(self.session, self.name)["TableName"], self.clock)

    def trimtab(self, command, *arguments):
        where = ("--stack", self.name, "--region", self.session.region_name)
        cli([command, *where, *arguments], standalone_mode=False)

    def failed_checks(self, fleet):
        """What `trimtab doctor` finds wrong, which includes any call that AWS has denied the stack."""
        with redirect_stdout(io.StringIO()) as printed, suppress(click.ClickException):
            self.trimtab("doctor", fleet, "--json")
        if not printed.getvalue():
            return ["`trimtab doctor` could not run"]
        checks = json.loads(printed.getvalue())["checks"]
        return [f"{name}: {each['detail']}" for name, each in checks.items() if each["status"] == "fail"]

    def apply(self, settings):
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "smoke.yaml")
            file.write_text(yaml.safe_dump(settings))
            self.trimtab("apply", str(file))

    def state(self, fleet):
        snapshot = self.store.load(fleet)
        return snapshot and snapshot.state

    def wait(self, what, condition):
        print(f"Waiting for {what}", flush=True)
        give_up_at = self.clock() + PATIENCE_S
        while not (found := condition()):
            if self.clock() > give_up_at:
                raise SmokeError(f"waited {PATIENCE_S} s for {what}")
            time.sleep(self.poll_s)
        return found

    def timed(self, what, condition):
        """Wait, and note for the report how long it took."""
        began = self.clock()
        found = self.wait(what, condition)
        self.notes.append(f"{self.clock() - began:.0f} s for {what}")
        return found

    def call(self, event):
        """Have the function in the VPC stream requests. Return the reason for each stream that was cut."""
        patient = Config(read_timeout=330, tcp_keepalive=True, retries={"total_max_attempts": 1})
        client = self.session.client("lambda", config=patient)
        reply = client.invoke(FunctionName=self.made["Caller"], Payload=json.dumps(event))
        answer = json.load(reply["Payload"])
        if "FunctionError" in reply:
            raise SmokeError(f"the function that sends requests failed: {answer.get('errorMessage')}")
        return answer
