"""Warm pools and reservations in a backtest."""

import json
from dataclasses import replace

import pytest
from click.testing import CliRunner

from tests.sim.traffic import OBJECTIVE, fleet, rates, run
from trimtab.cli.main import main
from trimtab.sim.backtest.assumptions import Options, settle
from trimtab.sim.backtest.bill import Bill
from trimtab.sim.backtest.environment import Stage
from trimtab.sim.backtest.launcher import Launcher
from trimtab.sim.backtest.run import backtest
from trimtab.sim.backtest.warm_saving import saving_in_words
from trimtab.sim.queueing.profiles import PROFILES

QUICK = {"interval": 30, "boot_time": "8m", "scale_down": {"window": "1m"}}
WARM = {"max": 8, "boot_time": "1m", "price": 0.1}
# About four replicas, then one, and then four again.
DIP = rates([8] * 8 + [1] * 12 + [8] * 15)
POOLS = {"extra": {"price": 1}, "paid": {"price": 2, "reservations": "cr-1"}}


@pytest.mark.parametrize("policy", ["trimtab", "flash"])
def test_a_warm_pool_is_started_before_any_launch_and_its_disks_are_paid_for(policy):
    cold, warm = (run(policy, fleet(**QUICK, warm_pool=pool), DIP, itemised=False) for pool in (None, WARM))
    assert (cold.starts, cold.stopped_hours) == (0, 0)
    assert warm.starts >= 3
    assert warm.launches < cold.launches
    assert warm.late < cold.late / 2
    assert warm.stopped_dollars == pytest.approx(0.1 * warm.stopped_hours)
    assert warm.stopped_hours > 0.2
    assert warm.dollars == pytest.approx(warm.replica_hours + warm.stopped_dollars)


@pytest.mark.parametrize("policy", ["trimtab", "flash"])
def test_filling_the_pools_min_is_billed_as_boots_and_then_as_disks(policy):
    row = run(policy, fleet(**QUICK, warm_pool=WARM | {"min": 2}), rates([0.1] * 30))
    assert row.launches == 2
    assert 2 * 8 <= 60 * row.replica_hours - 30 <= 2 * 10
    assert row.replica_hours + row.stopped_hours == pytest.approx(3 * 0.5, abs=0.04)


def test_a_restarted_server_takes_requests_on_the_token_level_engine():
    trace, small = (
        rates([0.6] * 4 + [0.02] * 8 + [0.6] * 8),
        fleet({"scrape": "vllm", "target": 3}, **QUICK, warm_pool=WARM),
    )
    row = run("trimtab", small, trace, engine=PROFILES["8b-l4"], prompt_tokens=500, output_tokens=300)
    assert row.starts
    assert (row.failed, row.capacity[-1] > 1) == (0, True)


def test_a_start_is_billed_for_a_minute_however_soon_it_is_stopped():
    the_fleet = fleet(warm_pool=WARM, drain={"settle": 0})
    conditions = settle(the_fleet, DIP, Options())
    stage, bill = Stage(conditions, 1), Bill(conditions)
    launcher = Launcher(stage, the_fleet)
    for count, wait_s in ((0, 30), (0, 100), (1, 15), (0, 0)):
        launcher.resize(count)
        launcher.stop_drained()
        stage.world.now += wait_s
    bill.round_up(stage.ended)
    assert bill.replica_s == 60 - 15


def test_every_row_pays_for_reserved_places_that_it_does_not_use():
    options = Options(policies=("trimtab", "hpa", "fixed", "limit"), places={"paid": 3})
    rows = backtest(fleet(**QUICK, pools=POOLS), rates([0.5] * 15), options).policies
    assert [row.dollars for row in rows.values()] == pytest.approx([3 * 2 / 4] * 4)
    assert [rows[name].unused_place_dollars for name in ("trimtab", "hpa")] == pytest.approx([2 * 2 / 4] * 2)
    assert rows["trimtab"].pool_hours == {"extra": 0, "paid": 0.25}


@pytest.mark.parametrize("policy", ["trimtab", "fixed"])
def test_only_what_overflows_the_reservation_adds_to_the_bill(policy):
    row = run(policy, fleet(**QUICK, pools=POOLS), rates([8] * 15), places={"paid": 2}, itemised=False)
    assert row.replica_hours >= 1
    assert row.dollars == pytest.approx(2 * 2 / 4 + (row.replica_hours - 2 / 4) * 1)


def test_the_comparison_is_the_same_whichever_side_the_file_is_on():
    options = Options(policies=("trimtab",), compare_warm=True, warm_boot_s=60, itemised=False)
    offered = backtest(fleet(**QUICK), DIP, options)
    pool = {"max": offered.warm_pool.max, "boot_time": 60}
    owned = backtest(fleet(**QUICK, warm_pool=pool), DIP, options)
    assert owned.warm_pool.saving == offered.warm_pool.saving != 0
    assert owned.warm_pool.without.dollars == offered.policies["trimtab"].dollars
    assert offered.warm_pool.with_pool.dollars == owned.policies["trimtab"].dollars
    assert "mainly shortens queues" in " ".join(saving_in_words(offered))


def test_a_warm_pool_that_is_never_used_is_reported_as_a_loss():
    steady = fleet(**QUICK, warm_pool=WARM | {"min": 2})
    results = backtest(steady, rates([0.1] * 15), Options(policies=("trimtab",), compare_warm=True))
    assert results.warm_pool.saving < 0
    assert next(saving_in_words(results)).startswith("The warm pool adds")


@pytest.mark.parametrize(
    ("cold", "warm", "said"), [(0.02, 0.01, "Without"), (0.005, 0.02, "With"), (0.002, 0.009, None)]
)
def test_a_saving_is_qualified_if_only_one_run_keeps_the_objective(cold, warm, said):
    results = backtest(fleet(OBJECTIVE), rates([1] * 2), Options(policies=("trimtab",), compare_warm=True))
    found = results.warm_pool
    found = replace(
        found, without=replace(found.without, late=cold), with_pool=replace(found.with_pool, late=warm)
    )
    _, *remarks = saving_in_words(replace(results, warm_pool=found))
    assert [remark.split()[0] for remark in remarks] == ([said] if said else [])


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trace.csv").write_text("seconds,rate\n0,1\n60,1\n120,1\n")

    def invoke(settings, words=""):
        head = "name: chat\nreplicas: {max: 9}\nboot_time: 8m\nsignals: [{scrape: vllm, target: 22}]\n"
        (tmp_path / "chat.yaml").write_text(head + settings)
        return CliRunner().invoke(main, f"backtest chat.yaml trace.csv --policies trimtab {words}")

    return invoke


@pytest.mark.parametrize(
    ("settings", "words", "warm"),
    [
        ("", "", "4m"),
        ("warm_pool: {max: 2, boot_time: 3m}", "", "3m"),
        ("warm_pool: {max: 2, boot_time: 3m}", "--warm-boot 1m", "1m"),
    ],
)
def test_the_boot_times_are_printed_and_an_assumed_one_is_marked(command, tmp_path, settings, words, warm):
    text = " ".join(command(settings, f"{words} --html page.html").stdout.split())
    for shown in (text, (tmp_path / "page.html").read_text()):
        assert f"if boots take 8m cold and {warm} warm" in shown
        assert ("Assumed that a warm boot takes 50%" in shown) == (not settings)


GROUP = "compute: {asg: {name: chat}}"


@pytest.mark.parametrize(
    ("settings", "words", "compared"),
    [
        ("", "", True),
        ("", "--no-compare-warm", False),
        (GROUP, "", False),
        ("pools: {cheap: {market: spot, price: 1}}", "", False),
    ],
)
def test_only_a_fleet_that_could_have_a_warm_pool_is_compared(command, settings, words, compared):
    data = json.loads(command(settings, f"{words} --json").stdout)
    assert list(data["policies"]) == ["trimtab"]
    assert (data["warm_pool"] is not None, "warm_boot_s" in data["assumptions"]) == (compared, compared)


@pytest.mark.parametrize(
    ("settings", "words", "said"),
    [
        (GROUP, "--warm-boot 1m", "only on-demand instances"),
        ("pools: {paid: {price: 1, reservations: cr-1}}", "", "give --places paid=N"),
        ("", "--places paid=2", "not a pool with reservations"),
        ("instance_types: [g5.xlarge]\nmax_hourly_cost: 5", "", "add pools.g5.xlarge.price"),
    ],
)
def test_bad_input_is_named(command, settings, words, said):
    done = command(settings, words)
    assert (done.exit_code, done.stdout) == (2, "")
    assert said in done.stderr
