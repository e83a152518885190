"""The gate that a replica must pass before trimtab chooses to take it out of service.

Scale-in and every kind of replacement go through it. Outright failures and the user's own orders do not.
"""

from collections.abc import Sequence
from enum import IntEnum

from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.policy.capacity.catalog import Catalog


class Use(IntEnum):
    """How much use a replica is to callers."""

    NONE = 0
    SERVING = 1  # it passed its health check, but gets no requests
    RECEIVES = 2  # it gets requests, but may not be answering them
    CARRIES = 3


def use_of(replica: Replica) -> Use:
    if replica.carries:
        return Use.CARRIES
    if replica.phase is not Phase.SERVING or replica.held_back:
        return Use.NONE
    return Use.RECEIVES if replica.receives else Use.SERVING


class Gate:
    """Lets a replica go only if those that stay, and are at least as much use, still cover the need.

    So a replica that carries never leaves in favour of one that boots, or that the router has yet to use.
    """

    def __init__(self, catalog: Catalog, replicas: Sequence[Replica], need: int, least: int = 0) -> None:
        """`need` is a capacity in the catalog's unit, and `least` is a number of replicas."""
        self._sizes = catalog.sizes
        self._capacity, self._count = [-need] * len(Use), [-least] * len(Use)  # to spare, by use
        for replica in replicas:
            self._add(replica, 1)

    @property
    def covered(self) -> bool:
        """Whether what carries covers the need."""
        return self._capacity[Use.CARRIES] >= 0 and self._count[Use.CARRIES] >= 0

    def lets_out(self, replica: Replica) -> bool:
        """Whether the replica may go. If it may, later answers assume that it has gone."""
        use = use_of(replica)
        if use and (self._capacity[use] < self._sizes[replica.offer] or self._count[use] < 1):
            return False
        self._add(replica, -1)
        return True

    def _add(self, replica: Replica, sign: int) -> None:
        for use in range(1, use_of(replica) + 1):
            self._capacity[use] += sign * self._sizes[replica.offer]
            self._count[use] += sign
