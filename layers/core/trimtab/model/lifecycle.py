"""The phases of a replica: where each may lead, and how long it may last."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from trimtab.model.config.fleet import Fleet

# How long AWS's listings may trail the truth. Absence for less than this proves nothing.
LISTING_LAG_S = 300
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
    has_machine: bool = True  # a launch has given it a machine
    is_checked: bool = False  # health checks can move it to another phase
    is_booting: bool = False


LIFECYCLE: dict[Phase, Rule] = {
    # The launch made a machine; or it was refused, or never answered. A machine that shows up late is adopted.
    Phase.REQUESTED: Rule(
        frozenset({Phase.STARTING, Phase.GONE}),
        lambda _: 2 * LISTING_LAG_S,
        has_machine=False,
        is_booting=True,
    ),
    # The health check passed; or it is late or no longer needed; or the machine died.
    # An adopted one that is late may be carrying requests, so it is treated as unhealthy.
    Phase.STARTING: Rule(
        frozenset({Phase.SERVING, Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE}),
        lambda fleet: fleet.startup_timeout,
        is_checked=True,
        is_booting=True,
    ),
    Phase.SERVING: Rule(frozenset({Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE}), is_checked=True),
    # It recovered; or it is replaced or no longer needed.
    Phase.UNHEALTHY: Rule(
        frozenset({Phase.SERVING, Phase.DRAINING, Phase.GONE}),
        lambda fleet: fleet.health.replace_after,
        is_checked=True,
    ),
    # It was stopped; or load returned, and the drain was called off before the stop.
    Phase.DRAINING: Rule(
        frozenset({Phase.GONE, Phase.SERVING}),
        lambda fleet: fleet.drain.timeout + fleet.drain.grace_period + DRAIN_SLACK_S,
    ),
    Phase.GONE: Rule(frozenset()),
}
