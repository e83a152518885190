"""What a takeover would lose."""

from collections.abc import Iterator, Sequence

from trimtab.aws.admin.scheduled_actions import Action, samples
from trimtab.model.config.fleet import Fleet
from trimtab.policy.capacity.schedules import highest_in_force


def uncovered(actions: Sequence[Action], fleet: Fleet, now: float) -> Iterator[str]:
    """Name each scheduled action whose effect the fleet's settings do not have, and say why."""

    def floor_at(at: float) -> int:
        schedule = highest_in_force(fleet.schedules, at, fleet.boot_time)
        return min(fleet.replicas.max, max(fleet.replicas.min, schedule.min if schedule else 0))

    unmet = {action for action, floor, at in samples(actions, now) if floor_at(at) < floor}
    for action in actions:
        if action in unmet:
            yield f"{action} keeps at least {action.floor} running, and the fleet's `schedules` do not"
        elif not action.minutes and (action.floor or 0) > fleet.replicas.min:
            yield f"{action} asks for {action.floor}, and is not weekly; use `trimtab pin` when it is due"
        elif action.ceiling is not None and action.ceiling < fleet.replicas.max:
            yield f"{action} allows at most {action.ceiling}, and trimtab has no scheduled maximum"
