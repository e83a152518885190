"""Which of EC2's and ECS's errors say for certain that a launch or a start did nothing, and why."""

from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

from botocore.exceptions import ClientError

from trimtab.aws.clients import error_code, error_message, port_errors
from trimtab.model.machine import Refusal
from trimtab.ports import LaunchRefusedError

# The first match wins. Anything unlisted, such as IdempotentParameterMismatch, may have made machines.
_PATTERNS: tuple[tuple[Refusal | None, tuple[str, ...]], ...] = (
    (None, ("Request*LimitExceeded", "RequestResourceCountExceeded")),  # throttling, not a quota
    (
        Refusal.CAPACITY,
        (
            "Insufficient*",
            "UnfulfillableCapacity",
            "ReservationCapacityExceeded",
            "SpotMaxPriceTooLow",
            "Unsupported",  # the zone lacks the instance type
            "InvalidSubnet*",  # the fleet's other subnets may still work
        ),
    ),
    (Refusal.QUOTA, ("*LimitExceeded", "LimitExceededException", "Max*Exceeded", "ResourceCountExceeded")),
    (
        Refusal.PERMISSION,
        (
            "Unauthorized*",
            "AuthFailure*",
            "AccessDenied*",
            "OptInRequired",
            "PendingVerification",
            "Blocked*",
        ),
    ),
    (
        Refusal.INVALID,
        ("Invalid*", "Missing*", "Unsupported*", "UnknownParameter", "Validation*", "VPCIdNotSpecified"),
    ),
    (Refusal.INVALID, ("IncorrectInstanceState",)),  # a start of an instance that is not stopped
    (Refusal.INVALID, ("ClientException", "ClusterNotFoundException", "Platform*Exception")),
)


@contextmanager
def launch_errors(doing: str) -> Iterator[None]:
    with port_errors(doing):
        try:
            yield
        except ClientError as error:
            if refusal := refusal_for(error_code(error)):
                raise LaunchRefusedError(refusal, error_code(error), error_message(error)) from error
            raise


def refusal_for(code: str) -> Refusal | None:
    matches = (
        refusal for refusal, patterns in _PATTERNS if any(fnmatchcase(code, each) for each in patterns)
    )
    return next(matches, None)


def refusal_for_failure(reason: str) -> Refusal:
    """For an entry in RunTask's `failures`. Fargate gives sentences there, and most reasons mean no room."""
    if "limit" in reason.lower():
        return Refusal.QUOTA
    return Refusal.INVALID if reason.startswith(("ATTRIBUTE", "MemberOf")) else Refusal.CAPACITY
