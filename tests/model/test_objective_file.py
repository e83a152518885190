import json

import pytest
import yaml

from trimtab.files.as_written import as_written
from trimtab.files.fleet_file import FleetFileError, parse_fleet
from trimtab.model.codec import decode, encode
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Limits

PROMQL = "promql: sum(jobs), prometheus: {url: 'http://prometheus.internal'}"
CLOUDWATCH = "cloudwatch: {sqs_backlog: jobs}"


def parse(objective, source="scrape: vllm", signals="", more=""):
    signal = f"{{{source}, objective: {objective}}}"
    return parse_fleet(f"name: chat\nreplicas: {{max: 5}}\nsignals: [{signal}, {signals}]\n{more}")


@pytest.mark.parametrize(
    ("written", "dumped"),
    [
        ("{ttft: 2s, tpot: 50ms}", {"ttft": 2, "tpot": 0.05, "max_late": 0.01}),
        ("{ttft: 2 s, tpot: 50 ms, max_late: 5 %}", {"ttft": 2, "tpot": 0.05, "max_late": 0.05}),
        ("{ttft: 2, tpot: 0.05, slots: null}", {"ttft": 2, "tpot": 0.05, "max_late": 0.01}),
        ("{ttft: 2m, tpot: 2s}", {"ttft": 120, "tpot": 2, "max_late": 0.01}),
        ("{tpot: 50ms}", {"tpot": 0.05, "max_late": 0.01}),
        ("{max_queued: 2%}", {"max_queued": 0.02, "full_wait": 5}),
        ("{slots: 32}", {"slots": 32, "max_queued": 0.01, "full_wait": 5}),
    ],
)
def test_an_objective_shows_only_the_keys_of_its_kind_and_survives_being_stored_or_printed(written, dumped):
    fleet = parse(written)
    assert fleet.model_dump(mode="json")["signals"][0]["objective"] == dumped
    assert decode(Fleet, encode(Fleet, fleet)) == fleet
    assert parse_fleet(yaml.safe_dump(as_written(fleet))) == fleet
    assert parse_fleet(json.dumps(fleet.model_dump(mode="json", by_alias=True))) == fleet


@pytest.mark.parametrize(
    ("written", "fix"),
    [
        ("{tpot: 50}", "write 50ms"),
        ("{tpot: '50'}", "write 50ms"),
        ("{ttft: 2000}", "write 2000ms"),
        ("{tpot: 50m}", "use at most 10s"),
        ("{tpot: 20 tokens/s}", "write it like 50ms"),
        ("{ttft: {p99: 2s}}", "write it like 2s"),
        ("{ttft: 0}", "too low"),
        ("{ttft: 2s, max_late: 1}", "at most 0.5, which means 50%"),
        ("{TTFT: 2s}", "did you mean `ttft`"),
        ("{time_to_first_token: 2s}", "did you mean `ttft`"),
        ("{itl: 50ms}", "did you mean `tpot`"),
        ("{ttft_p99: 2s}", "max_late: 1%"),
        ("{}", "promises nothing"),
        ("{max_late: 1%}", "add ttft or tpot"),
        ("{ttft: 2s, max_queued: 1%}", "write max_late"),
        ("{tpot: 50ms, slots: 8, full_wait: 5s}", "remove slots and full_wait"),
    ],
)
def test_a_mistaken_objective_is_refused_with_its_fix(written, fix):
    with pytest.raises(FleetFileError, match=fix):
        parse(written)


@pytest.mark.parametrize(
    ("source", "written", "message"),
    [
        ("scrape: tgi", "{ttft: 2s, tpot: 50ms}", "time to first token; set only tpot"),
        ("scrape: llamacpp", "{tpot: 50ms}", "time per output token; use `objective: {max_queued"),
        ("scrape: triton-kv", "{ttft: 2s}", "triton gives no histogram"),
        ("scrape: vllm-kv", "{ttft: 2s}", "scrape vllm"),
        ("scrape: jobs", "{ttft: 2s}", "selector jobs gives no histogram.* vllm, sglang, nim"),
        (PROMQL, "{tpot: 50ms}", "promql signal gives no histogram.* tgi"),
        (CLOUDWATCH, "{ttft: 2s}", "cloudwatch signal gives no histogram"),
        ("scrape: jobs", "{max_queued: 1%}", "add slots"),
        (PROMQL, "{max_queued: 1%}", "add slots"),
        (CLOUDWATCH, "{max_queued: 1%}", "use target"),
    ],
)
def test_a_source_that_cannot_teach_the_objective_is_refused_with_what_to_use(source, written, message):
    with pytest.raises(FleetFileError, match=message):
        parse(written, source)


@pytest.mark.parametrize("more", ["pools: {big: {capacity: 40}}", "capacities: {L4: 2}"])
def test_a_capacity_is_refused_where_it_is_learned(more):
    assert parse("{slots: 8}", more=more)
    with pytest.raises(FleetFileError, match="capacity of each pool is learned"):
        parse("{max_queued: 1%}", more=more)


def test_an_objective_that_learns_is_alone_on_its_scrape():
    assert parse("{slots: 8}", signals="{scrape: vllm, objective: {slots: 9}}")
    with pytest.raises(FleetFileError, match="two objectives"):
        parse("{slots: 8}", signals="{scrape: vllm, objective: {ttft: 2s}}")


def test_a_tick_reads_work_under_the_key_that_a_target_and_the_drain_share_and_a_drain_reads_none():
    fleet = parse("{ttft: 2s}", signals="{scrape: vllm, target: 25}")
    assert [(scrape.key, scrape.work) for scrape in fleet.scrapes] == [("vllm", Limits(ttft=2.0))]
    assert [(scrape.key, scrape.work) for scrape in fleet.in_flight] == [("vllm", None)]
    assert parse("{slots: 8}").scrapes[0].work is None
