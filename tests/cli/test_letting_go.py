"""`uninstall` and `leaks`, through the command line, against the template's stack on the local AWS."""

import io
import json
import shlex
import time
from contextlib import redirect_stdout
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.aws.stubs import CLIENTS, stubbed
from trimtab import wiring
from trimtab.aws.admin import uninstall
from trimtab.aws.admin.leaks import find_tagged
from trimtab.cli.main import main
from trimtab.control.drain import Progress, Step, advance
from trimtab.control.tick import tick
from trimtab.local import workloads
from trimtab.local.aws import LocalAws
from trimtab.local.stack import deploy
from trimtab.model.decision import DrainOrder
from trimtab.model.overrides import Overrides, Pause
from trimtab.ports import PortError

FLEET = "name: %s\nreplicas: {min: 2, max: 5}\nsignals: [{scrape: vllm, target: 25}]\ncompute: %s\n"


class Site:
    """No schedule runs. Each time that a command waits, a minute passes, and `working` ticks and drains run."""

    def __init__(self, aws, folder):
        self.aws, self.folder, self.now, self.working = aws, folder, time.time(), True

    def open(self):
        self.ports = wiring.build_ports(wiring.Settings.from_env())
        self.store = self.ports.store

    def apply(self, name="chat", compute=None, more=""):
        ec2 = f"{{ec2: {{launch_template: {self.aws.launch_template}, subnets: [{self.aws.subnets[0]}]}}}}"
        (file := self.folder / f"{name}.yaml").write_text(FLEET % (name, compute or ec2) + more)
        run(f"apply {file}")
        self.pass_time()

    def pass_time(self, _=None):
        self.now += 60 if self.working else 600
        for name in self.store.fleets() if self.working else ():
            for replica in self.store.load(name).state.replicas:
                if drain := replica.drain:
                    order = DrainOrder(name, replica.id, drain.started_at, drain.attempt)
                    advance(self.ports, Progress(order, step=Step.STOP))
            tick(self.ports, name)

    def respec(self, **changes):
        spec = self.store.load("chat").spec
        assert self.store.put_spec(replace(spec, revision=spec.revision + 1, **changes))

    def running(self):
        return sorted(each.id for each in self.aws.instances())

    def has_stack(self):
        return json.loads(run("leaks --json").stdout)["stack_exists"]


@pytest.fixture
def site(tmp_path, monkeypatch):
    with LocalAws() as aws:
        site = Site(aws, tmp_path)
        monkeypatch.setattr(wiring, "now", lambda: site.now)
        monkeypatch.setattr("trimtab.aws.runtime.drainer.StepFunctionsDrainer.ensure", lambda *_: True)
        monkeypatch.setattr("trimtab.cli.commands.uninstall.sleep", site.pass_time)
        monkeypatch.setattr("trimtab.cli.letting_go.sleep", site.pass_time)
        outputs = deploy(aws).outputs
        site.open()

        def quiet(event, context):  # the real function would log to the command's stdout
            with redirect_stdout(io.StringIO()):
                return real(event, context)

        from functions.tick.handler import handler as real

        aws.functions.add(outputs["TickFunctionName"], quiet)
        yield site


def run(line, exits=0, typed=None):
    result = CliRunner().invoke(main, shlex.split(line), input=typed)
    assert result.exit_code == exits, result.output
    return result


def leaks():
    return {row["id"]: row for row in json.loads(run("leaks --json").stdout)["found"]}


def launch(aws, **tags):
    tags = [{"Key": f"trimtab:{key}", "Value": value} for key, value in tags.items()]
    return aws.client("ec2").run_instances(
        ImageId=aws.image,
        MinCount=1,
        MaxCount=1,
        SubnetId=aws.subnets[0],
        TagSpecifications=[{"ResourceType": "instance", "Tags": tags}],
    )["Instances"][0]["InstanceId"]


def test_keep_fleet_stops_nothing_hands_groups_back_and_can_be_repeated(site):
    site.apply()
    workloads.auto_scaling_group(site.aws, "web", 2)
    site.apply("web", "{asg: {name: web}}")
    before = site.running()
    assert "remove the tag trimtab:fleet" in run("uninstall --keep-fleet --dry-run").stdout
    run("uninstall --keep-fleet", exits=1, typed="n\n")
    run("uninstall --yes", exits=2)
    assert leaks()["web"]["tracked"]

    result = json.loads(run("uninstall --keep-fleet --yes --json").stdout)
    assert (result["outcome"], site.running(), site.has_stack()) == ("deleted", before, False)
    assert {(row["fleet"], row["tracked"]) for row in leaks().values()} == {("chat", False)}
    assert sorted(result["still_tagged"]) == sorted(leaks())
    assert "There is no stack named trimtab" in run("uninstall --keep-fleet").stdout


@pytest.mark.parametrize(("working", "left"), [(True, 0), (False, 2)])
def test_keep_fleet_lets_drains_finish_or_names_them(site, working, left):
    site.apply()
    run("delete chat --drain")
    site.working = working
    result = json.loads(run("uninstall --keep-fleet --yes --json").stdout)
    assert (sorted(result["out_of_routing"]), len(site.running())) == (site.running(), left)


def test_keep_fleet_resumes_after_a_group_could_not_be_handed_back(site, monkeypatch):
    workloads.auto_scaling_group(site.aws, "web", 2)
    site.apply("web", "{asg: {name: web}}")

    def deny(*_):
        raise PortError("AccessDenied")

    with monkeypatch.context() as patch:
        patch.setattr("trimtab.aws.admin.native_scaling.GroupScaling.untag", deny)
        assert "AccessDenied" in run("uninstall --keep-fleet --yes", exits=1).stderr
    assert site.has_stack()
    run("uninstall --keep-fleet --yes")
    assert (leaks(), len(site.running())) == ({}, 2)


def test_a_group_whose_fleet_was_forgotten_is_still_handed_back(site):
    workloads.auto_scaling_group(site.aws, "web", 2, tagged=False)
    site.apply("web", "{asg: {name: web}}", "mode: shadow\n")
    run("takeover web --force")  # no server runs on its instances
    site.store.remove("web")
    assert "trimtab handback" in run("leaks").stdout
    result = json.loads(run("uninstall --drain-fleet --yes --json").stdout)
    assert (result["still_tagged"], leaks()) == ([], {})


def test_drain_fleet_deletes_nothing_until_every_drain_has_ended(site):
    site.apply()
    watched = launch(site.aws, fleet="watched")
    site.apply("watched", more="mode: shadow\n")
    site.respec(overrides=Overrides(pause=Pause("scale_in", site.now + 3600, "ana")))
    assert "trimtab resume chat" in run("uninstall --drain-fleet --yes", exits=1).stderr
    assert not site.store.load("chat").spec.retiring

    site.respec(overrides=Overrides())
    site.working = False
    assert "has not finished draining" in run("uninstall --drain-fleet --yes", exits=1).stderr
    assert (site.has_stack(), sorted(site.store.fleets())) == (True, ["chat", "watched"])

    site.working = True
    assert f"Still there: {watched}." in run("uninstall --drain-fleet", typed="y\n").stdout
    assert (site.running(), site.has_stack()) == ([watched], False)


def test_a_failed_deletion_is_explained_and_retried_and_other_stacks_are_spared(site, monkeypatch):
    body = json.dumps({"Resources": {}})
    site.aws.client("cloudformation").create_stack(StackName="billing", TemplateBody=body)
    assert "not a trimtab stack" in run("uninstall --keep-fleet --yes --stack billing", exits=2).stderr
    site.aws.client("dynamodb").delete_table(TableName=site.aws.table)
    site.working = False
    failed = uninstall.Standing("trimtab", "DELETE_FAILED", "ProbeSecurityGroup", True, False, False)
    answers = iter([failed, failed, failed, failed, None])
    monkeypatch.setattr(uninstall, "standing", lambda *_: next(answers))
    assert "(ProbeSecurityGroup)" in run("uninstall --keep-fleet --yes", exits=1).stderr
    assert "is deleted" in run("uninstall --keep-fleet --yes").stdout


def test_leaks_tells_tracked_from_untracked_and_outlives_the_table(site):
    aws = site.aws
    site.apply()
    ours = site.running()
    stray = launch(aws, fleet="[bold]old; rm", stack="trimtab")
    launch(aws, fleet="chat", stack="another")
    workloads.auto_scaling_group(aws, "web", 2)
    groups = aws.client("autoscaling")
    member = groups.describe_auto_scaling_groups()["AutoScalingGroups"][0]["Instances"][0]["InstanceId"]
    groups.enter_standby(
        AutoScalingGroupName="web", InstanceIds=[member], ShouldDecrementDesiredCapacity=True
    )
    ecs, tags = aws.client("ecs"), [{"key": "trimtab:fleet", "value": "jobs"}]
    network = {"awsvpcConfiguration": {"subnets": [aws.subnets[0]]}}
    (task,) = ecs.run_task(
        cluster=aws.cluster,
        taskDefinition=workloads.task_definition(aws),
        launchType="FARGATE",
        networkConfiguration=network,
        tags=tags,
    )["tasks"]
    task, before = task["taskArn"].rpartition("/")[2], site.running()

    loose = {stray: "instance", "web": "asg", member: "standby", task: "task"}
    assert {name: row["kind"] for name, row in leaks().items() if not row["tracked"]} == loose
    shown = run("leaks").stdout
    assert "[bold]old; rm" in shown
    assert f"aws ec2 terminate-instances --instance-ids {stray} --region us-east-1" in shown
    assert f"--instance-ids {ours[0]}" not in shown

    aws.client("dynamodb").delete_table(TableName=aws.table)
    assert {name: row["tracked"] for name, row in leaks().items()} == dict.fromkeys([*ours, *loose])
    assert site.running() == before


def test_tagged_services_are_found_though_other_searches_are_denied():
    service = {"serviceName": "chat", "status": "ACTIVE", "desiredCount": 3}
    tags = {"tags": [{"key": "trimtab:fleet", "value": "chat"}]}
    with stubbed("ec2", "autoscaling", "ecs") as stubs:
        stubs.ec2.add_client_error("describe_instances", "UnauthorizedOperation")
        stubs.autoscaling.add_client_error("describe_auto_scaling_groups", "AccessDenied")
        stubs.ecs.add_response("list_clusters", {"clusterArns": ["arn:aws:ecs:us-east-1:1:cluster/models"]})
        stubs.ecs.add_response("list_tasks", {"taskArns": []})
        stubs.ecs.add_response("list_services", {"serviceArns": ["chat", "other"]})
        stubs.ecs.add_response("describe_services", {"services": [service | tags, service]})
        (found,), problems = find_tagged(CLIENTS, "trimtab")
    assert (found.id, found.state, len(problems)) == ("models/chat", "3 desired", 2)


def stopped(aws, *, marked=True, fleet="chat", stack="trimtab", **tags):
    name = launch(aws, fleet=fleet, stack=stack, **tags, **({"warm": "true"} if marked else {}))
    aws.client("ec2").stop_instances(InstanceIds=[name])
    aws.power.settle()
    return name


def test_uninstall_terminates_every_stopped_instance_of_its_own_and_no_other(site):
    aws = site.aws
    site.apply(more="warm_pool: {max: 2}\n")
    parked = stopped(aws, pool=site.store.load("chat").spec.fleet.offers[0].key)
    site.pass_time()
    orphan, theirs = stopped(aws, fleet="old"), stopped(aws, stack="another")
    by_hand, protected = stopped(aws, marked=False), stopped(aws, fleet="old", protected="true")
    found = {
        name: (row["tracked"], row["warm_pool"]) for name, row in leaks().items() if row["state"] == "stopped"
    }
    assert found == {
        parked: (True, True),
        orphan: (False, True),
        by_hand: (False, False),
        protected: (False, True),
    }

    plan, running = run("uninstall --keep-fleet --dry-run").stdout, site.running()
    assert "stopped instances of its warm pool (1)" in plan
    assert f"earlier warm pools: {orphan}." in plan
    result = json.loads(run("uninstall --keep-fleet --yes --json").stdout)
    assert (result["stopped_terminated"], site.running()) == ([parked, orphan], running)
    assert {each.id for each in aws.instances(("stopped",))} == {theirs, by_hand, protected}
