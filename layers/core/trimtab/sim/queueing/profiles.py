"""How fast a continuous-batching engine is and how much it holds: some known ones, and a user's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import add, mul

from trimtab.model.config.units import parse_duration
from trimtab.sim.queueing.queues import BacktestError


@dataclass(frozen=True, slots=True)
class Profile:
    """One step gives each decoding sequence a token, and spends the rest of `chunk` on prompts."""

    name: str
    step_s: float  # for any step
    prefill_s: float  # more, for a step that reads any prompt tokens
    prompt_s: float  # for each prompt token
    attention_s: float  # for each prompt, times the square of its length
    sequence_s: float  # for each decoding sequence
    context_s: float  # for each token in those sequences' contexts
    kv_tokens: int
    slots: int  # sequences at once
    chunk: int  # tokens in one step

    def faster(self, speed: float) -> "Profile":
        return replace(self, **{key: getattr(self, key) / speed for key in _TIMES.values()})

    def least_busy_s(self, prompts: Sequence[int], outputs: Sequence[int]) -> float:
        """The time that these requests would take if every step were as full as the engine allows."""
        # One that is too long for the cache is refused, and takes no time.
        if prompts and max(prompts) + max(outputs) > self.kv_tokens:
            fit = [n for n, size in enumerate(map(add, prompts, outputs)) if size <= self.kv_tokens]
            prompts, outputs = [prompts[n] for n in fit], [outputs[n] for n in fit]
        read, decoded, context = sum(prompts), sum(outputs) - len(outputs), context_read(prompts, outputs)
        steps = max(decoded / self.slots, context / self.kv_tokens, (read + decoded) / self.chunk)
        prefill_s = (self.prompt_s + self.prefill_s / self.chunk) * read
        prefill_s += self.attention_s * sum(map(mul, prompts, prompts))
        return steps * self.step_s + prefill_s + decoded * self.sequence_s + context * self.context_s


def context_read(prompts: Sequence[int], outputs: Sequence[int]) -> float:
    """The tokens of context, summed over every decode step of these requests."""
    return sum([(out - 1) * (prompt + out / 2) for prompt, out in zip(prompts, outputs, strict=True)])


_KNOWN = (
    # Llama 3.1 8B in FP8 under vLLM, fitted to the profile that NVIDIA Dynamo publishes. The limits are vLLM's
    # defaults for that GPU.
    Profile("8b-h200", 4.39e-3, 12.11e-3, 1.518e-5, 4.21e-10, 3.69e-5, 2.95e-8, 945_029, 1024, 8192),
    # The same model, estimated from the L4's 24 GB and 300 GB/s. The cost of a token is set so as to give the 6.3
    # requests a second that KubeAI measured.
    Profile("8b-l4", 30e-3, 0.0, 1.1e-4, 3e-9, 1.1e-4, 4.4e-7, 90_000, 256, 2048),
    # Qwen2.5 7B under vLLM, as the BLIS simulator fitted it, held to 32 sequences.
    Profile("7b-h100-32", 7.05e-3, 0.0, 1.95e-5, 0.0, 2.54e-5, 0.0, 1_082_544, 32, 8192),
)
PROFILES = {profile.name: profile for profile in _KNOWN}
DEFAULT_PROFILE = _KNOWN[0]

_TIMES = {key: f"{key}_s" for key in ("step", "prefill", "prompt", "attention", "sequence", "context")}
_COUNTS = ("kv_tokens", "slots", "chunk")
KEYS = (*_TIMES, *_COUNTS, "speed")
# A larger figure is nearly always in the wrong unit.
_LONGEST_S = {"step": 2, "prefill": 2, "prompt": 0.1, "attention": 1e-4, "sequence": 1, "context": 1e-3}
_SHORTEST_STEP_S = 1e-5
_MOST_COUNT = 10**9


def parse_profile(text: str) -> Profile:
    """From a name, figures or both, such as `8b-l4,slots=64,step=25ms`. The default profile gives the rest."""
    parts = [part.strip().lower() for part in text.split(",")]
    name = DEFAULT_PROFILE.name if "=" in parts[0] else parts.pop(0)
    if name not in PROFILES:
        raise BacktestError(
            f"there is no engine {name!r}; choose from {', '.join(PROFILES)}, or give figures such as step=20ms"
        )
    given = {key.strip(): value.strip() for key, _, value in (part.partition("=") for part in parts)}
    if len(given) < len(parts):
        raise BacktestError(f"{text!r} gives a figure twice; keep one")
    figures = {key: _figure(key, value) for key, value in given.items()}
    speed, profile = figures.pop("speed", 1.0), replace(PROFILES[name], name=",".join([name, *parts]))
    for key, value in figures.items():
        profile = replace(profile, **{_TIMES.get(key, key): value})  # type: ignore[arg-type]
    return checked(profile.faster(speed))


def checked(profile: Profile) -> Profile:
    if profile.step_s < _SHORTEST_STEP_S:
        raise BacktestError(f"{profile.name}: a step takes next to no time; give step=0.01ms or more")
    if profile.chunk < profile.slots:
        raise BacktestError(
            f"{profile.name}: a chunk of {profile.chunk:,} tokens cannot give {profile.slots:,} slots a token each; "
            "raise chunk, or lower slots"
        )
    return profile


def _figure(key: str, text: str) -> float:
    if key not in KEYS:
        raise BacktestError(f"an engine has no figure {key!r}; write KEY=VALUE with one of {', '.join(KEYS)}")
    try:
        value = parse_duration(text) if key in _TIMES else float(text)
    except ValueError:
        value = math.nan
    if key in _TIMES:
        if not value <= _LONGEST_S[key]:
            raise BacktestError(
                f"{key}={text} is not a time of up to {_LONGEST_S[key]:g}s; give its unit, s or ms, as in 0.02ms"
            )
        return value
    if key == "speed":
        if not 0.01 <= value <= 100:
            raise BacktestError(f"speed={text} is not a number between 0.01 and 100")
        return value
    if not (1 <= value <= _MOST_COUNT and value.is_integer()):
        raise BacktestError(f"{key}={text} is not a whole number between 1 and {_MOST_COUNT:,}")
    return int(value)
