"""What each objective has learned, and how it is doing, as data."""

from typing import Any

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.objective import Objective
from trimtab.model.config.offer import pool_of, version_of
from trimtab.model.learned import Lateness, Learned
from trimtab.model.state import State
from trimtab.policy.reasons import Code
from trimtab.policy.sizing.objective import explain
from trimtab.policy.sizing.objective.lateness import late_share
from trimtab.policy.sizing.objective.plan import YOUNG_S

Report = dict[str, Any]


# The reasons that a report stands in for.
OBJECTIVE_CODES = frozenset({Code.ALLOWANCE, Code.CAPACITY, Code.TTFT, Code.TPOT, Code.OUT_OF_REACH})


def objective_reports(fleet: Fleet, state: State) -> list[Report]:
    """They come from the state, since a tick that is blind, or closely follows another, gives no such reasons."""
    return [
        {"signal": signal.key} | _report(signal.objective, state.sizing.learned.get(signal.source.key))
        for signal in fleet.signals
        if signal.objective
    ]


def _report(objective: Objective, learned: Learned | None) -> Report:
    seen_s = learned.forecaster.seen_s if learned else 0.0
    spent = explain.spent_share(learned) if learned and learned.spent[1] else None
    lateness = learned.lateness if learned else {}
    return {
        "learning": seen_s < YOUNG_S,
        "watched_s": seen_s,
        "allowance": objective.allowance,
        "missed": spent,
        "allowance_used": None if spent is None else spent / objective.allowance,
        "text": explain.allowance_text(objective, learned) if learned and spent is not None else None,
        "capacity": _capacity(objective, learned) if learned and objective.learns else None,
        "latency": {name: _latency(name, record) for name, record in lateness.items()},
    }


def _capacity(objective: Objective, learned: Learned) -> Report:
    found = explain.capacities(objective, learned)
    return {
        "unit": explain.UNITS[learned.unit],
        "reference": explain.reference_capacity(learned),
        "pools": [
            {"pool": pool_of(offer), "version": version_of(offer)}
            | {"sustains": sustains, "weight": weight, "limited_by": limited_by}
            for offer, sustains, weight, limited_by in found
        ],
        "texts": explain.capacity_texts(learned, found),
    }


def _latency(name: str, record: Lateness) -> Report:
    mean_s = explain.mean_latency_s(record)
    return {
        "limit_s": record.limit_s,
        "mean_s": mean_s,
        "late": None if mean_s is None else late_share(record.recent),
        "text": explain.latency_text(name, record),
        "out_of_reach": record.out_of_reach,
        "problem": explain.out_of_reach_text(name, record) if record.out_of_reach else None,
        "next_step": explain.REMEDIES[name] if record.out_of_reach else None,
    }
