"""The checks of `trimtab doctor`. None changes anything."""

from collections.abc import Callable, Iterator

from trimtab.aws.admin.doctor.account import (
    check_account,
    check_competing,
    check_delay,
    check_port,
    check_tags,
    check_version,
)
from trimtab.aws.admin.doctor.capacity import check_reservations, check_warm_pool
from trimtab.aws.admin.doctor.permissions import check_permissions
from trimtab.aws.admin.doctor.reading import check_metric, check_reachable, check_router, check_secrets
from trimtab.aws.admin.doctor.subject import Subject, Verdict
from trimtab.aws.admin.doctor.triggers import check_schedule, check_wake
from trimtab.aws.clients import port_errors
from trimtab.ports import PortError

__all__ = ["Subject", "Verdict", "examine"]

_CHECKS: dict[str, Callable[[Subject], Verdict | None]] = {  # None if it does not apply
    "reachable": check_reachable,
    "metric": check_metric,
    "secrets": check_secrets,
    "router": check_router,
    "permissions": check_permissions,
    "tags": check_tags,
    "competing": check_competing,
    "deregistration": check_delay,
    "account": check_account,
    "port": check_port,
    "version": check_version,
    "warm_pool": check_warm_pool,
    "reservations": check_reservations,
    "wake": check_wake,
    "schedule": check_schedule,
}


def examine(subject: Subject) -> Iterator[tuple[str, Verdict]]:
    for name, check in _CHECKS.items():
        try:
            with port_errors("asking AWS"):
                if verdict := check(subject):
                    yield name, verdict
        except PortError as error:
            yield (
                name,
                Verdict("unchecked", str(error), "repeat this with credentials that may make that call"),
            )
