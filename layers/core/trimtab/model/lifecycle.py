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


class Rule(NamedTuple):
    leads_to: frozenset[Phase]
    deadline_s: Callable[[Fleet], float] | None = None


LIFECYCLE: dict[Phase, Rule] = {
    # The launch made a machine; or it was refused, or never answered. A machine that shows up late is adopted.
    Phase.REQUESTED: Rule(frozenset({Phase.STARTING, Phase.GONE}), lambda _: 2 * LISTING_LAG_S),
    # The health check passed; or it is late or no longer needed; or the machine died.
    # An adopted one that is late may be carrying requests, so it is treated as unhealthy.
    Phase.STARTING: Rule(
        frozenset({Phase.SERVING, Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE}),
        lambda fleet: fleet.startup_timeout,
    ),
    Phase.SERVING: Rule(frozenset({Phase.UNHEALTHY, Phase.DRAINING, Phase.GONE})),
    # It recovered; or it is replaced or no longer needed.
    Phase.UNHEALTHY: Rule(
        frozenset({Phase.SERVING, Phase.DRAINING, Phase.GONE}), lambda fleet: fleet.health.replace_after
    ),
    # It was stopped; or load returned, and the drain was called off before the stop.
    Phase.DRAINING: Rule(
        frozenset({Phase.GONE, Phase.SERVING}),
        lambda fleet: fleet.drain.timeout + fleet.drain.grace_period + DRAIN_SLACK_S,
    ),
    Phase.GONE: Rule(frozenset()),
}
