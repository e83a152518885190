"""Set, read and clear a fleet's demand. `trimtab demand` runs the same code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import boto3

from trimtab import wiring
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.stack import Stack, find_stack, invoke_tick
from trimtab.aws.runtime.store import DynamoStore
from trimtab.model.config.demand import Demand, Posted
from trimtab.ports import PortError


class WrongFleetError(ValueError):
    """There is no such fleet, it does not scale on demand, or it reads its demand from a URL."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """The result of setting or clearing demand. The demand has been stored, even if the tick that followed failed."""

    posted: Posted
    tick: Mapping[str, Any] | None = None  # None if the demand was only renewed, or the tick failed
    tick_problem: str = ""


@dataclass(frozen=True, slots=True)
class FleetDemand:
    clients: Clients
    stack: Stack
    fleet: str

    def get(self) -> Posted | None:
        snapshot = self._store.load(self.fleet)
        if snapshot is None:
            raise WrongFleetError(
                f"stack {self.stack.name} has no fleet named {self.fleet}; `trimtab status` lists the names"
            )
        source = snapshot.spec.fleet.demand
        if source is None:
            raise WrongFleetError(
                f"{self.fleet} does not scale on demand; give it `signals: [{{demand: {{}}}}]` and apply it"
            )
        if source.url:
            raise WrongFleetError(
                f"{self.fleet} reads its demand from a URL; ask that scheduler, or remove `url` from the signal"
            )
        return snapshot.demand

    def set(self, demand: Demand) -> Receipt:
        now = wiring.now()
        return self._post(Posted(demand, now, now + demand.expires_in))

    def clear(self) -> Receipt:
        return self._post(Posted(Demand(), wiring.now(), None))

    def _post(self, posted: Posted) -> Receipt:
        before = self.get()
        self._store.put_demand(self.fleet, posted)
        if before and before.demand == posted.demand and not expired(before, posted.at):
            return Receipt(posted)
        try:
            return Receipt(posted, invoke_tick(self.clients, self.stack, self.fleet))
        except PortError as error:
            return Receipt(posted, tick_problem=str(error))

    @property
    def _store(self) -> DynamoStore:
        return DynamoStore(self.clients, self.stack.table, wiring.now)


def expired(posted: Posted, now: float) -> bool:
    return posted.until is not None and now >= posted.until


def set_demand(
    fleet: str,
    demand: Demand | Mapping[str, Any],
    *,
    stack: str = "trimtab",
    session: boto3.Session | None = None,
) -> Receipt:
    """Replace the fleet's demand until its `expires_in` has passed, and run a tick if the demand has changed.

    Raises ValueError for invalid demand or the wrong fleet, and PortError if a call to AWS fails.
    """
    checked = Demand.model_validate(demand)
    return _find(fleet, stack, session).set(checked)


def get_demand(fleet: str, *, stack: str = "trimtab", session: boto3.Session | None = None) -> Posted | None:
    """Return the demand that was last set or cleared, even if it has expired. None if there has been none."""
    return _find(fleet, stack, session).get()


def clear_demand(fleet: str, *, stack: str = "trimtab", session: boto3.Session | None = None) -> Receipt:
    """Record that no work is waiting. Unlike demand from `set_demand`, this never expires."""
    return _find(fleet, stack, session).clear()


def _find(fleet: str, stack: str, session: boto3.Session | None) -> FleetDemand:
    clients = Clients(session or boto3.Session())
    return FleetDemand(clients, find_stack(clients, stack), fleet)
