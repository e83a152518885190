"""The reasons that an objective gives for its need. `status`, `why` and `doctor` use the same words."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.model.config.objective import Objective
from trimtab.model.config.offer import pool_of, version_of
from trimtab.model.config.signals import Signal
from trimtab.model.config.units import format_latency
from trimtab.model.learned import Lateness, Learned
from trimtab.policy.reasons import Code, Trail, figure, some
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective.lateness import late_share
from trimtab.policy.sizing.objective.measure import COUNTED_S, Measure
from trimtab.policy.sizing.objective.plan import Plan
from trimtab.policy.sizing.objective.profiles import limits_of
from trimtab.policy.sizing.objective.sustained import USABLE_OUT_OF_REACH

LIMITS = {"ttft": "first tokens", "tpot": "later tokens"}
REMEDIES = {
    "ttft": "raise ttft, shorten the prompts or use a faster GPU",
    "tpot": "raise tpot, use a smaller model or use a faster GPU",
}
UNITS = {"requests": "requests/s", "slots": "requests at once"}
# Less traffic than this is not worth a reason when it is forgotten.
WORTH_MENTIONING_S = 600


class Capacity(NamedTuple):
    offer: str
    sustains: float
    weight: float
    limited_by: str


def explain(
    signal: Signal,
    objective: Objective,
    view: View,
    learned: Learned,
    seen: Measure,
    plan: Plan,
    trail: Trail,
) -> None:
    _note_demand(signal, objective, view, learned, seen, plan, trail)
    trail.note("demand", Code.ALLOWANCE, allowance_text(objective, learned))
    if objective.learns:
        _note_capacity(objective, learned, trail)
    for name, record in learned.lateness.items():
        _note_latency(name, record, objective, trail)


def note_fresh_start(old: Learned, trail: Trail) -> None:
    if old.forecaster.seen_s > WORTH_MENTIONING_S:
        text = "demand is now counted in another unit, so the forecast and the headroom are learned again"
        trail.note("demand", "objective_restarted", text)


def _note_demand(
    signal: Signal,
    objective: Objective,
    view: View,
    learned: Learned,
    seen: Measure,
    plan: Plan,
    trail: Trail,
) -> None:
    per, say = (COUNTED_S, _rate) if learned.unit == "requests" else (1, "{:.0f}".format)
    load, expected, room = seen.demand / per, plan.expected / per, (plan.buy - plan.expected) / per
    if learned.unit == "requests":
        now = f"{_rate(load)} requests/s"
    elif seen.service_s is None:
        now = f"{signal.key} reads {figure(load)} (from the gauge alone, with no rate of requests to go by)"
    else:
        now = f"{_rate(load / seen.service_s)} requests/s of {seen.service_s:.1f}s need {load:.0f} slots"
    bought, wanted, scale = max(1, plan.bought), learned.wanted, view.scale
    wants = f"wants {scale.say(bought)}" if objective.learns else scale.wants(signal, bought)
    why = "until traffic has been watched for 5m" if plan.watching else "in case demand returns"
    wants += f", keeping {scale.say(wanted)} {why}" if wanted > bought else ""
    if objective.learns and not learned.sustained.throughput:
        wants = f"runs {scale.say(wanted)} while it learns"
    spent = spent_share(learned)
    trail.note(
        "demand",
        "objective_gauge" if seen.service_s is None else "objective",
        f"{now}; {say(expected)} expected in {plan.horizon_s / 60:.1f} min, plus {say(room)} of headroom, {wants}",
        load=load,
        expected=expected,
        headroom=room,
        queued=spent,
        allowance_used=spent / objective.allowance,
        wanted=wanted,
    )


def spent_share(learned: Learned) -> float:
    """The share of requests that were late, or queued, over about the last day."""
    return min(1.0, learned.spent[0] / learned.spent[1]) if learned.spent[1] else 0.0


def allowance_text(objective: Objective, learned: Learned) -> str:
    spent, what = spent_share(learned), "were late" if objective.is_latency else "queued"
    return (
        f"{spent:.2%} of requests {what} lately,"
        f" which is {spent / objective.allowance:.0%} of the {objective.allowance:.2%} allowed"
    )


def reference_capacity(learned: Learned) -> float | None:
    """What a replica of weight 1 sustains within the objective, in the unit that `UNITS` names."""
    sustained = learned.sustained
    if not sustained.throughput:
        return None
    return sustained.throughput * sustained.usable / (COUNTED_S if learned.unit == "requests" else 1)


def capacities(objective: Objective, learned: Learned) -> list[Capacity]:
    """One for each offer that has been measured."""
    if (reference := reference_capacity(learned)) is None:
        return []
    profiles, tpot = learned.profiles, learned.lateness.get("tpot")
    if len(profiles) == 1:
        names = dict.fromkeys(profiles, learned.sustained.limited_by)
    else:
        limits = limits_of(profiles, learned.unit, None if tpot and tpot.out_of_reach else objective.tpot)
        names = {key: limit.name for key, limit in limits.items()}
    return [
        Capacity(key, reference * profiles[key].weight, profiles[key].weight, name)
        for key, name in names.items()
    ]


def capacity_texts(learned: Learned, found: Sequence[Capacity]) -> list[str]:
    """One text for all offers if they are alike, and otherwise one for each."""
    if not found:
        return ["still learning what a replica sustains, so the fleet grows only once requests queue"]
    alike = len({(each.weight, each.limited_by) for each in found}) == 1
    weighed = any(each.weight != 1 for each in learned.profiles.values())
    pools = [pool_of(each.offer) for each in found]

    def text(each: Capacity) -> str:
        pool = pool_of(each.offer)
        version = f" at version {version_of(each.offer)}" if pools.count(pool) > 1 else ""
        which = "" if alike else (f" of pool {pool}" if len(set(pools)) > 1 else "") + version
        worth = f", and counts as a capacity of {each.weight:g}" if weighed and not alike else ""
        load = f"{amount(each.sustains)} {UNITS[learned.unit]}"
        return f"a replica{which} sustains {load}, limited by {each.limited_by}{worth}"

    return [text(each) for each in (found[:1] if alike else found)]


def mean_latency_s(record: Lateness) -> float | None:
    """Over about the last hour. None if there has been no request."""
    return record.recent.total_s / record.recent.requests if record.recent.requests >= 1 else None


def latency_text(name: str, record: Lateness) -> str:
    limit = f"{name} of {format_latency(record.limit_s)}"
    if (mean_s := mean_latency_s(record)) is None:
        return f"no recent request has been measured against the {limit}"
    late = late_share(record.recent)
    return f"{LIMITS[name]} take {format_latency(mean_s)} on average, and {late:.2%} of requests miss the {limit}"


def out_of_reach_text(name: str, record: Lateness) -> str:
    cause = "even an idle replica is about that slow"
    if name == "ttft":
        cause = f"{record.unavoidable:.1%} of requests miss it even on a lightly loaded replica"
    return (
        f"more replicas cannot help with the {name} of {format_latency(record.limit_s)}, as {cause},"
        f" so replicas are filled to at most {USABLE_OUT_OF_REACH:.0%} instead"
    )


def _note_capacity(objective: Objective, learned: Learned, trail: Trail) -> None:
    found = capacities(objective, learned)
    text = some(capacity_texts(learned, found), "; ")
    if not found:
        trail.note("demand", Code.CAPACITY, text)
        return
    # Where offers differ, the figure is that of a replica of weight 1.
    capacity = found[0].sustains / (1 if len({each.weight for each in found}) == 1 else found[0].weight)
    trail.note("demand", Code.CAPACITY, text, capacity=capacity, utilisation=learned.sustained.use)


def _note_latency(name: str, record: Lateness, objective: Objective, trail: Trail) -> None:
    if (mean_s := mean_latency_s(record)) is None:
        return
    late = late_share(record.recent)
    trail.note("demand", name, latency_text(name, record), mean_s=mean_s, late=late, limit_s=record.limit_s)
    if record.out_of_reach:
        text = f"{out_of_reach_text(name, record)}; {REMEDIES[name]}"
        trail.note("demand", Code.OUT_OF_REACH, text, late=late, allowed=objective.allowance)


def _rate(per_s: float) -> str:
    """Two significant figures or more, down to one request in a few hours."""
    return f"{per_s:.1f}" if per_s >= 1 else f"{round(per_s, 4):.2g}"


def amount(value: float) -> str:
    return figure(value) if value >= 100 else f"{value:.3g}"
