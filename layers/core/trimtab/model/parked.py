"""trimtab's record of an instance that it has stopped, or *parked*, in the fleet's warm pool."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Parked:
    id: str
    offer: str
    zone: str
    since: float
    ready: bool = False  # it has finished stopping, and may be started
    reservation: str = ""  # the reservation that it ran in, and needs a place in again
    discarded: str = ""  # why it is being terminated; empty if it is kept
    protected: bool = False  # its tag says that it must never be terminated
