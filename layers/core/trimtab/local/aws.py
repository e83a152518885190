"""moto on a free loopback port, with what it lacks, and a network whose addresses are on this machine."""

import itertools
import logging
import threading
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, NamedTuple, Self
from unittest.mock import patch

import boto3
from moto.applicationautoscaling.models import ApplicationAutoscalingBackend
from moto.core.base_backend import BackendDict
from moto.core.model_instances import reset_model_data
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.ec2.models import ec2_backends
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, MotoRequestHandler, create_backend_app
from werkzeug.serving import make_server

from trimtab.local.addresses import NETWORK, reserved_port
from trimtab.local.bus import Bus
from trimtab.local.clock import Clock
from trimtab.local.isolation import REGION, aws_environment, environment, loopback_only
from trimtab.local.shims.autoscaling import Groups
from trimtab.local.shims.dynamodb import atomic_writes
from trimtab.local.shims.ec2 import Launches
from trimtab.local.shims.ecs.api import ecs_calls
from trimtab.local.shims.ecs.scheduler import Scheduler
from trimtab.local.shims.elb import TargetHealth
from trimtab.local.shims.functions import Functions
from trimtab.local.shims.power import Transitions
from trimtab.local.shims.pricing import Prices
from trimtab.local.shims.reservation_calls import reservation_calls
from trimtab.local.shims.reservations import Reservations
from trimtab.local.shims.spot import Interruptions
from trimtab.local.shims.sqs import timed_queues
from trimtab.local.shims.states import running_state_machines
from trimtab.local.template import Template
from trimtab.local.workloads import set_deregistration_delay

INSTANCE_TYPE = "g5.xlarge"
STACK = "trimtab"
STEP_EVERY_S = 0.02

# Building a service's routes is slow, and they hold no state.
_APP = DomainDispatcherApplication(create_backend_app)
_ONE_AT_A_TIME = threading.Lock()


class Weighted(NamedTuple):
    listener: str
    groups: dict[str, str]  # ARNs, by name


class LocalAws:
    """While open, every AWS client made in this process talks to it. One per process at a time.

    The subnets, launch template, target groups, cluster, Cloud Map service and table are made on first use.
    """

    endpoint: str
    port: int  # for replicas to listen on; no other local cloud on this machine has it
    session: boto3.Session

    def __init__(self, speed: float = 1.0, deregistration_delay_s: int = 900) -> None:
        self.clock = Clock(speed)
        self._compute_lock = threading.RLock()  # ECS and Auto Scaling both reach into EC2
        self._ports = ExitStack()
        self.bus = Bus(self.clock)
        self.spot = Interruptions(self.clock, self.bus, self._compute_lock)
        self.reservations = Reservations(self.clock, self.spot, self._compute_lock)
        self.launches = Launches(self._compute_lock, self.reservations)
        self.power = Transitions(self.clock, self.launches, self._compute_lock)
        self.template_versions: dict[str, int] = {}  # by image
        self.targets = TargetHealth(self.clock)
        self.groups = Groups(self.targets, self._compute_lock, self.launches, self.clock.now, self.power)
        self.ecs = Scheduler(self.clock, self.targets, self.bus, self._compute_lock, self._free_port)
        self.functions = Functions(self.clock)
        self.prices = Prices()
        self._deregistration_delay_s = deregistration_delay_s
        self._listener_ports = itertools.count(8000)  # only in moto's records; nothing binds them
        self._clients: dict[str, Any] = {}
        self._clients_lock = threading.Lock()

    def __enter__(self) -> Self:
        if not _ONE_AT_A_TIME.acquire(blocking=False):
            raise RuntimeError(
                "this process already has a local cloud open; close it, or use another process"
            )
        with ExitStack() as stack:
            stack.callback(_ONE_AT_A_TIME.release)
            stack.enter_context(loopback_only())
            stack.enter_context(self._ports)
            self.port = self._free_port()
            self.endpoint = stack.enter_context(_moto_server())
            settings = {"MOTO_PORT": self.endpoint.rpartition(":")[2], "MOTO_EC2_LOAD_DEFAULT_AMIS": "false"}
            stack.enter_context(environment(aws_environment(self.endpoint) | settings))
            self.session = boto3.Session()
            stack.enter_context(patch.object(boto3, "DEFAULT_SESSION", None))
            for shim in (
                atomic_writes(),
                timed_queues(self.clock),
                self.launches.installed(),
                reservation_calls(self.reservations, self._compute_lock),
                self.power.installed(),
                self.targets.installed(),
                self.groups.installed(),
                ecs_calls(self.ecs),
                # moto looks for the service among its own, where the local cloud's are not.
                patch.object(
                    ApplicationAutoscalingBackend, "_ecs_service_exists_for_target", lambda *_: True
                ),
                self._stepping(),
                self.functions.installed(),
                self.prices.installed(),
                running_state_machines(self.clock, self.client),
            ):
                stack.enter_context(shim)
            self._close = stack.pop_all().close
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def client(self, service: str) -> Any:
        with self._clients_lock:
            if service not in self._clients:
                self._clients[service] = self.session.client(service, endpoint_url=self.endpoint)  # type: ignore[call-overload]
            return self._clients[service]

    def instances(self, states: Collection[str] = ("running",)) -> list[Any]:
        """moto's own records of the instances in those states. Cheap enough to poll."""
        reservations = list(ec2_backends[DEFAULT_ACCOUNT_ID][REGION].reservations.values())
        return [
            each for reservation in reservations for each in reservation.instances if each.state in states
        ]

    @cached_property
    def vpc(self) -> str:
        return str(self.client("ec2").create_vpc(CidrBlock=f"{NETWORK}.0.0/16")["Vpc"]["VpcId"])

    @cached_property
    def subnets(self) -> tuple[str, ...]:
        """Two, in different zones."""
        create = self.client("ec2").create_subnet
        made = (
            create(VpcId=self.vpc, CidrBlock=f"{NETWORK}.{number}.0/24", AvailabilityZone=REGION + zone)
            for number, zone in enumerate("ab", start=1)
        )
        return tuple(each["Subnet"]["SubnetId"] for each in made)

    @cached_property
    def image(self) -> str:
        return str(
            self.client("ec2").register_image(Name="model-server", RootDeviceName="/dev/sda1")["ImageId"]
        )

    @cached_property
    def launch_template(self) -> str:
        made = self.client("ec2").create_launch_template(
            LaunchTemplateName="model-server",
            LaunchTemplateData={"ImageId": self.image, "InstanceType": INSTANCE_TYPE},
        )
        self.template_versions[self.image] = 1
        return str(made["LaunchTemplate"]["LaunchTemplateId"])

    def new_template_version(self) -> None:
        """With an image of its own. It becomes $Latest, and not $Default."""
        ec2, template = self.client("ec2"), self.launch_template
        name = f"model-server-{len(self.template_versions) + 1}"
        image = ec2.register_image(Name=name, RootDeviceName="/dev/sda1")["ImageId"]
        made = ec2.create_launch_template_version(
            LaunchTemplateId=template, LaunchTemplateData={"ImageId": image, "InstanceType": INSTANCE_TYPE}
        )
        self.template_versions[image] = made["LaunchTemplateVersion"]["VersionNumber"]

    @cached_property
    def target_group(self) -> str:
        return self._make_target_group("instance")

    @cached_property
    def ip_target_group(self) -> str:
        return self._make_target_group("ip")

    @cached_property
    def tcp_target_group(self) -> str:
        """A target group of instances, of the kind that a Network Load Balancer uses."""
        return self._make_target_group("instance", "tcp", "TCP")

    @cached_property
    def cluster(self) -> str:
        made = self.client("ecs").create_cluster(
            clusterName="models", capacityProviders=["FARGATE", "FARGATE_SPOT"]
        )
        return str(made["cluster"]["clusterName"])

    @cached_property
    def cloud_map(self) -> str:
        """The ID of the service `chat` in the namespace `models`."""
        client = self.client("servicediscovery")
        client.create_http_namespace(Name="models")
        (namespace,) = (each for each in client.list_namespaces()["Namespaces"] if each["Name"] == "models")
        return str(client.create_service(Name="chat", NamespaceId=namespace["Id"])["Service"]["Id"])

    @cached_property
    def load_balancer(self) -> str:
        made = self.client("elbv2").create_load_balancer(Name="local", Subnets=list(self.subnets))
        return str(made["LoadBalancers"][0]["LoadBalancerArn"])

    def weighted_listener(self, *names: str, target_type: str = "instance") -> Weighted:
        """A listener whose default action forwards to a new target group for each name, at weight 1."""
        groups = {name: self._make_target_group(target_type, name) for name in names}
        forward = {"TargetGroups": [{"TargetGroupArn": arn, "Weight": 1} for arn in groups.values()]}
        made = self.client("elbv2").create_listener(
            LoadBalancerArn=self.load_balancer,
            Protocol="HTTP",
            Port=next(self._listener_ports),
            DefaultActions=[{"Type": "forward", "ForwardConfig": forward}],
        )
        return Weighted(made["Listeners"][0]["ListenerArn"], groups)

    def _make_target_group(
        self, target_type: str, name: str = "model-servers", protocol: str = "HTTP"
    ) -> str:
        elb = self.client("elbv2")
        made = elb.create_target_group(
            Name=f"{name}-{target_type}",
            Protocol=protocol,
            Port=self.port,
            VpcId=self.vpc,
            TargetType=target_type,
            HealthCheckProtocol="HTTP",
            HealthCheckPath="/health",
            HealthCheckIntervalSeconds=5,
            HealthCheckTimeoutSeconds=3,
            HealthyThresholdCount=2,
            UnhealthyThresholdCount=2,
        )
        arn = str(made["TargetGroups"][0]["TargetGroupArn"])
        set_deregistration_delay(self, arn, self._deregistration_delay_s)
        return arn

    @cached_property
    def table(self) -> str:
        """The name of a table with the keys and indexes that template.yaml gives."""
        shape = ("KeySchema", "AttributeDefinitions", "BillingMode", "GlobalSecondaryIndexes")
        name, properties = f"{STACK}-Table", Template.load().properties("Table", *shape)
        self.client("dynamodb").create_table(TableName=name, **properties)
        return name

    def _free_port(self) -> int:
        return self._ports.enter_context(reserved_port())

    @contextmanager
    def _stepping(self) -> Iterator[None]:
        """Instances, services, groups and Spot act by themselves, also while nobody calls them."""
        closing = threading.Event()

        def step() -> None:
            while not closing.wait(STEP_EVERY_S):
                with self._compute_lock:
                    self.power.step()
                    self.reservations.step()
                    self.ecs.step()
                    self.groups.step()
                    self.spot.step()

        thread = threading.Thread(target=step, daemon=True)
        thread.start()
        try:
            yield
        finally:
            closing.set()
            thread.join()


@contextmanager
def _moto_server() -> Iterator[str]:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    logging.getLogger("moto").addHandler(logging.NullHandler())
    server = make_server("127.0.0.1", 0, _APP, threaded=True, request_handler=MotoRequestHandler)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}"
    finally:
        server.shutdown()
        BackendDict.reset()
        reset_model_data()
