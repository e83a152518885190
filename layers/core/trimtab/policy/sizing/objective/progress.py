"""What each replica's counters say that it did between two ticks."""

from typing import NamedTuple

from trimtab.model.observation import UNREAD, Reading, Tail, Work, usable
from trimtab.policy.sizing.inputs import View

# A mean step outside this range comes from counters that moved at different moments.
SHORTEST_STEP_S, LONGEST_STEP_S = 1e-5, 60


class Progress(NamedTuple):
    admitted: float  # requests that began to run
    running: float  # like `kv_use`, the mean of the two ticks' gauges
    kv_use: float
    prompt_tokens: float
    output_tokens: float
    step_s: float  # the mean time per output token; 0 if there was none
    ttft: Tail | None
    tpot: Tail | None
    counts_tokens: bool  # the page has the counters from which work is learned


def progress_in(view: View, key: str) -> dict[str, Progress]:
    """By replica. One that is new, silent or hung, or whose counters have been reset, is left out for this tick."""
    before = view.before.get(key, {})
    return {
        name: found
        for name, new in view.readings[key].items()
        if name not in view.stalled and (found := _between(before.get(name, UNREAD), new))
    }


def _between(before: Reading, after: Reading) -> Progress | None:
    old, new = before.work, after.work
    if old is None or new is None or not (usable(before.value) and usable(after.value)):
        return None
    if after.value and after.progress is not None and after.progress == before.progress:
        return None
    output, paced_s = _change(old.output_tokens, new.output_tokens), _change(old.paced_s, new.paced_s)
    ttft, tpot = _tail_between(old.ttft, new.ttft), _tail_between(old.tpot, new.tpot)
    if min(output, paced_s, ttft.count if ttft else 0, tpot.count if tpot else 0) < 0:
        return None
    was, running = running_in(before), running_in(after)
    admitted = max(0.0, _change(before.finished, after.finished) + running - was)
    prompts = _change(old.prompt_tokens, new.prompt_tokens)
    # Every request has a token, so more requests than that mean that a counter has jumped.
    if admitted > abs(prompts) + output + running and new.output_tokens is not None:
        return None
    kv_use = ((old.kv_use or 0) + (new.kv_use or 0)) / 2
    counts_tokens = None not in (old.output_tokens, new.output_tokens, after.finished)
    running = (was + running) / 2
    return Progress(admitted, running, kv_use, prompts, output, _step_s(old, new), ttft, tpot, counts_tokens)


def running_in(reading: Reading) -> float:
    return max(0.0, (reading.value or 0) - (reading.waiting or 0))


def _change(old: float | None, new: float | None) -> float:
    return new - old if old is not None and new is not None and usable(old) and usable(new) else 0.0


def _step_s(old: Work, new: Work) -> float:
    paced = _change(old.paced, new.paced)
    step_s = _change(old.paced_s, new.paced_s) / paced if paced > 0 else 0.0
    return step_s if SHORTEST_STEP_S < step_s < LONGEST_STEP_S else 0.0


def _tail_between(old: Tail | None, new: Tail | None) -> Tail | None:
    """The observations between two scrapes. None if an edit of the limit has moved the bucket edges."""
    if old is None or new is None or (old.lower_s, old.upper_s) != (new.lower_s, new.upper_s):
        return None
    # A scrape can fall between the updates of two buckets.
    count = _change(old.count, new.count)
    over_lower = max(0.0, min(count, new.over_lower - old.over_lower))
    over_upper = max(0.0, min(over_lower, new.over_upper - old.over_upper))
    return Tail(
        count, max(0.0, _change(old.total_s, new.total_s)), new.lower_s, new.upper_s, over_lower, over_upper
    )
