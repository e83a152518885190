"""`trimtab demand` and the Python calls, against moto and a tick function that only counts its calls."""

import json

import pytest
from click.testing import CliRunner

import trimtab
from tests.contract.backends import spec
from tests.contract.rigs import fresh_name
from trimtab import wiring
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.stack import find_stack
from trimtab.aws.runtime.store import DynamoStore
from trimtab.cli.main import main
from trimtab.local.aws import LocalAws
from trimtab.local.stack import deploy
from trimtab.model.config.demand import Demand

PENDING = {"bundles": [{"resources": {"GPU": 1, "memory": "8Gi"}, "count": 3, "labels": {"gpu": "[b]L4"}}]}


@pytest.fixture(scope="module")
def aws():
    with LocalAws() as aws:
        yield aws


@pytest.fixture(scope="module")
def stack(aws):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("TRIMTAB_STACK", raising=False)
        deploy(aws)
        yield find_stack(Clients(aws.session), "trimtab")


@pytest.fixture
def ticks(aws, stack):
    ticks = []
    reply = {"outcome": "decided", "target": 3, "summary": "so it goes"}
    aws.functions.add(stack.tick_function, lambda event, _: ticks.append(event) or reply)
    return ticks


@pytest.fixture
def make(aws, stack, ticks):
    def make(signal):
        name, store = fresh_name(), DynamoStore(Clients(aws.session), stack.table, wiring.now)
        store.put_spec(spec(name, signals=[signal], pools={"a": {}}))
        return name

    return make


@pytest.fixture
def fleet(make):
    return make({"demand": {}})


def run(*arguments, stdin=None, exits=0):
    result = CliRunner().invoke(main, ["demand", *map(str, arguments)], input=stdin)
    assert result.exit_code == exits, result.output
    return result


def shown(fleet):
    return json.loads(run("show", fleet, "--json").stdout)


def test_demand_is_missing_then_set_then_expired_then_cleared(fleet, ticks, monkeypatch):
    monkeypatch.setattr(wiring, "now", lambda: 1000)
    assert shown(fleet)["state"] == "missing"
    said = run("set", fleet, "-", "--expires-in", "10m", stdin=json.dumps(PENDING)).stdout
    assert said == f"{fleet}: demand is set, and expires in 10m\nTarget 3: so it goes\n"
    assert "3 x GPU 1, memory 8192Mi, gpu=[b]L4" in run("show", fleet).stdout
    assert (shown(fleet)["state"], shown(fleet)["expires_at"]) == ("set", 1600)
    monkeypatch.setattr(wiring, "now", lambda: 1660)
    assert "expired 1m ago" in run("show", fleet).stdout
    assert json.loads(run("clear", fleet, "--json").stdout)["state"] == "cleared"
    assert (trimtab.get_demand(fleet).demand, trimtab.get_demand(fleet).until) == (Demand(), None)
    assert ticks == [{"fleet": fleet}] * 2


def test_python_ticks_for_a_change_and_not_for_a_renewal(fleet, ticks):
    first, second = (trimtab.set_demand(fleet, PENDING) for _ in range(2))
    assert (first.tick["target"], second.tick, len(ticks)) == (3, None, 1)
    assert trimtab.get_demand(fleet) == second.posted
    assert trimtab.clear_demand(fleet).tick
    with pytest.raises(ValueError, match="bundels"):
        trimtab.set_demand(fleet, {"bundels": []})


def test_bad_input_leaves_the_stored_demand(fleet, tmp_path):
    file = tmp_path / "pending.yaml"
    file.write_text("floor: [{resources: {CPU: 2}}]")
    run("set", fleet, file)
    before = shown(fleet)
    assert "<stdin>" in run("set", fleet, "-", stdin="", exits=2).stderr
    assert "absent.json" in run("set", fleet, tmp_path / "absent.json", exits=2).stderr
    for duration in ("0", "soon"):
        assert "--expires-in" in run("set", fleet, file, "--expires-in", duration, exits=2).stderr
    assert shown(fleet) == before


def test_a_failed_tick_does_not_fail_the_change(aws, stack, fleet):
    aws.functions.add(stack.tick_function, lambda *_: 1 / 0)
    assert "the demand is stored" in run("set", fleet, "-", stdin=json.dumps(PENDING)).stderr
    assert shown(fleet)["state"] == "set"


def test_a_fleet_that_would_ignore_it_is_refused(make, ticks):
    served = make({"demand": {"url": "http://127.0.0.1/never-asked"}})
    assert "from a URL" in run("clear", served, exits=2).stderr
    assert "does not scale on demand" in run("clear", make({"scrape": "vllm", "target": 5}), exits=2).stderr
    assert "no fleet named nope" in run("show", "nope", exits=2).stderr
    assert ticks == []
