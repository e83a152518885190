"""Limit how far the target may move in a period, like the scaling policies of a Kubernetes HPA."""

from trimtab.model.config.fleet import Fleet, RateLimit, ScaleDown, ScaleUp
from trimtab.model.state import Points


def limit_rate(
    rules: ScaleUp | ScaleDown, changes: Points, now: float, current: int, desired: int, size: int = 1
) -> int:
    """The count nearest to `desired` that `rules` allow. A limit never reverses the direction of the change.

    `size` is the number of units that one replica counts for.
    """
    if desired == current or not rules.limits:
        return desired
    sign = 1 if desired > current else -1
    steps = [_step(limit, changes, now, current, sign, size) for limit in rules.limits]
    step = max(steps) if rules.select == "most" else min(steps)
    return current + sign * min(abs(desired - current), max(0, step))


def _step(limit: RateLimit, changes: Points, now: float, current: int, sign: int, size: int) -> int:
    """How much further one limit lets the target move, after the changes already made in its period."""
    start = current - sum(change for at, change in changes if now - at < limit.period)
    # A percentage rounds up, and is at least one, so that a small or empty fleet can still move.
    allowed = (limit.replicas or 0) * size or max(size, -(-start * (limit.percent or 0) // 100))
    return allowed - sign * (current - start)


def with_change(fleet: Fleet, changes: Points, now: float, change: int) -> Points:
    if changes:
        longest_s = max(
            (limit.period for limit in fleet.scale_up.limits + fleet.scale_down.limits), default=0
        )
        changes = tuple(point for point in changes if now - point[0] < longest_s)
    return (*changes, (now, change)) if change else changes
