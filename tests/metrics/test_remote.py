import json
import subprocess
import sys

from functions.probe.handler import handler
from tests.metrics.servers import reply, serving
from tests.metrics.test_work import FIRST, TIMES, VLLM, histogram
from trimtab.metrics.remote import RemoteMetrics
from trimtab.metrics.survey import DirectMetrics
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.objective import Limits
from trimtab.model.config.signals import Scrape
from trimtab.model.machine import Target
from trimtab.ports import PortError

SCRAPES = [Scrape(scrape="vllm"), Scrape(scrape="jobs", aggregate="max")]


def invoke(payload):
    return json.dumps(handler(json.loads(payload), None)).encode()


def test_chunks_through_the_function_add_up_to_a_direct_survey():
    with serving(reply()) as target:
        ask = Endpoint(), [target._replace(id=f"r{n}") for n in range(5)], SCRAPES
        found = RemoteMetrics(invoke, chunk_size=2).survey(*ask)
        assert found == DirectMetrics().survey(*ask)
    assert found.readings["vllm"]["r4"].value == 5


def test_a_failed_call_leaves_out_only_its_own_replicas():
    def flaky(payload):
        if b'"lost"' in payload:
            raise PortError("throttled")
        return invoke(payload)

    with serving(reply()) as target:
        found = RemoteMetrics(flaky, 1).survey(Endpoint(), [target._replace(id="lost"), target], SCRAPES)
    assert set(found.healthy) == set(found.readings["vllm"]) == {"a"}
    assert "throttled" in found.problem


def test_an_error_payload_is_not_taken_for_an_empty_survey():
    metrics = RemoteMetrics(lambda payload: b'{"errorMessage": "timed out"}')
    assert "not a survey" in metrics.survey(Endpoint(), [Target("a", "127.0.0.1", 1)], SCRAPES).problem


def test_the_tick_does_not_load_the_scrapers_libraries():
    code = (
        "import sys, trimtab.metrics.remote; assert not {'aiohttp', 'prometheus_client'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_limits_reach_the_function_and_a_call_without_them_is_the_same_as_in_earlier_releases():
    page, calls = "\n".join([*VLLM, *histogram(FIRST, TIMES)]).encode(), []

    def recorded(payload):
        calls.append((json.loads(payload), json.loads(answer := invoke(payload))))
        return answer

    with serving(reply(page)) as target:
        for work in (Limits(ttft=2.0), None):
            ask = (Endpoint(), [target], [Scrape(scrape="vllm", work=work)])
            found = RemoteMetrics(recorded).survey(*ask)
            assert found == DirectMetrics().survey(*ask)
            assert not work or found.readings["vllm"][target.id].work.ttft.over_upper == 1
    request, answer = calls[-1]
    assert request["scrapes"] == [{"scrape": "vllm", "aggregate": None}]
    assert len(answer["survey"]["readings"]["vllm"][target.id]) == 5
