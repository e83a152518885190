"""The load beside the target: in the metrics, in Grafana's queries, and in `report`."""

import json
import re
import time
from pathlib import Path

import pytest
import requests
from prometheus_client import CollectorRegistry, start_http_server

from tests.cli.simulated import data, shown
from tests.metrics.prometheus import scraping
from tests.scenarios.served import Served
from trimtab.aws.runtime.table_layout import pack_digest, unpack_digest
from trimtab.cli.commands.metrics import FleetCollector
from trimtab.control.published import series
from trimtab.control.vitals import last_record, vitals
from trimtab.model.digest import Digest, with_queue
from trimtab.operate.comparison import compare

DASHBOARD = json.loads((Path(__file__).parents[2] / "infra/grafana/trimtab.json").read_text())


@pytest.fixture(scope="module")
def swamped():
    story = Served(8, serving=1, replicas={"min": 1, "max": 1}, pools={"a": {"price": 2}})
    story.run(900)
    return story


def test_the_metrics_give_the_load_the_queue_and_the_wanted_size(swamped):
    snapshot = swamped.store.load("chat")
    record = last_record(swamped.store, snapshot)
    samples, (reading,) = vitals(snapshot, record), record.observation.survey.readings["vllm"].values()
    found = {each.name: each.value for each in samples}
    assert (found["load"], found["queue"]) == (reading.value, reading.waiting)
    assert found["wanted"] > found["target"] == 1
    assert 0 < found["queue"] < found["load"]
    default, more = (
        {each.name for each in series(samples, "chat", full=False, load=on)} for on in (False, True)
    )
    assert more - default == {"wanted", "load", "queue", "latency_seconds", "late_share"}


def test_every_query_of_the_dashboard_finds_its_series_in_a_real_prometheus(swamped, tmp_path):
    registry = CollectorRegistry()
    registry.register(FleetCollector(swamped.store))
    server, _ = start_http_server(0, "127.0.0.1", registry)
    with server, scraping(tmp_path, f"127.0.0.1:{server.server_port}") as url:

        def ask(query):
            answer = requests.get(f"{url}/api/v1/query", {"query": query}, timeout=30).json()
            assert answer["status"] == "success", answer
            return answer["data"]["result"]

        give_up_at = time.monotonic() + 60
        while not ask("count_over_time(trimtab_readable[1m]) > 1"):
            assert time.monotonic() < give_up_at, "Prometheus did not scrape"
            time.sleep(0.2)
        for target in (each for panel in DASHBOARD["panels"] for each in panel["targets"]):
            found = ask(target["expr"].replace("$fleet", "(chat|other)"))
            assert found, target["expr"]
            assert set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"])) <= found[0]["metric"].keys()
        server.shutdown()


def test_report_gives_the_saving_and_the_queues(swamped):
    text = shown(swamped, "report", "chat", "--price", "3")
    assert "Requests queued for" in text
    assert "These are the queues of what ran" in text
    assert data(swamped, "report", "chat")["queueing"]["mean_wait_s"] > 1


def test_the_saving_and_the_mean_wait_follow_from_the_stored_digests():
    """In each minute 4 ran for a target of 3. In the second, 6 requests waited while 360 were answered in all."""
    ticks = [with_queue(Digest(60 * n, 3, 4, None, None, False), 6 * n, 180) for n in (0, 1)]
    result = compare((unpack_digest(pack_digest(each)) for each in ticks), 0, 120, price=30)
    queues = result.queueing
    assert (result.saved_dollars, queues.queued_s, queues.longest, queues.mean_wait_s) == (1, 60, 6, 1)
    assert compare(ticks, 0, 120).saved_dollars is None


def test_the_answers_of_a_gap_do_not_shorten_the_mean_wait():
    answers = {0: 60, 60: 60, 3660: 3600, 3720: 60}
    ticks = [with_queue(Digest(at, 1, 1, None, None, False), 10, each) for at, each in answers.items()]
    assert compare(ticks, 0, 3780).queueing.mean_wait_s == 10
