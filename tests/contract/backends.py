"""What stands behind the store and the drainer. The kinds of compute are in `rigs`."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass

from trimtab import wiring
from trimtab.local.aws import LocalAws
from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import DrainOrder, Record
from trimtab.model.observation import Observation
from trimtab.model.spec import Spec
from trimtab.ports import Ports
from trimtab.sim.fakes.world import World

SIM_TARGET_GROUP = "arn:aws:elasticloadbalancing:us-east-1:123456789012:targetgroup/chat/1"
WAITS_FOREVER = '{"StartAt": "Wait", "States": {"Wait": {"Type": "Wait", "Seconds": 9999, "End": true}}}'


@dataclass(frozen=True)
class Backend:
    ports: Ports
    compute: dict  # the fleet file's section
    target_group: str
    end_drains: Callable[[], None]

    def spec(self, name, revision=1, **settings):
        return spec(
            name, revision, compute=self.compute, traffic={"target_group": self.target_group}, **settings
        )


def spec(name, revision=1, **settings):
    basics = {"name": name, "replicas": {"max": 50}, "signals": [{"scrape": "vllm", "target": 25}]}
    return Spec(Fleet.model_validate(basics | settings), revision)


def record(now):
    return Record("direct", 1, None, Observation(now), 1, 1, "steady", (), ())


def order(fleet, attempt=0):
    return DrainOrder(fleet, "i-0abc", 100.5, attempt)


@contextmanager
def simulated():
    world = World()
    compute = {"ec2": {"launch_template": "lt-0abc", "subnets": ["subnet-0a"]}}
    yield Backend(world.ports, compute, SIM_TARGET_GROUP, world.drainer.running.clear)


@contextmanager
def ec2_on_moto():
    with LocalAws() as aws:
        states = aws.client("stepfunctions")
        machine = states.create_state_machine(
            name="drain", definition=WAITS_FOREVER, roleArn="arn:aws:iam::123456789012:role/drain"
        )["stateMachineArn"]

        def end_drains():
            for each in states.list_executions(stateMachineArn=machine, statusFilter="RUNNING")["executions"]:
                states.stop_execution(executionArn=each["executionArn"])

        ports = wiring.build_ports(wiring.Settings(stack="test", table=aws.table, state_machine=machine))
        compute = {"ec2": {"launch_template": aws.launch_template, "version": "1", "subnets": aws.subnets}}
        yield Backend(ports, compute, aws.target_group, end_drains)
