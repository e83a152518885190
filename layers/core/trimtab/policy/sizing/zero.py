"""Scale an idle fleet to zero, and wake it when requests return."""

from collections.abc import Sequence

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.units import format_duration
from trimtab.model.observation import usable
from trimtab.model.state import Sizing
from trimtab.policy.context import LONGEST_GAP_INTERVALS
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need

WAKE_METRIC_SPAN_S = 360


def last_active(fleet: Fleet, memory: Sizing, view: View, needs: Sequence[Need]) -> float | None:
    """The time from which the fleet counts as idle, or None if it cannot go to zero or has never been active.

    Only observed idleness counts. The wait starts again during a boot, when a signal fails, and after a gap between
    ticks.
    """
    if fleet.replicas.min:
        return None
    # The 503 metric covers several minutes. Just after traffic ends, wake only if it has risen.
    errors = count_of_503s(fleet, view) or 0
    overlaps = memory.active_at is not None and view.now - memory.active_at < WAKE_METRIC_SPAN_S
    already_seen = (errors if memory.refusals is None else memory.refusals) if overlaps else 0
    # A rate reads zero while a long request runs, and while a hung replica holds its requests.
    readings = (r for scrape in fleet.in_flight for r in view.readings.get(scrape.key, {}).values())
    held = any(reading.value and usable(reading.value) for reading in readings)
    if held or view.worked or any(need.active for need in needs) or errors > already_seen:
        return view.now
    watched = memory.history and view.now - memory.history.at <= LONGEST_GAP_INTERVALS * fleet.interval
    if view.starts_failing and memory.active_at is not None:
        # Failed starts do not show that anyone still asks. Unless something else does, stop buying after the idle time.
        unread = any(
            need.failed for need, s in zip(needs, fleet.signals, strict=True) if s.can_wake or view.serving
        )
        tried = fleet.wake_metric is not None and fleet.wake_metric.key in view.totals
        unread = unread or (tried and count_of_503s(fleet, view) is None)
        if errors or unread or (view.current and not watched):
            return view.now
        # The 503 metric is first read in the tick after the last replica is lost, so the fleet is not idle before then.
        awaited = fleet.wake_metric and not tried and view.current and not view.serving
        return max(memory.active_at, view.now - fleet.zero.idle + 1) if awaited else memory.active_at
    unsure = (
        not watched
        or memory.active_at is None
        or view.mostly_unhealthy
        or view.router_unread
        or not view.serving
        or any(need.failed for need in needs)
    )
    return view.now if view.current and unsure else memory.active_at


def count_of_503s(fleet: Fleet, view: View) -> float | None:
    metric = view.totals.get(fleet.wake_metric.key) if fleet.wake_metric else None
    return metric.value if metric else None


def is_idle(fleet: Fleet, active_at: float | None, now: float) -> bool:
    return not fleet.replicas.min and (active_at is None or now - active_at >= fleet.zero.idle)


def scale_to_zero(fleet: Fleet, view: View, trail: Trail) -> int:
    text = (
        f"no load for {format_duration(fleet.zero.idle)}, so 0"
        if view.current
        else "at zero until it is woken"
    )
    trail.note("stabilise", Code.IDLE, text, after=0)
    return 0
