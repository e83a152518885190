"""Going to zero when idle, and waking."""

from collections.abc import Sequence

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.units import format_duration
from trimtab.model.state import Sizing
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.need import Need
from trimtab.policy.sizing.windows import LONGEST_GAP_INTERVALS

DOORBELL_ECHO_S = 360


def last_active(fleet: Fleet, memory: Sizing, view: View, needs: Sequence[Need]) -> float | None:
    """Idleness has to be seen: a boot, a failed signal or a gap in the ticks starts the wait again."""
    if fleet.replicas.min:
        return None
    # The count looks minutes back, so soon after a spell of traffic only a rise in it is news.
    rings = refusals(fleet, view) or 0
    stale = memory.active_at is not None and view.now - memory.active_at < DOORBELL_ECHO_S
    heard = (rings if memory.refusals is None else memory.refusals) if stale else 0
    if any(need.active for need in needs) or rings > heard:
        return view.now
    watched = memory.history and view.now - memory.history.at <= LONGEST_GAP_INTERVALS * fleet.interval
    unsure = (
        not watched
        or memory.active_at is None
        or view.ailing
        or not view.serving
        or any(need.failed for need in needs)
    )
    return view.now if view.current and unsure else memory.active_at


def refusals(fleet: Fleet, view: View) -> float | None:
    bell = view.totals.get(fleet.doorbell.key) if fleet.doorbell else None
    return bell.value if bell else None


def is_idle(fleet: Fleet, active_at: float | None, now: float) -> bool:
    return not fleet.replicas.min and (active_at is None or now - active_at >= fleet.zero.idle)


def sleep(fleet: Fleet, view: View, trail: Trail) -> int:
    text = (
        f"no load for {format_duration(fleet.zero.idle)}, so 0"
        if view.current
        else "at zero until it is woken"
    )
    trail.note("stabilise", Code.IDLE, text, after=0)
    return 0
