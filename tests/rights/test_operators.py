"""The operators' policies allow the calls that the commands make, and the read policy changes nothing."""

import pytest
import yaml

from tests.cli.driving import run
from tests.rights.policy import deployed, statements_of, unused
from tests.rights.recording import acting_as, recording
from tests.rights.test_roles import READS
from tests.rights.tour import touring
from tests.stack.as_code import fleet_text
from tests.stack.template.mutations import ROOT
from trimtab.local import workloads
from trimtab.local.aws import STACK
from trimtab.local.template import Template, _Loader
from trimtab.model.lifecycle import Phase

READING = ("status", "why", "history", "replay", "replicas", "metrics", "report", "rollout status")
# The rights that no call of these commands needs, and what does need them.
NOT_RECORDED = {
    *(
        "cloudformation:DescribeStacks",
        "cloudformation:ListStackResources",
        "tag:GetResources",
    ),  # Resource Groups
    "ecs:UpdateService",  # Application Auto Scaling checks for it
    *(
        "application-autoscaling:PutScalingPolicy",
        "autoscaling:PutScalingPolicy",
    ),  # a takeover of predictive scaling
    *(
        "autoscaling:ExitStandby",
        "ecs:GetTaskProtection",
        "ecs:UpdateTaskProtection",
    ),  # a handback after a lost drain
    "cloudwatch:DescribeAlarms",  # doctor, for a fleet that an alarm wakes
    "cloudwatch:GetMetric*",  # apply, for a signal from CloudWatch
    "dynamodb:BatchWriteItem",  # a delete of a fleet that has unread facts
    "iam:SimulatePrincipalPolicy",  # doctor, where the tick is a real function
    "servicediscovery:List*",  # leaks, for a fleet in Cloud Map that has replicas
}
STEERING = ("pin {} 2", "unpin {}", "pause {}", "resume {}", "wake {}", "tick {}")


@pytest.fixture(scope="module")
def policies():
    names = {f"{name}Name": f"{STACK}-{name}" for name in ("Table", "TickFunction", "ProbeFunction")}
    document = yaml.load((ROOT / "infra/operator-policies.yaml").read_text(), _Loader)
    template = deployed(Template(document, {}), names | {"TrimtabStack": STACK})
    read, change = (statements_of(template, name) for name in ("ReadPolicy", "ChangePolicy"))
    return {"reader": read, "operator": read + change}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleets")

    def type_in(role, line, exits=0):
        tour.pass_time(20)
        with acting_as(role):
            run(*line.split(), exits=exits)

    with recording() as made, touring() as tour:
        aws = tour.aws
        warm = {"warm_pool": {"min": 1, "max": 1}}
        (folder / "own.yaml").write_text(fleet_text(tour, "own", **warm))
        (folder / "rare.yaml").write_text(rare_settings(tour))
        workloads.auto_scaling_group(
            aws, "group", 1, bounds=(1, 4), target_group=aws.target_group, tagged=False
        )
        workloads.ecs_service(aws, "service", 1, tagged=False)
        add_own_scaling(aws)
        type_in("reader", f"init --from-asg group -o {folder}/group.yaml")
        type_in("reader", f"init --from-ecs {aws.cluster}/service -o {folder}/service.yaml")
        type_in("reader", f"apply {folder} --check", exits=3)
        type_in("operator", f"apply {folder}")
        for name in ("group", "service"):
            type_in("operator", f"takeover {name} --force")
        for name in ("own", "group", "service"):
            tour.tick_until(name, lambda name=name: tour.replicas(name, Phase.SERVING))
            for command in READING:
                type_in("reader", f"{command} {name}")
        for name in ("own", "group", "service", "rare"):
            type_in("operator", f"doctor {name}", exits=1)  # no schedule runs
        for line in STEERING:
            type_in("operator", line.format("own"))
        type_in("reader", "leaks")
        tour.tick_until("own", lambda: tour.kill_drains() or tour.ports.store.load("own").state.parked, 250)
        for line in (
            "handback group",
            "handback service",
            "delete own --keep-running",
            "delete group --drain",
        ):
            type_in("operator", line)
    for role in made.requests.keys() - {"reader", "operator"}:
        del made.requests[role]
    return made


def rare_settings(tour):
    aws = tour.aws
    aws.client("sqs").create_queue(QueueName="jobs")
    member = aws.reservations.add(1)
    return fleet_text(
        tour,
        "rare",
        mode="shadow",
        pools={
            "paid": {"reservation_group": aws.reservations.group("paid", member)},
            "spot": {"market": "spot"},
        },
        traffic={"cloud_map": aws.cloud_map},
        signals=[{"scrape": "vllm", "target": 6}, {"cloudwatch": {"sqs_backlog": "jobs"}, "target": 6}],
    )


def add_own_scaling(aws):
    aws.client("autoscaling").put_scheduled_update_group_action(
        AutoScalingGroupName="group", ScheduledActionName="night", Recurrence="0 0 * * *", MinSize=1
    )
    scaling = aws.client("application-autoscaling")
    which = {"ServiceNamespace": "ecs", "ScalableDimension": "ecs:service:DesiredCount"}
    which["ResourceId"] = f"service/{aws.cluster}/service"
    scaling.register_scalable_target(MinCapacity=1, MaxCapacity=4, **which)
    scaling.put_scaling_policy(
        PolicyName="s", PolicyType="StepScaling", StepScalingPolicyConfiguration={}, **which
    )


def test_every_call_of_the_commands_is_allowed(made, policies):
    assert made.problems(policies) == []


def test_every_right_is_needed(made, policies):
    calls = [*made.requests["operator"], *made.requests["reader"]]
    assert sorted(set(unused(policies["operator"], calls))) == sorted(NOT_RECORDED)


def test_the_read_policy_alone_is_not_enough_to_change_a_fleet(made, policies):
    problems = " ".join(made.problems(policies | {"operator": policies["reader"]}))
    for action in ("dynamodb:PutItem", "lambda:InvokeFunction", "ec2:TerminateInstances", "ecs:TagResource"):
        assert f"may not {action}" in problems


def test_the_read_policy_has_only_reads(policies):
    actions = {action.rstrip("*") for each in policies["reader"] for action in each.actions}
    assert {each for each in actions if not READS.fullmatch(each)} == {"iam:SimulatePrincipalPolicy"}
