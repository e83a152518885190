"""Deploy, grow a fleet to three, drain it to one and then to none."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path
from string import Template

import click

from tests.smoke.cleanup import instances, outputs
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.store import DynamoStore
from trimtab.cli.main import main as cli
from trimtab.model.lifecycle import Phase

IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
PATIENCE_S = 600

# Every replica reports 1, so a target under 1 grows the fleet to its max, and a large one shrinks it.
FLEET = Template("""\
name: smoke
replicas: {min: 1, max: 3}
compute:
  ec2: {launch_template: $LaunchTemplate, subnets: [$Subnet]}
endpoint: {port: $port, health_path: /health}
signals:
  - {scrape: resources_in_use, target: $target}
scale_down: {window: 30s}
drain: {in_flight: vllm, timeout: 15m}
boot_time: 1m
""")
GROW, SHRINK = 0.4, 10


class SmokeError(Exception):
    """Its text is fit to show to a user."""


def make_network(session, name, **parameters):
    client, stack = session.client("cloudformation"), f"{name}-network"
    client.create_stack(
        StackName=stack,
        TemplateBody=Path(__file__).with_name("network.yaml").read_text(),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
    )
    client.get_waiter("stack_create_complete").wait(StackName=stack, WaiterConfig={"Delay": 5})
    return outputs(session, stack)


def find_zone(session):
    """Not every zone has t3.micro, and a Local Zone, whose name is longer, has no Lambda."""
    offerings = session.client("ec2").describe_instance_type_offerings(
        LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": ["t3.micro"]}]
    )["InstanceTypeOfferings"]
    zones = [each["Location"] for each in offerings if each["Location"][:-1] == session.region_name]
    if not zones:
        raise SmokeError(f"{session.region_name} has no t3.micro; choose another Region")
    return min(zones)


def deploy(session, name):
    """Returns the network's outputs."""
    image = session.client("ssm").get_parameter(Name=IMAGE)["Parameter"]["Value"]
    network = make_network(session, name, ImageId=image, Zone=find_zone(session))
    # A bucket of the run's own, since the one that SAM manages would outlast it.
    bucket = ("--no-resolve-s3", "--s3-bucket", network["Bucket"])
    # With the rights that the docs recommend, since no emulator can say whether AWS reads their conditions as we do.
    _, partition, _, _, account, _ = session.client("sts").get_caller_identity()["Arn"].split(":", 5)
    template = (
        f"arn:{partition}:ec2:{session.region_name}:{account}:launch-template/{network['LaunchTemplate']}"
    )
    rights = ("--strict-rights", "--parameter", f"LaunchTemplateArns={template}")
    where = ("--vpc", network["Vpc"], "--subnets", network["Subnet"])
    trimtab(session, name, "deploy", *where, *rights, "--", *bucket)
    return network


def wait(what, condition):
    print(f"Waiting for {what}", flush=True)
    give_up_at = time.monotonic() + PATIENCE_S
    while not condition():
        if time.monotonic() > give_up_at:
            raise SmokeError(f"waited {PATIENCE_S} s for {what}")
        time.sleep(5)


def trimtab(session, name, command, *arguments):
    cli([command, "--stack", name, "--region", session.region_name, *arguments], standalone_mode=False)


def exercise(session, name, network, port=8000, wait=wait):
    """Patience is shorter than the drain's timeout, so a drain must end by reading an idle replica."""
    store = DynamoStore(Clients(session), outputs(session, name)["TableName"], time.time)

    def settled_at(count):
        snapshot = store.load("smoke")
        replicas = snapshot.state.replicas if snapshot and snapshot.state else ()
        serving = {replica.id for replica in replicas if replica.phase is Phase.SERVING}
        return len(serving) == count and serving == instances(session, name)

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "smoke.yaml")
        for target, count in ((GROW, 3), (SHRINK, 1)):
            file.write_text(FLEET.substitute(network, port=port, target=target))
            trimtab(session, name, "apply", str(file))
            try:
                wait(f"the fleet to settle at {count}", lambda count=count: settled_at(count))
            finally:
                with suppress(click.ClickException):  # which would hide why the wait ended
                    trimtab(session, name, "status", "smoke")  # the table goes with the stack
    trimtab(session, name, "delete", "smoke", "--drain")
    wait("the last replica to go", lambda: not instances(session, name) and store.load("smoke") is None)
