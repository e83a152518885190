"""An objective learns the slots of real llama.cpp servers from their metrics pages.

The tick's sizing stages run in a `Recommender`, whose clock can jump, so that half an hour passes in seconds.
"""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import replace

import aiohttp
import pytest

from tests.scenarios.story import fleet
from trimtab import Recommender
from trimtab.local.addresses import NETWORK, reserved_port
from trimtab.local.clock import Clock
from trimtab.local.llamacpp.server import LlamaServer
from trimtab.local.server import COMPLETIONS

SLOTS, USERS, MOST = 8, 18, 6
TICKS, TICK_S, SETTLED = 60, 30, 15
STREAM_S = 0.6  # of real time, which is several ticks


class Site:
    """Users who ask one after another, each time of the serving replica that has the fewest requests."""

    def __init__(self, model, session, urls, serving):
        self.model, self.session, self.urls, self.serving = model, session, urls, serving
        self.open = Counter()

    async def user(self, stream_s):
        while True:
            url = min(self.urls[: self.serving], key=self.open.__getitem__)
            self.open[url] += 1
            async with self.session.post(
                url + COMPLETIONS, json=self.model.request(stream_s, Clock())
            ) as answer:
                await answer.read()
            self.open[url] -= 1

    async def pages(self):
        async def page(url):
            async with self.session.get(f"{url}/metrics") as answer:
                return url, await answer.text()

        return dict(await asyncio.gather(*map(page, self.urls[: self.serving])))

    async def drained(self):
        """Wait until the replicas that were taken out of service have no request."""
        while any(self.open[url] for url in self.urls[self.serving :]):
            await asyncio.sleep(0.01)


@asynccontextmanager
async def site_of(model, serving):
    connector = aiohttp.TCPConnector(limit=0, force_close=True)
    with reserved_port() as port:
        servers = {f"{NETWORK}.1.{4 + n}": LlamaServer(model, Clock()) for n in range(MOST)}
        async with (
            aiohttp.ClientSession(connector=connector, raise_for_status=True) as session,
            asyncio.TaskGroup() as group,
        ):
            tasks = [group.create_task(server.run(address, port)) for address, server in servers.items()]
            while not all(server.ready for server in servers.values()):
                await asyncio.sleep(0.05)
            site = Site(model, session, [f"http://{address}:{port}" for address in servers], serving)
            tasks += [group.create_task(site.user(STREAM_S * (1 + n / USERS))) for n in range(USERS)]
            yield site
            for task in tasks:
                task.cancel()


async def play(model, start, **objective):
    """The size at each tick, and the last answer."""
    signals = [{"scrape": "llamacpp", "objective": {"max_queued": "1%"} | objective}]
    sizer = Recommender(fleet(signals=signals, replicas={"max": MOST}, interval=TICK_S, boot_time=TICK_S))
    sizes = []
    async with asyncio.timeout(300), site_of(model, start) as site:
        for tick in range(TICKS):
            await asyncio.sleep(0.05)
            await site.drained()
            answer = sizer.observe_pages(tick * TICK_S, await site.pages())
            sizes.append(answer.target)
            site.serving = answer.target
    print(objective, *sizes, *answer.reasons)
    return sizes, answer


@pytest.mark.parametrize("start", [1, MOST], ids=["too small", "too large"])
def test_with_no_slots_a_fleet_settles_on_the_size_that_the_right_slots_give(llama, start):
    model = replace(llama, slots=SLOTS, boot_s=0)
    told, _ = asyncio.run(play(model, start, slots=SLOTS))
    learned, answer = asyncio.run(play(model, start))
    assert 1 < told[-1] < MOST
    assert set(learned[-SETTLED:]) == set(told[-SETTLED:]) == {told[-1]}
    assert any("limited by slots" in reason.text for reason in answer.reasons)
