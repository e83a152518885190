"""The phases of a replica: which phases may follow each one, and how long each may last."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from trimtab.model.config.fleet import Fleet

# How far AWS's listings may lag. A machine that has been missing from them for less than this may still exist.
LISTING_LAG_S = 300
LONGEST_TICK_S = 120
# How long past its own deadline a drain may run before the tick stops the replica itself.
DRAIN_SLACK_S = 60


class Phase(StrEnum):
    REQUESTED = "requested"
    STARTING = "starting"
    SERVING = "serving"
    UNHEALTHY = "unhealthy"
    DRAINING = "draining"
    GONE = "gone"

    @property
    def has_machine(self) -> bool:
        return LIFECYCLE[self].has_machine

    @property
    def is_checked(self) -> bool:
        return LIFECYCLE[self].is_checked

    @property
    def is_booting(self) -> bool:
        return LIFECYCLE[self].is_booting


class Rule(NamedTuple):
    leads_to: frozenset[Phase]
    deadline_s: Callable[[Fleet], float] | None = None
    has_machine: bool = True  # a launch has given the replica a machine
    is_checked: bool = False  # health checks can move the replica to another phase
    is_booting: bool = False


# The comment above a rule says what ends that phase.
LIFECYCLE: dict[Phase, Rule] = {
    # The launch made a machine, was refused, or was never answered. A machine that appears later is adopted.
    Phase.REQUESTED: Rule(
        frozenset({Phase.STARTING, Phase.GONE}),
        lambda _: 2 * LISTING_LAG_S,
        has_machine=False,
        is_booting=True,
    ),
    # The health check passed, the start-up timed out, the replica is no longer needed, or its machine died. An
    # adopted replica that times out may be handling requests, so it is treated as unhealthy.
    Phase.STARTING: Rule(
        frozenset({Phase.SERVING, Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE}),
        lambda fleet: fleet.startup_timeout,
        is_checked=True,
        is_booting=True,
    ),
    Phase.SERVING: Rule(frozenset({Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE}), is_checked=True),
    # The replica recovered, is being replaced, or is no longer needed.
    Phase.UNHEALTHY: Rule(
        frozenset({Phase.SERVING, Phase.DRAINING, Phase.GONE}),
        lambda fleet: fleet.health.replace_after,
        is_checked=True,
    ),
    # The replica was stopped, or load returned and its drain was called off before the stop.
    Phase.DRAINING: Rule(
        frozenset({Phase.GONE, Phase.SERVING}),
        lambda fleet: fleet.drain.timeout + fleet.drain.grace_period + DRAIN_SLACK_S,
    ),
    Phase.GONE: Rule(frozenset()),
}
