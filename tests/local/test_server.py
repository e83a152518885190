"""The stand-in behaves as real engines do, and trimtab's own probe reads it correctly."""

import asyncio
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests

from tests.local.driving import eventually
from trimtab.local.addresses import FIRST_ADDRESS, reserved_port
from trimtab.local.background import Background
from trimtab.local.clock import Clock
from trimtab.local.cloud import LocalCloud
from trimtab.local.dialects import DIALECTS
from trimtab.local.load import Crowd, Load, Tally
from trimtab.local.scenarios import EC2_FLEET
from trimtab.local.server import Model, ModelServer
from trimtab.metrics.survey import DirectMetrics
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.objective import Limits
from trimtab.model.config.presets import PRESETS
from trimtab.model.config.signals import Scrape
from trimtab.model.machine import Target
from trimtab.model.observation import TIMED_OUT

ENDLESS_S = 10**6
BRIEF_S = 0.2  # a time-out for answers that never come


class HandClock(Clock):
    """It moves only when a test moves it."""

    time = 0.0

    def now(self):
        return self.time

    async def sleep(self, seconds):
        until = self.time + seconds
        while self.time < until:
            await asyncio.sleep(0.002)


@pytest.fixture
def start():
    with ExitStack() as exits:

        def start(engine="vllm", **options):
            model, clock = Model(**{"boot_s": 0, "slots": 2} | options, engine=engine), HandClock()
            server, port = ModelServer(model, clock), exits.enter_context(reserved_port())
            background = exits.enter_context(Background())
            exits.callback(background.check)
            background.start(server.run(FIRST_ADDRESS, port))
            url = f"http://{FIRST_ADDRESS}:{port}"
            load, name = Load(url, clock, model), engine if engine in PRESETS else engine.partition("-")[0]

            def probe(scrape=name, work=None, **endpoint):
                """Whether the check passed, and the reading."""
                paths = {"health_path": PRESETS[name].health_path, "metrics_path": PRESETS[name].metrics_path}
                source = Scrape(scrape=scrape, work=work)
                survey = DirectMetrics().survey(
                    Endpoint(**paths | {"timeout": 10} | endpoint),
                    [Target("a", FIRST_ADDRESS, port)],
                    [source],
                )
                return survey.healthy["a"], survey.readings[source.key]["a"]

            def send(users, stream_s=ENDLESS_S, **options):
                before = server.running + server.waiting
                background.start(load.run(Crowd(users, stream_s, once=True, **options)))
                eventually(lambda: server.running + server.waiting == before + users)

            def wait(seconds, until=lambda: True):
                clock.time += seconds
                eventually(until)

            eventually(lambda: probe(health_path=None)[0])
            return SimpleNamespace(
                server=server,
                url=url,
                tally=load.tally,
                probe=probe,
                read=lambda scrape=name: probe(scrape)[1],
                send=send,
                wait=wait,
            )

        yield start


@pytest.mark.parametrize("engine", sorted(DIALECTS.keys() - {"triton-llmapi"}))
def test_every_request_is_counted_once_whatever_queue_and_name_it_has(start, engine):
    site = start(engine)
    site.send(2, stream_s=10)
    site.wait(10, lambda: site.tally.completed == 2)
    site.send(5)
    healthy, reading = site.probe()
    assert (healthy, reading.value, reading.waiting) == (True, 5, 3)
    assert reading.finished == (None if engine == "llamacpp" else 2)


@pytest.mark.parametrize(
    ("engine", "edges_s", "has_tpot"),
    [
        ("vllm", (2.5, 5), True),
        ("sglang", (2, 4), False),
        ("nim", (2.5, 5), False),
        ("lmdeploy", (2.5, 5), False),
        ("trtllm", (2.5, 5), True),
        ("tgi", None, True),
    ],
)
def test_a_request_that_queued_is_late_in_the_engines_own_buckets(start, engine, edges_s, has_tpot):
    site = start(engine)
    site.send(3, stream_s=10)
    site.wait(10, lambda: site.tally.completed == 2 and len(site.server.counts().first_tokens) == 3)
    site.wait(10, lambda: site.tally.completed == 3)
    work = site.probe(work=Limits(ttft=3.0, tpot=0.04))[1].work
    assert work.ttft == (edges_s and (3, 10, *edges_s, 1, 1))
    assert work.paced_s / work.paced == pytest.approx(0.05)
    assert (work.tpot and work.tpot.over_lower) == (3 if has_tpot else None)


def test_tokens_take_longer_in_a_larger_batch_and_speed_up_as_it_empties(start):
    site = start(slots=3, slowdown=0.5)
    site.send(1, stream_s=20)
    site.send(2, stream_s=10)
    eventually(lambda: len(site.server.counts().first_tokens) == 3)
    site.wait(10)
    assert (site.server.counts().tokens_generated, site.tally.completed) == (300, 0)
    site.wait(10, lambda: site.tally.completed == 2 and site.server.running == 1)
    site.wait(10, lambda: site.tally.completed == 3)
    work = site.probe(work=Limits(tpot=0.08))[1].work
    # Two requests took 100 ms for each token. The third took that for half of its tokens, and 50 ms for the rest.
    assert work.tpot.total_s == pytest.approx(0.1 + 0.1 + 0.075)
    assert work.paced_s == pytest.approx(3 * 199 * 0.1 + 200 * 0.05)


def test_a_triton_with_no_gauge_of_running_requests_reads_as_unknown_not_idle(start):
    site = start("triton-llmapi")
    site.send(5)
    assert site.read("nv_inference_pending_request_count").value == 0
    assert site.read().value is None


@pytest.mark.parametrize(
    ("engine", "counter"), [("vllm", "vllm:request_success_total"), ("sglang", "sglang:num_requests_total")]
)
def test_callers_who_hang_up_are_in_no_counter_of_finished_requests_and_are_still_seen_to_end(
    start, engine, counter
):
    site = start(engine)
    site.send(2, patience_s=30)
    site.wait(30, lambda: site.tally.abandoned == 2 and not site.server.running)
    assert site.tally == Tally(sent=2, abandoned=2)
    assert site.read(counter).value == 0
    assert (site.read().value, site.read().finished) == (0, 2)


def test_a_patient_enough_caller_gets_the_whole_stream(start):
    site = start()
    site.send(1, stream_s=10, patience_s=30)
    site.wait(10, lambda: not site.tally.in_flight)
    assert site.tally == Tally(sent=1, completed=1)


def test_in_a_long_vllm_prefill_only_the_cache_moves_and_that_is_progress(start):
    site = start(prefill_s=400)
    site.send(1)
    before = site.read()
    site.wait(200)
    counters = ["prompt_tokens_total", "generation_tokens_total", "time_to_first_token_seconds_count"]
    assert [site.read(f"vllm:{name}").value for name in counters] == [0, 0, 0]
    assert (site.read().value, site.read("vllm-kv").value) == (1, 0.25)
    assert site.read().progress > before.progress
    site.wait(201, lambda: site.read(f"vllm:{counters[-1]}").value)
    assert [site.read(f"vllm:{name}").value for name in counters] == [5, 20, 1]


def test_sglangs_prefill_is_in_no_gauge_and_shows_only_as_progress(start):
    site = start("sglang", prefill_s=100)
    site.send(1)
    before = site.read()
    site.wait(50)
    assert site.read().value == 0
    assert site.read().progress > before.progress


def test_a_vllm_that_hangs_while_idle_reads_zero_and_only_health_generate_fails(start):
    site = start()
    assert site.probe(health_path="/health_generate")[0]
    site.server.stuck = True
    site.send(3, stream_s=10)
    site.wait(100)
    healthy, reading = site.probe()
    assert (healthy, reading.value, reading.progress) == (True, 0, 0)
    assert not site.probe(health_path="/health_generate")[0]

    site.server.stuck = False
    eventually(lambda: site.server.running == 2)
    assert site.read().value == 3
    site.wait(10, lambda: site.tally.completed == 2)


def test_the_real_handlers_replace_a_vllm_that_hangs_while_idle():
    with LocalCloud(speed=100, model=Model(boot_s=0)) as cloud:
        cloud.apply(
            EC2_FLEET.replace("interval: 10s", "interval: 30s")
            + "health: {hung_after: 30s, replace_after: 30s}"
        )
        assert cloud.wait(cloud.balancer.routable, 300)
        (hung,) = cloud.balancer.routable()
        cloud.hosts.servers[hung.id].stuck = True
        assert cloud.wait(lambda: set(cloud.balancer.routable()) - {hung}, 600)
        assert not cloud.aws.functions.errors


@pytest.mark.parametrize("engine", ["vllm", "sglang", "tgi", "triton-ensemble"])
def test_progress_moves_with_each_step_and_not_with_arrivals_at_a_hung_engine(start, engine):
    site = start(engine)
    site.send(1)
    eventually(lambda: site.server.counts().first_tokens)
    before = site.read()
    site.wait(1)
    assert site.read().progress > before.progress

    site.server.stuck = True
    before, arrived = site.read(), site.read("tgi_request_input_length_sum").value
    site.send(2)
    site.wait(100)
    assert site.read().progress == before.progress
    assert engine != "tgi" or site.read("tgi_request_input_length_sum").value > arrived


def test_llama_cpps_metrics_hang_with_its_engine_while_its_health_passes(start):
    site = start("llamacpp")
    site.server.stuck = True
    assert site.probe(timeout=BRIEF_S)[1].problem.startswith(TIMED_OUT)
    assert requests.get(f"{site.url}/health", timeout=60).ok


def test_llama_cpps_metrics_wait_for_the_batch_in_prefill(start):
    site = start("llamacpp", prefill_s=10)
    site.send(1)
    assert site.probe(timeout=BRIEF_S)[1].problem.startswith(TIMED_OUT)
    site.wait(10)
    assert site.read().value == 1


def test_requests_that_take_every_http_thread_block_both_checks_while_tokens_flow(start):
    site = start("llamacpp", slots=4, http_threads=6)
    site.send(6, stream_s=10)
    healthy, reading = site.probe(timeout=BRIEF_S)
    assert (healthy, reading.problem.startswith(TIMED_OUT)) == (False, True)
    site.wait(10, lambda: site.tally.completed == 4)
    assert site.read().value == 2


def test_while_the_model_loads_the_port_is_open_and_answers_503(start):
    site = start("llamacpp", load_s=60)
    healthy, reading = site.probe()
    assert (healthy, reading.value, reading.problem) == (False, None, "HTTP 503")
    assert site.probe(health_path=None)[0]
    site.wait(60, lambda: site.server.ready)
    assert (site.probe()[0], site.read().value) == (True, 0)


@pytest.mark.parametrize(("engine", "value"), [("llamacpp", None), ("vllm", 1)])
def test_an_api_key_guards_completions_and_with_llama_cpp_the_metrics_too(start, engine, value):
    site = start(engine, api_key="sesame")
    assert requests.post(f"{site.url}/v1/completions", json={}, timeout=60).status_code == 401
    site.send(1)
    healthy, reading = site.probe()
    assert (healthy, reading.value, "401" in reading.problem) == (True, value, value is None)
    assert requests.get(f"{site.url}/metrics", headers={"Authorization": "Bearer sesame"}, timeout=60).ok


def test_llama_cpp_has_no_metric_of_its_cache(start):
    assert start("llamacpp").read("llamacpp-kv").value is None


def test_an_unknown_engine_is_refused_with_the_choices():
    with pytest.raises(ValueError, match="cannot act as 'ollama'; choose from vllm, sglang"):
        Model(engine="ollama")
