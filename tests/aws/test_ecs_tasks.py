import pytest
from botocore.stub import ANY

from tests.aws.stubs import CLIENTS, stubbed
from trimtab.aws.compute.ecs import Cluster
from trimtab.aws.compute.ecs_tasks import EcsTasksCompute
from trimtab.model.config.compute import EcsTasks
from trimtab.model.machine import Launch, Power, Refusal
from trimtab.ports import LaunchRefusedError, PortError

COMPUTE = EcsTasksCompute(Cluster(CLIENTS, "models", 8000), "prod", "chat", ("vllm:7",))
SETTINGS = EcsTasks(cluster="models", task_definition="vllm:7", capacity_provider="gpus")
LAUNCH = Launch("token", 3, "", SETTINGS, 0)
MARK = "trimtab/chat/prod"


@pytest.fixture
def ecs():
    with stubbed("ecs", "ec2") as stubs:
        yield stubs.ecs


def task(name, last="RUNNING", desired="RUNNING", **more):
    arn = f"arn:aws:ecs:us-east-1:1:task/models/{name}"
    return {"taskArn": arn, "lastStatus": last, "desiredStatus": desired, "startedBy": MARK} | more


def test_the_listing_follows_pages_and_keeps_stopping_tasks_that_lost_their_tags(ecs):
    names, ours = [f"t{n}" for n in range(101)], {"cluster": "models", "startedBy": MARK}
    ecs.add_response("list_tasks", {"taskArns": names[:100], "nextToken": "2"}, ours)
    ecs.add_response("list_tasks", {"taskArns": names[100:]}, ours | {"nextToken": "2"})
    stopped = {"cluster": "models", "family": "vllm", "desiredStatus": "STOPPED"}
    ecs.add_response("list_tasks", {"taskArns": ["t100", "dead", "theirs", "forgotten"]}, stopped)
    asked = {"cluster": "models", "include": ["TAGS"]}
    ecs.add_response(
        "describe_tasks", {"tasks": list(map(task, names[:100]))}, asked | {"tasks": names[:100]}
    )
    rest = [
        task("t100", "STOPPING", "STOPPED"),
        task("dead", "STOPPED", "STOPPED"),
        task("theirs", startedBy="x"),
    ]
    ecs.add_response(
        "describe_tasks", {"tasks": rest, "failures": [{"arn": "forgotten", "reason": "MISSING"}]}
    )
    machines = COMPUTE.listing().machines
    assert [machine.id for machine in machines] == [*names, "dead"]
    states = [(machine.power, machine.withdrawn) for machine in machines[-3:]]
    assert states == [(Power.RUNNING, False), (Power.RUNNING, True), (Power.TERMINATED, False)]


def test_a_task_that_cannot_be_described_is_not_taken_for_absent(ecs):
    ecs.add_response("describe_tasks", {"tasks": [], "failures": [{"arn": "t1", "reason": "INTERNAL"}]})
    with pytest.raises(PortError, match="t1 INTERNAL"):
        COMPUTE.find("t1")


def test_a_bridge_task_has_no_address_until_its_own_port_is_bound(ecs):
    containers = [{"networkBindings": [{"containerPort": 9100, "hostPort": 32768}]}]
    ecs.add_response(
        "describe_tasks", {"tasks": [task("t1", containerInstanceArn="h", containers=containers)]}
    )
    assert COMPUTE.find("t1").address == ""


def test_tasks_beside_failures_are_a_partial_launch(ecs):
    expected = {
        "cluster": "models",
        "taskDefinition": "vllm:7",
        "count": 3,
        "clientToken": "token",
        "startedBy": MARK,
        "capacityProviderStrategy": [{"capacityProvider": "gpus", "weight": 1}],
        "tags": ANY,
    }
    answer = {"tasks": [task("t1", "PROVISIONING")], "failures": [{"reason": "RESOURCE:GPU"}]}
    ecs.add_response("run_task", answer, expected)
    assert [(m.id, m.power, m.token) for m in COMPUTE.launch(LAUNCH)] == [("t1", Power.PENDING, "token")]


@pytest.mark.parametrize(
    ("reason", "refusal"),
    [
        ("RESOURCE:GPU", Refusal.CAPACITY),
        ("Capacity is unavailable at this time.", Refusal.CAPACITY),
        ("You've reached the limit on the number of vCPUs you can run concurrently", Refusal.QUOTA),
        ("ATTRIBUTE", Refusal.INVALID),
    ],
)
def test_failures_alone_are_a_refusal(ecs, reason, refusal):
    ecs.add_response("run_task", {"tasks": [], "failures": [{"reason": reason}]})
    with pytest.raises(LaunchRefusedError, match=reason) as caught:
        COMPUTE.launch(LAUNCH)
    assert caught.value.refusal is refusal


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("AccessDeniedException", Refusal.PERMISSION),
        ("ClusterNotFoundException", Refusal.INVALID),
        ("ConflictException", None),
        ("ThrottlingException", None),
        ("ServerException", None),
    ],
)
def test_only_an_error_that_made_nothing_is_a_refusal(ecs, code, refusal):
    ecs.add_client_error("run_task", code)
    with pytest.raises(PortError, match=code) as caught:
        COMPUTE.launch(LAUNCH)
    assert getattr(caught.value, "refusal", None) is refusal


def test_a_task_that_was_told_to_stop_is_not_told_again(ecs):
    ecs.add_response("describe_tasks", {"tasks": [task("t1", "STOPPING", "STOPPED")]})
    COMPUTE.stop("t1")


def test_a_pools_size_and_tag_go_with_the_launch_and_the_tag_is_read_back(ecs):
    tags = {"fleet": "chat", "stack": "prod", "launch": "token", "pool": "big/1"}
    tags = [{"key": f"trimtab:{key}", "value": value} for key, value in tags.items()]
    expected = dict.fromkeys(
        ("cluster", "taskDefinition", "count", "clientToken", "startedBy", "capacityProviderStrategy"), ANY
    )
    expected |= {"tags": tags, "overrides": {"cpu": "512", "memory": "2048"}}
    ecs.add_response("run_task", {"tasks": [task("t1")]}, expected)
    ecs.add_response("describe_tasks", {"tasks": [task("t1", tags=tags)]})
    settings = SETTINGS.model_copy(update={"cpu": 0.5, "memory": 2048.0})
    COMPUTE.launch(Launch("token", 1, "", settings, 0, offer="big/1"))
    assert COMPUTE.find("t1").offer == "big/1"
