"""The fleet that `doctor` examines, with what several checks need to know of it, and a check's verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from trimtab.aws.admin.preflight import Resolved, resolve
from trimtab.aws.admin.reach import caller_reads_secrets
from trimtab.aws.clients import Clients
from trimtab.aws.runtime.stack import Stack
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError, field_name
from trimtab.model.decision import Record
from trimtab.model.machine import Power, Target
from trimtab.model.observation import Listing, Observation, Survey
from trimtab.ports import Ports, Snapshot

RECENT_S = 900

Status = Literal["ok", "warn", "fail", "unchecked"]


class Verdict(NamedTuple):
    status: Status
    detail: str
    fix: str = ""


@dataclass(frozen=True)
class Subject:
    clients: Clients
    stack: Stack
    ports: Ports
    snapshot: Snapshot
    now: float

    @property
    def fleet(self) -> Fleet:
        return self.snapshot.spec.fleet

    @cached_property
    def records(self) -> Sequence[Record]:
        return self.ports.store.records(self.fleet.name, self.now - RECENT_S, self.now)

    @cached_property
    def listing(self) -> Listing:
        return self.ports.compute(self.snapshot.spec).listing()

    @cached_property
    def running(self) -> list[Target]:
        machines = self.listing.machines
        return [m.target(self.fleet.endpoint) for m in machines if m.power is Power.RUNNING and m.address]

    @cached_property
    def stand_in(self) -> Observation | None:
        """What the last tick saw, if the caller cannot read the secrets that a new look would need."""
        if caller_reads_secrets(self.clients, self.fleet) or not self.records:
            return None
        return self.records[0].observation

    @cached_property
    def survey(self) -> Survey:
        """Taken now, by the stack's own probe."""
        fleet = self.fleet
        if self.stand_in:
            return self.stand_in.survey
        return (
            self.ports.metrics.survey(fleet.endpoint, self.running, fleet.scrapes)
            if self.running
            else Survey()
        )

    @cached_property
    def applied_again(self) -> Resolved | RejectedError:
        """What `apply` would make of the stored fleet today."""
        try:
            return resolve(self.fleet, self.clients, self.stack.vpc, self.stack.name, self.snapshot.spec)
        except RejectedError as error:
            return error

    @property
    def misfits(self) -> dict[str, str]:
        """What `apply` would refuse today, by field."""
        again = self.applied_again
        problems = again.problems if isinstance(again, RejectedError) else ()
        return {field_name(place): text for place, text in problems}
