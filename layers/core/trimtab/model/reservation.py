"""EC2 capacity reservations. A *place* is a reservation's room for one instance. It is paid for even if unused."""

from dataclasses import dataclass
from typing import Literal

ReservationKind = Literal["ordinary", "block", "interruptible"]
# EC2 begins to terminate a Capacity Block's instances this long before the block ends.
BLOCK_RECLAIMED_S, ULTRASERVER_RECLAIMED_S = 1800, 3600


@dataclass(frozen=True, slots=True)
class Reservation:
    id: str
    # The pools that name it, or its group, and launch its instance type. Empty if only running replicas refer to it.
    pools: tuple[str, ...]
    zone: str  # as this account names it
    total: int
    free: int  # as EC2 reports it, which lags behind launches and terminations
    active: bool = True  # False before it begins and after it has ended
    kind: ReservationKind = "ordinary"
    group: str = ""  # the ARN of the resource group through which a pool names it
    # When EC2 begins to terminate its instances. None unless it is a Capacity Block.
    reclaimed_at: float | None = None
    closing: bool = False  # set by the decision once it has begun to move replicas out of a block
