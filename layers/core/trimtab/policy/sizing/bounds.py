"""The last sizing step: add the buffer, then apply bounds, schedules, pauses, pins and the cost cap."""

from collections.abc import Callable, Iterator

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.schedule import Schedule
from trimtab.model.overrides import signed
from trimtab.model.state import State
from trimtab.policy.capacity.schedules import highest_in_force
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.sizing.inputs import View


def without_buffer(count: int, buffer: int) -> int:
    return max(count - buffer, 1)


def bound(fleet: Fleet, view: View, count: int, trail: Trail) -> tuple[int, int]:
    """Returns the final target, in the catalog's unit, and the fewest replicas that the fleet may meet it with."""

    def move(to: int, code: str, text: str) -> int:
        if to != count:
            trail.note("bounds", code, text, before=count, after=to)
        return to

    replicas, scale = fleet.replicas, view.scale
    if count and replicas.buffer:
        count = move(count + replicas.buffer * scale.spare, "buffer", f"plus a buffer of {replicas.buffer}")
    least = replicas.min
    count = move(max(count, least * scale.smallest), "min", f"raised to min {replicas.min}")
    if schedule := _schedule_in_force(fleet, view):
        text = f"raised to {schedule.min} by the schedule until {schedule.end} {schedule.time_zone}"
        count, least = (
            move(max(count, schedule.min * scale.smallest), "schedule", text),
            max(least, schedule.min),
        )
    if (pause := view.overrides.pause) and pause.scope == "scale_in":
        count = move(max(count, view.current), "paused", f"scale-in is paused{signed(pause)}")
    if pin := view.overrides.pin:
        pinned, least = min(max(count, pin.count * scale.smallest), pin.count * scale.largest), pin.count
        trail.note("bounds", "pin", f"pinned at {pin.count}{signed(pin)}", before=count, after=pinned)
        count = pinned
    reach = replicas.max if scale.reach is None else scale.reach
    count = move(min(count, reach), Code.MAX, f"held at max {scale.say(reach)}")
    if scale.affordable is not None:
        text = f"held at {scale.say(scale.affordable)} by the cost cap of ${fleet.max_hourly_cost:g} an hour"
        count = move(min(count, scale.affordable), Code.COST_CAP, text)
    for limit, pick, code, text in _group_limits(view):
        count = move(pick(count, limit), code, text)
    return count, min(least, count)


def _schedule_in_force(fleet: Fleet, view: View) -> Schedule | None:
    def boot_s(schedule: Schedule) -> float:
        # Once the target has been raised nothing is lacking, and the longer time keeps the schedule in force.
        lacking = schedule.min * view.scale.smallest - view.current
        return view.warm_boot_s if 0 < lacking <= view.warm else max(view.boot_s, view.warm_boot_s)

    # Look ahead by a boot plus one interval, because a tick may run just before the moment when launches must start.
    due = (
        each for each in fleet.schedules if highest_in_force([each], view.now, boot_s(each) + fleet.interval)
    )
    return max(due, key=lambda schedule: schedule.min, default=None)


def _group_limits(view: View) -> Iterator[tuple[int, Callable[[int, int], int], str, str]]:
    if (group := view.group) is None:
        return
    if group.deploying:
        yield view.current, max, "deploying", "nothing shrinks during a deployment"
    yield group.min, max, "group_min", f"raised to the group's own minimum of {group.min}"
    if group.max is not None:
        yield group.max, min, Code.MAX, f"held at the group's own maximum of {group.max}"


def floor_and_ceiling(turn: Turn, state: State) -> tuple[int, int]:
    """The fewest and the most replicas allowed, for a fleet that scales on demand and so has no target to bound."""
    view = View(
        now=turn.now,
        current=0,
        serving=0,
        coming=0,
        boot_s=state.boot_s(turn.fleet.boot_time),
        readings={},
        overrides=turn.overrides,
    )
    least = bound(turn.fleet, view, 0, turn.trail if turn.overrides.pin else Trail())[1]
    return least, least if turn.overrides.pin else turn.fleet.replicas.max
