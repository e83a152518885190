"""ministack for the stack; moto, stand-in servers and a balancer for the fleet."""

import http.client
import json
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import boto3

from tests.deploy.processes import ROOT, run, running, wait_for
from trimtab.local.aws import LocalAws
from trimtab.local.background import Background
from trimtab.local.balancer import Balancer
from trimtab.local.hosts import Hosts, check_addresses
from trimtab.local.isolation import aws_environment
from trimtab.local.load import Load
from trimtab.local.server import COMPLETIONS, Model
from trimtab.model.config.compute import STACK_TAG

SAM = ROOT / ".venv/sam/bin/sam"
PYTHON_313 = ROOT / ".venv/ministack/bin/python"
MINISTACK = (PYTHON_313, "-P", Path(__file__).with_name("bridged_ministack.py"))
# ministack's own instances all get 10.x addresses, and its targets never drain.
IN_MOTO = ("EC2", "ELASTIC_LOAD_BALANCING_V2")


@dataclass(frozen=True)
class Fleetside:
    aws: LocalAws
    hosts: Hosts
    balancer: Balancer
    load: Load
    background: Background

    def send(self, crowd):
        self.background.start(self.load.run(crowd))

    @contextmanager
    def stream_from(self, replica):
        """A request that stays in flight for as long as the block lasts, however slow the machine."""
        (address,) = (each.private_ip for each in self.aws.instances() if each.id == replica)
        with closing(http.client.HTTPConnection(address, self.aws.port, timeout=60)) as connection:
            connection.request("POST", COMPLETIONS, json.dumps({"max_tokens": 10**6}))
            with connection.getresponse() as answer:
                assert answer.status == 200
                yield

    def running(self, stack=None):
        self.background.check()
        return {
            each.id
            for each in self.aws.instances()
            if not stack or (STACK_TAG, stack) in ((tag["key"], tag["value"]) for tag in each.get_tags())
        }

    def serving(self):
        self.background.check()
        return {target.id for target in self.balancer.routable()}


@dataclass(frozen=True)
class Ministack:
    environment: dict[str, str]
    folder: Path
    stack: str = "trimtab"
    cli: tuple = (Path(sys.executable).with_name("trimtab"),)

    def client(self, service, **options):
        return boto3.Session().client(service, endpoint_url=self.environment["AWS_ENDPOINT_URL"], **options)

    def trimtab(self, command, *arguments):
        return run([*self.cli, command, "--stack", self.stack, *arguments], self.environment)

    def resources(self, kind=None):
        """The physical ID of each of the stack's resources, or of those of one type, by logical ID."""
        found = self.client("cloudformation").describe_stack_resources(StackName=self.stack)["StackResources"]
        return {
            each["LogicalResourceId"]: each["PhysicalResourceId"]
            for each in found
            if kind in (None, each["ResourceType"])
        }

    def wait_for(self, what, condition, patience_s):
        """A call that a function's role denies ends the wait at once."""
        logs, groups = self.client("logs"), self.resources("AWS::Logs::LogGroup").values()

        def met():
            for group in groups:
                denied = logs.filter_log_events(logGroupName=group, filterPattern="AccessDenied")
                assert not denied["events"], denied["events"][0]["message"]
            return condition()

        return wait_for(what, met, patience_s)

    def guarded(self):
        """The functions that have started under the loopback guard."""
        return set(Path(self.environment["GUARDED_LOG"]).read_text().splitlines())


@contextmanager
def fleetside():
    """In real time, because the deployed functions read the real clock."""
    check_addresses()
    with LocalAws() as aws, Background() as background:
        hosts, balancer = Hosts(aws, Model(boot_s=1)), Balancer(aws)
        background.start(hosts.run())
        background.start(balancer.run())
        wait_for("the balancer", lambda: balancer.url, 60)
        yield Fleetside(aws, hosts, balancer, Load(balancer.url, aws.clock), background)


@contextmanager
def ministack(moto_endpoint, wheels, folder):
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        port = holder.getsockname()[1]
    environment = _environment(f"http://127.0.0.1:{port}", moto_endpoint, wheels, folder)
    settings = {
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "AUTH": "true",  # functions run under their roles
        "SFTP_ENABLED": "0",
        "IOT_MTLS_ENABLED": "0",
        "DOCKER_HOST": f"unix://{folder}/no-docker",
    }
    log = folder / "ministack.log"
    with (
        log.open("w") as output,
        running(MINISTACK, environment | settings, stdout=output, stderr=subprocess.STDOUT) as process,
    ):

        def listens():
            assert process.poll() is None, log.read_text()
            with socket.socket() as sock:
                return sock.connect_ex(("127.0.0.1", port)) == 0

        wait_for(f"ministack, which logs to {log}", listens, 180)
        yield Ministack(environment, folder)


def _environment(endpoint, moto_endpoint, wheels, folder):
    """Nothing of the user's is passed on. ministack hands its own environment to the functions."""
    return aws_environment(endpoint) | {
        **{f"AWS_ENDPOINT_URL_{service}": moto_endpoint for service in IN_MOTO},
        "PATH": f"{SAM.parent}:/usr/bin:/bin",  # SAM's python3.13 compiles the layer
        "PYTHON": sys.executable,  # which has pip
        "PIP_NO_INDEX": "1",
        "PIP_FIND_LINKS": str(wheels),
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "PYTHONPATH": str(Path(__file__).with_name("guard")),
        "GUARDED_LOG": str(folder / "guarded.log"),
        "SAM_CLI_TELEMETRY": "0",
        "SAM_CLI_POLL_DELAY": "1",
    }
