from tests.scenarios.fleets import DEMAND_POOLS, ELASTIC, TASKS, Cluster, one_task
from trimtab.model.config.demand import Demand, Posted
from trimtab.model.machine import Refusal
from trimtab.ports import LaunchRefusedError


def test_pending_work_buys_nodes_once_and_they_go_when_idle():
    story = Cluster()
    story.ask((2, {"CPU": 4, "GPU": 1}), (4, {"CPU": 2}))
    story.run(600)
    assert story.mix() == {"gpu": 2, "cpu": 2}
    assert len(story.launched) == 4
    story.ask()
    story.using[story.alive[0].id] = {"CPU": 1}
    story.run(285)
    assert len(story.alive) == 4
    story.run(120)
    assert len(story.alive) == 1
    assert (story.state.cluster.used["CPU"], story.state.cluster.total["CPU"]) == (1, 4)
    assert (story.state.tally["launches"], story.state.tally["boots"], story.state.tally["stops"]) == (
        4,
        4,
        3,
    )


def test_only_free_resources_take_new_work():
    story = Cluster(replicas={"min": 1, "max": 10})
    story.run(120)
    story.using[story.alive[0].id] = {"CPU": 3}
    story.ask((1, {"CPU": 1}))
    story.run(60)
    assert len(story.alive) == 1
    story.ask((1, {"CPU": 2}))
    story.run()
    assert len(story.alive) == 2


def test_expired_or_unreachable_demand_is_missing_and_not_zero():
    story = Cluster()
    story.ask((3, {"CPU": 4}), lasting=200)
    story.run(1800)
    assert len(story.alive) == 3
    assert "expired" in story.decisions[-1].summary
    story.edit(signals=[{"demand": {"url": "http://127.0.0.1/demand"}}])
    story.run(900)
    assert len(story.alive) == 3
    assert story.state.sizing.blind_since is not None
    story.world.outside.demands["http://127.0.0.1/demand"] = Demand()
    story.run(450)
    assert not story.alive


def test_silent_nodes_neither_buy_more_nor_go():
    story = Cluster()
    story.ask((2, {"CPU": 4}))
    story.run(120)
    story.using = {server.id: None for server in story.alive}
    story.run(600)
    story.ask()
    story.run(600)
    assert story.alive == story.launched
    assert len(story.alive) == 2


def test_what_cannot_be_met_is_named_and_holds_up_nothing_else():
    story = Cluster(replicas={"min": 0, "max": 2})
    story.ask((1, {"GPU": 8}), (3, {"CPU": 4}))
    story.run(120)
    assert len(story.alive) == 2
    assert sorted(bool(unmet.limit) for unmet in story.state.cluster.unmet) == [False, True]


def test_a_draining_node_stays_if_work_arrives():
    story = Cluster()
    story.ask((2, {"CPU": 4}))
    story.run(120)
    story.ask()
    story.run(315)
    assert len(story.ids("draining")) == 2
    story.using[story.alive[0].id] = {"CPU": 4}
    story.ask((1, {"CPU": 4}))
    story.run(120)
    assert len(story.ids("serving")) == len(story.launched) == 2


def test_a_head_or_protected_node_is_never_removed():
    story = Cluster(pools=DEMAND_POOLS | {"head": {"price": 0.1, "min": 1, "max": 1, "protected": True}})
    story.ask((2, {"CPU": 4}))
    story.run(120)
    head, tagged, _ = story.alive
    tagged.machine = tagged.machine._replace(protected=True)
    head.healthy = False
    story.ask()
    story.run(1800)
    assert story.alive == [head, tagged]


def test_a_task_grows_to_the_smallest_size_that_is_enough_and_later_shrinks_back():
    story = one_task()
    story.ask((1, {"CPU": "1500m"}))
    story.run(45)
    assert (story.sizes(), story.resizes()) == ([1, 2], ["in_progress"])
    story.run(120)
    assert (story.sizes(), story.resizes()) == ([2], ["done"])
    story.ask()
    story.run(1700)
    assert story.sizes() == [2]
    story.run(300)
    assert story.sizes() == [1]


def test_a_resize_that_times_out_leaves_the_old_task_and_is_not_tried_again():
    story = one_task()
    [old] = story.alive
    story.cloud.boot_s = 10**6
    story.using[old.id] = {"CPU": 1}
    story.ask((1, {"CPU": 1}))
    story.run(210)
    story.cloud.boot_s = 60
    story.run(600)
    assert story.resizes() == ["timed_out"]
    assert old.id in story.ids("serving")
    assert story.sizes() == [1, 1]


def test_a_refusal_for_size_lowers_the_cap_and_retries(monkeypatch):
    story = one_task()
    launch = story.cloud.launch

    def up_to_four(fleet, request, zones):
        if request.settings.cpu > 4:
            raise LaunchRefusedError(Refusal.CAPACITY, "RESOURCE:CPU", "no host is that large")
        return launch(fleet, request, zones)

    monkeypatch.setattr(story.cloud, "launch", up_to_four)
    story.ask((6, {"CPU": 1}))
    story.run(300)
    assert max(story.sizes()) == 4
    assert sum(story.sizes()) >= 6


def test_an_error_is_recorded_and_the_old_task_serves_on():
    story = one_task()
    story.cloud.refusal = LaunchRefusedError(Refusal.PERMISSION, "AccessDenied", "no")
    story.ask((1, {"CPU": 2}))
    story.run(300)
    assert story.resizes() == ["failed"]
    assert "AccessDenied" in story.state.cluster.resizes[0].why
    assert len(story.ids("serving")) == 1


def test_a_lowered_max_takes_idle_nodes_before_a_dearer_one_that_works():
    story = Cluster()
    story.ask((1, {"CPU": 4, "GPU": 1}), (2, {"CPU": 4}))
    story.run(120)
    story.ask()
    story.using = {s.id: {"GPU": 1} for s in story.alive if s.machine.offer.startswith("gpu")}
    story.edit(replicas={"min": 0, "max": 2})
    story.run()
    assert story.mix() == {"gpu": 1, "cpu": 1}


def test_work_on_a_resource_that_the_pool_does_not_declare_keeps_a_node():
    story = Cluster()
    story.ask((1, {"CPU": 4}))
    story.run(120)
    story.ask()
    story.using[story.alive[0].id] = {"memory": 512}
    story.run(900)
    assert not story.ids("draining") | {server.id for server, _, _ in story.stops}


def test_a_node_that_is_protected_in_mid_drain_comes_back():
    story = Cluster()
    story.ask((1, {"CPU": 4}))
    story.run(120)
    story.ask()
    story.run(315)
    [node] = story.alive
    assert story.ids("draining") == {node.id}
    node.machine = node.machine._replace(protected=True)
    story.run(600)
    assert story.ids("serving") == {node.id}


def test_a_group_that_one_pool_refuses_does_not_buy_the_rest_again_and_again():
    story = Cluster(pools=DEMAND_POOLS | {"gpu": DEMAND_POOLS["gpu"] | {"resources": {"GPU": 1}}})
    story.cloud.room["gpu"] = 0
    group = {"bundles": [{"resources": {"CPU": 4}, "count": 3}, {"resources": {"GPU": 1}}]}
    story.store.put_demand("chat", Posted(Demand(groups=[group]), 0, None))
    story.run(3600)
    assert len(story.launched) == 3


def test_a_strict_pack_gets_a_task_that_holds_all_of_it():
    story = Cluster(compute=TASKS, pools={"work": ELASTIC})
    group = {"strategy": "strict_pack", "bundles": [{"resources": {"CPU": 1}, "count": 4}]}
    story.store.put_demand("chat", Posted(Demand(groups=[group]), 0, None))
    story.run(120)
    assert story.sizes() == [4]
