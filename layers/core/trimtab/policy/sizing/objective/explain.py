"""The reasons that an objective gives for its need."""

from typing import NamedTuple

from trimtab.model.config.objective import Objective
from trimtab.model.config.signals import Signal
from trimtab.model.learned import Lateness, Learned
from trimtab.policy.reasons import Code, Trail, figure
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.objective.lateness import late_share
from trimtab.policy.sizing.objective.measure import COUNTED_S, Measure
from trimtab.policy.sizing.objective.sustained import USABLE_OUT_OF_REACH

LIMITS = {"ttft": "first tokens", "tpot": "later tokens"}
# Less traffic than this is not worth a reason when it is forgotten.
WORTH_MENTIONING_S = 600


class Plan(NamedTuple):
    expected: float
    buy: float
    bought: int
    horizon_s: float
    watching: bool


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
    per, digits = (COUNTED_S, 1) if learned.unit == "requests" else (1, 0)
    load, expected, room = seen.demand / per, plan.expected / per, (plan.buy - plan.expected) / per
    if learned.unit == "requests":
        now = f"{load:.1f} requests/s"
    elif seen.service_s is None:
        now = f"{signal.key} reads {figure(load)} (from the gauge alone, with no waiting and finished counts)"
    else:
        now = f"{load / seen.service_s:.1f} requests/s of {seen.service_s:.1f}s need {load:.0f} slots"
    bought, wanted, scale = max(1, plan.bought), learned.wanted, view.scale
    wants = f"wants {scale.say(bought)}" if objective.learns else scale.wants(signal, bought)
    why = "until traffic has been watched for 5m" if plan.watching else "in case demand returns"
    spent = min(1.0, learned.spent[0] / learned.spent[1]) if learned.spent[1] else 0.0
    trail.note(
        "demand",
        "objective_gauge" if seen.service_s is None else "objective",
        f"{now}; {expected:.{digits}f} expected in {plan.horizon_s / 60:.1f} min, plus {room:.{digits}f} of headroom,"
        f" {wants}{f', keeping {scale.say(wanted)} {why}' if wanted > bought else ''};"
        f" {spent:.2%} {'late' if objective.is_latency else 'queued'} lately, of {objective.allowance:.2%} allowed",
        load=load,
        expected=expected,
        headroom=room,
        queued=spent,
        allowance_used=spent / objective.allowance,
        wanted=wanted,
    )


def _note_capacity(objective: Objective, learned: Learned, trail: Trail) -> None:
    sustained = learned.sustained
    if not sustained.throughput:
        text = "no replica has been seen full yet, so the fleet grows only once requests queue"
        trail.note("demand", Code.CAPACITY, text)
        return
    usable = sustained.usable if objective.is_latency or learned.unit == "requests" else 1.0
    per, unit = (COUNTED_S, "requests/s") if learned.unit == "requests" else (1, "requests at once")
    capacity = sustained.throughput * usable / per
    weights = {each.weight for each in learned.profiles.values()}
    if len(weights) > 1:
        each = ", ".join(f"{capacity * each.weight:.3g} in {key}" for key, each in learned.profiles.items())
        amount = f"these {unit}: {each}"
    else:
        capacity *= max(weights, default=1.0)
        amount = f"{capacity:.3g} {unit}"
    text = f"a replica sustains {amount}, limited by {sustained.limited_by}"
    trail.note("demand", Code.CAPACITY, text, capacity=capacity, utilisation=sustained.use)


def _note_latency(name: str, record: Lateness, objective: Objective, trail: Trail) -> None:
    recent, limit = record.recent, f"{name} of {duration(record.limit_s)}"
    if recent.requests < 1:
        return
    mean_s, late = recent.total_s / recent.requests, late_share(recent)
    text = f"{LIMITS[name]} take {duration(mean_s)} on average, and {late:.2%} of requests miss the {limit}"
    trail.note("demand", name, text, mean_s=mean_s, late=late, limit_s=record.limit_s)
    if record.out_of_reach:
        if name == "ttft":
            light = record.unavoidable
            cause = f"{light:.1%} of requests miss it even on a lightly loaded replica"
            fix = "shorten the prompts"
        else:
            cause, fix = "even an idle replica is about that slow", "use a smaller model"
        trail.note(
            "demand",
            Code.OUT_OF_REACH,
            f"more replicas cannot help with the {limit}, as {cause}; replicas are filled to at most"
            f" {USABLE_OUT_OF_REACH:.0%} instead. Raise {name}, {fix} or use a faster GPU",
            late=late,
            allowed=objective.allowance,
        )


def duration(seconds: float) -> str:
    return f"{seconds:.3g}s" if seconds >= 1 else f"{seconds * 1000:.3g}ms"
