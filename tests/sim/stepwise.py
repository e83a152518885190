"""A continuous-batching engine that plays every step, and keeps every token's time. It is slow and plain."""

from dataclasses import dataclass, field


@dataclass
class Job:
    at: float
    prompt: int
    output: int
    read: int = 0
    started: bool = False
    decodes: bool = False
    failed: bool = False
    evictions: int = 0
    tokens: list = field(default_factory=list)

    @property
    def context(self):
        return self.prompt + len(self.tokens)


def room(profile, running):
    return profile.kv_tokens - sum(job.context + 1 for job in running)


def schedule(profile, waiting, running):
    """Move jobs between the two lists for one step, and return how long it takes."""
    while room(profile, running) < 0:
        waiting.insert(0, job := running.pop())
        job.read, job.decodes, job.evictions = 0, False, job.evictions + 1
    decoding = [job for job in running if job.decodes]
    took_s = profile.step_s + sum(profile.sequence_s + profile.context_s * job.context for job in decoding)
    budget = profile.chunk - len(decoding)
    while budget:
        job = next((job for job in running if not job.decodes and job.read < job.context), None)
        if job is None:
            if not waiting or len(running) == profile.slots or waiting[0].context >= room(profile, running):
                break
            running.append(job := waiting.pop(0))
            job.started = True
        tokens = min(budget, job.context - job.read)
        took_s += profile.prompt_s * tokens + profile.attention_s * ((job.read + tokens) ** 2 - job.read**2)
        job.read, budget = job.read + tokens, budget - tokens
    return took_s + profile.prefill_s * (len(decoding) < len(running))


def play(profile, patience_s, requests):
    """`requests` are (arrival, prompt, output), in order. Returns the jobs, and (start, end, running) of each step."""
    jobs = [Job(*request) for request in requests]
    for job in jobs:
        job.failed = job.prompt + job.output > profile.kv_tokens
    coming, waiting, running, steps, now = [job for job in jobs if not job.failed], [], [], [], 0.0
    while coming or waiting or running:
        if not (waiting or running):
            now = max(now, coming[0].at)
        while coming and coming[0].at <= now:
            waiting.append(coming.pop(0))
        for job in waiting:
            job.failed = not job.started and now - job.at > patience_s
        waiting = [job for job in waiting if not job.failed]
        if not (waiting or running):
            continue
        start, now = now, now + schedule(profile, waiting, running)
        steps.append((start, now, len(running)))
        for job in running:
            if job.decodes or job.read == job.context:
                job.decodes = True
                job.tokens.append(now)
        running = [job for job in running if len(job.tokens) < job.output]
    return jobs, steps
