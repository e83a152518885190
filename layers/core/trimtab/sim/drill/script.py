"""Seeded histories for a fleet file."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, TypeVar

from trimtab.model.config.compute import Compute, Ec2
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.section import Section
from trimtab.model.machine import Refusal
from trimtab.sim.drill.fleets import OBJECTIVES
from trimtab.sim.drill.guarantees import LARGEST_SKEW_S, BrokenGuaranteeError
from trimtab.sim.drill.history import History
from trimtab.sim.drill.sabotage import Mishap, Throttling
from trimtab.sim.drill.troubles import Doubt, Fault, Starts, WarmStarts
from trimtab.sim.drill.workload import Overload

Kinds = dict[str, tuple[Sequence[Any], ...]]
# What may happen, as methods of History, each with the values that its arguments may take.
EVENTS: Kinds = {
    "run": ((1, 2, 3, 6, 6, 12, 12, 40),),
    "wait": ((5, 30, 200),),
    "tick": ((0, LARGEST_SKEW_S, -LARGEST_SKEW_S), (None, 0, 45)),
    "botch_tick": (tuple(Mishap), range(12)),
    "botch_drain": (tuple(Mishap), range(20)),
    "set_load": ((0, 0.1, 0.3, 0.6, 1, 2),),
    "set_blind": ((False, False, True),),
    "set_listing_lag": ((0, 0, 20, 60, 240),),
    "ration": ((0, 1, 2, 100),),
    "refuse": ((None, None, None, *Refusal),),
    "kill_executions": (),
    "interrupt": (range(12), (True, False)),
    "lose_state": ((False, True),),
    "meet_newer_format": (),
    "edit": ((1, 0.5), (0, 1, 2)),
    "set_overload": ((None, *Overload, Overload.EVERYTHING),),
    "slow_router": ((0, 40, 200), (0, 120)),
    "confuse_router": ((None, *Doubt, Doubt.ZONE_BLOCKED),),
    "restart_router": ((1, 2),),
    "cut_router": ((0, 0, 1, 2),),
    "cut_probe": ((False, False, True),),
    "spoil_starts": ((None, None, *Starts, Starts.DEAD_ZONE),),
    "break_servers": (tuple(Fault), ("one", "zone", "all")),
    "advise": ((False, True, True),),
    "stop_ticking": ((1200, 7200), (False, True)),
    "add_second_stack": (),
    "upgrade_engine": (),
    "restart_engines": (("one", "zone", "all"),),
    "set_objective": ((None, None, *OBJECTIVES),),
}
# What may also happen to any fleet.
RATE_EVENTS: Kinds = {"throttle": (tuple(Throttling), (2, 6, 12, 50))}
# What may also happen to a fleet of EC2 instances, to one with a warm pool, and to one with reservations.
INSTANCE_EVENTS: Kinds = {
    "stop_by_hand": (range(12),),
    "fill_quota": ((None, 0, 0, 1, 3),),
}
WARM_EVENTS: Kinds = {
    "refuse_starts": ((None, None, Refusal.CAPACITY, *Refusal),),
    "spoil_warm_starts": ((None, *WarmStarts),),
    "refuse_parks": ((False, True),),
    "slow_stopping": ((10, 200, 600),),
    "start_by_hand": (range(4),),
    "terminate_by_hand": (range(4),),
    "edit_warm_pool": ((None, 0, 1, 8, 8),),
    "delete_at_the_end": ((False, False, True),),
}
RESERVATION_EVENTS: Kinds = {
    "hide_reservations": ((False, False, True),),
    "take_places": (range(4), (0, 0, 1, 8)),
    "end_reservation": (range(4),),
    "extend_block": (range(4), (600, 3600, 86400)),
    "open_reservations": (),
    "edit_reservations": (("all", "all", "first", "pool", "nothing"),),
}
# A history opens with this for each reservation, since a fleet file does not say what kind or size it is.
BOOKING: Kinds = {
    "book": (
        range(4),
        ("ordinary", "ordinary", "block", "block", "interruptible"),
        (1, 2, 2, 4, 8),
        (0, 0, 0, 0, 600),
        (900, 1800, 3600, 9000, 604800),
    )
}
ALL_EVENTS = EVENTS | RATE_EVENTS | INSTANCE_EVENTS | WARM_EVENTS | RESERVATION_EVENTS | BOOKING
# Time has to pass, and load to move, for the other faults to meet anything in progress.
WEIGHTS = {"run": 5, "botch_tick": 6, "botch_drain": 3, "set_load": 3, "edit": 2, "set_blind": 2}
EVENTS_PER_HISTORY = 40
KINDS_SHARE = 0.5
EVENTS_PER_EXTRA_KIND = 2
# These leave few replicas working, which hides faults in scaling. So a share of the histories has all the others.
BREAK_REPLICAS, CALM_SHARE = (
    ("set_overload", "confuse_router", "cut_probe", "spoil_starts", "break_servers"),
    0.3,
)
HIGHEST_FLOOR = 6
STAND_IN = Compute(ec2=Ec2(launch_template="lt-stand-in", subnets=("subnet-a", "subnet-b")))

S = TypeVar("S", bound=Section)


class Event(NamedTuple):
    name: str
    arguments: tuple[Any, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))})"


@dataclass(frozen=True, slots=True)
class Finding:
    seed: int
    error: BrokenGuaranteeError
    events: tuple[Event, ...]


def events_for(seed: int, only: Collection[str] = ()) -> Iterator[Event]:
    """A history's events. It has only some kinds of fault, or each would hide the effects of the others."""
    chance = Random(seed)
    faults = only or [name for name in EVENTS if chance.random() < KINDS_SHARE]
    if not only and chance.random() < CALM_SHARE:
        faults = [name for name in EVENTS if name not in BREAK_REPLICAS]
    kinds = [name for name in EVENTS if name in ("run", "set_load") or name in faults]
    for name in chance.choices(kinds, [WEIGHTS.get(name, 1) for name in kinds], k=EVENTS_PER_HISTORY):
        yield Event(name, tuple(chance.choice(values) for values in EVENTS[name]))


def extra_kinds(fleet: Fleet) -> Kinds:
    """What may happen to this fleet, beyond EVENTS."""
    if fleet.compute and not fleet.compute.ec2:
        return RATE_EVENTS
    return (
        INSTANCE_EVENTS
        | (WARM_EVENTS if fleet.warm_pool else {})
        | (RESERVATION_EVENTS if fleet.reserves else {})
        | RATE_EVENTS
    )


def history_for(fleet: Fleet, seed: int, only: Collection[str] = ()) -> list[Event]:
    """The events of `events_for`, with those that only this fleet can meet scattered among them."""
    chance, events = Random(f"extra {seed}"), list(events_for(seed, only))

    def drawn(name: str) -> Event:
        return Event(name, tuple(chance.choice(values) for values in ALL_EVENTS[name]))

    for name in extra_kinds(fleet):
        if name in only if only else chance.random() < KINDS_SHARE:
            for _ in range(chance.randint(1, EVENTS_PER_EXTRA_KIND)):
                events.insert(chance.randint(0, len(events)), drawn(name))
    booked = BOOKING["book"][0] if fleet.reserves else ()
    return [*(Event("book", (which, *drawn("book").arguments[1:])) for which in booked), *events]


def scaled_down(fleet: Fleet) -> Fleet:
    """A drill's load is small, so larger floors would keep the fleet from ever moving."""

    def lowered(section: S, *keys: str) -> S:
        return section.model_copy(update={key: min(getattr(section, key), HIGHEST_FLOOR) for key in keys})

    return fleet.model_copy(
        update={
            "replicas": lowered(fleet.replicas, "min", "buffer"),
            "spot": lowered(fleet.spot, "on_demand_base"),
            "pools": {name: lowered(pool, "min") for name, pool in fleet.pools.items()},
            "warm_pool": fleet.warm_pool and lowered(fleet.warm_pool, "min"),
            "schedules": tuple(lowered(each, "min") for each in fleet.schedules),
        }
    )


def play(fleet: Fleet, events: Sequence[Event]) -> BrokenGuaranteeError | None:
    history = History(fleet.model_copy(update={"compute": fleet.compute or STAND_IN, "mode": "active"}))
    try:
        for event in events:
            getattr(history, event.name)(*event.arguments)
        history.recover()
    except BrokenGuaranteeError as error:
        return error
    return None


def shortened(fleet: Fleet, finding: Finding) -> Finding:
    """The same finding, less every event that it does not need."""
    events, error = list(finding.events), finding.error
    for index in reversed(range(len(events))):
        again = play(fleet, events[:index] + events[index + 1 :])
        if again and again.guarantee is error.guarantee:
            error = again
            del events[index]
    return Finding(finding.seed, error, tuple(events))


def drill(
    fleet: Fleet, seeds: range, done: Callable[[], None] = lambda: None
) -> tuple[list[Finding], Counter[str]]:
    """What broke, and how many of each event were played."""
    findings, played = [], Counter[str]()
    for seed in seeds:
        events = tuple(history_for(fleet, seed))
        played.update(event.name for event in events)
        if error := play(fleet, events):
            findings.append(Finding(seed, error, events))
        done()
    return findings, played
