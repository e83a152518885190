"""Whole backtests on the token-level engine."""

import json
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from tests.sim.traffic import LATENCY, fleet, rates, run
from trimtab.cli.main import main
from trimtab.sim.backtest import rating
from trimtab.sim.backtest.assumptions import Options, settle
from trimtab.sim.backtest.environment import Stage
from trimtab.sim.backtest.page import timeline_svg
from trimtab.sim.backtest.peers import Settings
from trimtab.sim.backtest.pools import Layout, hardware_of
from trimtab.sim.backtest.results import Outcome
from trimtab.sim.backtest.run import backtest
from trimtab.sim.backtest.tuning import tune
from trimtab.sim.queueing.lengths import Lengths, lengths_of, lognormal
from trimtab.sim.queueing.profiles import PROFILES
from trimtab.sim.queueing.queues import BacktestError
from trimtab.sim.trace import Requests, Trace

SLOW = {"engine": PROFILES["8b-l4"], "prompt_tokens": 800, "output_tokens": 100}
POOLS = {"old": {"price": 1}, "new": {"price": 2}}


@pytest.fixture(autouse=True)
def short_load_test(monkeypatch):
    monkeypatch.setattr(rating, "TEST_REQUESTS", 400)


def test_late_is_the_larger_share_and_each_share_agrees_with_its_percentiles():
    outcome = run("fixed", fleet(LATENCY, most=1), rates([3.3] * 10), **SLOW)
    assert (
        outcome.late == max(outcome.ttft.late, outcome.tpot.late) > min(outcome.ttft.late, outcome.tpot.late)
    )
    for latency, limit_s in ((outcome.ttft, 2), (outcome.tpot, 0.1)):
        assert (latency.late > 0.05) == (latency.p95_s > limit_s)
        assert (latency.late > 0.01) == (latency.p99_s > limit_s)


def test_the_rated_load_is_about_where_the_objective_starts_to_be_missed(monkeypatch):
    monkeypatch.setattr(rating, "TEST_REQUESTS", 2000)
    one = fleet(LATENCY, most=1)
    rate = settle(one, rates([1]), Options(**SLOW)).single.rating.rate
    below, above = (run("fixed", one, rates([rate * use], 1800), **SLOW) for use in (0.7, 1.3))
    assert below.late < 0.01 < above.late


def test_the_limit_is_what_an_engine_that_is_always_full_achieves():
    options = Options(policies=("fixed", "limit"), slots=8, **SLOW)
    fixed, limit = backtest(fleet(LATENCY, most=1), rates([4] * 30), options).policies.values()
    assert limit.replica_hours * (1 - fixed.failed) == pytest.approx(fixed.replica_hours, rel=0.06)


def test_requests_still_queued_when_the_trace_ends_are_scored():
    burst = Trace("burst", 0, 1, Requests([1.0] * 200, [4000] * 200, [5] * 200))
    assert run("fixed", fleet(LATENCY, most=1), burst, engine=SLOW["engine"]).ttft.late > 0.95


def test_prompts_that_lengthen_raise_the_demand_at_a_steady_rate():
    lengths = Lengths(lognormal(500), lognormal(20, seed=1), drift=lambda at: (1 if at < 300 else 4, 1))
    options = Options(policies=("limit",), engine=SLOW["engine"], lengths=lengths)
    demand = backtest(fleet(LATENCY), rates([5] * 10), options).demand
    assert sum(demand[20:]) / sum(demand[:20]) == pytest.approx(4, rel=0.15)


def test_a_given_mean_rescales_a_traces_counts_or_fills_in_those_that_it_lacks():
    lengths = lengths_of(Trace("t", 0, 9, Requests(range(4096), [100, 300] * 2048)), 400, 50)
    assert (list(lengths.prompts[:2]), sum(lengths.outputs) / 4096) == ([200, 600], pytest.approx(50))
    with pytest.raises(BacktestError, match=r"no output tokens.*--output-tokens.*--output-column"):
        lengths_of(Trace("t", 0, 9, Requests([0], [100])), None, None)


def test_a_request_too_long_for_the_cache_fails_and_adds_no_demand():
    trace = Trace("t", 0, 3, Requests([0, 1, 2, 3], [500, 500, 10**9, 500], [9] * 4))
    options = Options(policies=("fixed", "limit"), engine=SLOW["engine"])
    fixed, limit = backtest(fleet(LATENCY, most=1), trace, options).policies.values()
    assert fixed.failed == fixed.late == 0.25
    assert limit.replica_hours < fixed.replica_hours


def test_prompts_too_long_for_any_fleet_are_reported():
    options = Options(policies=("fixed",), **SLOW | {"prompt_tokens": 8000})
    results = backtest(fleet(LATENCY), rates([0.2] * 5), options)
    assert any("even on an idle replica" in note for note in results.notes)


@pytest.mark.parametrize(
    "signal",
    [
        {"scrape": "vllm", "target": 8},
        {"scrape": "vllm-kv", "target": 0.1},
        {"scrape": "vllm", "target_rate": 1.5},
    ],
)
def test_a_fleet_with_a_target_follows_the_traffic_on_a_token_engine(signal):
    outcome = run("trimtab", fleet(signal, boot_time=60), rates([2] * 6 + [5] * 20), **SLOW)
    assert outcome.billed[0] == 2
    assert 4 <= outcome.billed[-1] <= 8
    assert outcome.ttft.late is None


def test_tuning_keeps_the_latency_objective_for_less():
    the_fleet, trace = fleet(LATENCY), rates([5] * 8)
    stock, tuned = (run("knative", the_fleet, trace, tune=each, **SLOW) for each in (False, True))
    assert tuned.late <= 0.01
    assert tuned.replica_hours < stock.replica_hours


def test_tuning_looks_below_a_gauge_target_that_is_both_late_and_dear():
    def play(settings):
        hours, late = (100 / settings.target, 0.0) if settings.target < 30 else (9.0, 0.2)
        return Outcome("peer", "peer", hours if settings.reads == "gauge" else 50, 0, late, 0)

    best = tune(play, Settings(10, 300, "gauge"), 15, 0.01, lambda share: None, slows=True)
    assert best.replica_hours == pytest.approx(100 / 30, rel=0.02)


def test_peers_run_on_the_pool_that_is_cheapest_for_what_its_engine_carries():
    for speed, pool in ((1.2, "old"), (4, "new")):
        engines = {"new": SLOW["engine"].faster(speed)}
        options = Options(policies=("fixed",), pool_engines=engines, **SLOW)
        assert backtest(fleet(LATENCY, pools=POOLS), rates([9]), options).assumptions["single_pool"] == pool


def test_token_engines_get_the_shares_that_trimtab_has_set_and_not_those_that_would_be_right():
    the_fleet = fleet(LATENCY, pools=POOLS)
    conditions = settle(
        the_fleet, rates([4]), Options(pool_engines={"new": SLOW["engine"].faster(4)}, **SLOW)
    )
    pools = hardware_of(the_fleet, the_fleet, 1, 1, conditions.engines)
    stage = Stage(conditions, 0, Layout(pools, ["old/1", "old/1", "new/1"], weighted=True))
    stage.world.listener.weigh({"old": 300, "new": 100})
    for batch in conditions.arrivals:
        stage.play(batch)
    assert [each.ttft.count for each in stage.routed] == pytest.approx([90, 90, 60], abs=3)


def test_the_chart_draws_each_latency_on_its_side_of_the_limit():
    options = Options(policies=("fixed",), **SLOW)
    results = backtest(fleet(LATENCY, most=1), rates([0.3] * 3 + [9] * 3), options)
    paths = ElementTree.fromstring(timeline_svg(results, "fixed")).findall("{*}path")
    lines = [path.get("d") for path in paths if path.get("fill") == "none"][1:]
    limits = [float(path.get("d").split()[-1]) for path in paths if path.get("stroke-dasharray")]
    assert len(lines) == 2
    for line, limit_y in zip(lines, limits, strict=True):
        first_y, last_y = line.split()[1].split("H")[0], line.split("V")[-1].split("H")[0]
        assert float(first_y) > limit_y > float(last_y)


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, objective in (("chat", "{ttft: 2s, tpot: 50ms}"), ("queue", "{max_queued: 1%}")):
        signals = f"signals: [{{scrape: vllm, objective: {objective}}}]"
        (tmp_path / f"{name}.yaml").write_text(f"name: chat\nreplicas: {{min: 1, max: 4}}\n{signals}\n")
    rows = (f"{n / 3:.2f},{200 + n % 7 * 300},{n % 11 * 20}\n" for n in range(600))
    (tmp_path / "tokens.csv").write_text("seconds,input_tokens,output_tokens\n" + "".join(rows))
    (tmp_path / "rates.csv").write_text("seconds,rate\n0,2\n60,3\n120,2\n")
    return lambda words: CliRunner(env={"COLUMNS": "80"}).invoke(main, ["backtest", *words.split()])


def test_the_tables_and_the_page_show_both_latencies_against_their_limits(command, tmp_path):
    done = command("chat.yaml tokens.csv --routing least-outstanding --html page.html")
    text, page = " ".join(done.stdout.split()), (tmp_path / "page.html").read_text()
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "…" not in text
    for words in (
        "p50 p95 p99 2s p50 p95 p99 50ms",
        "routing is least-outstanding",
        "Assumed the engine 8b-h200",
    ):
        assert words in text
    for words in ("Over 2s", "Over 50ms", "Limit: 50ms", "Objective: 1% late"):
        assert words in page
    assert "ueued" not in text + page


def test_json_has_the_objective_the_engine_and_each_rows_latencies(command):
    words = "--engine 8b-l4,step=60ms --slots 16 --prompt-tokens 900 --output-tokens 30 --fail-above 5%"
    done = command(f"chat.yaml rates.csv --json --policies trimtab,limit {words}")
    data = json.loads(done.stdout)
    assert [data[key] for key in ("ttft_s", "tpot_s", "max_late", "max_queued", "slots")] == [
        2,
        0.05,
        0.01,
        None,
        16,
    ]
    assert (data["assumptions"]["prompt_tokens"], data["assumptions"]["routing"]) == (900, "round-robin")
    ours, limit = data["policies"].values()
    assert (set(ours["tpot"]), limit["tpot"]) == ({"late", "p50_s", "p95_s", "p99_s"}, None)
    assert ours["tpot"]["p50_s"] > 0.06
    assert (done.exit_code, "were late under trimtab" in done.stderr) == (1, True)


def test_an_objective_on_queueing_with_no_slots_says_what_it_was_played_on(command):
    for words, said in (
        ("", "assumed 32 requests at once"),
        ("--engine 7b-h100-32", "engine 7b-h100-32, 32 slots"),
    ):
        assert said in " ".join(command(f"queue.yaml tokens.csv --policies hpa {words}").stdout.split())


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("chat.yaml tokens.csv --scale 1e6", "too many to play"),
        ("chat.yaml tokens.csv --engine h100", "choose from 8b-h200"),
        ("chat.yaml tokens.csv --engine 8b-l4,stepp=1ms", "no figure 'stepp'"),
        ("chat.yaml tokens.csv --engine step=20", "give its unit"),
        ("chat.yaml tokens.csv --engine step=0", "next to no time"),
        ("chat.yaml tokens.csv --engine slots=1.5", "not a whole number"),
        ("chat.yaml tokens.csv --engine slots=1,slots=2", "twice"),
        ("chat.yaml tokens.csv --engine speed=nan", "not a number between"),
        ("chat.yaml tokens.csv --engine 8b-l4 --slots 4000", "raise chunk"),
        ("chat.yaml tokens.csv --engine 8b-l4 --engine 8b-h200", "has two"),
        ("chat.yaml tokens.csv --engine big:8b-l4", "the pool 'big'"),
    ],
)
def test_bad_input_is_named(command, words, said):
    done = command(words)
    assert (done.exit_code, done.stdout) == (2, "")
    assert said in " ".join(done.stderr.split())
