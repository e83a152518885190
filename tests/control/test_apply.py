import pytest

from trimtab.files.fleet_file import parse_fleet
from trimtab.model.config.rejection import RejectedError
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.operate.apply import Change, apply, retire
from trimtab.ports import PortError
from trimtab.sim.fakes.store import MemoryStore

SERVING = State(replicas=(Replica("i-1", Phase.SERVING, 0),))
MOVED = "endpoint: {port: 9000}\ntraffic: {target_group: 'arn:aws:elasticloadbalancing:other'}"


def fleet(more="", target=25):
    return parse_fleet(
        f"name: chat\nreplicas: {{max: 5}}\nsignals: [{{scrape: vllm, target: {target}}}]\n{more}"
    )


@pytest.fixture
def store():
    store = MemoryStore()
    assert apply(store, fleet(), {}, 1).outcome == "created"
    return store


def test_applying_the_same_fleet_writes_nothing(store):
    assert apply(store, fleet("interval: 15s"), {}, 2).outcome == "unchanged"
    assert (store.load("chat").spec.revision, store.load("chat").spec.applied_at) == (1, 1)


def test_an_edit_is_the_next_revision_and_keeps_the_state(store):
    store.entries["chat"].state = SERVING
    applied = apply(store, fleet("scale_down: {window: 10m}", target=30), {}, 2)
    assert applied.changes == (Change("signals[0].target", 25, 30), Change("scale_down.window", "5m", "10m"))
    assert (store.load("chat").spec, store.load("chat").state) == (applied.spec, SERVING)
    assert applied.spec.revision == 2


@pytest.mark.parametrize("state", [SERVING, None], ids=["serving", "records lost"])
def test_routing_cannot_change_under_replicas(store, state):
    store.entries["chat"].state = state
    with pytest.raises(RejectedError, match="trimtab delete chat --drain") as caught:
        apply(store, fleet(MOVED), {}, 2)
    assert [place for place, _ in caught.value.problems] == [("traffic",), ("endpoint", "port")]
    assert store.load("chat").spec.revision == 1


def test_routing_may_change_while_there_are_no_replicas(store):
    assert apply(store, fleet(MOVED), {}, 2).outcome == "updated"


def test_a_lost_race_is_tried_again_on_top_of_the_winner(store, monkeypatch):
    def rival_goes_first(spec):
        monkeypatch.undo()
        apply(store, fleet(target=40), {}, 2)
        return store.put_spec(spec)

    monkeypatch.setattr(store, "put_spec", rival_goes_first)
    applied = apply(store, fleet(target=30), {}, 3)
    assert (applied.spec.revision, applied.changes) == (3, (Change("signals[0].target", 40, 30),))


def test_losing_every_race_is_an_error(store, monkeypatch):
    monkeypatch.setattr(store, "put_spec", lambda _: False)
    with pytest.raises(PortError, match="try again"):
        apply(store, fleet(target=30), {}, 2)


def test_retiring_is_safe_to_repeat_and_applying_undoes_it(store):
    assert retire(store, "chat", 2) == retire(store, "chat", 3) == store.load("chat").spec
    assert apply(store, fleet(), {}, 4).changes == (Change("retiring", True, False),)
    assert not store.load("chat").spec.retiring
    assert retire(store, "other", 5) is None


@pytest.mark.parametrize(
    ("before", "after", "place"),
    [
        ("asg: {name: a}", "asg: {name: b}", ("asg", "name")),
        ("asg: {name: a}", "ecs_service: {cluster: c, service: a}", ("ecs_service",)),
        (
            "ecs_service: {cluster: c, service: a}",
            "ecs_service: {cluster: c, service: b}",
            ("ecs_service", "service"),
        ),
        (
            "ecs_tasks: {cluster: c, task_definition: t}",
            "ecs_tasks: {cluster: d, task_definition: t}",
            ("ecs_tasks", "cluster"),
        ),
    ],
)
def test_compute_cannot_move_away_from_its_replicas(store, before, after, place):
    apply(store, fleet(f"compute: {{{before}}}"), {}, 2)
    store.entries["chat"].state = SERVING
    with pytest.raises(RejectedError) as caught:
        apply(store, fleet(f"compute: {{{after}}}"), {}, 3)
    assert [each for each, _ in caught.value.problems] == [("compute", *place)]


def test_a_new_task_definition_is_accepted_under_replicas(store):
    apply(store, fleet("compute: {ecs_tasks: {cluster: c, task_definition: 't:1'}}"), {}, 2)
    store.entries["chat"].state = SERVING
    assert apply(store, fleet("compute: {ecs_tasks: {cluster: c, task_definition: 't:2'}}"), {}, 3).changes
