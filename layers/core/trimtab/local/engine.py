"""The stand-in's inference loop: it queues what it has no slot for, prefills, generates, and counts."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from trimtab.local.clock import Clock

TOKENS_PER_S = 20
TOKEN_S = 1 / TOKENS_PER_S
TOKENS_PER_CHUNK = 100
PREFILL_BATCH_S = 12
POLL_S = 0.05


@dataclass(frozen=True, slots=True)
class Times:
    """Observed times, to the millisecond above, from which each dialect fills its own buckets."""

    by_ms: Counter[int] = field(default_factory=Counter)
    total_s: float = 0.0

    def __len__(self) -> int:
        return self.by_ms.total()

    def adding(self, seconds: float, times: int = 1) -> "Times":
        added = Counter({math.ceil(round(seconds * 1000, 6)): times})
        return Times(self.by_ms + added, self.total_s + seconds * times)

    def within(self, edge_s: float) -> int:
        return sum(count for ms, count in self.by_ms.items() if ms / 1000 <= edge_s)


@dataclass(slots=True)
class Counts:
    """What an engine knows. Each real one publishes a different part of it."""

    running: int = 0
    prefilling: int = 0  # of those that run
    waiting: int = 0
    kv_use: float = 0.0
    finished: int = 0
    abandoned: int = 0  # their callers hung up
    steps: int = 0
    tokens_arrived: int = 0  # of prompts, as each request arrives
    tokens_prefilled: int = 0  # of prompts, batch by batch
    tokens_prompted: int = 0  # of prompts, at each request's first token
    tokens_generated: int = 0
    tokens_finished: int = 0  # generated, as each request finishes
    first_tokens: Times = field(default_factory=Times)  # from each request's arrival
    first_tokens_finished: Times = field(default_factory=Times)  # the same, as each request finishes
    gaps: Times = field(default_factory=Times)  # before each later token
    paces: Times = field(default_factory=Times)  # each finished request's mean time per later token


@dataclass(frozen=True, slots=True, eq=False)
class _Sequence:
    prompt: int
    tokens: int
    began_at: float
    prefill_s: float

    def prefilled(self, now: float) -> float:
        return min(1.0, (now - self.began_at) / self.prefill_s) if self.prefill_s else 1.0

    def generated(self, now: float) -> int:
        return max(0, min(self.tokens, int((now - self.began_at - self.prefill_s) * TOKENS_PER_S)))

    def gaps(self, now: float) -> int:
        return max(0, self.generated(now) - 1)


@dataclass(frozen=True, slots=True)
class _Stretch:
    """How many times longer than an idle engine's a step has been, since the batch last changed."""

    factor: float = 1.0
    since: float = 0.0
    behind_s: float = 0.0  # how far the engine had then fallen behind one that never slows
    gaps: int = 0  # of the batch, which the totals already include

    def work_time(self, now: float) -> float:
        return now - self.behind_s - (now - self.since) * (1 - 1 / self.factor)


class Engine:
    def __init__(self, slots: int, prefill_s: float, clock: Clock, slowdown: float = 0.0) -> None:
        """Each running request after the first lengthens a step by the share `slowdown`."""
        self.running = self.waiting = 0
        self._slowdown = slowdown
        self._stretch = _Stretch()
        self._size, self._prefill_s, self._clock = slots, prefill_s, clock
        self._slots = asyncio.Semaphore(slots)
        self._batch: set[_Sequence] = set()
        self._totals = Counts()  # the tokens of the batch are added when it is read
        self._busy_s = self._busy_since = self._lost_s = 0.0
        self._halt: tuple[float, Counts] | None = None  # when it stopped, and its counts then

    def halt(self, halted: bool) -> None:
        """While halted, it takes no step, and its own time stands still."""
        if halted and not self._halt:
            self._halt = (self._awake_time(), self.counts())
        elif self._halt and not halted:
            self._lost_s = self._clock.now() - self._halt[0]
            self._halt = None

    def counts(self) -> Counts:
        now, totals, batch = self._now(), self._totals, list(self._batch)
        unfilled = [1 - each.prefilled(now) for each in batch]
        busy_s = self._busy_s + (now - self._busy_since if batch else 0)
        return replace(
            totals,
            running=self.running,
            prefilling=sum(map(bool, unfilled)),
            waiting=self.waiting,
            kv_use=(self.running - sum(unfilled)) / self._size,
            steps=int(busy_s * TOKENS_PER_S),
            tokens_prefilled=totals.tokens_prefilled
            + sum(int(each.prompt * each.prefilled(now)) for each in batch),
            tokens_generated=totals.tokens_generated + sum(each.generated(now) for each in batch),
            gaps=self._gaps(now),
        )

    def counts_at_last_step(self) -> Counts:
        return halt[1] if (halt := self._halt) else self.counts()

    async def step_ends(self) -> None:
        """Wait until the loop could answer a call: it is not halted, and its batch in prefill is done."""
        now = self._now()
        left_s = (each.began_at + each.prefill_s - now for each in self._batch)
        await self._until(now + max((each % PREFILL_BATCH_S for each in left_s if each > 0), default=0))

    async def generate(self, prompt: int, tokens: int, send: Callable[[int], Awaitable[None]]) -> None:
        """Calls `send` with the size of each chunk. Cancel it, or have `send` raise, for a caller who hangs up."""
        arrived_at = self._clock.now()
        self._totals.tokens_arrived += prompt
        try:
            await self._take_slot()
            sequence = _Sequence(prompt, tokens, self._now(), self._prefill_s)
            self._join(sequence)
            try:
                token_s = await self._decode(sequence, arrived_at, send)
            finally:
                self._leave(sequence)
        except (asyncio.CancelledError, ConnectionError):
            self._totals.abandoned += 1
            raise
        self._totals.finished += 1
        self._totals.tokens_finished += tokens
        if tokens > 1:
            self._totals.paces = self._totals.paces.adding(token_s)

    async def _take_slot(self) -> None:
        self.waiting += 1
        try:
            await self._until(0)
            await self._slots.acquire()
        finally:
            self.waiting -= 1

    def _join(self, sequence: _Sequence) -> None:
        if not self._batch:
            self._busy_since = sequence.began_at
        self._rebatch(self._batch | {sequence})
        self.running += 1

    def _leave(self, sequence: _Sequence) -> None:
        now = self._now()
        self._rebatch(self._batch - {sequence})
        if not self._batch:
            self._busy_s += now - self._busy_since
        self._totals.tokens_prefilled += int(sequence.prompt * sequence.prefilled(now))
        self._totals.tokens_generated += sequence.generated(now)
        self.running -= 1
        self._slots.release()

    def _rebatch(self, batch: set[_Sequence]) -> None:
        """Count the gaps so far at the old pace, and go on at the new batch's."""
        awake = self._awake_time()
        now = self._stretch.work_time(awake)
        self._totals.gaps, self._batch = self._gaps(now), batch
        factor = 1 + self._slowdown * max(0, len(batch) - 1)
        self._stretch = _Stretch(factor, awake, awake - now, sum(each.gaps(now) for each in batch))

    def _gaps(self, now: float) -> Times:
        new = sum(each.gaps(now) for each in self._batch) - self._stretch.gaps
        return self._totals.gaps.adding(TOKEN_S * self._stretch.factor, max(0, new))

    async def _decode(
        self, sequence: _Sequence, arrived_at: float, send: Callable[[int], Awaitable[None]]
    ) -> float:
        """Returns the mean time per token."""
        first_at, totals = sequence.began_at + sequence.prefill_s, self._totals
        await self._until(first_at)
        waited_s, began = self._clock.now() - arrived_at, self._awake_time()
        work_began = self._stretch.work_time(began)
        totals.tokens_prompted += sequence.prompt
        totals.first_tokens = totals.first_tokens.adding(waited_s)
        for done in range(0, sequence.tokens, TOKENS_PER_CHUNK):
            size = min(TOKENS_PER_CHUNK, sequence.tokens - done)
            await self._until(first_at + (done + size) / TOKENS_PER_S)
            await send(size)
        totals.first_tokens_finished = totals.first_tokens_finished.adding(waited_s)
        ended = self._awake_time()
        worked_s = self._stretch.work_time(ended) - work_began
        return TOKEN_S * ((ended - began) / worked_s if worked_s > 0 else self._stretch.factor)

    def _now(self) -> float:
        """The engine's own time, in which every step takes TOKEN_S. It passes more slowly while the batch is large."""
        return self._stretch.work_time(self._awake_time())

    def _awake_time(self) -> float:
        return halt[0] if (halt := self._halt) else self._clock.now() - self._lost_s

    async def _until(self, moment: float) -> None:
        while self._halt or moment > self._now():
            await (asyncio.sleep(POLL_S) if self._halt else self._clock.sleep(moment - self._now()))
