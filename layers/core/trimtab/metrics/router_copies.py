"""Find every copy of a model-aware router, and read or change the fleet's workers in each, from this process."""

import asyncio
import os
import random
import socket
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from yarl import URL

from trimtab.metrics.client import FetchError, OutOfSocketsError, open_client
from trimtab.metrics.credentials import redact
from trimtab.metrics.router_api import OWNER_LABEL, POLL_S, SglangGateway, VllmRouter, Worker
from trimtab.metrics.routers import CopyReply, RouterReply, RouterRequest
from trimtab.model.config.endpoint import Endpoint
from trimtab.model.machine import Target
from trimtab.model.observation import TIMED_OUT

TIMEOUT_S = 5.0  # for a name, for one call, and for a queued change to show
# For a copy's changes, so that a tick has time for its other actions; the next tick does the rest.
BUDGET_S = 15.0
MOST_CALLS_AT_ONCE = 64  # to one copy
MOST_SOCKETS = 512  # of Lambda's 1,024
MAX_PROBLEM_CHARS = 300


class _Copy(NamedTuple):
    named: URL  # as the fleet file has it
    url: URL  # by address

    def __str__(self) -> str:
        return f"router {self.named}" + (f" at {self.url.host}" if self.url.host != self.named.host else "")


def answer_in_probe(request: RouterRequest) -> RouterReply:
    # IAM cannot withhold a change that needs no AWS call.
    if request.action != "list" and os.environ.get("TRIMTAB_READ_ONLY") == "true":
        problem = "the stack is read-only; run `trimtab deploy --parameter ReadOnly=false`"
        return RouterReply(copies=[CopyReply(problem=problem)])
    return ask_copies(request)


def ask_copies(request: RouterRequest) -> RouterReply:
    router = request.traffic.model_router
    copies, unresolved = _find_copies(router.urls if router else ())
    at_once = max(1, min(MOST_CALLS_AT_ONCE, MOST_SOCKETS // max(1, len(copies))))

    async def ask_all() -> list[CopyReply]:
        return await asyncio.gather(*(_ask(copy, request, at_once) for copy in copies))

    lost = [CopyReply(problem=f"router {url}: the host name does not resolve") for url in unresolved]
    return RouterReply(copies=[*asyncio.run(ask_all()), *lost])


def _find_copies(urls: Sequence[str]) -> tuple[list[_Copy], list[URL]]:
    """Return one copy for each address, and the URLs that have no address."""
    # A look-up cannot be cancelled, and an event loop would wait for its own threads before it closed.
    threads = ThreadPoolExecutor(max(1, len(urls)))
    lookups = {
        url: threads.submit(socket.getaddrinfo, url.host, url.port, socket.AF_INET, socket.SOCK_STREAM)
        for url in map(URL, urls)
    }
    wait(lookups.values(), TIMEOUT_S)
    threads.shutdown(wait=False)
    found = {url: each.result() for url, each in lookups.items() if each.done() and not each.exception()}
    copies = {url.with_host(str(place[0])): url for url, answers in found.items() for *_, place in answers}
    return [_Copy(copies[url], url) for url in sorted(copies)], [url for url in lookups if url not in found]


async def _ask(copy: _Copy, request: RouterRequest, at_once: int) -> CopyReply:
    router, healthy = request.traffic.model_router, None
    endpoint = Endpoint(timeout=TIMEOUT_S)
    if router and copy.url.scheme == "https":
        endpoint = Endpoint(timeout=TIMEOUT_S, scheme="https", ca=router.ca, server_name=copy.named.host)
    async with open_client(endpoint, request.secrets) as client:
        client.session.headers["Host"] = copy.named.raw_authority
        api = (SglangGateway if request.traffic.sglang_gateway else VllmRouter)(client, copy.url)
        visit = _Visit(api, request)
        try:
            async with asyncio.timeout(BUDGET_S):
                await visit.read()
                problem = await visit.change(at_once)
            healthy = {name: any(w.is_healthy for w in workers) for name, workers in visit.ours.items()}
        except FetchError as error:
            problem = str(error)
        except OutOfSocketsError:
            problem = "the probe ran out of sockets"
        except TimeoutError:
            problem = f"not every change was made within {BUDGET_S:g}s, and the next tick makes the rest"
    problem = redact(problem, request.secrets)[:MAX_PROBLEM_CHARS]
    return CopyReply(healthy=healthy, problem=problem and f"{copy}: {problem}")


@dataclass(slots=True)
class _Visit:
    api: VllmRouter
    request: RouterRequest
    ours: dict[str, list[Worker]] = field(default_factory=dict)  # by replica ID
    foreign: dict[str, str] = field(
        default_factory=dict
    )  # the other fleet that is listed at a replica's address
    failures: dict[str, str] = field(default_factory=dict)  # by replica ID

    async def read(self) -> None:
        """A worker is the fleet's if it is at a replica's address and port, and no label gives it to another fleet."""
        by_place: dict[object, list[Worker]] = {}
        for worker in await self.api.workers():
            by_place.setdefault(worker.place, []).append(worker)
        self.ours, self.foreign = {}, {}
        for target in self.request.targets:
            workers = by_place.get((target.address, target.port), [])
            if others := {worker.owner for worker in workers} - {"", self.request.owner}:
                self.foreign[target.id] = min(others)
            elif workers:
                self.ours[target.id] = workers

    async def change(self, at_once: int) -> str:
        """Make the changes that the copy lacks, and return why any is still not made."""
        if not (due := self._due()):
            return ""
        # In a new order each time, so that replicas whose calls hang cannot keep the same others waiting.
        queue = iter(random.sample(due, len(due)))
        async with asyncio.TaskGroup() as callers:
            for _ in range(min(at_once, len(due))):
                callers.create_task(self._work_through(queue))
        await self._await_changes()
        # The list has the last word: a call that failed may have raced with an agent's, or with another tick's.
        if not (due := self._due()):
            return ""
        who = due[0].id + (f" and {len(due) - 1} more" if len(due) > 1 else "")
        why = self.failures.get(due[0].id, "accepted, but not done yet")
        if self.request.action == "deregister":
            return f"removing {who} failed: {why}"
        if why.startswith(("accepted", TIMED_OUT)):
            why += f"; check that the router may reach port {due[0].port}, and gets 200 from its health check"
        return f"adding {who} failed: {why}"

    def _due(self) -> list[Target]:
        if self.request.action == "list":
            return []
        leaving = self.request.action == "deregister"
        return [target for target in self.request.targets if (target.id in self.ours) == leaving]

    async def _work_through(self, queue: Iterator[Target]) -> None:
        for target in queue:
            try:
                await self._change(target)
            except (FetchError, OutOfSocketsError) as error:
                self.failures[target.id] = str(error) or "the probe ran out of sockets"

    async def _change(self, target: Target) -> None:
        if owner := self.foreign.get(target.id):
            raise FetchError(
                f"its address is still listed for fleet {owner}; remove that worker if that fleet is gone"
            )
        if self.request.action == "register":
            await self.api.add(self._worker(target))
        for listed in {worker.server_url: worker for worker in self.ours.get(target.id, ())}.values():
            await self.api.remove(listed, self._worker(target))

    def _worker(self, target: Target) -> dict[str, Any]:
        request, router = self.request, self.request.traffic.model_router
        worker = {
            "url": f"{request.scheme}://{target.address}:{target.port}",
            "labels": {OWNER_LABEL: request.owner},
            "model_id": router.model if router else None,
        }
        if gateway := request.traffic.sglang_gateway:
            worker |= gateway.model_dump(include={"worker_type", "bootstrap_port"})
        return {key: value for key, value in worker.items() if value is not None}

    async def _await_changes(self) -> None:
        """Read the list until it shows each change that was accepted, or has stopped getting closer to that."""
        clock, fewest, give_up_at = asyncio.get_running_loop().time, None, 0.0
        while True:
            await self.read()
            left = sum(target.id not in self.failures for target in self._due())
            if fewest is None or left < fewest:
                fewest, give_up_at = left, clock() + TIMEOUT_S
            if not left or clock() >= give_up_at:
                return
            await asyncio.sleep(POLL_S)
