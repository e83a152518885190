"""One replica's place in its fleet's routing. Ticks have the last word on it."""

import json
import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from trimtab.aws.clients import Clients, port_errors
from trimtab.model.codec import NewerFormatError
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.facts import DrainEnded
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Target
from trimtab.model.observation import Route
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.ports import Metrics, PortError, ReplicatedTraffic, Snapshot, Store, Traffic

log = logging.getLogger(__name__)

_KEPT_OUT = (Phase.DRAINING, Phase.GONE, Phase.UNHEALTHY)


class Router(Protocol):
    """Any call may be slow, or raise."""

    @property
    def fleet(self) -> Fleet | None:
        """As last read, or None if it cannot be read. This alone never blocks."""

    def join(self) -> bool:
        """Register, or leave that to the ticks. False if the server is not ready, and it should be tried again."""

    def leave(self) -> bool:
        """Deregister, and say whether it was still in routing."""

    def announce_stop(self) -> None: ...

    def drained(self) -> bool:
        """Whether a tick's drain has already kept requests away for the settling time, and ended."""


@dataclass(frozen=True, slots=True)
class OutdatedRouter:
    """For an agent that is too old to read its fleet. It still reports a stop, and ticks do all the routing."""

    notify: Callable[[], None]
    fleet: None = None

    def join(self) -> bool:
        return True

    def leave(self) -> bool:
        return False

    def announce_stop(self) -> None:
        self.notify()

    def drained(self) -> bool:
        return False


@dataclass(slots=True)
class FleetRouter:
    fleet: Fleet
    target: Target  # its address may be empty until a tick has recorded one
    store: Store
    traffic: Traffic | None  # None if registering is not ours to do
    metrics: Metrics
    local: Target  # the server as this machine reaches it
    notify: Callable[[], None]

    def join(self) -> bool:
        if self.traffic is None:
            return True
        # Some servers open their port while they still load.
        if not self.metrics.survey(self.fleet.endpoint, [self.local], ()).healthy.get(self.local.id):
            return False
        if reason_to_wait := self._reason_to_wait():
            log.info("not registering: %s", reason_to_wait)
            return True
        if not self.target.address:
            raise PortError("no tick has recorded this replica's address yet")
        if not self._routed(self.traffic):
            self._register(self.traffic)
        return True

    def leave(self) -> bool:
        if self.traffic is None:
            return False
        if not self.target.address:
            self._read()
        if not self._routed(self.traffic):
            if self.fleet.traffic.model_router:
                self.traffic.routes(
                    [self.target]
                )  # raises while a silent copy may still be using the replica
            return False
        self.traffic.deregister([self.target])
        log.info("deregistered")
        return True

    def announce_stop(self) -> None:
        self.notify()

    def drained(self) -> bool:
        snapshot, me = self._read(), self.target.id  # this also picks up edits to the drain's rules
        record = _record(snapshot.state, me) if snapshot.state else None
        # The stop follows the drain's last fact at once, usually before a tick has taken that in.
        return any(
            isinstance(fact, DrainEnded) and fact.replica == me for fact in snapshot.facts.values()
        ) or bool(record and record.drain and record.drain.stopping_since is not None)

    def _register(self, traffic: Traffic) -> None:
        # A tick records a drain before it deregisters. So either it undoes this call, or the second look sees it.
        reason_to_wait: str | None = "the fleet's state could not be checked again"
        try:
            try:
                traffic.register([self.target])
            except PortError:
                if self.fleet.traffic.model_router:  # the copies that did answer may keep the replica
                    reason_to_wait = self._reason_to_wait()
                raise
            reason_to_wait = self._reason_to_wait()
        finally:
            if reason_to_wait:
                traffic.deregister([self.target])
        log.info(f"registration undone: {reason_to_wait}" if reason_to_wait else "registered")

    def _routed(self, traffic: Traffic) -> bool:
        # One silent copy of a router must not keep the agent from changing the others.
        me = [self.target]
        routes = traffic.copies(me).routes if isinstance(traffic, ReplicatedTraffic) else traffic.routes(me)
        return routes.get(self.target.id, Route.LEAVING) is not Route.LEAVING

    def _reason_to_wait(self) -> str | None:
        """Raises if there is no telling."""
        try:
            snapshot = self._read()
        except NewerFormatError as error:
            return f"ticks will do that, since the fleet is {error}"
        if snapshot.state is None:
            raise PortError(f"the state of {self.fleet.name} is lost, so a drain cannot be ruled out")
        if snapshot.spec.retiring:
            return "the fleet is being deleted"
        record, compute = _record(snapshot.state, self.target.id), self.fleet.compute
        if record and record.phase in _KEPT_OUT:
            return f"a tick has marked this replica {record.phase}"
        if any(each.id == self.target.id for each in snapshot.state.parked):
            return "a tick has put this instance in the warm pool"
        if not record and compute and compute.asg:
            return "no tick has recorded this instance, which may be in its group's warm pool"
        return self._version_objection(snapshot.state)

    def _version_objection(self, state: State) -> str | None:
        """Only a tick's record says which pool and version this is. Until there is one, ticks do the registering."""
        me = next((replica for replica in state.replicas if replica.id == self.target.id), None)
        unswitched = self.fleet.rollout.strategy == "blue_green" and not state.rollout.switched
        if me and (me.held_back or (unswitched and me.offer in state.rollout.fresh)):
            return "its version is held back until the blue-green switch"
        if unswitched and not (me and me.offer):
            return "a blue-green rollout is under way, and no tick has recorded this replica's version"
        if self.fleet.traffic.listener_rule and pool_of(self.target.offer) not in self.fleet.pools:
            return "no tick has recorded this replica's pool, which says what target group it joins"
        return None

    def _read(self) -> Snapshot:
        snapshot = load(self.store, self.fleet.name)
        self.fleet = snapshot.spec.fleet
        # A task's host port and address are known only from outside.
        for replica in snapshot.state.replicas if snapshot.state else ():
            if replica.id == self.target.id and replica.address:
                self.target = replica.target(self.fleet)
        return snapshot


def _record(state: State, name: str) -> Replica | None:
    """An instance that was stopped and started keeps its ID, so a record among the gone may be of an earlier run."""
    return next((each for each in (*state.replicas, *reversed(state.gone)) if each.id == name), None)


def load(store: Store, fleet: str) -> Snapshot:
    snapshot = store.load(fleet)
    if snapshot is None:
        raise PortError(f"the stack has no fleet named {fleet}; apply it, or check --fleet and --stack")
    return snapshot


def notify_stopping(clients: Clients, tick_function: str, fleet: str, replica: str) -> None:
    """Without this, the next tick would find a healthy replica out of routing and put it back."""
    payload = json.dumps({"fleet": fleet, "replica": replica, "notice": "stopping"}).encode()
    with port_errors("telling the tick of the stop"):
        clients.lambda_.invoke(FunctionName=tick_function, InvocationType="Event", Payload=payload)
