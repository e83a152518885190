"""Create the stacks of a smoke run: the network, trimtab and, if a part needs it, the load balancer."""

from pathlib import Path

from tests.smoke.cleanup import outputs
from tests.smoke.run import SmokeError

IMAGE = "/aws/service/ami-amazon-linux-latest/al2023-ami-kernel-default-x86_64"
ROUTED = {"alb", "asg", "ecs"}  # the parts that need the load balancer


def text_of(file):
    return Path(__file__).with_name(file).read_text()


def deploy(run, parts):
    session = run.session
    zone, other = find_zones(session)
    image = session.client("ssm").get_parameter(Name=IMAGE)["Parameter"]["Value"]
    make_network(run, ImageId=image, Zone=zone, OtherZone=other)
    if routed := ROUTED & set(parts):  # CloudFormation makes it while SAM builds trimtab
        network = {key: run.made[key] for key in ("Vpc", "Subnet", "OtherSubnet", "SecurityGroup")}
        way_out = str("ecs" in parts).lower()
        _begin(run, "balancer", **network, CallerCode=text_of("caller.py"), WayOut=way_out)
    # The bucket is the run's own, since the one that SAM manages would outlast it.
    bucket = ("--no-resolve-s3", "--s3-bucket", run.made["Bucket"])
    # These are the rights that the docs recommend. No emulator can say whether AWS reads their conditions as we do.
    _, partition, _, _, account, _ = session.client("sts").get_caller_identity()["Arn"].split(":", 5)
    template = (
        f"arn:{partition}:ec2:{session.region_name}:{account}:launch-template/{run.made['LaunchTemplate']}"
    )
    rights = ("--strict-rights", "--parameter", f"LaunchTemplateArns={template}")
    run.trimtab("deploy", "--vpc", run.made["Vpc"], "--subnets", run.made["Subnet"], *rights, "--", *bucket)
    if routed:
        _finish(run, "balancer")


def make_network(run, **parameters):
    _begin(run, "network", Server=text_of("stand_in.py"), **parameters)
    _finish(run, "network")


def find_zones(session):
    """Not every zone has t3.micro, and a Local Zone, whose name is longer, has no Lambda."""
    offerings = session.client("ec2").describe_instance_type_offerings(
        LocationType="availability-zone", Filters=[{"Name": "instance-type", "Values": ["t3.micro"]}]
    )["InstanceTypeOfferings"]
    zones = sorted({each["Location"] for each in offerings if each["Location"][:-1] == session.region_name})
    if len(zones) < 2:
        raise SmokeError(f"{session.region_name} lacks two zones with t3.micro; choose another Region")
    return zones[:2]


def ending_of(run, stack):
    """Wait for a stack's change to end. Return its status, and the reasons that its resources gave for failing."""
    client = run.session.client("cloudformation")

    def ended():
        status = client.describe_stacks(StackName=stack)["Stacks"][0]["StackStatus"]
        return not status.endswith("IN_PROGRESS") and status

    status = run.wait(f"the stack {stack}", ended)
    events = client.describe_stack_events(StackName=stack)["StackEvents"]
    failed = (each for each in reversed(events) if each["ResourceStatus"].endswith("FAILED"))
    return status, "; ".join(each.get("ResourceStatusReason", "") for each in failed)


def _begin(run, kind, **parameters):
    run.session.client("cloudformation").create_stack(
        StackName=f"{run.name}-{kind}",
        TemplateBody=text_of(f"{kind}.yaml"),
        Parameters=[{"ParameterKey": key, "ParameterValue": value} for key, value in parameters.items()],
        Capabilities=["CAPABILITY_IAM"],
    )


def _finish(run, kind):
    status, reasons = ending_of(run, f"{run.name}-{kind}")
    if status != "CREATE_COMPLETE":
        raise SmokeError(f"the {kind} stack could not be created: {reasons}")
    run.made |= outputs(run.session, f"{run.name}-{kind}")
