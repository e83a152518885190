"""Learn how long a continuous-batching engine's step takes.

A step takes a fixed time, plus some for each prompt token, each output token and the KV cache that it reads.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from operator import mul

from trimtab.model.learned import Profile, Vector
from trimtab.policy.sizing.objective.progress import Progress
from trimtab.policy.sizing.objective.regression import no_moments, refined, with_samples

STEP_MEMORY_S = 7200  # of time spent generating, so that a quiet night forgets nothing
SWEEPS = 8
# Until load has varied, the parts of a step cannot be told apart. The first guess is that each running request
# lengthens a step by this share.
FIRST_SLOWDOWN = 0.03
# The fit is trusted once the running requests have varied by this share, or have been fewer than NEARLY_IDLE.
VARIED, NEARLY_IDLE = 0.15, 2
# A limit on the time per token cannot be kept if an idle engine's step takes this share of it.
SLOWEST_IDLE_STEP = 0.9
# The engine's speed has changed if its steps of the last minute are off by this share, and by MISFITS times as much as
# usual. One tick counts for at most WORST_MISFIT, so that it cannot show this alone.
CHANGED, MISFITS, WORST_MISFIT, MISFIT_S = 0.15, 4, 0.5, 60
KEPT_AFTER_CHANGE = 0.02


def with_steps(profile: Profile, seen: Sequence[Progress], elapsed_s: float) -> Profile:
    """Update the fit with one tick of the replicas that generated tokens."""
    if not seen:
        return profile
    streams = [each.output_tokens * each.step_s / elapsed_s for each in seen]
    samples = [
        (1.0, max(0.0, each.prompt_tokens) * each.step_s / elapsed_s, n, each.kv_use, each.step_s)
        for each, n in zip(seen, streams, strict=True)
    ]
    if not profile.step:
        profile = replace(profile, step=_first_step(seen[0].step_s, streams[0]), moments=no_moments(4))
    fitted = [max(1e-9, sum(map(mul, profile.step, sample))) for sample in samples]
    # A replica that generated for only a part of the tick counts for that part.
    parts = [min(1.0, n) for n in streams]
    errors = [
        max(-2.0, min(2.0, math.log(each.step_s / fit))) for each, fit in zip(seen, fitted, strict=True)
    ]
    if sum(parts):
        profile = _following_speed(profile, sum(map(mul, parts, errors)) / sum(parts), max(parts) * elapsed_s)
    # Errors are relative to the larger figure, so a counter that has jumped weighs no more than any other sample.
    trusts = [part / max(each.step_s, fit) ** 2 for part, each, fit in zip(parts, seen, fitted, strict=True)]
    moments = with_samples(
        profile.moments, math.exp(-max(parts) * elapsed_s / STEP_MEMORY_S), samples, trusts
    )
    return replace(profile, moments=moments, step=refined(profile.step, moments, least=0, sweeps=SWEEPS))


def _first_step(step_s: float, streams: float) -> Vector:
    alone_s = step_s / (1 + FIRST_SLOWDOWN * streams)
    return alone_s, 0.0, FIRST_SLOWDOWN * alone_s, 0.0


def _following_speed(profile: Profile, error: float, busy_s: float) -> Profile:
    """If the engine has become slower or faster, scale the whole fit, and let it forget most of the past."""
    misfit, usual = profile.misfit
    misfit += min(0.25, busy_s / MISFIT_S) * (max(-WORST_MISFIT, min(WORST_MISFIT, error)) - misfit)
    if abs(misfit) < max(CHANGED, min(MISFITS * usual, 0.8 * WORST_MISFIT)) or misfit * error <= 0:
        return replace(
            profile, misfit=(misfit, usual + min(1.0, busy_s / STEP_MEMORY_S) * (abs(misfit) - usual))
        )
    factor = math.exp(error)
    scales = (KEPT_AFTER_CHANGE,) * len(profile.step) + (KEPT_AFTER_CHANGE * factor,)
    moments = tuple(tuple(map(mul, row, scales)) for row in profile.moments)
    return replace(
        profile, step=tuple(factor * each for each in profile.step), moments=moments, misfit=(0.0, usual)
    )


def is_too_slow(profile: Profile, tpot_s: float) -> bool:
    """Whether even an idle engine's step takes about as long as `tpot_s`."""
    return bool(profile.step) and profile.step[0] > SLOWEST_IDLE_STEP * tpot_s and knows_idle_step(profile)


def knows_idle_step(profile: Profile) -> bool:
    """The fixed part of a step shows only if the engine has been nearly idle, or its load has varied."""
    weight, streams, squares = profile.moments[0][0], profile.moments[0][2], profile.moments[2][2]
    mean = streams / weight if weight else math.inf
    return mean < NEARLY_IDLE or squares > weight * mean**2 * (1 + VARIED**2)
