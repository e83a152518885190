"""The smoke run's refusals and clean-up, against the local cloud. Its slow steps are in tests/deploy."""

import json
import re
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws

from tests.smoke import __main__ as smoke
from tests.smoke import caller, cleanup, questions, stacks, stand_in, workloads
from tests.smoke.report import Result, report
from tests.smoke.run import Run, SmokeError, cli
from trimtab.local.aws import LocalAws
from trimtab.model.config.compute import STACK_TAG

ACCOUNT = "123456789012"  # moto's


@pytest.fixture(autouse=True)
def _user(monkeypatch):
    """At a terminal, and agreeing."""
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda _: ACCOUNT)
    monkeypatch.setattr(shutil, "which", lambda program: program)
    monkeypatch.setattr(cleanup, "POLL_S", 0)
    monkeypatch.setattr(questions, "POLL_S", 0.01)
    monkeypatch.setattr(questions, "LOOKS", 5)
    monkeypatch.setattr(stacks, "deploy", lambda *_: pytest.fail("it went on"))


@pytest.fixture
def aws():
    with LocalAws() as local:
        yield local


@pytest.fixture
def no_account(monkeypatch):
    monkeypatch.setattr(boto3, "Session", lambda: pytest.fail("it looked for an account"))


def launch(aws, stack):
    tags = [{"ResourceType": "instance", "Tags": [{"Key": STACK_TAG, "Value": stack}]}]
    made = aws.client("ec2").run_instances(
        ImageId=aws.image, SubnetId=aws.subnets[0], MinCount=1, MaxCount=1, TagSpecifications=tags
    )
    return made["Instances"][0]["InstanceId"]


def test_it_refuses_in_ci(no_account, monkeypatch):
    monkeypatch.setenv("CI", "true")
    assert "CI is set" in smoke.main()


def test_it_refuses_without_a_terminal(no_account, monkeypatch):
    monkeypatch.setattr(sys.stdin, "isatty", lambda: False)
    assert "run it in a terminal" in smoke.main()


def test_it_refuses_without_sam(no_account, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda _: None)
    assert "install the AWS SAM CLI" in smoke.main()


@pytest.mark.parametrize("name", ["trimtab", "trimtab-smoke-*"])
def test_it_cleans_up_after_nothing_but_a_smoke_run(no_account, name):
    assert "not the name of a smoke run" in smoke.main(name)


@pytest.mark.parametrize("answer", ["", "yes", "123456789013"])
def test_only_the_accounts_number_is_consent(aws, monkeypatch, capsys, answer):
    monkeypatch.setattr("builtins.input", lambda _: answer)
    assert "not the account's number" in smoke.main("trimtab-smoke-0123abcd")
    assert "not the account's number" in smoke.main()
    assert re.search(rf"Account +{ACCOUNT}.*Region +us-east-1.*Cost +under \$", capsys.readouterr().out, re.S)


def test_it_refuses_an_unknown_part(no_account):
    assert "no part elb; choose from alb, asg" in smoke.main(chosen="warm,elb")


@pytest.mark.parametrize(
    ("ending", "said"), [(KeyboardInterrupt(), "stopped"), (SmokeError("too slow"), "too slow")]
)
def test_a_run_that_ends_early_removes_its_own_and_nothing_else(aws, monkeypatch, capsys, ending, said):
    bystander = launch(aws, "trimtab")

    def deploy(run, _):
        stacks.make_network(
            run, ImageId=aws.image, Zone="us-east-1a", OtherZone="us-east-1b", Prefix="127.21"
        )
        aws.client("s3").put_object(Bucket=run.made["Bucket"], Key="layer", Body=b"zip")
        launch(aws, run.name)
        raise ending

    monkeypatch.setattr(stacks, "deploy", deploy)
    assert smoke.main() == "Failed: deploy."
    assert said in pasted(capsys)
    assert [each.id for each in aws.instances()] == [bystander]
    assert aws.client("s3").list_buckets()["Buckets"] == []
    (stack,) = aws.client("cloudformation").list_stacks()["StackSummaries"]
    assert stack["StackStatus"] == "DELETE_COMPLETE"


def pasted(capsys):
    return capsys.readouterr().out.rpartition("names nothing in your account:")[2]


def test_the_chosen_parts_run_after_one_has_failed_and_find_nothing_of_it(aws, monkeypatch, capsys):
    def fail(run):
        raise SmokeError(f"{launch(aws, run.name)} is not in {ACCOUNT}")

    def count(run):
        run.notes.append(f"{len(aws.instances())} instances")

    monkeypatch.setattr(stacks, "deploy", lambda *_: None)
    monkeypatch.setattr(Run, "store", SimpleNamespace(fleets=dict, load=lambda _: None))
    monkeypatch.setattr(smoke, "PARTS", {"alb": fail, "asg": fail, "warm": count})
    assert smoke.main(chosen=" Warm, alb") == "Failed: alb."
    lines = [re.sub(r" +[\d.]+ min$", "", line).split() for line in pasted(capsys).strip().splitlines()[1:]]
    assert [" ".join(each) for each in lines] == [
        *(
            "deploy passed",
            "alb FAILED",
            "ID is not in ACCOUNT",
            "warm passed",
            "0 instances",
            "clean-up passed",
        )
    ]


def test_the_report_keeps_the_denied_action_and_nothing_of_the_account():
    denial = (
        "User: arn:aws:sts::123456789012:assumed-role/Admin/ana@corp.example is not authorized to perform: "
        "ec2:RunInstances on subnet-0a1b2c3d in trimtab-smoke-0123abcd-TickRole-Xy1 from 10.99.0.7, task "
        "0123456789abcdef0123456789abcdef at internal-x-1.us-east-1.elb.amazonaws.com. "
        "Encoded authorization failure message: Zm9v_YmFy"
    )
    assert report("us-east-1", [Result("alb", "FAILED", 90, (denial,))]).splitlines()[1:] == [
        "alb        FAILED    1.5 min",
        "    User: ARN is not authorized to perform: ec2:RunInstances on ID in NAME from IP, task ID at ADDRESS. "
        "Encoded authorization failure message: ENCODED",
    ]


def test_an_interrupted_clean_up_says_how_to_finish_it(aws, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(stacks, "deploy", lambda run, _: interrupt(launch(aws, run.name)))
        patch.setattr(cleanup, "_terminate", interrupt)
        assert smoke.main() == "Failed: deploy, clean-up."
    assert aws.instances()
    name = re.search(r"To finish cleaning up, run: make smoke-aws CLEAN=(\S+)", capsys.readouterr().out)[1]
    assert smoke.main(name) == 0
    assert not aws.instances()


def test_what_cannot_be_removed_is_named(aws):
    stuck = launch(aws, "smoke")
    aws.client("ec2").modify_instance_attribute(InstanceId=stuck, DisableApiTermination={"Value": True})
    assert f"instance {stuck} is left" in cleanup.clean_up(aws.session, "smoke")


def run_in(aws):
    return Run(
        aws.session, "smoke", {"LaunchTemplate": aws.launch_template, "Subnet": aws.subnets[0]}, poll_s=0.01
    )


def test_every_question_gets_an_answer_and_its_group_is_removed(aws):
    """These are the local cloud's answers, which say nothing of AWS's."""
    aws.ecs.start_s = 3600
    questions.ask_all(run := run_in(aws))
    answers = [re.search(r"\? (\w+)", each)[1] for each in run.notes]
    assert answers[0] == "Yes"
    assert len(answers) == 3
    assert set(answers) <= {"Yes", "No"}
    cleanup.clean_up(aws.session, "smoke")
    assert aws.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"] == []


def test_a_group_that_will_not_terminate_a_standby_instance_fails_the_run(aws):
    def refuse(**_):
        raise ClientError({"Error": {"Code": "ValidationError", "Message": "it is in standby"}}, "Terminate")

    aws.session.events.register("before-call.auto-scaling.TerminateInstanceInAutoScalingGroup", refuse)
    with pytest.raises(SmokeError, match=r"asg fleet.*it is in standby"):
        questions.terminate_in_standby(run := run_in(aws))
    assert run.notes[0].endswith("? No.")
    assert cleanup.instances(aws.session, "smoke")
    assert cleanup.clean_up(aws.session, "smoke") == []
    assert not aws.instances()


def test_the_cluster_and_its_service_are_removed():
    """On moto alone, because the local cloud's ECS cannot delete a service."""
    with mock_aws():
        session = boto3.Session(region_name="us-east-1")
        ecs = session.client("ecs")
        subnet = session.client("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
        workloads.make_service(Run(session, "smoke"), "asked", 0, {"subnets": [subnet]})
        assert cleanup.clean_up(session, "smoke") == []
        assert [each["status"] for each in ecs.describe_clusters(clusters=["smoke"])["clusters"]] == [
            "INACTIVE"
        ]
        assert ecs.list_task_definitions(status="ACTIVE")["taskDefinitionArns"] == []


@pytest.mark.parametrize("cut", [False, True])
def test_the_stand_in_counts_the_callers_streams_and_the_caller_sees_a_cut(monkeypatch, capsys, cut):
    arrived, ended = threading.Semaphore(0), threading.Event()

    def hold(_):
        arrived.release()
        ended.wait(30)
        if cut:
            raise ConnectionError

    monkeypatch.setattr(stand_in, "time", SimpleNamespace(sleep=hold))
    with ThreadingHTTPServer(("127.0.0.1", 0), stand_in.Handler) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.serve_forever, 0.01)
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            streams = pool.submit(caller.handler, {"url": url, "streams": 3, "tokens": 20}, None)
            assert all(arrived.acquire(timeout=30) for _ in range(3))
            for signal, value in (("resources_in_use", 1), ("vllm", 3)):
                cli(["probe", f"{url}/metrics", "--signal", signal, "--json"], standalone_mode=False)
                assert json.loads(capsys.readouterr().out)["load"] == value
        finally:
            ended.set()
            server.shutdown()
        assert len(streams.result()) == (3 if cut else 0)


@pytest.mark.parametrize("file", ["stand_in.py", "caller.py"])
def test_a_program_fits_in_a_stack_parameter(file):
    assert len(stacks.text_of(file).encode()) <= 4096
