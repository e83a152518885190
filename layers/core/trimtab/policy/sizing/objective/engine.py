"""From an engine's step times and the lengths of its requests to the requests a second that it can serve.

Only the fixed part of a step shrinks as a share of the whole when load rises, so the rest is the *work* that the
requests bring. Work does not depend on the size of the fleet, unlike latency and the number of requests in flight.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from trimtab.model.learned import Effort, Profile
from trimtab.policy.sizing.objective.progress import Progress
from trimtab.policy.sizing.objective.steps import is_too_slow, knows_idle_step, with_steps

# What a request costs is averaged over at least this many seconds and this many requests.
RECENT_S, RECENT_REQUESTS = 120, 100
USUAL_S, USUAL_REQUESTS = 1800, 1000
FEWEST_REQUESTS = 5
# The usual cost is the one that is used. It is pulled along if the recent cost is this many jitters away from it, as
# when prompts suddenly lengthen.
SHIFT_JITTERS, JITTER_S, FIRST_JITTER = 3, 7200, 0.05
# Until its idle step is known, a replica is taken to have at least this share of its time for work.
LEAST_GUESSED_ROOM = 0.25
# Tokens that would take this many times as long as the tick come from a counter that has jumped.
MOST_WORK = 3
# What limits a replica is the resource that is fullest at this share of its throughput, where fleets usually run.
USUAL_USE = 0.75


class Limit(NamedTuple):
    throughput: float
    name: str


def with_progress(profile: Profile, seen: Sequence[Progress], elapsed_s: float) -> Profile:
    """Update an offer's profile with what its replicas did in one tick."""
    profile = with_steps(profile, [each for each in seen if each.step_s], elapsed_s)
    if not profile.step:
        return profile
    seen = [_possible(profile, each, elapsed_s) for each in seen]
    steps = [elapsed_s / (each.step_s or profile.step[0] or elapsed_s) for each in seen]
    effort = Effort(
        requests=sum([each.admitted for each in seen]),
        prompt_tokens=sum([each.prompt_tokens for each in seen]),
        output_tokens=sum([each.output_tokens for each in seen]),
        cache_steps=sum(
            [each.kv_use * n for each, n in zip(seen, steps, strict=True) if each.running or each.step_s]
        ),
        slot_steps=sum([each.running * n for each, n in zip(seen, steps, strict=True)]),
        slot_s=sum([each.running for each in seen]) * elapsed_s,
    )
    recent = _added(profile.recent, effort, min(elapsed_s / RECENT_S, effort.requests / RECENT_REQUESTS))
    usual = _added(profile.usual, effort, min(elapsed_s / USUAL_S, effort.requests / USUAL_REQUESTS))
    return _following_shifts(replace(profile, recent=recent, usual=usual), elapsed_s)


def limit_of(profile: Profile, tpot_s: float | None = None) -> Limit | None:
    """The most requests a second that one replica can serve, and what limits it. None until that is known.

    With `tpot_s`, a replica can serve only as many as keep its steps that short.
    """
    usual = profile.usual
    if (
        not profile.step
        or usual.requests < FEWEST_REQUESTS
        or not (cost_s := _cost_s(profile, usual, tpot_s))
    ):
        return None
    compute_s, cache_s, slots_s = _costs_s(profile, usual)
    spare_s = cost_s / USUAL_USE - compute_s
    shares = {
        "compute": USUAL_USE * compute_s / _room(profile, tpot_s) / cost_s,
        "KV cache": cache_s / spare_s,
        "slots": slots_s / spare_s,
    }
    return Limit(1 / cost_s, max(shares, key=shares.__getitem__))


def _possible(profile: Profile, seen: Progress, elapsed_s: float) -> Progress:
    work_s = profile.step[1] * abs(seen.prompt_tokens) + profile.step[2] * seen.output_tokens
    if work_s <= MOST_WORK * elapsed_s:
        return seen
    share = elapsed_s / work_s
    return seen._replace(
        prompt_tokens=share * seen.prompt_tokens, output_tokens=share * seen.output_tokens, step_s=0
    )


def _added(old: Effort, new: Effort, forgotten: float) -> Effort:
    kept = math.exp(-forgotten)
    return Effort(*[kept * a + b for a, b in zip(old, new, strict=True)])


def _following_shifts(profile: Profile, elapsed_s: float) -> Profile:
    recent, usual = profile.recent, profile.usual
    if recent.requests < FEWEST_REQUESTS or usual.requests < FEWEST_REQUESTS:
        return profile
    recent_s, usual_s = _cost_s(profile, recent), _cost_s(profile, usual)
    if not (recent_s and usual_s):
        return profile
    gap, jitter = abs(math.log(recent_s / usual_s)), profile.jitter or FIRST_JITTER
    if gap > SHIFT_JITTERS * jitter:
        pull, scale = 1 - SHIFT_JITTERS * jitter / gap, usual.requests / recent.requests
        usual = Effort(*[old + pull * (new * scale - old) for old, new in zip(usual, recent, strict=True)])
    jitter += min(1.0, elapsed_s / JITTER_S) * (min(gap, SHIFT_JITTERS * jitter + 0.01) - jitter)
    return replace(profile, usual=usual, jitter=jitter)


def _costs_s(profile: Profile, effort: Effort) -> tuple[float, float, float]:
    """The engine time of one request's work, and the fixed time of the steps that its cache and its slot take up."""
    alone_s, prompt_s, output_s, cache_s = profile.step
    compute_s = (
        prompt_s * max(0.0, effort.prompt_tokens)
        + output_s * effort.output_tokens
        + cache_s * effort.cache_steps
    )
    slot_steps = effort.slot_steps / profile.slots if profile.slots else 0.0
    return (
        compute_s / effort.requests,
        alone_s * effort.cache_steps / effort.requests,
        alone_s * slot_steps / effort.requests,
    )


def _cost_s(profile: Profile, effort: Effort, tpot_s: float | None = None) -> float:
    """The time for which one request takes up a replica that is running at its limit."""
    compute_s, cache_s, slots_s = _costs_s(profile, effort)
    return max(compute_s / _room(profile, tpot_s), compute_s + max(cache_s, slots_s))


def _room(profile: Profile, tpot_s: float | None) -> float:
    """The share of its time that an engine can spend on work, if no step may take longer than `tpot_s`."""
    if not tpot_s or is_too_slow(profile, tpot_s):
        return 1.0
    return max(1 - profile.step[0] / tpot_s, 0.0 if knows_idle_step(profile) else LEAST_GUESSED_ROOM)
