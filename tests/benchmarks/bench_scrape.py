"""CPU seconds to read 1,000 vLLM replicas."""

import asyncio
import time
from statistics import median

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.benchmarks.replicas import replicas, vllm_page
from trimtab.metrics.client import open_client
from trimtab.metrics.survey import DirectMetrics, scrape_replica
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.config.objective import Limits
from trimtab.model.config.signals import Scrape

COUNT = 1000
ROUNDS = 15
ENDPOINT = Endpoint(health_path="/health", timeout=10)
SCRAPES = [Scrape(scrape="vllm")]
WITH_HISTOGRAMS = [Scrape(scrape="vllm", work=Limits(ttft="2s", tpot="50ms"))]
LOADS = list(range(1, COUNT + 1))


def fetch(targets, paths, use=len):
    """Plain aiohttp, with none of trimtab's code, and as many replicas at once."""

    async def get(session, target, path):
        async with session.get(f"http://{target.address}:{target.port}{path}") as response:
            use(await response.read())

    async def work(session, queue):
        for target in queue:
            for path in paths:
                await get(session, target, path)

    async def run():
        queue = iter(targets)
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            await asyncio.gather(*(work(session, queue) for _ in range(DirectMetrics().at_once)))

    asyncio.run(run())


def scrape(targets, scrapes=SCRAPES):
    """The half of a survey that reads metrics: the same code, without the health checks."""
    readings = {}

    async def work(client, queue):
        for target in queue:
            readings[target.id] = (await scrape_replica(client, target, scrapes))["vllm"]

    async def run():
        queue = iter(targets)
        async with open_client(ENDPOINT) as client:
            await asyncio.gather(*(work(client, queue) for _ in range(DirectMetrics().at_once)))

    asyncio.run(run())
    assert [readings[target.id].value for target in targets] == LOADS
    assert not scrapes[0].work or all(None not in each.work for each in readings.values())


def survey(targets):
    found = DirectMetrics().survey(ENDPOINT, targets, SCRAPES)
    assert [found.readings["vllm"][target.id].value for target in targets] == LOADS
    assert sum(found.healthy.values()) == COUNT


def parse_whole(body):
    return list(text_string_to_metric_families(body.decode()))


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure():
    with replicas(COUNT) as targets:
        cases = {
            "fetch_only_cpu_s": lambda: fetch(targets, ["/metrics"]),
            "scrape_cpu_s": lambda: scrape(targets),
            "scrape_with_histograms_cpu_s": lambda: scrape(targets, WITH_HISTOGRAMS),
            "fetch_with_health_cpu_s": lambda: fetch(targets, ["/health", "/metrics"]),
            "scrape_with_health_cpu_s": lambda: survey(targets),
        }
        # Taking turns spreads the machine's noise over all the cases.
        rounds = [{name: cpu_seconds(work) for name, work in cases.items()} for _ in range(ROUNDS)]
        figures = {name: median(one[name] for one in rounds) for name in cases}
        figures["full_parse_cpu_s"] = cpu_seconds(lambda: fetch(targets, ["/metrics"], parse_whole))
    rounded = {name: round(seconds, 3) for name, seconds in figures.items()}
    return {"replicas": COUNT, "page_bytes": len(vllm_page(1, 1)), **rounded}


def misses(figures):
    if figures["scrape_cpu_s"] > 1.5 * figures["fetch_only_cpu_s"]:
        yield "a scrape takes more than 1.5 times the CPU of fetching alone"
    if figures["scrape_with_histograms_cpu_s"] > 1.5 * figures["fetch_only_cpu_s"]:
        yield "a scrape with histograms takes more than 1.5 times the CPU of fetching alone"
    if figures["full_parse_cpu_s"] < 15 * figures["scrape_cpu_s"]:
        yield "a scrape is not 15 times cheaper than parsing whole pages"
