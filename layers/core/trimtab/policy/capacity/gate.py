"""The gate that a replica must pass before trimtab chooses to take it out of service.

Scale-in and every kind of replacement go through it. Outright failures and the user's own orders do not.
"""

from collections.abc import Sequence
from enum import IntEnum

from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.context import Turn


class Use(IntEnum):
    """How much use a replica is to callers."""

    NONE = 0
    SERVING = 1  # it passed its health check, but gets no requests
    RECEIVES = 2  # it gets requests, but may not be answering them
    CARRIES = 3


def _use_of(replica: Replica) -> Use:
    if replica.carries:
        return Use.CARRIES
    if replica.receives and replica.drain is None:
        return Use.RECEIVES
    return Use.SERVING if replica.phase is Phase.SERVING and not replica.held_back else Use.NONE


class Gate:
    """Lets a replica go only if those that stay, and are at least as much use, still cover the need.

    So a replica that carries never leaves in favour of one that boots, or that the router has yet to use.
    """

    def __init__(
        self, turn: Turn, catalog: Catalog, replicas: Sequence[Replica], need: int, least: int = 0
    ) -> None:
        """`need` is a capacity in the catalog's unit, and `least` is a number of replicas."""
        self._turn, self._sizes = turn, catalog.sizes
        self._capacity, self._count = [-need] * len(Use), [-least] * len(Use)  # to spare, by use
        for replica in replicas:
            self._add(replica, 1)

    @property
    def covered(self) -> bool:
        """Whether what carries covers the need."""
        return self._capacity[Use.CARRIES] >= 0 and self._count[Use.CARRIES] >= 0

    def lets_out(self, replica: Replica) -> bool:
        """Whether the replica may go. If it may, later answers assume that it has gone."""
        use = _use_of(replica)
        if use and (self._capacity[use] < self._sizes[replica.offer] or self._count[use] < 1):
            return False
        self._add(replica, -1)
        return True

    def _add(self, replica: Replica, sign: int) -> None:
        best = _use_of(replica)
        # One that a router uses for lack of any better, or has only just begun to use, may get no requests at all. So
        # it cannot stand in for one that does.
        reached = replica.failing_since is not None and self._turn.route(replica) is not Route.UNHEALTHY
        if best is Use.RECEIVES and not (reached and replica.phase is Phase.SERVING):
            best = Use.SERVING if replica.phase is Phase.SERVING else Use.NONE
        for use in range(1, best + 1):
            self._capacity[use] += sign * self._sizes[replica.offer]
            self._count[use] += sign
