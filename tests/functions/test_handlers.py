import json
from dataclasses import replace

import pytest

from functions.dispatch import handler as dispatch
from functions.drain import handler as drain
from functions.tick import handler as tick
from tests.contract.backends import SIM_TARGET_GROUP, spec
from trimtab import wiring
from trimtab.local.aws import LocalAws
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch
from trimtab.model.observation import Reading
from trimtab.ports import PortError
from trimtab.sim.fakes.world import World


@pytest.fixture
def world(monkeypatch):
    world = World(now=1000, boot_s=0)
    compute = {"ec2": {"launch_template": "lt-0abc", "subnets": ["subnet-0a"]}}
    world.store.put_spec(spec("chat", compute=compute, traffic={"target_group": SIM_TARGET_GROUP}))
    monkeypatch.setenv("TRIMTAB_STACK", "prod")
    monkeypatch.setenv("TRIMTAB_TABLE", "table")
    monkeypatch.setattr(wiring, "build_ports", lambda settings: world.ports)
    monkeypatch.setattr(wiring, "now", world.clock)
    return world


def triggers(world):
    return [record.trigger for record in world.store.records("chat", 0, 9999)]


def alarm_action(name, state):
    return {"source": "aws.cloudwatch", "alarmData": {"alarmName": name, "state": {"value": state}}}


def alarm_event(name, state):
    return {
        "detail-type": "CloudWatch Alarm State Change",
        "detail": {"alarmName": name, "state": {"value": state}},
    }


def alarm_notification(name, state):
    message = json.dumps({"AlarmName": name, "NewStateValue": state})
    return {"Records": [{"EventSource": "aws:sns", "Sns": {"Message": message}}]}


def queued(due=1000, body=None, deliveries=1):
    body = body or json.dumps({"fleet": "chat", "due": due})
    attributes = {"ApproximateReceiveCount": str(deliveries)}
    return {
        "Records": [{"eventSource": "aws:sqs", "messageId": "m1", "body": body, "attributes": attributes}]
    }


def stack_metrics(capsys):
    return [line for line in emf(capsys) if line["_aws"]["CloudWatchMetrics"][0]["Dimensions"] == [["stack"]]]


def emf(capsys):
    return [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"_aws"' in line]


@pytest.mark.parametrize("shape", [alarm_action, alarm_event, alarm_notification])
@pytest.mark.parametrize(
    ("name", "state", "expected"),
    [
        ("trimtab:chat", "ALARM", ["alarm"]),
        ("trimtab:chat:queue: long", "ALARM", ["alarm"]),
        ("trimtab:chat", "OK", []),
        ("trimtab:chatty", "ALARM", []),
        ("other:chat", "ALARM", []),
    ],
)
def test_a_firing_alarm_ticks_the_fleet_that_it_names(world, shape, name, state, expected):
    tick.handler(shape(name, state), None)
    assert triggers(world) == expected


def test_a_direct_invoke_answers_with_the_decision(world):
    answer = json.loads(json.dumps(tick.handler({"fleet": "chat"}, None)))
    assert set(answer) == {
        "fleet",
        "outcome",
        "wanted",
        "target",
        "summary",
        "reasons",
        "actions",
        "failures",
    }
    assert (answer["outcome"], answer["target"], answer["actions"]) == ("decided", 1, ["launch"])
    with pytest.raises(ValueError, match="names no fleet"):
        tick.handler({"name": "chat"}, None)


def test_stale_and_duplicate_slots_are_dropped(world):
    for due, expected in [(900, []), (999, ["schedule"]), (999, ["schedule"])]:
        assert tick.handler(queued(due), None) == {"batchItemFailures": []}
        assert triggers(world) == expected


def test_a_throttled_slot_that_returns_is_dropped_if_the_fleet_has_ticked_since(world):
    tick.handler({"fleet": "chat"}, None)
    assert tick.handler(queued(870, deliveries=2), None) == {"batchItemFailures": []}
    assert triggers(world) == ["direct"]


def test_a_slot_that_returns_to_a_fleet_that_has_not_ticked_runs_and_can_fail_again(world):
    working, world.ports = world.ports, replace(world.ports, compute=lambda spec: 1 / 0)
    assert tick.handler(queued(870, deliveries=2), None) == {"batchItemFailures": [{"itemIdentifier": "m1"}]}
    world.ports = working
    assert tick.handler(queued(870, deliveries=3), None) == {"batchItemFailures": []}
    assert triggers(world) == ["schedule"]


def test_a_failed_tick_fails_only_its_message_and_counts_as_blind(world, capsys):
    def refuse(spec):
        raise PortError("throttled")

    world.ports = replace(world.ports, compute=refuse)
    for event in (queued(), queued(body="junk")):
        assert tick.handler(event, None) == {"batchItemFailures": [{"itemIdentifier": "m1"}]}
    assert [line["Blind"] for line in stack_metrics(capsys)] == [[1]]


def test_blindness_is_published_for_the_stack_only_while_it_lasts(world, capsys):
    server = world.cloud.add("chat", "a")
    for reading in (Reading(20), Reading(20), Reading(None, "no answer")):
        server.reading, world.now = reading, world.now + 15
        tick.handler({"fleet": "chat"}, None)
    *_, seeing, blind = stack_metrics(capsys)
    assert ("Blind" in seeing, blind["Blind"], blind["stack"], blind["fleet"]) == (False, [1], "prod", "chat")
    assert blind["_aws"]["CloudWatchMetrics"][0]["Dimensions"] == [["stack"]]


def test_a_healthy_fleet_costs_three_series(world, capsys):
    tick.handler({"fleet": "chat"}, None)
    directives = [line["_aws"]["CloudWatchMetrics"][0] for line in emf(capsys)]
    series = {(metric["Name"], *each["Dimensions"][0]) for each in directives for metric in each["Metrics"]}
    assert series == {("Ticks", "stack"), ("Target", "stack", "fleet"), ("Serving", "stack", "fleet")}


def test_the_full_set_sends_counters_as_each_ticks_increase(world, capsys, monkeypatch):
    monkeypatch.setenv("TRIMTAB_METRIC_SET", "full")
    for world.now in (1000, 1015):
        tick.handler({"fleet": "chat"}, None)
    assert [line["Launches"] for line in emf(capsys) if "Launches" in line] == [[1], [0]]


def test_a_tick_that_backs_off_does_not_look_healthy_and_no_error_counts_twice(world, capsys):
    working, world.ports = world.ports, replace(world.ports, compute=lambda spec: 1 / 0)
    for world.now in range(1000, 1006):
        tick.handler(queued(world.now), None)
    world.ports, world.now = working, 2000
    tick.handler(queued(2000), None)
    sent = [
        {m["Name"] for m in line["_aws"]["CloudWatchMetrics"][0]["Metrics"]} for line in stack_metrics(capsys)
    ]
    failed = {"TickErrors", "Blind"}
    assert sent == [*[failed] * 4, failed | {"Failing"}, {"Failing", "Blind"}, {"Ticks"}]


def test_one_fleets_failure_leaves_the_rest_of_a_batch_to_run(world):
    world.store.put_spec(spec("broken"))
    compute = world.ports.compute
    world.ports = replace(
        world.ports, compute=lambda each: compute(each) if each.fleet.name == "chat" else 1 / 0
    )
    (broken,) = queued(body=json.dumps({"fleet": "broken", "due": 1000}))["Records"]
    answer = tick.handler({"Records": [broken | {"messageId": "m0"}, *queued()["Records"]]}, None)
    assert answer == {"batchItemFailures": [{"itemIdentifier": "m0"}]}
    assert triggers(world) == ["schedule"]


@pytest.mark.parametrize(
    "event",
    [
        {"fleet": "lazy", "wake": True},
        *(shape("trimtab:lazy", "ALARM") for shape in (alarm_action, alarm_event, alarm_notification)),
    ],
)
def test_an_alarm_or_a_command_wakes_a_fleet_that_a_plain_tick_leaves_at_zero(world, event):
    compute = {"ec2": {"launch_template": "lt-0abc", "subnets": ["subnet-0a"]}}
    zero = {"wake_on": ["alarm", "command"]}
    world.store.put_spec(spec("lazy", compute=compute, replicas={"min": 0, "max": 3}, zero=zero))
    assert tick.handler({"fleet": "lazy", "wake": False}, None)["target"] == 0
    answer = tick.handler(event, None)
    assert (answer["target"], answer["actions"]) == (1, ["launch"])


def test_news_of_an_unknown_fleet_is_not_stored(world, monkeypatch):
    stored = []
    monkeypatch.setattr(world.store, "add_fact", lambda *fact: stored.append(fact))
    assert tick.handler(alarm_event("trimtab:other", "ALARM"), None)["outcome"] == "unknown_fleet"
    assert stored == []


def test_a_stopping_agent_gets_its_replica_drained_and_replaced_once(world):
    server = world.cloud.add("chat", "a")
    tick.handler({"fleet": "chat"}, None)
    event = {"fleet": "chat", "replica": server.id, "notice": "stopping"}
    actions = [kind for _ in range(2) for kind in tick.handler(event, None)["actions"]]
    phases = {replica.id: replica.phase for replica in world.store.load("chat").state.replicas}
    assert (phases[server.id], actions.count("launch")) == (Phase.DRAINING, 1)
    assert server.id not in world.router.registered


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"wake": "false"}, "true or false"),
        ({"notice": "stopping"}, "write a notice like"),
        ({"replica": "i-1"}, "write a notice like"),
        ({"replica": "i-1", "notice": "stoping"}, "write a notice like"),
    ],
)
def test_a_malformed_invoke_says_how_to_write_it_and_ticks_nothing(world, fields, complaint):
    with pytest.raises(ValueError, match=complaint):
        tick.handler({"fleet": "chat"} | fields, None)
    assert triggers(world) == []


def test_a_second_writer_is_published_only_once_it_has_struck_twice(world, capsys):
    service = spec("web", compute={"ecs_service": {"cluster": "main", "service": "web"}})
    world.store.put_spec(service)
    group = world.add_group(service.fleet, 1)
    for desired in (1, 7, 1, 9):
        group.set(desired=desired)
        world.now += 15
        tick.handler({"fleet": "web"}, None)
    assert [line.get("SecondWriter") for line in stack_metrics(capsys)] == [None, None, None, [1]]


def test_a_drain_step_answers_with_the_next(world):
    answer = drain.handler({"order": {"fleet": "chat", "replica": "i-1", "started_at": 5}}, None)
    assert (answer["step"], answer["wait_s"], answer["outcome"]) == ("done", 0, "no longer draining")


@pytest.fixture
def aws(monkeypatch):
    with LocalAws() as aws:
        monkeypatch.setenv("TRIMTAB_STACK", "prod")
        monkeypatch.setenv("TRIMTAB_TABLE", aws.table)
        yield aws


def test_dispatch_queues_the_minute_after_its_scheduled_time(aws, monkeypatch):
    sqs = aws.client("sqs")
    url = sqs.create_queue(QueueName="ticks")["QueueUrl"]
    monkeypatch.setenv("TRIMTAB_QUEUE_URL", url)
    wiring.build_ports(wiring.Settings.from_env()).store.put_spec(spec("chat"))
    assert dispatch.handler({"time": "1970-01-01T00:10:00Z"}, None) == {"fleets": 1, "slots": 4}
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10)["Messages"]
    assert [660 <= json.loads(each["Body"])["due"] < 720 for each in messages] == [True] * 4


def test_a_spot_warning_ticks_the_fleet_of_its_instance_and_replaces_it(aws, monkeypatch):
    chat = spec("chat", compute={"ec2": {"launch_template": aws.launch_template, "subnets": aws.subnets}})
    store = wiring.build_ports(wiring.Settings.from_env()).store
    store.put_spec(chat)
    monkeypatch.setattr(wiring, "invoke", lambda *_: b'{"survey": {}}')
    monkeypatch.setattr(wiring.StepFunctionsDrainer, "ensure", lambda *_: True)
    for _ in range(2):
        tick.handler({"fleet": "chat"}, None)
    (replica,) = store.load("chat").state.replicas
    warning = {"detail-type": "EC2 Spot Instance Interruption Warning"}
    assert tick.handler(warning | {"detail": {"instance-id": "i-0000000000000000f"}}, None) == {
        "outcome": "ignored"
    }
    answer = tick.handler(warning | {"detail": {"instance-id": replica.id}}, None)
    assert {"drain", "launch"} <= set(answer["actions"])
    assert f"{replica.id} leaves: Spot is taking it back" in answer["reasons"]


def test_a_steady_tick_of_twenty_replicas_makes_six_calls(aws, monkeypatch):
    compute = {"ec2": {"launch_template": aws.launch_template, "subnets": aws.subnets}}
    chat = spec(
        "chat", compute=compute, traffic={"target_group": aws.target_group}, replicas={"min": 20, "max": 20}
    )
    ports = wiring.build_ports(wiring.Settings.from_env())
    ports.store.put_spec(chat)
    launches = (Launch(f"t{n}", 1, aws.subnets[n % 2], chat.fleet.compute.ec2, 0) for n in range(20))
    ids = [ports.compute(chat).launch(each)[0].id for each in launches]
    readings = {
        scrape.key: {each: [25 + n % 3] for n, each in enumerate(ids)} for scrape in chat.fleet.scrapes
    }
    reply = json.dumps({"survey": {"healthy": dict.fromkeys(ids, True), "readings": readings}}).encode()
    calls = []
    monkeypatch.setattr(wiring, "invoke", lambda *_: calls.append("Invoke") or reply)
    clients = ports.store.clients
    for client in (clients.dynamodb, clients.ec2, clients.elbv2, clients.stepfunctions):
        client.meta.events.register("before-call", lambda model, **_: calls.append(model.name))
    for _ in range(3):
        calls.clear()
        answer = tick.handler({"fleet": "chat"}, None)
    assert (answer["target"], answer["actions"]) == (20, [])
    assert sorted(calls) == [
        "DescribeInstances",
        "DescribeTargetHealth",
        "Invoke",
        "PutItem",
        "PutItem",
        "Query",
    ]
    written = {item["sk"]["S"]: item for item in aws.client("dynamodb").scan(TableName=aws.table)["Items"]}
    assert max(len(item["body"]["B"]) for item in written.values() if "body" in item) < 2800
