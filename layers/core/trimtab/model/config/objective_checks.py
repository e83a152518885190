"""Checks that an objective's source publishes what the objective needs."""

from trimtab.model.config.objective import Objective
from trimtab.model.config.presets import PRESETS, Preset, find_preset, in_flight_preset

MEANINGS = {"ttft": "the time to first token", "tpot": "the time per output token"}
_ON_QUEUEING = "`objective: {max_queued: 1%}`"


def check_source(objective: Objective, scrape: str | None, kind: str) -> None:
    """Raise ValueError, giving the fix. `kind` is the signal's source key: scrape, promql or cloudwatch."""
    preset = find_preset(scrape or "")
    source = scrape if preset else f"the selector {scrape}" if scrape else f"a {kind} signal"
    if objective.learns and preset and not preset.waiting:
        server = in_flight_preset(scrape or "") or ""
        check_source(objective, server, kind)
        raise ValueError(f"{source} reads only the KV cache; for an objective, scrape {server}")
    if lacking := [key for key in MEANINGS if getattr(objective, key) and not can_judge(preset, key)]:
        what = " or of ".join(MEANINGS[key] for key in lacking)
        raise ValueError(f"{source} gives no histogram of {what}; {instead_of(preset, lacking)}")
    if kind == "cloudwatch" or (preset and not preset.waiting):
        raise ValueError(
            "objective needs a scrape or promql of requests in flight; for other metrics use target"
        )
    if objective.learns and not preset:
        raise ValueError(
            f"slots cannot be learned from {source}, which does not tell running requests from waiting ones; "
            "add slots, or scrape a preset such as vllm"
        )


def can_judge(preset: Preset | None, limit: str) -> bool:
    """Whether the server has a histogram by which to judge `ttft` or `tpot`."""
    work = preset.work if preset else None
    return bool(work and (work.ttft if limit == "ttft" else work.tpot or work.gaps))


def instead_of(preset: Preset | None, lacking: list[str]) -> str:
    """What to use in place of the limits that the source cannot judge."""
    if can_judge(preset, "tpot"):
        return f"set only tpot, or use {_ON_QUEUEING}"
    if preset:
        return f"use {_ON_QUEUEING}, which needs none"
    able = [name for name, other in PRESETS.items() if all(can_judge(other, key) for key in lacking)]
    return f"scrape one of the presets {', '.join(able)}, or use target"
