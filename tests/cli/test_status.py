"""Status and metrics of a simulated fleet."""

import subprocess
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry, generate_latest

from tests.cli.driving import run
from tests.contract.backends import SIM_TARGET_GROUP, spec
from tests.metrics.prometheus import PROMTOOL
from trimtab.cli.commands import status
from trimtab.cli.commands.metrics import FleetCollector
from trimtab.control.tick import tick
from trimtab.control.vitals import vitals
from trimtab.model.cluster import Cluster, Resize
from trimtab.model.config.demand import Unmet
from trimtab.model.config.task_sizes import Size
from trimtab.model.facts import TickFailed
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.observation import Reading
from trimtab.model.replica import Drain, Replica
from trimtab.model.state import Setback
from trimtab.operate.contradictions import compare
from trimtab.ports import PortError
from trimtab.sim.fakes.world import World

CLUSTER = Cluster(
    used={"CPU": 3, "memory": 2048},
    total={"CPU": 8, "memory": 16384, 'odd "one"\n': 1},
    asked={"bundles": 40},
    unmet=(Unmet("bundle", "GPU 16", 2), Unmet("bundle", "CPU 1", 9, "replicas.max")),
    resizes=(Resize("t-1", Size(4, 8192), "", "timed_out", 990, "no room"),),
)


@pytest.fixture
def world():
    world = World(now=1000, boot_s=0)
    compute = {"ec2": {"launch_template": "lt-0abc", "subnets": ["subnet-0a"]}}
    world.store.put_spec(spec("chat", compute=compute, traffic={"target_group": SIM_TARGET_GROUP}))
    for load in (0, 20):
        world.cloud.add("chat", "a").reading = Reading(load)
    for world.now in (1000, 1015, 1030):
        tick(world.ports, "chat")
    return world


def changed(world, **changes):
    snapshot = world.store.load("chat")
    return replace(snapshot, state=replace(snapshot.state, **changes))


def shown(world, monkeypatch, snapshot, *options):
    connection = SimpleNamespace(ports=world.ports, load=lambda name: snapshot)
    monkeypatch.setattr(status, "connect", lambda choice: nullcontext(connection))
    return run("status", "chat", *options).stdout


def test_status_shows_idleness_demand_and_failing_ticks(world, monkeypatch):
    for n in range(5):
        world.store.add_fact("chat", TickFailed(world.now - n, "[red]denied"))
    text = shown(world, monkeypatch, changed(world, cluster=CLUSTER))
    for words in (
        "1 active, 1 idle",
        "CPU 3/8, memory 2/16 GiB",
        "Infeasible 2 x GPU 16: too large",
        "Blocked    9 x CPU 1: blocked by replicas.max",
        "t-1 to 4 vCPU and 8 GiB, timed out",
        "5 ticks in a row since",
        "backing off for 30s: [red]denied",
    ):
        assert words in text
    assert "Mismatch" not in text


def test_watch_outlives_a_failed_read(world, monkeypatch):
    reading = ([{"fleet": "chat"}], [])
    script = iter([reading, PortError("throttled"), reading, KeyboardInterrupt()])

    def read(connection, name):
        if isinstance(step := next(script), BaseException):
            raise step
        return step

    monkeypatch.setattr(status, "_read", read)
    monkeypatch.setattr(status, "WATCH_EVERY_S", 0)
    assert shown(world, monkeypatch, None, "--watch", "--json") == '{"fleet": "chat"}\n' * 2


def test_unrecorded_and_unrouted_machines_are_flagged(world):
    snapshot = world.store.load("chat")
    first, second = snapshot.state.replicas
    world.router.deregister([first.target(snapshot.spec.fleet)])
    assert dict(compare(world.ports, changed(world, replicas=(first,)))[0]) == {
        first.id: "recorded as serving, but out of routing",
        second.id: "running in AWS, but not recorded",
    }


def test_a_caller_who_may_not_list_gets_a_note(world, monkeypatch):
    def refuse(spec):
        raise PortError("AccessDenied")

    world.ports = replace(world.ports, compute=refuse)
    assert "not compared with AWS: AccessDenied" in shown(world, monkeypatch, changed(world))


@pytest.mark.parametrize(("until", "began", "expected"), [(2000, -9000, 1), (1000, 1000, 0)])
def test_launch_and_drain_troubles_show_only_while_they_last(world, until, began, expected):
    setback = Setback(Refusal.QUOTA, "", "Limit", "", 900, 900, 1, 60, until)
    draining = Replica("i-1", Phase.DRAINING, began, drain=Drain(began, 300))
    values = {
        s.name: s.value for s in vitals(changed(world, setbacks=(setback,), replicas=(draining,)), None)
    }
    assert (values["launches_failing"], values["drain_overdue"]) == (expected, expected)


@pytest.mark.skipif(not PROMTOOL, reason="Prometheus is not installed")
def test_the_page_is_clean_under_promtool(world, monkeypatch):
    snapshot = changed(world, cluster=CLUSTER)
    monkeypatch.setattr(world.store, "load", lambda name: snapshot)
    registry = CollectorRegistry()
    registry.register(FleetCollector(world.store))
    page = generate_latest(registry)
    assert b'trimtab_demand_unmet{fleet="chat",why="blocked"} 9.0' in page
    checked = subprocess.run([PROMTOOL, "check", "metrics"], input=page, capture_output=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, b"")
