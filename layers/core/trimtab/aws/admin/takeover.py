"""Taking a service or group over from AWS's own scaling, and handing it back.

What was suspended is noted in a tag on the group, so it outlives the stack. Every step is safe to repeat.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from time import time
from typing import NamedTuple

from trimtab.aws.admin.native_scaling import GroupGoneError, GroupScaling, NativeScaling, native_scaling
from trimtab.aws.batches import batches
from trimtab.aws.clients import Clients, port_errors
from trimtab.aws.compute.ecs_protection import Protection
from trimtab.aws.compute.ownership import ec2_tags, other_stack
from trimtab.model.config.compute import FLEET_TAG, STACK_TAG
from trimtab.model.config.fleet import Fleet
from trimtab.model.state import State
from trimtab.ports import PortError

SUSPENDED_TAG = "trimtab:suspended"
_LONGEST_TAG_VALUE = 256
_PER_STANDBY_CALL = 20


class _Step(NamedTuple):
    text: str
    run: Callable[[], object]


def take_over(clients: Clients, fleet: Fleet, stack: str, *, dry_run: bool = False) -> list[str]:
    """Suspend AWS's scaling and tag the group. Returns the steps in words. Raises PortError."""
    if (group := native_scaling(clients, fleet)) is None:
        return []
    with port_errors(f"taking over {group.title}"):
        return _run(_taking(group, fleet.name, stack), dry_run)


def hand_back(
    clients: Clients, fleet: Fleet, state: State | None = None, *, dry_run: bool = False, stack: str = ""
) -> list[str]:
    """Release what `state` says we hold, resume what `take_over` suspended, and remove our tags.

    Stop the fleet's ticks from acting first. Returns the steps in words: none for a fleet that launches its
    own replicas, or whose group is gone, or belongs to another fleet or to a stack other than `stack`.
    Raises PortError.
    """
    group = native_scaling(clients, fleet)
    return hand_group_back(group, fleet.name, state, dry_run=dry_run, stack=stack) if group else []


def hand_group_back(
    group: NativeScaling, fleet: str, state: State | None = None, *, dry_run: bool = False, stack: str = ""
) -> list[str]:
    """`hand_back`, for when only the group's tags remember the fleet."""
    try:
        with port_errors(f"handing back {group.title}"):
            return _run(_returning(group, fleet, stack, state or State()), dry_run)
    except GroupGoneError:
        return []


def suspended(group: NativeScaling) -> list[str]:
    """The switches that `take_over` turned off."""
    return group.tags().get(SUSPENDED_TAG, "").split()


def suspended_for(clients: Clients, fleet: Fleet, stack: str = "") -> list[str]:
    """As far as can be told: a group that is gone, is another stack's or may not be read counts as having none."""
    with suppress(PortError), port_errors("reading the group's tags"):
        group = native_scaling(clients, fleet)
        return suspended(group) if group and not other_stack(group.tags(), stack) else []
    return []


def _run(steps: Iterable[_Step], dry_run: bool) -> list[str]:
    planned = list(steps)  # so that a refusal comes before any change
    for step in () if dry_run else planned:
        step.run()
    return [step.text for step in planned]


def _taking(group: NativeScaling, fleet: str, stack: str) -> Iterator[_Step]:
    tags = group.tags()
    claims = {STACK_TAG: stack, FLEET_TAG: fleet}  # the fleet's tag last, because it lets ticks act
    for key, ours in claims.items():
        if tags.get(key, ours) != ours:
            raise PortError(
                f"{group.title} has the tag {key}={tags[key]}; run `trimtab handback` there first"
            )
    if active := group.active():
        note = " ".join(sorted({*suspended(group), *active}))
        if len(note) > _LONGEST_TAG_VALUE:
            raise PortError(f"{group.title} has too many predictive policies to note in a tag; remove some")
        # Noted first, so that an interrupted takeover can still be handed back.
        yield _Step(f"tag {group.title} with {SUSPENDED_TAG}={note}", partial(group.tag, SUSPENDED_TAG, note))
        what = ", ".join(dict.fromkeys(active.values()))
        yield _Step(f"suspend {what}", partial(group.turn, list(active), on=False))
    for key, ours in claims.items():
        if key not in tags:
            yield _Step(f"tag {group.title} with {key}={ours}", partial(group.tag, key, ours))


def _returning(group: NativeScaling, fleet: str, stack: str, state: State) -> Iterator[_Step]:
    tags = group.tags()
    if tags.get(FLEET_TAG, fleet) != fleet or other_stack(tags, stack):
        return
    if isinstance(group, GroupScaling):
        yield from _out_of_standby(group, state)
    elif held := state.helm.protected:
        running = set(group.cluster.task_ids(serviceName=group.service, desiredStatus="RUNNING"))
        if tasks := [task for task in held if task in running]:
            release = partial(Protection(group.cluster, time).release, tasks)
            yield _Step(f"release the scale-in protection of {', '.join(tasks)}", release)
    if switches := suspended(group):
        yield _Step(f"resume {', '.join(switches)}", partial(group.turn, switches, on=True))
    for key in (SUSPENDED_TAG, STACK_TAG, FLEET_TAG):  # the fleet's last, so that a repeat finds the group
        if key in tags:
            yield _Step(f"remove the tag {key} from {group.title}", partial(group.untag, key))


def _out_of_standby(group: GroupScaling, state: State) -> Iterator[_Step]:
    """Only those that our drains put there, and that the group can take. `left_in_standby` names the rest."""
    described = group.described()
    ours = {replica.id for replica in state.replicas if replica.drain or replica.returning}
    members = described.get("Instances", ())
    ready = [m["InstanceId"] for m in members if m["LifecycleState"] == "Standby" and m["InstanceId"] in ours]
    room = max(0, described["MaxSize"] - described["DesiredCapacity"])
    for batch in batches(ready[:room], _PER_STANDBY_CALL):
        back = partial(
            group.clients.autoscaling.exit_standby, AutoScalingGroupName=group.name, InstanceIds=batch
        )
        yield _Step(f"return {', '.join(batch)} from standby", back)


def left_in_standby(clients: Clients, fleet: Fleet, stack: str = "") -> list[str]:
    group = native_scaling(clients, fleet)
    if not isinstance(group, GroupScaling):
        return []
    try:
        with port_errors(f"reading {group.title}"):
            described = group.described()
    except GroupGoneError:
        return []
    members = () if other_stack(ec2_tags(described), stack) else described.get("Instances", ())
    return [member["InstanceId"] for member in members if "Standby" in member["LifecycleState"]]
