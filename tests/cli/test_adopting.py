"""From an existing service or group to a managed fleet and back, on the local cloud."""

import io
import json
import re
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from botocore.client import BaseClient

from tests.cli.driving import run
from trimtab.aws.admin.takeover import SUSPENDED_TAG, hand_back
from trimtab.aws.clients import Clients
from trimtab.control.tick import tick
from trimtab.files.fleet_file import load_fleet
from trimtab.local import workloads
from trimtab.local.cloud import LocalCloud
from trimtab.local.server import Model
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.facts import ActionFailed
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Drain, Replica
from trimtab.model.state import Helm, State

TRACKING = {
    "PredefinedMetricSpecification": {"PredefinedMetricType": "ASGAverageCPUUtilization"},
    "TargetValue": 50,
}
PAIR = {"TargetValue": 50, "PredefinedMetricPairSpecification": {"PredefinedMetricType": "ASGCPUUtilization"}}


@pytest.fixture(scope="module")
def cloud():
    with LocalCloud(speed=10, model=replace(Model(), boot_s=0)) as cloud:
        yield cloud


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def data(*arguments, exits=0):
    text = run(*arguments, "--json", exits=exits).stdout
    return json.loads(text[text.index("{\n") :])  # the tick shares this process, and may log first


def doctor(name, exits=0):
    return {check: each["status"] for check, each in data("doctor", name, exits=exits)["checks"].items()}


def edit(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def watched_group(cloud, name, **settings):
    workloads.auto_scaling_group(cloud.aws, name, 2, bounds=(1, 6), tagged=False, **settings)
    run("init", "--from-asg", name)
    if "target_group" not in settings:
        edit(f"{name}.yaml", "8000", str(cloud.aws.port))
    run("apply", f"{name}.yaml")


def described(cloud, name):
    answer = cloud.aws.client("autoscaling").describe_auto_scaling_groups(AutoScalingGroupNames=[name])
    (group,) = answer["AutoScalingGroups"]
    suspended = {each["ProcessName"] for each in group["SuspendedProcesses"]}
    return group, {tag["Key"]: tag["Value"] for tag in group["Tags"]}, suspended


def test_a_group_is_taken_over_at_its_live_count_and_handed_back_as_it_was(cloud):
    watched_group(cloud, "chat", target_group=cloud.aws.target_group)
    client, which = cloud.aws.client("autoscaling"), {"AutoScalingGroupName": "chat"}
    client.put_scaling_policy(
        PolicyName="cpu", PolicyType="TargetTrackingScaling", TargetTrackingConfiguration=TRACKING, **which
    )
    ahead = {"MetricSpecifications": [PAIR], "Mode": "ForecastAndScale"}
    client.put_scaling_policy(
        PolicyName="a [b]", PolicyType="PredictiveScaling", PredictiveScalingConfiguration=ahead, **which
    )
    client.put_scheduled_update_group_action(
        ScheduledActionName="night", Recurrence="0 0 * * *", MinSize=1, **which
    )
    client.suspend_processes(ScalingProcesses=["ScheduledActions"], **which)

    def forecast():
        policies = client.describe_policies(PolicyNames=["a [b]"], **which)["ScalingPolicies"]
        return policies[0]["PredictiveScalingConfiguration"]

    assert (
        "suspend scaling policy cpu, predictive policy a [b]" in run("takeover", "chat", "--dry-run").stdout
    )
    assert described(cloud, "chat")[1:] == ({}, {"ScheduledActions"})
    assert "Write `mode: active`" in run("takeover", "chat").stdout
    group, tags, suspended = described(cloud, "chat")
    assert (group["DesiredCapacity"], tags[FLEET_TAG], forecast()["Mode"]) == (2, "chat", "ForecastOnly")
    assert suspended == {"AlarmNotification", "ScheduledActions"}
    assert data("takeover", "chat")["steps"] == []
    assert "chat.yaml:2: mode: AWS's own scaling is suspended" in run("apply", "chat.yaml", exits=2).stderr

    assert data("handback", "chat", "--dry-run")["steps"]
    assert cloud.ports.store.load("chat").spec.fleet.mode == "active"
    run("handback", "chat")
    assert (*described(cloud, "chat")[1:], forecast()) == ({}, {"ScheduledActions"}, ahead)
    assert data("handback", "chat")["steps"] == []
    assert data("apply", "chat.yaml")["outcome"] == "unchanged"


@pytest.mark.parametrize(("name", "override"), [("pinned", ["pin", "1"]), ("paused", ["pause"])])
def test_a_takeover_that_would_not_hold_the_live_count_is_refused(cloud, name, override):
    watched_group(cloud, name)
    run(override[0], name, *override[1:])
    assert f"it is {name}" in run("takeover", name, exits=2).stderr
    assert described(cloud, name)[1] == {}
    assert f"it is {name}" in run("takeover", name, "--force", "--dry-run").stderr


def test_a_service_is_handed_back_from_its_tags_alone(cloud):
    aws, scaling = cloud.aws, cloud.aws.client("application-autoscaling")
    arn = workloads.ecs_service(aws, "embed", 2, target_group=aws.ip_target_group, tagged=False)
    which = {
        "ServiceNamespace": "ecs",
        "ResourceId": f"service/{aws.cluster}/embed",
        "ScalableDimension": "ecs:service:DesiredCount",
    }
    before = {"DynamicScalingInSuspended": True, "DynamicScalingOutSuspended": False}
    scaling.register_scalable_target(MinCapacity=2, MaxCapacity=7, SuspendedState=before, **which)
    scaling.put_scaling_policy(
        PolicyName="steps", PolicyType="StepScaling", StepScalingPolicyConfiguration={}, **which
    )

    def now():
        (target,) = scaling.describe_scalable_targets(ServiceNamespace="ecs")["ScalableTargets"]
        (service,) = aws.client("ecs").describe_services(
            cluster=aws.cluster, services=[arn], include=["TAGS"]
        )["services"]
        return target["SuspendedState"], {tag["key"]: tag["value"] for tag in service.get("tags", ())}

    run("init", "--from-ecs", f"{aws.cluster}/embed")
    fleet = load_fleet("embed.yaml")
    assert (fleet.mode, fleet.replicas.min, fleet.replicas.max, fleet.endpoint.port) == (
        "shadow",
        2,
        7,
        aws.port,
    )
    run("apply", "embed.yaml")
    run("takeover", "embed")
    tags = {FLEET_TAG: "embed", STACK_TAG: "trimtab", SUSPENDED_TAG: "DynamicScalingOut"}
    assert now() == (dict.fromkeys(before, True), tags)
    assert "`trimtab handback embed` resumes it" in run("delete", "embed", "--keep-running").stderr
    run("handback", "embed", "--stack", "another", exits=1)
    assert "resume DynamicScalingOut" in run("handback", "embed").stdout
    assert now() == (before, {})


def test_handing_back_releases_the_protection_that_we_hold(cloud):
    aws = cloud.aws
    workloads.ecs_service(aws, "held", 1)
    run("init", "--from-ecs", f"{aws.cluster}/held")
    fleet = load_fleet("held.yaml")
    ecs = aws.client("ecs")

    def running():
        return [task.id for task in aws.ecs.running() if task.service.name == "held"]

    assert cloud.wait(running, 600)
    tasks = {"cluster": aws.cluster, "tasks": running()}
    ecs.update_task_protection(protectionEnabled=True, expiresInMinutes=1, **tasks)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("trimtab.aws.admin.takeover.time", cloud.clock.now)
        hand_back(Clients(aws.session), fleet, State(helm=Helm(protected=tuple(tasks["tasks"]))))
    assert not ecs.get_task_protection(**tasks)["protectedTasks"][0]["protectionEnabled"]


def test_handing_back_returns_our_leavers_from_standby_and_not_the_users_own(cloud):
    workloads.auto_scaling_group(cloud.aws, "standby", 2)
    run("init", "--from-asg", "standby")
    ours, theirs = (member["InstanceId"] for member in described(cloud, "standby")[0]["Instances"])
    cloud.aws.client("autoscaling").enter_standby(
        AutoScalingGroupName="standby", InstanceIds=[ours, theirs], ShouldDecrementDesiredCapacity=True
    )
    state = State(replicas=(Replica(ours, Phase.DRAINING, 0, drain=Drain(0, 900)),))
    hand_back(Clients(cloud.aws.session), load_fleet("standby.yaml"), state)
    assert cloud.aws.groups.standby() == [theirs]


def test_another_fleets_group_is_neither_taken_nor_untagged(cloud):
    workloads.auto_scaling_group(cloud.aws, "theirs", 1)
    run("init", "--from-asg", "theirs", "--name", "mine")
    run("apply", "mine.yaml")
    assert "trimtab:fleet=theirs" in run("takeover", "mine", exits=1).stderr
    run("handback", "mine")
    assert described(cloud, "theirs")[1] == {FLEET_TAG: "theirs"}


def test_shadow_mode_makes_no_changing_call(cloud, monkeypatch):
    watched_group(cloud, "shadow")
    run("takeover", "shadow")  # tagged, so that only the mode holds it back
    edit("shadow.yaml", "min: 1", "min: 4")
    calls, original = set(), BaseClient._make_api_call

    def recording(client, operation, parameters):
        calls.add((client.meta.service_model.service_name, operation))
        return original(client, operation, parameters)

    def changes():
        ours = ("dynamodb", "lambda")  # the decision log, the tick and the probe
        return {
            call for service, call in calls if service not in ours and not re.match("Describe|List|Get", call)
        }

    monkeypatch.setattr(BaseClient, "_make_api_call", recording)
    run("apply", "shadow.yaml")
    assert (data("tick", "shadow")["target"], changes()) == (4, set())
    edit("shadow.yaml", "mode: shadow", "mode: active")
    run("apply", "shadow.yaml")
    assert changes() == {"SetDesiredCapacity"}


def test_doctor_finds_each_fault_of_a_fleet_that_was_well(cloud, monkeypatch):
    aws, group = cloud.aws, cloud.aws.weighted_listener("doctor").groups["doctor"]
    watched_group(cloud, "well", target_group=group)
    run("takeover", "well")
    with redirect_stdout(io.StringIO()):
        tick(cloud.ports, "well", "schedule")
    verdicts = doctor("well")
    assert verdicts.pop("permissions") == "unchecked"  # the local cloud has no IAM
    assert set(verdicts.values()) == {"ok"}

    edit("well.yaml", "mode: shadow", "mode: active\nzero: {wake_on: [alarm]}")
    edit("well.yaml", "min: 1", "min: 0")
    edit("well.yaml", "scrape: vllm", "scrape: sglang")
    edit("well.yaml", "/health", "/nowhere")
    client, which = aws.client("autoscaling"), {"AutoScalingGroupName": "well"}
    client.delete_tags(Tags=[{"ResourceId": "well", "ResourceType": "auto-scaling-group", "Key": FLEET_TAG}])
    run("apply", "well.yaml")
    client.put_scheduled_update_group_action(
        ScheduledActionName="night", Recurrence="0 0 * * *", MinSize=1, **which
    )
    workloads.set_deregistration_delay(aws, group, 30)
    cloud.ports.store.add_fact("well", ActionFailed(cloud.clock.now(), "steer", "AccessDenied: no"))
    monkeypatch.setattr("trimtab.wiring.now", lambda: cloud.clock.now() + 600)
    checks = data("doctor", "well", exits=1)["checks"]
    assert [
        name for name, check in checks.items() if (check["status"], bool(check["fix"])) != ("fail", True)
    ] == ["account", "ownership", "shortfall", "settings"]
    assert "scheduled action night" in run("doctor", "well", exits=1).stdout


def test_doctor_names_what_the_simulator_denies(cloud, monkeypatch):
    watched_group(cloud, "denied")
    original = BaseClient._make_api_call

    def simulated(ActionNames, **_):
        results = [(name, "explicitDeny" if "Standby" in name else "allowed") for name in ActionNames]
        return {
            "EvaluationResults": [{"EvalActionName": name, "EvalDecision": said} for name, said in results]
        }

    answers = SimpleNamespace(
        GetFunctionConfiguration=lambda **_: {"Role": "arn:aws:iam::123456789012:role/tick"},
        SimulatePrincipalPolicy=simulated,
    )

    def answering(client, operation, parameters):
        answer = getattr(answers, operation, None)
        return answer(**parameters) if answer else original(client, operation, parameters)

    monkeypatch.setattr(BaseClient, "_make_api_call", answering)
    detail = data("doctor", "denied", exits=1)["checks"]["permissions"]["detail"]
    assert detail.endswith("denies the tick autoscaling:EnterStandby, autoscaling:ExitStandby")


def test_a_launch_templates_file_is_never_overwritten_and_a_dry_run_stores_nothing(cloud):
    run("init", "--launch-template", cloud.aws.launch_template)
    edit("model-server.yaml", "target: 25", "target: 9")
    assert "--force" in run("init", "--launch-template", "model-server", exits=2).stderr
    assert load_fleet("model-server.yaml").signals[0].target == 9
    assert "would be created" in run("apply", "model-server.yaml", "--dry-run").stdout
    assert cloud.ports.store.load("model-server") is None


@pytest.mark.parametrize("name", ["007", "no", "1e3", "a: #b [é]"])
def test_a_groups_name_stays_text(cloud, name):
    workloads.auto_scaling_group(cloud.aws, name, 0, tagged=False)
    run("init", "--from-asg", name, "-o", "fleet.yaml")
    assert load_fleet("fleet.yaml").compute.asg.name == name


def test_a_group_that_another_stack_has_taken_is_not_handed_back_or_taken_over_from_here(cloud):
    watched_group(cloud, "shared")
    theirs = {FLEET_TAG: "shared", STACK_TAG: "prod"}
    which = {"ResourceId": "shared", "ResourceType": "auto-scaling-group", "PropagateAtLaunch": False}
    tags = [which | {"Key": key, "Value": value} for key, value in theirs.items()]
    cloud.aws.client("autoscaling").create_or_update_tags(Tags=tags)
    assert "belongs to stack prod" in run("takeover", "shared", exits=1).stderr
    assert data("handback", "shared")["steps"] == []
    assert described(cloud, "shared")[1] == theirs


def test_doctor_asks_for_an_apply_once_a_service_routes_its_own_tasks(cloud):
    aws = cloud.aws
    workloads.ecs_service(aws, "meshed", 1, tagged=False)
    assert cloud.wait(
        lambda: aws.client("ecs").list_tasks(cluster=aws.cluster, serviceName="meshed")["taskArns"], 400
    )
    run("init", "--from-ecs", f"{aws.cluster}/meshed")
    run("apply", "meshed.yaml")
    connect = {"enabled": True, "services": [{"portName": workloads.PORT_NAME}]}
    aws.client("ecs").update_service(
        cluster=aws.cluster, service="meshed", serviceConnectConfiguration=connect
    )
    assert doctor("meshed", exits=1)["account"] == "fail"
    assert cloud.ports.store.load("meshed").state.replicas
    run("apply", "meshed.yaml")
    assert cloud.ports.store.load("meshed").spec.fleet.traffic.group_routes


@pytest.mark.parametrize(
    ("container", "preset", "endpoint"),
    [
        ({"image": "house-triton:3"}, "triton", {"health_path": "/v2/health/ready", "metrics_port": 8002}),
        (
            {"image": "own", "command": ["tritonserver", "--metrics-port=9100"]},
            "triton",
            {"health_path": "/v2/health/ready", "metrics_port": 9100},
        ),
        (
            {"image": "tritonserver", "entryPoint": ["trtllm-serve"]},
            "trtllm",
            {"health_path": "/health", "metrics_path": "/prometheus/metrics"},
        ),
        (
            {"image": "mirror/nim/llama"},
            "nim",
            {"health_path": "/v1/health/ready", "metrics_path": "/v1/metrics"},
        ),
        ({"image": "own", "command": ["llama-server"]}, "llamacpp", {"health_path": "/health"}),
    ],
)
def test_init_writes_the_endpoint_of_the_server_that_it_finds(cloud, container, preset, endpoint):
    ecs, name = cloud.aws.client("ecs"), f"{preset}{len(str(container))}"
    ecs.register_task_definition(family=name, containerDefinitions=[{"name": "a", "memory": 64} | container])
    ecs.create_service(cluster=cloud.aws.cluster, serviceName=name, taskDefinition=name, desiredCount=0)
    run("init", "--from-ecs", f"{cloud.aws.cluster}/{name}")
    written = yaml.safe_load(Path(f"{name}.yaml").read_text())
    assert (written["signals"][0]["scrape"], written["endpoint"]) == (preset, {"port": 8000} | endpoint)


def test_every_check_of_a_preset_without_a_health_path_warns(cloud):
    watched_group(cloud, "early")
    edit("early.yaml", "health_path: /health", "")
    for command in ("validate", "apply"):
        assert "set it to /health" in " ".join(run(command, "early.yaml").output.split())
    assert doctor("early")["settings"] == "warn"


def test_scheduled_actions_become_schedules_and_a_takeover_names_the_rest(cloud):
    workloads.auto_scaling_group(cloud.aws, "timed", 2, bounds=(2, 6), tagged=False)
    put = partial(
        cloud.aws.client("autoscaling").put_scheduled_update_group_action, AutoScalingGroupName="timed"
    )
    put(ScheduledActionName="day", Recurrence="0 8 * * 1-5", MinSize=2, MaxSize=9, TimeZone="Asia/Tokyo")
    put(ScheduledActionName="night", Recurrence="0 20 * * *", MinSize=1, TimeZone="Asia/Tokyo")
    put(ScheduledActionName="pay\nday", Recurrence="0 8 1 * *", MinSize=5)
    run("init", "--from-asg", "timed")
    fleet = load_fleet("timed.yaml")
    assert (fleet.replicas.min, fleet.replicas.max) == (1, 9)
    assert [(s.min, s.start, s.end, s.time_zone) for s in fleet.schedules] == [
        (2, "08:00", "20:00", "Asia/Tokyo")
    ]
    assert r'# No schedule stands for the scheduled action "pay\nday' in Path("timed.yaml").read_text()
    run("apply", "timed.yaml")
    warnings = data("takeover", "timed", "--dry-run", "--force")["warnings"]
    assert ["pay\nday" in each for each in warnings if "scheduled action" in each] == [True]


def test_a_takeover_is_refused_while_a_check_fails(cloud):
    watched_group(cloud, "deaf")
    edit("deaf.yaml", "scrape: vllm", "scrape: no_such_metric")
    run("apply", "deaf.yaml")
    assert cloud.wait(lambda: "metric: " in run("takeover", "deaf", exits=1).stderr, 600)
    assert (described(cloud, "deaf")[1], cloud.ports.store.load("deaf").spec.fleet.mode) == ({}, "shadow")
    assert "metric: " in run("takeover", "deaf", "--force").stderr
    run("handback", "deaf")
