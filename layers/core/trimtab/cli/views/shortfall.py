"""How short a fleet is, why, and what to do about it. `status`, `why`, `history` and `doctor` all say it this way."""

from dataclasses import asdict
from typing import Any

from trimtab.cli.times import span
from trimtab.model.shortfall import Cause, Shortfall

# The causes that pass by themselves have no step.
NEXT_STEPS = {
    Cause.READ_ONLY: "if the fleet is paused, run `trimtab resume {fleet}`; "
    "otherwise correct the tag or the setting for which its group is left alone",
    Cause.CAPACITY: "add subnets in other zones, or a pool of another instance type or size, and run `trimtab apply`",
    Cause.QUOTA: "raise that quota in Service Quotas, or add a pool that counts against another one",
    Cause.PERMISSION: "run `trimtab deploy` with the roles, keys and secrets that the fleet uses; then check your SCPs",
    Cause.INVALID: "correct what AWS names in the launch template, the task definition or the fleet file, "
    "and run `trimtab apply`",
    Cause.RESERVATION: "add a reservation, or a pool with no reservations to fall back on, and run `trimtab apply`",
    Cause.INTERRUPTED: "add an on-demand pool, or Spot pools of other instance types, and run `trimtab apply`",
    Cause.GROUP: "read the ECS service's events or the Auto Scaling group's activity history, "
    "and mend what keeps it from launching",
    Cause.STARTS_FAILING: "read the log of a replica that failed, and check `endpoint` and `startup_timeout`",
    Cause.LATE: "read the log of a replica that is starting; if boots do take this long, raise `boot_time`",
    Cause.COST_CAP: "raise `max_hourly_cost`, or add a cheaper pool, and run `trimtab apply`",
    Cause.MAX: "raise whichever holds the fleet: `replicas.max`, a pool's `max`, or the group's own maximum",
    Cause.ROUTING: "check the router's own health check, that it may reach the replicas' port, "
    "and that it covers their zones",
    Cause.UNHEALTHY: "read the log of a replica that fails, and check `endpoint` and the replicas' security group",
}
RECOVERING = "wait for the replicas that are on their way; a shortfall stays stuck until the need is covered"


def shortfall_report(fleet: str, shortfall: Shortfall | None) -> dict[str, Any] | None:
    if shortfall is None:
        return None
    recovering = shortfall.cause is Cause.STARTING and shortfall.stuck
    step = RECOVERING if recovering else NEXT_STEPS.get(shortfall.cause)
    return asdict(shortfall) | {
        "cause": shortfall.cause.value,
        "missing": round(shortfall.missing, 6),
        "stuck": shortfall.stuck,
        "text": str(shortfall),
        "next_step": step and step.format(fleet=fleet),
    }


def is_routine(shortfall: dict[str, Any]) -> bool:
    """Whether the fleet is only waiting for boots that are on time, as it does whenever it grows."""
    return shortfall["cause"] == Cause.STARTING and not shortfall["stuck"]


def without_repeat(text: str, shortfall: dict[str, Any] | None) -> str:
    """Drop AWS's words from the end of `text`, if the shortfall already gives them."""
    words = shortfall["detail"].partition(": ")[2] if shortfall else ""
    return text.removesuffix(f": {words}") if words else text


def extent(shortfall: dict[str, Any], now: float, began: str) -> str:
    """The words that follow "short". `began` is the start of the shortfall, in the caller's way of writing times."""
    amount = f"{shortfall['missing']:,.10g} of {shortfall['needed']:,.10g}"
    if shortfall["in_replicas"]:
        amount += " replica" if shortfall["needed"] == 1 else " replicas"
    else:
        amount = f"a capacity of {amount}"
    lasted = f" ({span(now - shortfall['since'])})" if now > shortfall["since"] else ""
    stuck = ", and stuck" if shortfall["stuck"] else ""
    return f"by {amount} since {began}{lasted}{stuck}: {shortfall['detail']}"
