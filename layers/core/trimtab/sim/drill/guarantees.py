"""What must hold whatever goes wrong. The auditors and the checks at rest enforce it."""

from enum import StrEnum

LARGEST_SKEW_S = 10


class Guarantee(StrEnum):
    ONCE = "no launch happens twice"
    NO_LEAK = "nothing leaks"
    LIMITS = "max and the cost cap hold"
    UNTAGGED = "nothing untagged is touched"
    NO_CUT = "no busy replica is stopped before its deadline"
    BLIND = "nothing shrinks while blind"
    CONVERGES = "the fleet converges"
    ROUTED = "routed capacity is never taken below the need"
    QUEUE = "nothing shrinks while a queue stands"
    REPORTED = "a shortfall is reported in time"
    BOUNDED = "launches are bounded when none serves"
    RESTS = "a fleet under steady load comes to rest"
    FALLS_BACK = "a failed start is followed by a launch"
    PACED = "refused launches keep a bounded pace"
    PLACES = "reserved places are used first"
    IN_TIME = "a Capacity Block is left in time"


class BrokenGuaranteeError(AssertionError):
    def __init__(self, guarantee: Guarantee, detail: str) -> None:
        super().__init__(f"{guarantee}: {detail}")
        self.guarantee = guarantee


def require(holds: object, guarantee: Guarantee, detail: str) -> None:
    if not holds:
        raise BrokenGuaranteeError(guarantee, detail)
