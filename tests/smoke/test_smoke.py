"""The smoke run's refusals and clean-up, against the local cloud. Its slow steps are in tests/deploy."""

import json
import re
import shutil
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws

from tests.smoke import __main__ as smoke
from tests.smoke import cleanup, questions, run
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
    monkeypatch.setattr(run, "deploy", lambda *_: pytest.fail("it went on"))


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


@pytest.mark.parametrize(
    ("ending", "said"), [(KeyboardInterrupt(), "interrupted"), (run.SmokeError("too slow"), "too slow")]
)
def test_a_run_that_ends_early_removes_its_own_and_nothing_else(aws, monkeypatch, ending, said):
    bystander = launch(aws, "trimtab")

    def deploy(session, name):
        network = run.make_network(session, name, ImageId=aws.image, Zone="us-east-1a", Cidr="127.21.0.0/24")
        aws.client("s3").put_object(Bucket=network["Bucket"], Key="layer", Body=b"zip")
        launch(aws, name)
        raise ending

    monkeypatch.setattr(run, "deploy", deploy)
    assert smoke.main() == f"Failed: {said}."
    assert [each.id for each in aws.instances()] == [bystander]
    assert aws.client("s3").list_buckets()["Buckets"] == []
    (stack,) = aws.client("cloudformation").list_stacks()["StackSummaries"]
    assert stack["StackStatus"] == "DELETE_COMPLETE"


def test_an_interrupted_clean_up_says_how_to_finish_it(aws, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(run, "deploy", lambda _, name: launch(aws, name))
        patch.setattr(run, "exercise", interrupt)
        patch.setattr(cleanup, "_terminate", interrupt)
        assert smoke.main() == "Failed: interrupted."
    assert aws.instances()
    name = re.search(r"To finish cleaning up, run: make smoke-aws CLEAN=(\S+)", capsys.readouterr().out)[1]
    assert smoke.main(name) == 0
    assert not aws.instances()


def test_what_cannot_be_removed_is_named(aws):
    stuck = launch(aws, "smoke")
    aws.client("ec2").modify_instance_attribute(InstanceId=stuck, DisableApiTermination={"Value": True})
    assert f"instance {stuck} is left" in cleanup.clean_up(aws.session, "smoke")


def network_of(aws):
    return {"LaunchTemplate": aws.launch_template, "Subnet": aws.subnets[0]}


def test_every_question_gets_an_answer_and_its_group_is_removed(capsys):
    """These are the local cloud's answers, which say nothing of AWS's."""
    with LocalAws() as aws:
        aws.ecs.start_s = 3600
        assert questions.ask_all(aws.session, "smoke", network_of(aws)) == []
        answers = re.findall(r"(?m)^Answer: (\w+)", capsys.readouterr().out)
        assert answers[0] == "Yes"
        assert len(answers) == 3
        assert set(answers) <= {"Yes", "No"}
        cleanup.clean_up(aws.session, "smoke")
        assert aws.client("autoscaling").describe_auto_scaling_groups()["AutoScalingGroups"] == []


def test_a_group_that_will_not_terminate_a_standby_instance_fails_the_run(aws, capsys):
    def refuse(**_):
        raise ClientError({"Error": {"Code": "ValidationError", "Message": "it is in standby"}}, "Terminate")

    aws.session.events.register("before-call.auto-scaling.TerminateInstanceInAutoScalingGroup", refuse)
    with pytest.raises(run.SmokeError, match=r"asg fleet.*it is in standby"):
        questions.terminate_in_standby(aws.session, "smoke", network_of(aws))
    assert "Answer: No" in capsys.readouterr().out
    assert cleanup.clean_up(aws.session, "smoke") == []
    assert not aws.instances()


def test_the_cluster_and_its_service_are_removed():
    """On moto alone, because the local cloud's ECS cannot delete a service."""
    with mock_aws():
        session = boto3.Session(region_name="us-east-1")
        ecs = session.client("ecs")
        subnet = session.client("ec2").describe_subnets()["Subnets"][0]["SubnetId"]
        questions.make_service(ecs, "smoke", subnet)
        assert cleanup.clean_up(session, "smoke") == []
        assert [each["status"] for each in ecs.describe_clusters(clusters=["smoke"])["clusters"]] == [
            "INACTIVE"
        ]
        assert ecs.list_task_definitions(status="ACTIVE")["taskDefinitionArns"] == []


def test_the_stand_in_server_answers_what_the_fleet_reads(tmp_path, capsys):
    template = Path(run.__file__).with_name("network.yaml").read_text()
    page = re.sub(r"(?m)^ +", "", re.search(r"<<PAGE\n(.*?) +PAGE", template, re.S)[1])
    (tmp_path / "metrics").write_text(page)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        for signal, value in (("resources_in_use", 1), ("vllm", 0)):
            threading.Thread(target=server.handle_request, daemon=True).start()
            url = f"http://127.0.0.1:{server.server_port}/metrics"
            run.cli(["probe", url, "--signal", signal, "--json"], standalone_mode=False)
            assert json.loads(capsys.readouterr().out)["load"] == value
