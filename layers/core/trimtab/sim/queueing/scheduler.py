"""One continuous-batching engine, scheduled as vLLM does it, and played from event to event.

Each step gives every decoding sequence one token, and spends the rest of its chunk on prompts, in order of arrival. A
request starts once there is a slot, and room for its prompt in the KV cache. When the cache is full the newest request
is evicted, and later reads its whole context again.

While no request starts or ends, each step is longer than the one before by the same amount. So a *run* of such steps
is an arithmetic series, and is played as one. A step that reads prompts is a run by itself.
"""

import math
from collections import deque
from dataclasses import dataclass
from heapq import heapify, heappop, heappush
from operator import itemgetter

from trimtab.sim.queueing.profiles import Profile


@dataclass(slots=True)
class Request:
    number: int
    at: float
    seen_at: float  # the first time that the scheduler could have started it
    context: (
        int  # the tokens to read before its next one: the prompt, and after an eviction its answer so far
    )
    output: int
    left: int  # tokens to generate, as of the last time that it was not decoding
    read: int = 0  # of its context
    first_at: float = 0.0  # 0 until it has its first token
    evicted_at: float = 0.0


class Scheduler:
    def __init__(self, profile: Profile, patience_s: float) -> None:
        self.profile, self._patience_s = profile, patience_s
        self._queue: deque[Request] = deque()
        self._evicted: list[Request] = []  # the oldest is last
        self._reading: deque[Request] = deque()  # all but the last get a token at the end of this step
        # A heap by the step that gives each its last token.
        self._decoding: list[tuple[int, int, Request]] = []
        self._accepted = self._steps = 0
        self._context = 0  # tokens in the cache, of the decoding sequences
        # The present run: when it began and ends, its steps, and the length of the first.
        self._since, self.due, self._run, self._first_s = 0.0, math.inf, 0, 0.0
        self.outstanding = 0
        # Counters, as a metrics page has them.
        self.prompt_tokens = self.paced = 0
        self.paced_s = 0.0
        # What requests went through, for the caller to take away.
        self.waits: list[float] = []
        self.ttfts: list[float] = []
        self.tpots: list[float] = []
        self.failures = 0

    def accept(self, at: float, prompt: int, output: int) -> None:
        if self.due <= at:
            self.advance(at)
        if prompt + output > self.profile.kv_tokens:
            self.failures += 1
            return
        self.outstanding += 1
        self._accepted += 1
        queue, request = self._queue, Request(self._accepted, at, at, prompt, output, output)
        if self._run > 1 and queue:
            # Either the run has been cut short already, or the queue cannot move until it ends.
            request.seen_at = max(at, queue[-1].seen_at)
        elif self._run:
            if self._run > 1:
                self._end_run_after(at)
            request.seen_at = self.due
        queue.append(request)
        if not self._run:
            self._since = at
            self._plan()

    def advance(self, until: float) -> None:
        """Play the runs that end by then."""
        decoding, reading = self._decoding, self._reading
        while self.due <= until:
            now = self.due
            self._decode(self._run, now)
            while reading and reading[0].read == reading[0].context:
                self._start_decoding(reading.popleft(), now)
            while decoding and decoding[0][0] <= self._steps:
                request = heappop(decoding)[2]
                self._context -= request.context + request.left
                self.outstanding -= 1
                self.tpots.append((now - request.first_at) / (request.output - 1 or 1))
            self._plan()

    def catch_up(self, now: float) -> None:
        """Also count the steps of the present run that have ended, as a metrics page would."""
        self.advance(now)
        if self._run > 1 and (steps := min(self._run - 1, self._steps_by(now))):
            growth_s = self.profile.context_s * len(self._decoding)
            self._decode(steps, self._end_of(steps))
            self._run, self._first_s = self._run - steps, self._first_s + steps * growth_s

    @property
    def running(self) -> int:
        return len(self._decoding) + len(self._reading)

    @property
    def kv_tokens(self) -> int:
        return self._context + sum([request.read for request in self._reading])

    def waiting(self, now: float) -> int:
        """A request that came during the present step has not reached the scheduler, and is in no gauge."""
        unseen = 0
        for request in reversed(self._queue):
            if request.seen_at <= now:
                break
            unseen += 1
        return len(self._evicted) + len(self._queue) - unseen

    def streaming(self) -> int:
        """The outstanding requests that have had a first token."""
        return len(self._decoding) + sum([bool(each.first_at) for each in (*self._reading, *self._evicted)])

    def _decode(self, steps: int, until: float) -> None:
        sequences = len(self._decoding)
        self._steps += steps
        self._context += steps * sequences
        self.paced += steps * sequences
        self.paced_s += (until - self._since) * sequences
        self._since = until

    def _start_decoding(self, request: Request, now: float) -> None:
        if request.first_at:
            self.paced += 1
            self.paced_s += now - request.evicted_at
        else:
            request.first_at = now
            self.prompt_tokens += request.context
            self.ttfts.append(now - request.at)
        self._context += request.context + 1
        heappush(self._decoding, (self._steps + request.left - 1, request.number, request))

    def _plan(self) -> None:
        """Schedule the next step, and find how many more like it will follow."""
        profile, queue, sequences = self.profile, self._queue, len(self._decoding)
        room, reading_s = profile.kv_tokens - self._context - sequences, 0.0
        if queue or self._reading or self._evicted or room < 0:
            while queue and queue[0].at + self._patience_s < self._since:
                queue.popleft()
                self.outstanding -= 1
                self.failures += 1
            if self._reading:
                room -= self._reading[0].context + 1
            while room < 0:
                room += self._evict()
            reading_s, sequences = self._read_prompts(room), len(self._decoding)
        first_s = self._first_s = (
            profile.step_s + profile.sequence_s * sequences + profile.context_s * self._context
        )
        if self._reading:
            self._run, self.due = 1, self._since + first_s + reading_s
        elif sequences:
            steps = self._decoding[0][0] - self._steps
            if (steps - 1) * sequences > room:
                steps = 1 + room // sequences
            self._run, self.due = steps, self._end_of(steps)
            # A caller who gives up may let the next one in.
            if queue and queue[0].at + self._patience_s < self.due:
                self._end_run_after(queue[0].at + self._patience_s)
        else:
            self._run, self.due = 0, math.inf

    def _read_prompts(self, room: int) -> float:
        """Spend the step's spare tokens, and return the time that adds. `room` is in the KV cache."""
        profile, reading, sequences = self.profile, self._reading, len(self._decoding)
        budget, spent_s = profile.chunk - sequences, profile.prefill_s
        request = reading[0] if reading else None
        while budget:
            if request is None:
                if not (self._evicted or self._queue) or sequences + len(reading) >= profile.slots:
                    break
                request = self._evicted[-1] if self._evicted else self._queue[0]
                room -= request.context + 1
                if room < 0:
                    break
                if self._evicted:
                    self._evicted.pop()
                elif self._queue.popleft().seen_at < self._since:
                    self.waits.append(self._since - request.seen_at)
                reading.append(request)
            tokens = request.context - request.read
            if tokens > budget:
                tokens = budget
            spent_s += tokens * (profile.prompt_s + profile.attention_s * (2 * request.read + tokens))
            request.read += tokens
            budget, request = budget - tokens, None
        return spent_s

    def _evict(self) -> int:
        """Put the newest running request back, and return the tokens that this frees."""
        if self._reading:
            request = self._reading.pop()
        else:
            entry = max(self._decoding, key=itemgetter(1))
            self._decoding.remove(entry)
            heapify(self._decoding)
            request, left = entry[2], entry[0] - self._steps
            request.context, request.left = request.context + request.left - left, left
            request.evicted_at = self._since
            self._context -= request.context
        request.read = 0
        self._evicted.append(request)
        return request.context + 1

    def _end_of(self, steps: int) -> float:
        growth_s = self.profile.context_s * len(self._decoding)
        return self._since + steps * (self._first_s + growth_s * (steps - 1) / 2)

    def _steps_by(self, time: float) -> int:
        """How many of the run's steps end by then: the inverse of `_end_of`, in a form that allows no growth."""
        growth_s, elapsed_s = self.profile.context_s * len(self._decoding), time - self._since
        base_s = self._first_s - growth_s / 2
        return int(2 * elapsed_s / (base_s + math.sqrt(base_s * base_s + 2 * growth_s * elapsed_s)))

    def _end_run_after(self, time: float) -> None:
        if (steps := self._steps_by(time) + 1) < self._run:
            self._run, self.due = steps, self._end_of(steps)
