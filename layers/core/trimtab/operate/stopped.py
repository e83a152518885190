"""Terminating a fleet's warm pool when no tick will be left to do it."""

from typing import NamedTuple

from trimtab.model.machine import Machine, Power
from trimtab.model.state import State
from trimtab.operate.mode import set_mode
from trimtab.ports import Ports, Snapshot


class Emptied(NamedTuple):
    terminated: tuple[str, ...] = ()
    protected: tuple[str, ...] = ()  # these stay, because their tag forbids trimtab to terminate them


def may_have_stopped(snapshot: Snapshot) -> bool:
    """Whether the fleet has, or lately had, a warm pool. Other fleets are let go with no call to EC2."""
    state = snapshot.state or State()
    parking = any(replica.drain and replica.drain.parks for replica in state.replicas)
    return bool(snapshot.spec.fleet.warm_pool or state.parked or parking)


def close_warm_pool(ports: Ports, snapshot: Snapshot) -> Emptied:
    """Put the fleet in shadow mode, so that no tick or drain starts or stops an instance, and empty its warm pool."""
    if not may_have_stopped(snapshot):
        return Emptied()
    name = snapshot.spec.fleet.name
    set_mode(ports.store, name, "shadow", ports.clock())
    return empty_warm_pool(ports, ports.store.load(name) or snapshot)


def empty_warm_pool(ports: Ports, snapshot: Snapshot) -> Emptied:
    """Terminate the instances that trimtab has stopped. Ticks must be unable to act meanwhile. Raises PortError."""
    if not may_have_stopped(snapshot):
        return Emptied()
    compute, state, now = ports.compute(snapshot.spec), snapshot.state or State(), ports.clock()
    ours = sorted(machine for machine in compute.listing().machines if _stopped_by_us(machine, state, now))
    doomed = tuple(machine.id for machine in ours if not machine.protected)
    for instance in doomed:
        compute.stop(instance)
    return Emptied(doomed, tuple(machine.id for machine in ours if machine.protected))


def _stopped_by_us(machine: Machine, state: State, now: float) -> bool:
    """EC2's listing lags behind stops and starts, so the records settle what it leaves in doubt."""
    replica = next((r for r in state.replicas if r.id == machine.id and r.phase.has_machine), None)
    if machine.power is Power.TERMINATED:
        return False
    if replica is None:
        return machine.parked and machine.power is Power.STOPPED
    if replica.drain:
        return machine.parked and replica.drain.stopping_since is not None
    fell_back = replica.restarted_at is not None and replica.phase.is_booting
    stopped = machine.power is Power.STOPPED and not replica.is_misreported(machine, now)
    return stopped and (machine.parked or fell_back)
