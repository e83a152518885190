"""Running totals of what has happened to a fleet, for its own metrics."""

from collections.abc import Mapping

from trimtab.model.machine import Refusal
from trimtab.model.state import State
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code, launch_refused

# Maps a reason's code to the total that it increases. The increase is the reason's `count`, or 1 if it has none.
COUNTED: dict[str, str] = {
    Code.LAUNCH: "launches",
    **dict.fromkeys(map(launch_refused, Refusal), "launch_failures"),
    Code.LAUNCH_TIMED_OUT: "launch_failures",
    Code.START_FAILED: "start_failures",
    Code.LOST: "replicas_lost",
    Code.INTERRUPTION: "interruptions",
    Code.ACTION_FAILED: "action_errors",
    Code.TICKS_FAILED: "tick_errors",
}


def updated_counters(turn: Turn, before: State, after: State) -> Mapping[str, float]:
    added = [(COUNTED[r.code], r.numbers.get("count", 1)) for r in turn.trail.reasons if r.code in COUNTED]
    for reason in turn.trail.reasons:
        if reason.code in (Code.DRAIN_DEADLINE, Code.CUT):
            added.append(
                ("requests_cut", reason.numbers["cut"]) if "cut" in reason.numbers else ("cuts_unknown", 1)
            )
        elif reason.code == Code.BOOTED:
            added += [("boots", reason.numbers["count"]), ("boot_seconds", reason.numbers["seconds"])]
    for replica in after.gone:
        if replica.since == turn.now and replica.drain and before.ticked_at != turn.now:
            added += [("stops", 1), ("drain_seconds", turn.now - replica.drain.started_at)]
    tally = dict(before.tally)
    for name, amount in added:
        tally[name] = tally.get(name, 0) + amount
    # A launch that was throttled is planned again, and has been counted already.
    if repeated := sum(r.numbers["withdrawn"] for r in turn.trail.reasons if r.code == Code.THROTTLED):
        tally["launches"] = max(before.tally.get("launches", 0), tally.get("launches", 0) - repeated)
    return tally
