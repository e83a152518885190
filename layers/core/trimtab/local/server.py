"""A stand-in for a model server. It answers over HTTP as one of the real ones does, vLLM by default."""

import asyncio
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from trimtab.local.clock import Clock
from trimtab.local.dialects import DIALECTS, page
from trimtab.local.engine import POLL_S, TOKENS_PER_S, Engine
from trimtab.local.listener import listening

COMPLETIONS = "/v1/completions"
END_OF_STREAM = b"data: [DONE]\n\n"
PROMPT = "Tell me a long story"


@dataclass(frozen=True, slots=True)
class Model:
    boot_s: float = 15.0  # until the port opens
    slots: int = 8
    slots_by_type: Mapping[str, int] = field(default_factory=dict)  # for instance types that differ
    api_key: str = ""
    engine: str = "vllm"  # whose metrics and paths the stand-in has
    load_s: float = 0.0  # after the port opens, it answers 503 for this long
    prefill_s: float = 0.0  # of each request
    http_threads: float = math.inf  # each open request takes one, and checks and scrapes wait for a free one
    slowdown: float = 0.0  # each running request after the first lengthens a step by this share
    warm_boot_s: float | None = None  # after a stop and a start; a third of `boot_s` by default
    # Only user data starts the server, and user data runs on the first boot alone. So it is gone after a stop.
    first_boot_only: bool = False

    # Whether the server sends its response's headers as soon as a request arrives, before the request has a slot.
    acknowledges: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.engine not in DIALECTS:
            raise ValueError(f"the stand-in cannot act as {self.engine!r}; choose from {', '.join(DIALECTS)}")
        if not 0 <= self.slowdown < math.inf:
            raise ValueError(f"slowdown is {self.slowdown}; give a share of 0 or more, such as 0.05")

    def on(self, instance_type: str) -> Self:
        return replace(self, slots=self.slots_by_type.get(instance_type, self.slots))

    def restarted(self) -> Self:
        """The server on an instance that was stopped and started, whose disk already holds the image and weights."""
        return replace(self, boot_s=self.boot_s / 3 if self.warm_boot_s is None else self.warm_boot_s)

    def request(self, stream_s: float, clock: Clock) -> dict[str, object]:
        """The body of a completion that streams for so many of the clock's seconds, if nothing slows it."""
        return {"prompt": PROMPT, "max_tokens": round(stream_s * TOKENS_PER_S), "stream": True}

    @property
    def credentials(self) -> dict[str, str]:
        """The headers that a client must send."""
        return {"Authorization": f"Bearer {self.api_key}"} if self.api_key else {}


class ModelServer(Engine):
    def __init__(self, model: Model, clock: Clock) -> None:
        super().__init__(model.slots, model.prefill_s, clock, model.slowdown)
        self.healthy = True  # set to False to fail health checks
        self.ready = False
        self.in_use: Mapping[str, float] = {}  # by the jobs that were placed on it
        self._hung = self._stuck = False
        self._model, self._dialect = model, DIALECTS[model.engine]

    @property
    def hung(self) -> bool:
        """Set it to hang the whole process, which then accepts connections and answers nothing."""
        return self._hung

    @hung.setter
    def hung(self, hung: bool) -> None:
        self._hung = hung
        self.halt(self._hung or self._stuck)

    @property
    def stuck(self) -> bool:
        """Set it to hang only the inference loop. The HTTP front end goes on answering what it can."""
        return self._stuck

    @stuck.setter
    def stuck(self, stuck: bool) -> None:
        self._stuck = stuck
        self.halt(self._hung or self._stuck)

    async def run(self, address: str, port: int) -> None:
        """Cancel it to pull the plug."""
        await self._clock.sleep(self._model.boot_s)
        app, dialect = web.Application(middlewares=[self._admit]), self._dialect
        # The local target groups check /health, whatever the engine's own path is.
        for path in {"/health", dialect.health_path, *dialect.generating_paths}:
            app.router.add_get(path, self._health)
        app.router.add_get(dialect.metrics_path, self._metrics)
        app.router.add_post(COMPLETIONS, self._complete)
        async with listening(app, address, port):
            await self._clock.sleep(self._model.load_s)
            self.ready = True
            await asyncio.Future()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if not self.ready:
            return web.json_response({"error": "Loading model"}, status=503)
        scrape = request.path == self._dialect.metrics_path
        guarded = request.path == COMPLETIONS or (scrape and self._dialect.key_guards_metrics)
        if guarded and any(
            request.headers.get(name) != value for name, value in self._model.credentials.items()
        ):
            return web.json_response({"error": "Invalid API key"}, status=401)
        return await handler(request)

    async def _health(self, request: web.Request) -> web.Response:
        await self._stall()
        failed = self.stuck and request.path in self._dialect.generating_paths
        return web.Response(status=200 if self.healthy and not failed else 503)

    async def _metrics(self, _: web.Request) -> web.Response:
        await self._stall()
        if self._dialect.loop_answers_scrapes:
            await self.step_ends()
        jobs = {f'resources_in_use{{resource="{name}"}}': n for name, n in {"CPU": 0, **self.in_use}.items()}
        return web.Response(
            text=page({**self._dialect.samples(self.counts_at_last_step(), self.counts()), **jobs})
        )

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        try:
            body = await request.json()
            tokens, prompt = int(body.get("max_tokens", 16)), str(body.get("prompt", ""))
        except (ValueError, TypeError, AttributeError, OverflowError):
            raise web.HTTPBadRequest(
                text='Send JSON such as {"prompt": "Hello", "max_tokens": 200}\n'
            ) from None
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})

        async def send(size: int) -> None:
            await response.write(f"data: {json.dumps({'choices': [{'text': '.' * size}]})}\n\n".encode())

        with suppress(ConnectionError):  # the client left
            await response.prepare(request)  # before it queues, so that the client knows it has arrived
            await self.generate(len(prompt.split()), max(0, tokens), send)
            await response.write(END_OF_STREAM)
        return response

    async def _stall(self) -> None:
        while self.hung or self.running + self.waiting >= self._model.http_threads:
            await asyncio.sleep(POLL_S)
