"""The calls that one step makes for a batch of draining replicas. Each is made once, when a replica first needs it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeVar, cast

from trimtab.model.machine import Machine, Power
from trimtab.model.observation import Route, Survey
from trimtab.model.replica import Replica
from trimtab.model.spec import Spec
from trimtab.ports import (
    BatchCompute,
    InstanceCompute,
    LaggingTraffic,
    PortError,
    Ports,
    Priority,
    ThrottledError,
)

T = TypeVar("T")


def priority_of(leaving: Collection[Replica]) -> Priority:
    """Removing a replica can wait for growth, unless the replica is broken or about to be lost."""
    return Priority.LATER if leaving and all(each.leaves_at_leisure for each in leaving) else Priority.FIRST


class Calls:
    def __init__(self, ports: Ports, spec: Spec, replicas: Sequence[Replica]) -> None:
        self._ports, self._spec, self._replicas = ports, spec, replicas
        self._traffic = ports.traffic(spec.fleet)
        self._answers: dict[Callable[[], Any], Any] = {}

    def lag_s(self) -> float:
        return self._once(self._read_lag)

    def unroute(self, replica: Replica) -> bool:
        """Take the replicas out of routing, and return whether this one was still routed."""
        if was_routed := replica.id in self._once(self._read_routed):
            self._once(self._deregister)
        return was_routed

    def machine(self, replica: Replica) -> Machine | None:
        return self._once(self._find).get(replica.id)

    def survey(self, replica: Replica) -> Survey | None:
        """Scrape the replicas, or return None if AWS says that this one's machine is down."""
        try:
            if (machine := self._described(replica)) is None:
                return Survey()
            if not _may_be_up(replica, machine):
                return None
            survey = self._once(self._scrape)
        except ThrottledError:
            raise
        except PortError:
            return Survey()
        silent = survey.in_flight(replica.id, self._spec.fleet.in_flight) is None
        return None if silent and machine.power is Power.STOPPED else survey

    def is_deploying(self) -> bool:
        return self._once(self._read_deploying)

    def stop(self, replicas: Sequence[Replica]) -> Mapping[str, PortError]:
        """Terminate or park each replica. Return the errors, by replica ID."""
        compute, errors = self._ports.compute(self._spec), dict[str, PortError]()

        def attempt(names: Sequence[str], call: Callable[..., Any], argument: object) -> None:
            try:
                errors.update(call(argument) or {})
            except PortError as error:
                errors.update(dict.fromkeys(names, error))

        ending = []
        for replica in replicas:
            if replica.drain and replica.drain.parks and isinstance(compute, InstanceCompute):
                attempt([replica.id], compute.park, replica.id)
            else:
                ending.append(replica.id)
        if len(ending) > 1 and isinstance(compute, BatchCompute):
            attempt(ending, compute.stop_all, ending)
        else:
            for name in ending:
                attempt([name], compute.stop, name)
        return errors

    def _once(self, call: Callable[[], T]) -> T:
        if call not in self._answers:
            try:
                self._answers[call] = call()
            except PortError as error:
                self._answers[call] = error
        if isinstance(answer := self._answers[call], PortError):
            raise answer
        return cast("T", answer)

    def _read_lag(self) -> float:
        return self._traffic.lag_s() if self._traffic and isinstance(self._traffic, LaggingTraffic) else 0

    def _read_routed(self) -> set[str]:
        targets = [replica.target(self._spec.fleet) for replica in self._replicas]
        routes = self._traffic.routes(targets) if self._traffic else {}
        return {name for name, route in routes.items() if route is not Route.LEAVING}

    def _deregister(self) -> None:
        fleet, routed = self._spec.fleet, self._once(self._read_routed)
        # A group that registers its own replicas also deregisters them, when they are withdrawn.
        if self._traffic and not fleet.traffic.group_routes:
            self._traffic.deregister([each.target(fleet) for each in self._replicas if each.id in routed])

    def _find(self) -> Mapping[str, Machine | None]:
        compute, names = self._ports.compute(self._spec), [replica.id for replica in self._replicas]
        if len(names) > 1 and isinstance(compute, BatchCompute):
            return compute.find_all(names)
        return {name: compute.find(name) for name in names}

    def _described(self, replica: Replica) -> Machine | None:
        machine = self.machine(replica)
        return None if machine is None or replica.is_misreported(machine, self._ports.clock()) else machine

    def _scrape(self) -> Survey:
        # Addresses get reused, so scrape only the addresses that AWS reports for these machines now.
        fleet, found = self._spec.fleet, ((each, self._described(each)) for each in self._replicas)
        targets = [
            machine.target(fleet.endpoint) for each, machine in found if machine and _may_be_up(each, machine)
        ]
        return self._ports.metrics.survey(fleet.endpoint, targets, fleet.in_flight)

    def _read_deploying(self) -> bool:
        group = self._ports.compute(self._spec).listing().group
        return bool(group and group.deploying)


def _may_be_up(replica: Replica, machine: Machine) -> bool:
    """A stopped instance keeps its address, and someone may have started it too lately for AWS to say so."""
    unsure = machine.power is Power.STOPPED and replica.served and bool(machine.address)
    return machine.power is Power.RUNNING or unsure
