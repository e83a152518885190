"""Ticks have the last word on routing."""

from types import SimpleNamespace

import pytest

from trimtab.agent.router import FleetRouter
from trimtab.files.fleet_file import parse_fleet
from trimtab.model.codec import FORMAT, decode
from trimtab.model.config.compute import Compute, Traffic
from trimtab.model.config.offer import Offer
from trimtab.model.facts import DrainEnded
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Target
from trimtab.model.observation import Route, Survey
from trimtab.model.parked import Parked
from trimtab.model.replica import Drain, Replica
from trimtab.model.spec import Spec
from trimtab.model.state import Rollout, State
from trimtab.ports import PortError
from trimtab.sim.fakes.store import MemoryStore
from trimtab.sim.fakes.world import World

FLEET = parse_fleet("{name: chat, replicas: {max: 2}, signals: [{scrape: vllm, target: 5}]}")
ME = Target("i-1", "127.0.0.1", 8000)


class Balancer:
    def __init__(self):
        self.targets, self.calls, self.meanwhile = set(), 0, lambda: None

    def routes(self, targets):
        return {target.id: Route.HEALTHY for target in targets if target in self.targets}

    def register(self, targets):
        self.meanwhile()
        self.calls += 1
        self.targets.update(targets)

    def deregister(self, targets):
        self.targets.difference_update(targets)


def make_router(state, target=ME, healthy=True):
    store = MemoryStore()
    store.put_spec(Spec(FLEET))
    store.entries["chat"].state = state
    metrics = SimpleNamespace(survey=lambda *_: Survey({ME.id: healthy}))
    return FleetRouter(FLEET, target, store, Balancer(), metrics, ME, lambda: None)


def state_with(phase, **fields):
    return State(**{"gone" if phase is Phase.GONE else "replicas": (Replica(ME.id, phase, 0, **fields),)})


@pytest.mark.parametrize("phase", [Phase.DRAINING, Phase.GONE, Phase.UNHEALTHY])
def test_a_replica_that_a_tick_took_out_is_not_registered(phase):
    router = make_router(state_with(phase))
    assert router.join()
    assert router.traffic.calls == 0


def test_a_restarted_instance_is_not_judged_by_the_drain_of_its_earlier_run():
    earlier = Replica(ME.id, Phase.GONE, 0, drain=Drain(0, 60, stopping_since=40))
    router = make_router(State(replicas=(Replica(ME.id, Phase.STARTING, 200),), gone=(earlier,)))
    router.join()
    assert (router.traffic.targets, router.drained()) == ({ME}, False)


def test_an_instance_of_a_warm_pool_is_not_registered_until_a_tick_has_made_it_a_replica():
    parked = make_router(State(parked=(Parked(ME.id, "", "", 0),)))
    unrecorded, recorded = make_router(State()), make_router(state_with(Phase.STARTING))
    for each in (unrecorded, recorded):
        each.store.put_spec(Spec(FLEET.model_copy(update={"compute": Compute(asg={"name": "chat"})}), 2))
    routers = (parked, unrecorded, recorded)
    assert [(each.join(), each.traffic.calls) for each in routers] == [(True, 0), (True, 0), (True, 1)]


def test_lost_state_registers_nothing():
    router = make_router(None)
    with pytest.raises(PortError, match="cannot be ruled out"):
        router.join()
    assert router.traffic.calls == 0


def test_after_the_stack_is_upgraded_it_leaves_joining_to_the_ticks_and_can_still_leave():
    router = make_router(state_with(Phase.SERVING))
    router.store = SimpleNamespace(load=lambda _: decode(State, b"", FORMAT + 1))
    assert router.join()
    assert router.traffic.calls == 0
    router.traffic.register([ME])
    assert router.leave()
    assert not router.traffic.targets


def test_a_server_that_is_still_loading_is_tried_again():
    router = make_router(State(), healthy=False)
    assert not router.join()
    assert router.traffic.calls == 0


def test_a_drain_that_begins_during_the_registration_undoes_it():
    router = make_router(state_with(Phase.SERVING))
    entry = router.store.entries["chat"]
    router.traffic.meanwhile = lambda: setattr(entry, "state", state_with(Phase.DRAINING))
    router.join()
    assert (router.traffic.calls, router.traffic.targets) == (1, set())


def test_a_registration_that_cannot_be_checked_again_is_undone():
    router = make_router(state_with(Phase.SERVING))
    router.traffic.meanwhile = router.store.entries.clear
    with pytest.raises(PortError):
        router.join()
    assert (router.traffic.calls, router.traffic.targets) == (1, set())


def test_a_bridged_task_is_routed_at_the_address_that_a_tick_recorded():
    router = make_router(state_with(Phase.STARTING, address="127.0.0.9", port=32768), ME._replace(address=""))
    router.join()
    assert router.traffic.targets == {Target(ME.id, "127.0.0.9", 32768)}
    assert [router.leave(), router.leave()] == [True, False]


def test_only_its_own_finished_drain_counts_as_drained():
    assert not make_router(None).drained()
    assert make_router(state_with(Phase.DRAINING, drain=Drain(0, 60, stopping_since=40))).drained()
    router = make_router(state_with(Phase.DRAINING, drain=Drain(0, 60)))
    router.store.add_fact("chat", DrainEnded(40, "i-2", 0))
    assert not router.drained()
    router.store.add_fact("chat", DrainEnded(40, ME.id, 0))
    assert router.drained()


def router_of(settings, state):
    router = make_router(state)
    fleet = parse_fleet(
        f"{{name: chat, replicas: {{max: 2}}, signals: [{{scrape: vllm, target: 5}}], {settings}}}"
    )
    router.store.put_spec(Spec(fleet, revision=2))
    assert router.join()
    return router


@pytest.mark.parametrize(
    ("fields", "calls"),
    [({"offer": "a/new"}, 0), ({"offer": "a/old", "held_back": True}, 0), (None, 0), ({"offer": "a/old"}, 1)],
)
def test_only_the_old_version_registers_before_a_blue_green_switch(fields, calls):
    replicas = (Replica(ME.id, Phase.STARTING, 0, **fields),) if fields else ()
    rollout = Rollout((Offer("a/new"),), (Offer("a/old"),), switched=False)
    router = router_of("rollout: {strategy: blue_green}", State(replicas=replicas, rollout=rollout))
    assert router.traffic.calls == calls


def test_a_replica_joins_its_own_pools_group_or_none():
    elb = "arn:aws:elasticloadbalancing:us-east-1:1"
    settings = (
        f"traffic: {{listener_rule: '{elb}:listener/app/x'}}, pools: {{a: {{target_group: '{elb}:a'}}}}"
    )
    assert router_of(settings, State()).traffic.calls == 0
    router = router_of(settings, state_with(Phase.STARTING, address=ME.address, offer="a/1"))
    assert router.traffic.targets == {ME._replace(offer="a/1")}


def test_leaving_keeps_failing_while_a_copy_of_the_router_is_silent():
    router, world = make_router(state_with(Phase.SERVING)), World()
    router.fleet = FLEET.model_copy(update={"traffic": Traffic(vllm_router={"urls": ["http://router"]})})
    router.traffic = world.copies
    world.copies.register([ME])
    world.copies.cut_off = [1]
    for _ in range(2):
        with pytest.raises(PortError, match="did not answer"):
            router.leave()
    world.copies.cut_off = []
    assert [router.leave(), router.leave()] == [True, False]
